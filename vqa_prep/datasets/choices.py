"""Multiple choice: an answer that points at a choice becomes that choice's text."""

import re
from collections.abc import Callable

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
    """Return the table without its `choices`. One reading must fit the whole file."""
    if "choices" not in table.column_names:
        return table
    choices, table = table["choices"].to_pylist(), table.drop_columns("choices")
    if "answers" not in table.column_names or reading == "text":
        return table
    answers = table["answers"].to_pylist()
    rows = [n for n, given in enumerate(answers) if given and len(given) == 1 and choices[n]]
    results = {
        name: [read(answers[row][0], choices[row]) for row in rows]
        for name, read in _READINGS.items()
        if reading in (None, name)
    }
    fitting = {name: texts for name, texts in results.items() if None not in texts}
    if len({tuple(map(str.casefold, map(str, texts))) for texts in fitting.values()}) > 1:
        raise VqaPrepError(
            f"{where} has choices, and its answers can be read in more than one way. Add --set "
            f"input.choice_answer={' or ='.join(fitting)}."
        )
    if not fitting:
        name, texts = min(results.items(), key=lambda item: item[1].count(None))
        if reading is None and (name == "text" or 2 * texts.count(None) > len(texts)):
            return table  # free answers, which need not be among the choices
        row = rows[texts.index(None)]
        raise VqaPrepError(
            f"{where}: the answers point at choices ({name}), but {answers[row][0]!r} of question "
            f"{table['question_id'][row]} points at none. Mend it or, to keep the answers as they "
            "are written, add --set input.choice_answer=text."
        )
    for row, text in zip(rows, next(iter(fitting.values())), strict=True):
        answers[row] = [text]
    column = pa.array(answers, table["answers"].type)
    return table.set_column(table.column_names.index("answers"), "answers", column)
