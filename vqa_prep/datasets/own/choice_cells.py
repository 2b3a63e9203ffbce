"""Read a question's choices and their labels, from one cell or from a column each."""

import re
from collections.abc import Mapping
from functools import lru_cache
from string import ascii_uppercase
from typing import Any, NamedTuple

from vqa_prep.core.errors import BadRecord
from vqa_prep.datasets.own.cells import UnclearCell, clean, parsed
from vqa_prep.datasets.own.nested import items_of
from vqa_prep.datasets.record_fields import fold
from vqa_prep.datasets.rows import as_text

LABELLED = re.compile(r"\(?([A-Za-z]|[0-9]{1,2})[).:]\s+(.+)", re.DOTALL)  # such as "B. blue"
_LABEL = re.compile(r"(?i:(?:option|choice)[ _]?)?\(?(\w+?)(?:\.0)?[).:]?")
_PRINTED = re.compile(r"""[\[{]|\(\s*['"]""")
_TEXT_KEYS = ("text", "texts", "value", "content", "option", "choice")
_LABEL_KEYS = ("label", "labels", "key", "letter", "id")


class Choices(NamedTuple):
    """A question's choices. An absent one before the last is the empty text."""

    texts: list[str]
    labels: list[str] | None = None  # None: A, B, C and so on, or what each text begins with


@lru_cache(maxsize=1024)
def label_in(text: str) -> str:
    """Return a label without its marks, in capitals: `B` for `(b)` or `option_b`."""
    return (found[1] if (found := _LABEL.fullmatch(text)) else text).upper()


def read_choices(cells: Mapping[str, Any]) -> Choices | None:
    """Return the choices in a row's cells, which are given by column, or None if it has none."""
    if len(cells) == 1:
        return _from_cell(*map(clean, cells.values()))
    texts = [None if cell == "nan" else cell for cell in cells.values()]  # str() of a gap
    return _choices(texts, _labels_of(tuple(cells)))


@lru_cache(maxsize=256)
def _labels_of(columns: tuple[str, ...]) -> list[str] | None:
    """Return the labels that the names of the choices' columns give, if they are not the usual."""
    labels = [label_in(fold(column)) for column in columns]
    # The names `option1` and `option2` do not say whether the answers count from 0 or from 1.
    counted = ([str(first + n) for n in range(len(labels))] for first in (0, 1))
    return None if labels in (list(ascii_uppercase[: len(labels)]), *counted) else labels


def is_withheld(answer: Any, choices: Choices | None) -> bool:
    """Return whether an answer in a table with choices only stands in for one, as in a test set."""
    return answer in ("?", "nan") and answer not in choices.texts if choices else answer == "?"


def _from_cell(cell: Any) -> Choices | None:
    if isinstance(cell, str):
        cell = _divided(cell)
    if isinstance(cell, dict) and not items_of(cell):  # by label
        pairs = sorted(((label_in(str(k)), v) for k, v in cell.items()), key=_by_number)
        while pairs and pairs[0][1] is None:  # Parquet gives each row the labels of all rows
            del pairs[0]
        return _choices([text for _, text in pairs], [label for label, _ in pairs])
    items = list(cell) if isinstance(cell, tuple) else items_of(cell)
    if items and all(isinstance(item, dict) for item in items):
        texts, labels = (
            [_field(item, keys) for item in items] for keys in (_TEXT_KEYS, _LABEL_KEYS)
        )
        if None in labels:
            return _choices(texts, None)
        return _choices(texts, [label_in(as_text(label, "choice's label")) for label in labels])
    return _choices(items, None)


def _by_number(pair: tuple[str, Any]) -> str:
    return pair[0].zfill(9) if pair[0].isdecimal() else pair[0]


def _field(item: dict[Any, Any], keys: tuple[str, ...]) -> Any:
    fields = {fold(str(key)): value for key, value in item.items()}
    return next((fields[key] for key in keys if key in fields), None)


def _choices(cells: list[Any], labels: list[str] | None) -> Choices | None:
    if not {dict, list, bytes}.isdisjoint(map(type, cells)):  # such as pictures or boxes
        return None
    texts = [
        "" if cell is None or cell != cell else as_text(cell, "choice").strip() for cell in cells
    ]
    while texts and not texts[-1]:  # a row with fewer choices leaves the last columns blank
        texts.pop()
    labels = labels and labels[: len(texts)]
    if labels and len(set(labels)) < len(labels):
        raise BadRecord("two of its choices have the same label")
    is_usual = not labels or labels == list(ascii_uppercase[: len(texts)])
    return Choices(texts, None if is_usual else labels) if texts else None


def _divided(cell: str) -> Any:
    """Return what a text lists: as JSON or Python prints it, or with a mark between the choices."""
    if _PRINTED.match(cell):
        if isinstance(listed := parsed(cell), list | tuple | dict):
            return listed
    elif mark := next((mark for mark in "\n|;" if mark in cell), None):
        return cell.split(mark)
    elif _are_whole(pieces := cell.split(", " if ", " in cell else ","), cell):
        return pieces
    raise UnclearCell(
        f"it is unclear which choices {cell[:60]!r} holds. Write them as a JSON list, such as "
        '["1,000", "2,000"], or give each a column.'
    )


def _are_whole(pieces: list[str], cell: str) -> bool:
    """Return whether a cell shows no sign that a comma at which it was cut lay inside a choice."""
    if len(pieces) == 1:
        return not re.search(r"\(?A[).:] .* \(?B[).:] ", cell)
    if ", " not in cell and re.search(r"[0-9],[0-9]{3}(?![0-9])", cell):
        return False
    if LABELLED.fullmatch(pieces[0]) and label_in(pieces[0].split()[0]) in ("A", "1"):
        return all(map(LABELLED.fullmatch, pieces))
    return not any(
        re.search(r"""(?<![0-9]),|,(?![0-9])|^['"]""", piece)
        or sum(map(piece.count, "([{")) > sum(map(piece.count, ")]}"))
        for piece in pieces
    )
