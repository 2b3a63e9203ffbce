"""Tokenise and encode a whole column of questions at once."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.text.tokens import PAD_ID, UNKNOWN_ID, tokenize

TOKENS = pa.list_(pa.string())
_tokens_of = lru_cache(maxsize=1 << 16)(tokenize)


def tokenize_all(questions: pa.Array) -> pa.Array:
    """Return each question's tokens, as `tokenize` would give them.

    No rule of `tokenize` looks past a space, so it is called only once for each distinct word.
    """
    words = pc.split_pattern(questions, " ")
    distinct = words.flatten().dictionary_encode()
    pieces = pa.array(map(_tokens_of, distinct.dictionary.to_pylist()), TOKENS).take(
        distinct.indices
    )
    return pa.ListArray.from_arrays(pieces.offsets.take(words.offsets), pieces.values)


def encode(tokens: pa.Array, vocabulary: Sequence[str] | pa.Array, length: int) -> np.ndarray:
    """Return `length` word ids for each list of tokens, cut short or padded on the right."""
    heads = pc.list_slice(tokens, 0, length)
    known = pc.index_in(heads.flatten(), pa.array(vocabulary, pa.string()))
    ids = np.full((len(tokens), length), PAD_ID, np.int32)
    is_word = np.arange(length) < pc.list_value_length(heads).to_numpy()[:, None]
    ids[is_word] = known.fill_null(UNKNOWN_ID).to_numpy()
    return ids
