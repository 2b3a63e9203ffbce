"""The sentences of a CoNLL-U treebank, as questions. Their trees are not read."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from vqa_prep.core.streams import Source
from vqa_prep.datasets.rows import Row


def recognises(head: str) -> bool:
    first = next((line for line in head.split("\n") if line.strip() and line[0] != "#"), "")
    return re.match(r"1(-\d+)?\t", first) is not None and first.rstrip().count("\t") == 9


def rows(source: Source) -> Iterator[Row]:
    lines = (line.strip() for line in source.lines())
    blocks = (_sentence(block) for filled, block in groupby(lines, bool) if filled)
    sentences = [(name, text) for name, text in blocks if text]
    names = {name for name, _ in sentences if name}
    for position, (name, text) in enumerate(sentences):
        yield {"question_id": name if len(names) == len(sentences) else position, "question": text}


def _sentence(lines: Iterable[str]) -> tuple[str | None, str]:
    comments, words = {}, []
    for line in lines:
        if line.startswith("#"):
            key, _, value = line[1:].partition("=")
            comments[key.strip()] = value.strip()
        elif word := re.match(r"\d+\t([^\t]+)", line):  # not a range (1-2) or an empty node (1.1)
            words.append(word[1])
    return comments.get("sent_id"), comments.get("text") or " ".join(words)
