"""Turn a multiple-choice answer that is a letter or an index into that choice's text."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import pyarrow as pa

from vqa_prep.core.errors import VqaPrepError

_LETTER = re.compile(r"\(?([A-Za-z])[).]?")
_LETTERED = re.compile(r"\(?([A-Za-z])[).:]\s+(.+)", re.DOTALL)
_NUMBER = re.compile(r"([0-9]{1,4})(\.0)?")  # pandas writes 1.0 in a column with a gap


def _by_text(answer: str, choices: list[str]) -> str | None:
    return answer if answer.casefold() in map(str.casefold, choices) else None


def _by_letter(answer: str, choices: list[str]) -> str | None:
    letter = _LETTER.fullmatch(answer)
    return _at(ord(letter[1].upper()) - ord("A"), choices) if letter else None


def _counting_from(first: int) -> Callable[[str, list[str]], str | None]:
    def choose(answer: str, choices: list[str]) -> str | None:
        number = _NUMBER.fullmatch(answer)
        return _at(int(number[1]) - first, choices) if number else None

    return choose


def _at(index: int, choices: list[str]) -> str | None:
    if not 0 <= index < len(choices):
        return None
    # Where each choice begins with its own letter, as in "B. blue", that is not part of the answer.
    lettered = [_LETTERED.fullmatch(choice) for choice in choices]
    if all(each and each[1].upper() == chr(ord("A") + n) for n, each in enumerate(lettered)):
        return _LETTERED.sub(r"\2", choices[index])
    return choices[index] or None


_READINGS = {
    "text": _by_text,
    "letter": _by_letter,
    "from0": _counting_from(0),
    "from1": _counting_from(1),
}


class Pointer(NamedTuple):
    """An answer as it was written, and the choice that it names as a text, a letter or an index.

    Those four ways to take it are called readings. One that names no choice gives None.
    """

    written: str
    text: str | None
    letter: str | None
    from0: str | None
    from1: str | None

    def resolved(self, reading: str | None) -> str:
        """Return the choice's text. Without a reading, the answer stays as it was written."""
        return getattr(self, reading) if reading else self.written


def read_pointer(written: str, choices: list[str]) -> Pointer:
    """Return the choice that an answer names under each reading."""
    return Pointer(written, *(read(written, choices) for read in _READINGS.values()))


def resolve_choices(table: pa.Table, reading: str | None, where: str) -> pa.Table:
    """Turn each pointer at a choice into its text. One reading must fit the whole file.

    The pointers are the `right_choice`s if there are any, and else the answers.
    """
    columns = dict(zip(table.column_names, table.columns, strict=True))
    if "choices" not in columns or not columns.keys() & {"answers", "right_choice"}:
        return table
    choices, is_apart = columns["choices"].to_pylist(), "right_choice" in columns
    if is_apart:
        pointers = columns["right_choice"].to_pylist()
    else:
        pointers = [a[0] if a and len(a) == 1 else None for a in columns["answers"].to_pylist()]
    rows = [n for n, pointer in enumerate(pointers) if pointer is not None and choices[n]]
    asked = {row: read_pointer(pointers[row], choices[row]) for row in rows}
    ids = table["question_id"].to_pylist()
    first_ids = {pointer: ids[row] for row, pointer in reversed(asked.items())}
    reading = choose_reading(Counter(asked.values()), reading, where, question_ids=first_ids)
    if reading is None and not is_apart:
        # Visual7W lists only the wrong choices, which are of no use without the right one.
        bare = ((pointers[n], [unlettered(c, choices[n]) for c in choices[n]]) for n in rows)
        is_listed = any(_by_text(answer, listed) for answer, listed in bare)
        return table if is_listed or not asked else table.drop_columns("choices")
    for row, pointer in asked.items():
        pointers[row] = pointer.resolved(reading)
    if is_apart and "answers" in columns:  # they are direct answers
        return pa.table(columns | {"right_choice": pa.array(pointers, pa.string())})
    answers = columns["answers"].to_pylist() if "answers" in columns else [None] * len(table)
    answers = [old if new is None else [new] for old, new in zip(answers, pointers, strict=True)]
    columns.pop("right_choice", None)
    return pa.table(columns | {"answers": pa.array(answers, pa.list_(pa.string()))})


def choose_reading(
    pointers: Counter[Pointer],
    given: str | None,
    where: str,
    option: str = "--set input.choice_answer",
    question_ids: Mapping[Pointer, object] | None = None,
) -> str | None:
    """Return the reading that fits all of a dataset's pointers, or None if they are free answers.

    `given` is the user's own choice of reading, and `option` is how messages tell them to give it.
    """
    if given == "text":
        return None
    misfits = {
        name: [pointer for pointer in pointers if getattr(pointer, name) is None]
        for name in _READINGS
        if given in (None, name)
    }
    fitting = [name for name in misfits if not misfits[name]]
    if _disagree([pointer.resolved(name) for pointer in pointers] for name in fitting):
        raise VqaPrepError(
            f"{where} has choices, and its answers can be read in more than one way. Add "
            f"{option}={' or ='.join(fitting)}."
        )
    if fitting:
        return fitting[0]
    counts = {name: sum(pointers[each] for each in misfits[name]) for name in misfits}
    name = min(counts, key=counts.__getitem__)
    if given is None and (name == "text" or 2 * counts[name] > pointers.total()):
        return None
    misfit = misfits[name][0]
    whose = f" of question {question_ids[misfit]}" if question_ids else ""
    raise VqaPrepError(
        f"{where}: the answers point at choices ({name}), but {misfit.written!r}{whose} points at "
        f"none. Mend it or, to keep the answers as they are written, add {option}=text."
    )


def _disagree(readings: Iterable[list[str]]) -> bool:
    return len({tuple(str(text).casefold() for text in texts) for texts in readings}) > 1


def chosen_texts(predictions: list[str], choices: list[list[str] | None], where: str) -> list[str]:
    """Return what a model chose. It may write a choice's text, its letter, or its index from 0."""
    pairs = [
        (text.strip(), listed or []) for text, listed in zip(predictions, choices, strict=True)
    ]
    # Numbers are indices only if they all are: among texts, a stray "1" is just a wrong answer.
    are_numbers = all(_NUMBER.fullmatch(text) for text, listed in pairs if listed)
    names = ["text", "from0" if are_numbers else "letter"]
    readings = sorted(
        ([_READINGS[name](*pair) for pair in pairs] for name in names),
        key=lambda texts: texts.count(None),
    )
    first, second = readings
    if first.count(None) == second.count(None) and any(
        _disagree([[one], [other]])
        for one, other in zip(first, second, strict=True)
        if one and other
    ):
        raise VqaPrepError(
            f"{where}: its answers could be the choices' texts, or point at them. Write each as a "
            "letter in brackets, such as (B)."
        )
    if are_numbers:
        second = [None] * len(pairs)
    texts = (
        one or other or text for one, other, (text, _) in zip(first, second, pairs, strict=True)
    )
    return [unlettered(text, listed) for text, (_, listed) in zip(texts, pairs, strict=True)]


def unlettered(text: str, choices: list[str]) -> str:
    """Return a text without its letter: `blue` for `B. blue`, if blue is the second choice."""
    lettered = _LETTERED.fullmatch(text)
    is_its_letter = lettered and _by_text(lettered[2], [_by_letter(lettered[1], choices) or ""])
    return lettered[2] if lettered and is_its_letter else text
