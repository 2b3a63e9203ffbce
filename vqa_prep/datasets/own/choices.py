"""Turn a multiple-choice answer that is a label or an index into that choice's text."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from string import ascii_uppercase
from typing import NamedTuple

import pyarrow as pa

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.records import SetAside
from vqa_prep.core.split_names import clean_name
from vqa_prep.datasets.own.choice_cells import LABELLED, Choices, label_in

_NUMBER = re.compile(r"(-?[0-9]{1,4})(\.0)?")  # pandas writes 1.0 in a column with a gap
_READINGS = ("letter", "from0", "from1", "text")
_POSITIONS = {letter: position for position, letter in enumerate(ascii_uppercase)}


class Pointer(NamedTuple):
    """An answer as it was written, and the choice that it names as a text, a label or an index.

    Those four ways to take it are called readings. One that names no choice gives None.
    """

    written: str
    text: str | None
    letter: str | None  # by its label, which may also be a number
    from0: str | None
    from1: str | None

    def resolved(self, reading: str | None) -> str | None:
        """Return the text of the choice, if any. A text, or a free answer, stays as written."""
        return self.written if reading in (None, "text") else getattr(self, reading or "")


class Places(NamedTuple):
    """The position that an answer names under each reading. The choice there may be absent."""

    text: int | None
    letter: int | None
    from0: int | None
    from1: int | None


def read_pointer(written: str, choices: Choices) -> Pointer:
    """Return the choice that an answer names under each reading."""
    texts = without_labels(choices).texts
    return Pointer(written, *(text_at(place, texts) for place in read_places(written, choices)))


def read_places(written: str, choices: Choices) -> Places:
    """Return the position that an answer names under each reading."""
    texts, labels = without_labels(choices)
    position = _position(written, choices.texts)
    if position is None and texts is not choices.texts:
        position = _position(written, texts)
    both = LABELLED.fullmatch(written)
    letter = _labelled(both[1].upper() if both else label_in(written), labels)
    own = text_at(letter, texts)
    if both and (own is None or own != text_at(_position(both[2], texts), texts)):
        letter = None  # its label and its text disagree
    if not (number := _NUMBER.fullmatch(written)):
        return Places(position, letter, None, None)
    return Places(position, letter, int(number[1]), int(number[1]) - 1)


def text_at(position: int | None, texts: list[str]) -> str | None:
    """Return the choice at a position, or None if there is none."""
    return texts[position] or None if position is not None and 0 <= position < len(texts) else None


def _labelled(label: str, labels: list[str] | None) -> int | None:
    """Return where the choice with a label is. Letters count places, unless labels are letters."""
    if labels and label in labels:
        return labels.index(label)
    return None if labels and not all(map(str.isdecimal, labels)) else _POSITIONS.get(label)


def _position(text: str, texts: list[str]) -> int | None:
    """Return where a text is among others. Letter case counts only if it tells two apart."""
    if text in texts:
        return texts.index(text)
    folded = text.casefold()
    alike = {each for each in texts if each.casefold() == folded}
    return texts.index(alike.pop()) if len(alike) == 1 else None


def without_labels(choices: Choices) -> Choices:
    """Take the labels off choices that each begin with their own, as `B. blue` does."""
    if not LABELLED.fullmatch(choices.texts[0] if choices.texts else ""):
        return choices
    found = [each for text in choices.texts if (each := LABELLED.fullmatch(text))]
    labels = [each[1].upper() for each in found]
    ranks = {int(label) if label.isdecimal() else ord(label) for label in labels}
    # Labels follow each other with one gap at most, unlike those of `E. coli` and `S. aureus`.
    are_labels = len(ranks) == len(choices.texts) >= max(ranks) - min(ranks)
    if are_labels and choices.labels in (None, labels):
        return Choices([each[2] for each in found], labels)
    return choices


def choices_in(table: pa.Table) -> list[Choices | None]:
    """Return each row's choices, from a table that has the column `choices`."""
    has_labels = "choice_labels" in table.column_names
    labels = table["choice_labels"].to_pylist() if has_labels else [None] * len(table)
    pairs = zip(table["choices"].to_pylist(), labels, strict=True)
    return [Choices(*pair) if pair[0] else None for pair in pairs]


def resolve_choices(
    table: pa.Table, reading: str | None, where: str, is_scored: bool = False
) -> tuple[pa.Table, list[SetAside]]:
    """Turn each pointer at a choice into its text, and set aside the rows that point at none.

    The pointers are the `right_choice`s if there are any, and else the answers. One reading serves
    the whole file. If the table `is_scored`, each row stays, and gets its `right_position`.
    """
    columns = dict(zip(table.column_names, table.columns, strict=True))
    if "choices" not in columns or not columns.keys() & {"answers", "right_choice"}:
        return table, []
    if is_apart := "right_choice" in columns:
        pointers = columns["right_choice"].to_pylist()
    else:
        pointers = [a[0] if a and len(a) == 1 else None for a in columns["answers"].to_pylist()]
    listed = {
        row: choices
        for row, choices in enumerate(choices_in(table))
        if choices and pointers[row] is not None
    }
    asked = {row: read_pointer(pointers[row], choices) for row, choices in listed.items()}
    reading = choose_reading(Counter(asked.values()), reading, where)
    if reading is None and not is_apart:
        # Visual7W lists only the wrong choices, which are of no use without the right one.
        is_listed = not asked or any(each.text or each.letter for each in asked.values())
        unused = [] if is_listed else columns.keys() & {"choices", "choice_labels"}
        return table.drop_columns(list(unused)), []
    for row, pointer in asked.items():
        pointers[row] = pointer.resolved(reading) or (pointer.written if is_scored else None)
    if is_scored and reading not in (None, "text"):
        positions: list[int | None] = [None] * len(table)
        for row, pointer in asked.items():
            place = getattr(read_places(pointer.written, listed[row]), reading or "")
            positions[row] = -1 if place is None else place
        columns["right_position"] = pa.array(positions, pa.int32())
    if is_apart and "answers" in columns:  # they are direct answers
        columns["right_choice"] = pa.array(pointers, pa.string())
    else:
        old = columns["answers"].to_pylist() if "answers" in columns else [None] * len(table)
        answers = [was if new is None else [new] for was, new in zip(old, pointers, strict=True)]
        columns["answers"] = pa.array(answers, pa.list_(pa.string()))
        columns.pop("right_choice", None)
    lost = {row: pointer for row, pointer in asked.items() if pointers[row] is None}
    set_aside = [_lost(table, row, pointer, where) for row, pointer in lost.items()]
    return pa.table(columns).filter([row not in lost for row in range(len(table))]), set_aside


def _lost(table: pa.Table, row: int, pointer: Pointer, where: str) -> SetAside:
    (cells,) = table.slice(row, 1).to_pylist()
    reason = f"its answer {pointer.written[:40]!r} points at none of its choices"
    split = clean_name(cells.get("split"))
    return SetAside("question", cells["question_id"], reason, posixpath.basename(where), split)


def choose_reading(
    pointers: Counter[Pointer],
    given: str | None,
    where: str,
    option: str = "--set input.choice_answer",
) -> str | None:
    """Return the reading that fits most of a dataset's pointers, or None if they are free answers.

    `given` is the user's own choice of reading, and `option` is how messages tell them to give it.
    """
    if given == "text":
        return None
    names = [given] if given else ["letter", "text"] if _are_labels(pointers) else _READINGS
    misfits = {
        name: sum(count for pointer, count in pointers.items() if getattr(pointer, name) is None)
        for name in names
    }
    best = min(misfits, key=misfits.__getitem__)
    if 2 * misfits[best] > pointers.total():
        if given is None:
            return None
        example = next(each.written for each in pointers if getattr(each, given) is None)
        raise VqaPrepError(
            f"{where}: read as {given}, most answers point at no choice, such as {example[:40]!r}. "
            f"Name another reading or, to keep the answers as they are written, {option}=text."
        )
    # A few bad rows must not decide between two readings.
    close = [name for name in misfits if misfits[name] <= 2 * misfits[best]]
    if close != [best] and any(
        len({getattr(each, name) for name in close} - {None}) > 1 for each in pointers
    ):
        raise VqaPrepError(
            f"{where} has choices, and its answers can be read in more than one way. Add "
            f"{option}={' or ='.join(sorted(close, key=lambda name: name != 'text'))}."
        )
    return best


def _are_labels(pointers: Iterable[Pointer]) -> bool:
    """Return whether numbers are the choices' own labels, and so no indices."""
    return any(each.letter and _NUMBER.fullmatch(each.written) for each in pointers)
