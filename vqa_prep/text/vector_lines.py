"""Read the lines of a word-vector file, and check that each has enough values."""

import re
from collections.abc import Iterator
from dataclasses import replace

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.streams import Source


def vector_lines(source: Source) -> Iterator[tuple[int, str, int]]:
    """Yield the number, the text and the vectors' width for each line that holds a word.

    Only U+0020 separates fields and only a line feed ends a line, because other white space occurs
    in words.
    """
    width = 0
    # word2vec cuts long words in the middle of a character. Such a word is never one of ours.
    lines = replace(source, errors="surrogateescape").lines(newline="\n")
    for number, line in enumerate(lines, 1):
        line = line.rstrip(" \t\r\n")
        if not line or (number == 1 and re.fullmatch("[0-9]+ [0-9]+", line)):
            continue  # word2vec and fastText start with a count of words and their width
        width = width or _width(line, source, number)
        if line.count(" ") < width:
            raise VqaPrepError(
                f"{source.location}, line {number}: found {line.count(' ')} values, but the first "
                f"word has {width}. The file is damaged or cut short; copy or download it again."
            )
        yield number, line, width
    if not width:
        raise VqaPrepError(f"{source.location} holds no word vectors.")


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _width(line: str, source: Source, number: int) -> int:
    """Return the number of values on the first word's line, or raise if it is no such line."""
    values = line.split(" ")[1:]
    if not values or not all(map(is_number, values)):
        raise VqaPrepError(
            f"{source.location}, line {number}: {line[:40]!r} is not a line of a GloVe file, "
            "which is a word and its numbers, with one space between each."
        )
    return len(values)
