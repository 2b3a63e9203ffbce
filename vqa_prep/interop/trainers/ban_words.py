"""The dictionary and word vectors of BAN and of hengyuan-hu's trainer."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from vqa_prep.core.errors import UsageError
from vqa_prep.core.logs import log
from vqa_prep.core.streams import input_exists
from vqa_prep.interop.contents import Contents
from vqa_prep.interop.encoding import pickle_file
from vqa_prep.interop.target import Output
from vqa_prep.store.manifest import EMBEDDINGS, WORDS
from vqa_prep.store.reader import read_list
from vqa_prep.text import glove_files
from vqa_prep.text.glove import embed
from vqa_prep.text.settings import TokenSettings

WIDTH = 300  # of a word vector; both trainers have it built in
_SPREAD = 0.4  # of random vectors; about that of GloVe's values


def word_files(contents: Contents, glove: str | None) -> list[Output]:
    """Return the dictionary and the word vectors.

    Both cover all the folder's splits, so that exports of one split at a time fit together.
    """
    questions = (
        row["question"] for split in contents.all_splits for row in contents.questions(split)
    )
    words = list(dict.fromkeys(word for question in questions for word in _words(question)))
    vectors = _vectors(contents, words, glove)
    if (width := vectors.shape[1]) > WIDTH:
        raise UsageError(
            f"BAN takes word vectors of {WIDTH} values, not {width}. Give others with --glove."
        )
    if width < WIDTH:
        log.warning(f"Note: the word vectors have {width} values, and zeros fill BAN's {WIDTH}.")

    def write(path: Path) -> None:
        with path.open("wb") as stream:  # the model adds the padding row
            np.save(stream, np.pad(vectors, [(0, 0), (0, WIDTH - width)]).astype("<f4"))

    dictionary = [{word: number for number, word in enumerate(words)}, words]
    return [pickle_file("dictionary.pkl", dictionary), Output(f"glove6b_init_{WIDTH}d.npy", write)]


def _words(question: str) -> Iterator[str]:
    """Yield a question's words, split as the two trainers split them.

    hengyuan-hu's trainer fails on a word that its dictionary lacks.
    """
    lowered = [question.lower()]
    if not question.isascii():  # Python 2 lowers letter by letter, and knows no final sigma
        lowered.append("".join(letter.lower()[0] for letter in question))
    for text in lowered:
        yield from text.replace(",", "").replace("?", "").replace("'s", " 's").split()


def _vectors(contents: Contents, words: list[str], glove: str | None) -> np.ndarray:
    """Return a vector for each word: from `glove`, else from the folder, else a random one."""
    if glove and (given := embed(words, TokenSettings(glove=glove))):
        return given.matrix
    if glove or not contents.manifest.has(EMBEDDINGS):
        log.warning("Note: without GloVe, words get random vectors. For GloVe: --glove 6B.300d.")
        return np.random.default_rng(0).normal(0, _SPREAD, (len(words), WIDTH))
    ours = np.load(io.BytesIO(contents.folder.read_bytes(EMBEDDINGS)))
    rows = {word: row for row, word in enumerate(read_list(contents.folder, WORDS))}
    # The folder keeps only the vectors of its own vocabulary, which val's words are not part of.
    others = [word for word in words if word not in rows]
    more = np.zeros((len(others), ours.shape[1]), ours.dtype)
    if others and (settings := _folders_glove(contents)) and (found := embed(others, settings)):
        more = found.matrix
    elif others:
        log.warning(
            f"Note: {len(others):,} words get zeros, since the folder lacks them and its GloVe "
            "file is not here. Give that with --glove FILE, or fetch it with --glove 6B.300d."
        )
    rows |= {word: len(ours) + row for row, word in enumerate(others)}
    return np.vstack([ours, more])[[rows[word] for word in words]]


def _folders_glove(contents: Contents) -> TokenSettings | None:
    """Return the settings that find the folder's own GloVe file, if that needs no download."""
    stage = contents.manifest.stages["tokens"]
    settings = TokenSettings(glove=stage["settings"].get("glove", TokenSettings.glove))
    named = glove_files.named_set(settings)
    if not input_exists(
        str(glove_files.cache_folder() / named.archive if named else settings.glove)
    ):
        return None
    is_same = glove_files.content_hash(glove_files.locate(settings)) == stage["identity"].get(
        "glove"
    )
    return settings if is_same else None
