"""What a table's cell means: its answers, its choices, or an image's name."""

import ast
import json
import math
import posixpath
import re
from typing import Any

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.urls import without_secrets
from vqa_prep.datasets.own.nested import items_of
from vqa_prep.datasets.record_fields import fold
from vqa_prep.datasets.rows import as_text
from vqa_prep.datasets.settings import InputSettings

_QUOTED = r"""(?:'(?:[^'\\\n]|\\[\\'"nrt]|\\x[0-9a-f]{2}|\\u[0-9a-f]{4})*'|"[^"\\\n]*")"""
_PYTHON_LIST = re.compile(rf"\[\s*(?:{_QUOTED}\s*(?:,\s*)?)+\]")  # numpy prints no commas


class UnclearAnswers(VqaPrepError):
    """A cell could be one answer or several. The caller adds the file and record to the message."""


def clean(value: Any) -> Any:
    """Return a cell without spaces round it, or None if it is empty. `NA` and `None` are text."""
    if isinstance(value, str):
        return value.strip() or None
    return None if isinstance(value, float) and math.isnan(value) else value


def image_name(image: Any) -> str | None:
    """Return the name in a cell of images, with forward slashes and without a URL's secrets."""
    if isinstance(image, dict):  # an Image of `datasets`, saved as JSON
        image = image.get("path")
    if image is None:
        return None
    name = as_text(image, "image").replace("\\", "/")  # a path written on Windows
    return without_secrets(name) if "://" in name else posixpath.normpath(name)


def answer_list(
    answers: Any, answer: Any, settings: InputSettings, has_lists: bool
) -> list[Any] | None:
    """Return a row's answers, from its cleaned cells of `answers` and `answer`."""
    column = settings.answer_column or "answers"
    if answers in (None, []):
        answers, column = answer, "answer"
    if isinstance(answers, str):
        is_plural = fold(column).endswith("answers")
        answers = _split_answers(answers, settings.answer_separator, is_plural, has_lists)
    elif isinstance(answers, dict) and all(isinstance(v, list) for v in answers.values()):
        answers = items_of(answers)
    cleaned = map(clean, answers if isinstance(answers, list) else [answers])
    return [answer for answer in cleaned if answer is not None] or None


def _split_answers(cell: str, separator: str | None, is_plural: bool, has_lists: bool) -> list[Any]:
    """Return the answers in one cell: a list as JSON or Python prints it, or separated text."""
    if separator == "none":
        return [cell]
    if separator and separator != "list":
        return list(cell.split(separator))
    listed = _as_list(cell)
    if separator or (listed is not None and is_plural and not has_lists):
        return [cell] if listed is None else listed
    if has_lists:  # only a list that was printed into an `answers` string is in doubt
        mark = "list" if is_plural and _PYTHON_LIST.fullmatch(cell) else None
    elif listed is not None:
        mark = "list"
    else:
        mark = next((mark for mark in "|;," if is_plural and mark in cell), None)
    if mark:
        raise UnclearAnswers(
            f"{cell[:60]!r} could be one answer or several. Add --set "
            f"'input.answer_separator={mark}' to split it, or =none to keep each cell whole."
        )
    return [cell]


def _as_list(cell: str) -> list[Any] | None:
    """Return the list that JSON or Python printed into a cell, or None if it is no list."""
    if cell.startswith("[") and cell.endswith("]"):
        try:
            return json.loads(cell, parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            if _PYTHON_LIST.fullmatch(cell):
                return [ast.literal_eval(text) for text in re.findall(_QUOTED, cell)]
    return None


def choice_list(cells: list[Any]) -> list[str] | None:
    """Return a question's choices, from one cell that lists them or from a cell each."""
    if len(cells) == 1:
        (cell,) = cells
        if isinstance(cell, dict):  # by letter, or as {"text": [...], "label": [...]}
            cell = cell.get("text") or [cell[key] for key in sorted(cell)]
        if isinstance(cell, str):
            mark = next((mark for mark in "|;\n" if mark in cell), ",")
            cell = _as_list(cell.strip()) or cell.split(mark)
        if not isinstance(cell, list):
            return None
        cells = cell
    if any(isinstance(cell, dict | list | bytes) for cell in cells):
        return None
    texts = [as_text("" if clean(cell) is None else cell, "choice").strip() for cell in cells]
    # Drop empty choices at the end: rows with fewer choices leave those columns blank.
    while texts and not texts[-1]:
        texts.pop()
    return texts or None
