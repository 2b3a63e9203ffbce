"""Stream a GloVe file, and keep the rows of a vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.streams import Source
from vqa_prep.text import glove_files
from vqa_prep.text.settings import TokenSettings
from vqa_prep.text.tokens import SPECIAL_WORDS
from vqa_prep.text.vector_lines import is_number, vector_lines


@dataclass(frozen=True)
class Embeddings:
    matrix: np.ndarray  # [words, width] float32; zeros for <pad>, <unk> and missing words
    missing: list[str]  # the words that the file lacks, in vocabulary order


def embed(words: Sequence[str], settings: TokenSettings) -> Embeddings | None:
    """Return a row for each word, or None if `tokens.glove` is none."""
    if not glove_files.is_wanted(settings):
        return None
    source = glove_files.locate(settings)
    wanted = {word: row for row, word in enumerate(words) if word not in SPECIAL_WORDS}
    matrix = np.zeros((len(words), 0), np.float32)
    for number, line, width in vector_lines(source):
        if not matrix.shape[1]:
            matrix = np.zeros((len(words), width), np.float32)
        if (start := line[: line.find(" ")]) not in wanted:
            if (
                not start.isascii()
                and start.encode(errors="surrogateescape").decode("latin-1") in wanted
            ):
                raise VqaPrepError(
                    f"{source.location}, line {number}: not UTF-8 text. Save it as UTF-8."
                )
            continue
        word, *values = line.rsplit(" ", width)  # in 840B, a word may itself hold spaces
        if word in wanted:
            matrix[wanted.pop(word)] = _vector(values, source, number)
        elif is_number(word.rpartition(" ")[2]):
            raise VqaPrepError(
                f"{source.location}, line {number}: found {line.count(' ')} values, but the first "
                f"word has {width}. Use a file whose vectors have one width."
            )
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
