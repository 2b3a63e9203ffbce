"""Split a CoNLL-U file into sentences."""

from collections.abc import Iterator
from itertools import groupby

from vqa_prep.core.streams import Source


def sentences(source: Source) -> Iterator[tuple[dict[str, str], dict[int, list[str]]]]:
    """Yield each sentence's `# key = value` comments, and its word lines' cells by line number."""
    lines = enumerate(map(str.strip, source.lines()), 1)
    for is_filled, block in groupby(lines, lambda line: bool(line[1])):
        comments, words = {}, {}
        for number, line in block if is_filled else ():
            if line.startswith("#"):
                key, _, value = line[1:].partition("=")
                comments[key.strip()] = value.strip()
            else:
                words[number] = [cell.strip() for cell in line.split("\t")]
        if comments or words:
            yield comments, words
