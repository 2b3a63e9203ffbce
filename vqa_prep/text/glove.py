"""Read the vectors of a vocabulary's words from a GloVe file, a line at a time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.streams import Source
from vqa_prep.text import glove_files
from vqa_prep.text.settings import TokenSettings
from vqa_prep.text.tokens import SPECIAL_WORDS
from vqa_prep.text.vector_lines import is_number, vector_lines

_UNDECODED = re.compile("[\udc80-\udcff]")  # what `vector_lines` gives for a byte that is not UTF-8


@dataclass(frozen=True)
class Embeddings:
    """The vectors of a vocabulary, in the order of its ids."""

    matrix: np.ndarray  # [words, width] float32; zeros for <pad>, <unk> and missing words
    missing: list[str]  # the words that the file lacks, in vocabulary order


def embed(words: Sequence[str], settings: TokenSettings) -> Embeddings | None:
    """Return a vector for each word, or None if the setting `tokens.glove` is none."""
    if not glove_files.is_wanted(settings):
        return None
    source = glove_files.locate(settings)
    wanted = {word: row for row, word in enumerate(words) if word not in SPECIAL_WORDS}
    matrix = np.zeros((len(words), 0), np.float32)
    decoded = 0  # how many words beyond ASCII are valid UTF-8
    undecoded: list[int] = []  # the line numbers of the words that are not
    for number, line, width in vector_lines(source):
        if not matrix.shape[1]:
            matrix = np.zeros((len(words), width), np.float32)
        start = line[: line.find(" ")]
        if not start.isascii():
            if _UNDECODED.search(start):
                undecoded.append(number)
            else:
                decoded += 1
        if start not in wanted:
            continue
        word, *values = line.rsplit(" ", width)  # in 840B, a word may itself hold spaces
        if word in wanted:
            matrix[wanted.pop(word)] = _vector(values, source, number)
        elif is_number(word.rpartition(" ")[2]):
            raise VqaPrepError(
                f"{source.location}, line {number}: found {line.count(' ')} values, but the first "
                f"word has {width}. Use a file whose vectors have one width."
            )
    # An ASCII word is found in any encoding, so only other words can have been missed.
    if undecoded and (lacking := [word for word in wanted if not word.isascii()]):
        problem = f"{source.location}, line {undecoded[0]}: not UTF-8 text"
        if len(undecoded) > decoded:  # more than a few words that word2vec cut short
            raise VqaPrepError(f"{problem}, so {lacking[0]!r} cannot be found. Save it as UTF-8.")
        log.warning(f"Note: {problem}. Such lines are skipped, and {lacking[0]!r} has no vector.")
    return Embeddings(matrix, list(wanted))


def _vector(values: list[str], source: Source, number: int) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            vector = np.array(values, np.float64).astype(np.float32)
        if np.isfinite(vector).all():
            return vector
    except ValueError:
        pass
    raise VqaPrepError(
        f"{source.location}, line {number}: a value is not a finite number. "
        "The file is damaged; copy or download it again."
    )
