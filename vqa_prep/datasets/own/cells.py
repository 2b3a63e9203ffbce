"""What a table's cell means: a list that was printed into it, or its answers."""

import ast
import json
import math
import re
import warnings
from typing import Any

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.datasets.own.nested import items_of
from vqa_prep.datasets.record_fields import fold
from vqa_prep.datasets.settings import InputSettings

# A text or a word in a printed list, and the space before the next one if no comma follows.
_ITEM = re.compile(
    r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s,:'"\[\](){}]+)(\s+(?=[^\s,:\])}]))?"""
)
OR = "<OR>"  # between the accepted answers of MM-Vet
_NUMBER = re.compile(r"[-+]?\.?[0-9][0-9.]*(e[-+]?[0-9]+)?")
_LIKE_A_LIST = re.compile(r"""\[\s*['"].*|\[[^\]]*,.*\]""", re.DOTALL)


class UnclearCell(VqaPrepError):
    """A cell has several readings. The caller adds the file and record to the message."""


def clean(value: Any) -> Any:
    """Return a cell without spaces round it, or None if it is empty. `NA` and `None` are text."""
    if isinstance(value, str):
        return value.strip() or None
    return None if isinstance(value, float) and math.isnan(value) else value


def parsed(cell: str) -> Any:
    """Return the list or dict that JSON, Python or numpy printed, or None. Numbers stay text."""
    try:
        return json.loads(cell, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings(action="ignore"):  # of escapes such as LaTeX's \pi
            return ast.literal_eval(_ITEM.sub(_as_literal, cell))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def _as_literal(item: re.Match[str]) -> str:
    """Spell an item for `literal_eval`, which would join the texts in numpy's `['a' 'b']`."""
    text = repr(item[1]) if _NUMBER.fullmatch(item[1]) else "None" if item[1] == "nan" else item[1]
    return f"{text}," if item[2] else text


def answer_list(
    answers: Any, answer: Any, settings: InputSettings, has_lists: bool
) -> list[Any] | None:
    """Return a row's answers, from its cleaned cells of `answers` and `answer`."""
    column = settings.answer_column or "answers"
    if answers in (None, []):
        answers, column = answer, "answer"
    if isinstance(answers, str) and OR in answers and not settings.answer_separator:
        answers = answers.split(OR)
    elif isinstance(answers, str):
        if column == "answer" and answers[0] != "[" and not settings.answer_separator:
            return [answers]
        is_plural = fold(column).endswith("answers")
        answers = _split_answers(answers, settings.answer_separator, is_plural, has_lists)
    elif isinstance(answers, dict) and all(isinstance(v, list) for v in answers.values()):
        answers = items_of(answers)
    cleaned = map(clean, answers if isinstance(answers, list) else [answers])
    return [answer for answer in cleaned if answer is not None] or None


def _split_answers(cell: str, separator: str | None, is_plural: bool, has_lists: bool) -> list[Any]:
    """Return the answers in one cell: a printed list, or separated text."""
    if separator == "none" or (has_lists and not separator and not is_plural):
        return [cell]
    is_divided = bool(separator) or (is_plural and not has_lists)
    if cell[0] == "[" and isinstance(listed := parsed(cell), list):
        if is_divided:
            return listed
        # In a file with lists of its own, `[1, 2]` is an answer, such as a point or an interval.
        mark = "list" if not has_lists or "'" in cell or '"' in cell else None
    elif cell[0] == "[" and is_divided and separator in (None, "list", ","):
        if _LIKE_A_LIST.fullmatch(cell):
            raise UnclearCell(
                f"{cell[:60]!r} looks like a list, but is neither JSON nor Python. Write it as "
                '["a", "b"], or add --set input.answer_separator=none to keep each cell whole.'
            )
        return [cell]
    elif separator:
        return [cell] if separator == "list" else list(cell.split(separator))
    else:
        mark = next((mark for mark in "|;," if mark in cell), None) if is_divided else None
    if mark:
        raise UnclearCell(
            f"{cell[:60]!r} could be one answer or several. Add --set "
            f"'input.answer_separator={mark}' to split it, or =none to keep each cell whole."
        )
    return [cell]
