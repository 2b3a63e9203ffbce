"""Multiple choice: an answer that points at a choice becomes that choice's text."""

import re
from collections.abc import Callable, Iterable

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
    asked = [(table["question_id"][n], pointers[n], choices[n]) for n in rows]
    texts = _read_pointers(asked, reading, where)
    if texts is None and not is_apart:
        # Visual7W lists only the wrong choices, which are of no use without the right one.
        bare = ((a, [unlettered(c, listed) for c in listed]) for _, a, listed in asked)
        is_listed = any(_by_text(answer, listed) for answer, listed in bare)
        return table if is_listed or not asked else table.drop_columns("choices")
    for row, text in zip(rows, texts or (), strict=False):
        pointers[row] = text
    if is_apart and "answers" in columns:  # they are direct answers
        return pa.table(columns | {"right_choice": pa.array(pointers, pa.string())})
    answers = columns["answers"].to_pylist() if "answers" in columns else [None] * len(table)
    answers = [old if new is None else [new] for old, new in zip(answers, pointers, strict=True)]
    columns.pop("right_choice", None)
    return pa.table(columns | {"answers": pa.array(answers, pa.list_(pa.string()))})


def _read_pointers(
    asked: list[tuple[object, str, list[str]]], reading: str | None, where: str
) -> list[str | None] | None:
    """Return the text of each question's choice, or None if the answers are free ones."""
    if reading == "text":
        return None
    results = {
        name: [read(pointer, choices) for _, pointer, choices in asked]
        for name, read in _READINGS.items()
        if reading in (None, name)
    }
    fitting = {name: texts for name, texts in results.items() if None not in texts}
    if _disagree(fitting.values()):
        raise VqaPrepError(
            f"{where} has choices, and its answers can be read in more than one way. Add --set "
            f"input.choice_answer={' or ='.join(fitting)}."
        )
    if fitting:
        return next(iter(fitting.values()))
    name, texts = min(results.items(), key=lambda item: item[1].count(None))
    if reading is None and (name == "text" or 2 * texts.count(None) > len(texts)):
        return None
    question, pointer, _ = asked[texts.index(None)]
    raise VqaPrepError(
        f"{where}: the answers point at choices ({name}), but {pointer!r} of question {question} "
        "points at none. Mend it or, to keep the answers as they are written, add --set "
        "input.choice_answer=text."
    )


def _disagree(readings: Iterable[list[str | None]]) -> bool:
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
    """`B. blue` is `blue`, if that is the second choice."""
    lettered = _LETTERED.fullmatch(text)
    is_its_letter = lettered and _by_text(lettered[2], [_by_letter(lettered[1], choices) or ""])
    return lettered[2] if lettered and is_its_letter else text
