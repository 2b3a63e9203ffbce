"""The sentences of a CoNLL-U treebank, as questions. Their trees are not read."""

import re
from collections.abc import Iterator

from vqa_prep.core.conllu import sentences
from vqa_prep.core.streams import Source
from vqa_prep.datasets.rows import Row


def recognises(head: str) -> bool:
    first = next((line for line in head.split("\n") if line.strip() and line[0] != "#"), "")
    return re.match(r"1(-\d+)?\t", first) is not None and first.rstrip().count("\t") == 9


def rows(source: Source) -> Iterator[Row]:
    found = [(c.get("sent_id"), c.get("text") or _words(w)) for c, w in sentences(source)]
    found = [(name, text) for name, text in found if text]
    names = {name for name, _ in found if name}
    for position, (name, text) in enumerate(found):
        yield {"question_id": name if len(names) == len(found) else position, "question": text}


def _words(lines: dict[int, list[str]]) -> str:
    """Join a sentence's words, leaving out ranges (1-2) and empty nodes (1.1)."""
    return " ".join(cells[1] for cells in lines.values() if cells[0].isdecimal() and cells[1:])
