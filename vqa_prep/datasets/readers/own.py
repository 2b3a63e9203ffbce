"""The user's own table, from CSV, TSV, JSON, JSON Lines or Parquet."""

import ast
import json
import math
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.urls import without_secrets
from vqa_prep.datasets.columns import (
    choice_columns,
    find_columns,
    fold,
    require_columns,
    unread_answers,
)
from vqa_prep.datasets.overlooked import watching
from vqa_prep.datasets.rows import Row, answer_texts, as_object, as_text
from vqa_prep.datasets.settings import InputSettings

_QUOTED = r"""(?:'(?:[^'\\\n]|\\[\\'"nrt]|\\x[0-9a-f]{2}|\\u[0-9a-f]{4})*'|"[^"\\\n]*")"""
_PYTHON_LIST = re.compile(rf"\[\s*(?:{_QUOTED}\s*(?:,\s*)?)+\]")  # numpy prints no commas
_DEFAULTS = InputSettings()


def rows(
    records: Iterable[Any],
    header: Sequence[str],
    settings: InputSettings,
    where: str,
    *,
    has_lists: bool,
) -> Iterator[Row]:
    """`header` has the table's columns; a JSON record may lack some, or have more.

    In a format that `has_lists` of its own, a string is one answer however it looks.
    """
    require_columns(header, settings, where)
    roles = find_columns(header, settings, where).keys()
    unread = unread_answers(header, settings, where)
    choices_of = lru_cache(maxsize=256)(choice_columns)

    @lru_cache(maxsize=256)
    def columns_of(keys: tuple[str, ...]) -> dict[str, str]:
        return find_columns(keys, settings, where)

    for position, record in enumerate(watching(records, header, settings, where)):
        row: Row = {"question_id": None if "id" in roles else position, "unread": unread}
        try:
            values = dict.fromkeys(roles)
            for role, column in columns_of(tuple(as_object(record))).items():
                values[role] = _clean(record[column])
            if "id" in roles:
                row["question_id"] = values["id"]
            _fill(row, values, settings, f"{where}, record {position + 1}", has_lists)
            if columns := choices_of(tuple(record)):
                row["choices"] = _choices([record[column] for column in columns])
        except BadRecord as error:
            row["problem"] = str(error)
        yield row


def answers_of(record: dict[str, Any]) -> list[str]:
    """Return the answers of one record, as they would be read from a JSON file."""
    row: Row = {}
    values = {key: _clean(record.get(key)) for key in ("answers", "answer")}
    values = {k: list(v) if isinstance(v, tuple | np.ndarray) else v for k, v in values.items()}
    _fill(row, values, _DEFAULTS, "An element", has_lists=True)
    return answer_texts([str(a) if isinstance(a, str) else a for a in row["answers"]])


def _fill(
    row: Row, values: dict[str, Any], settings: InputSettings, where: str, has_lists: bool
) -> None:
    for role in ("question", "image_id", "split", "group", "question_type", "answer_type"):
        if role in values:
            row[role] = values[role]
    if "image" in values:
        row["image_name"] = _image_name(values["image"])
        is_number = type(values["image"]) is int
        row.setdefault("image_id", values["image"] if is_number else row["image_name"])
    if isinstance(row.get("image_id"), str):
        row["image_id"] = without_secrets(row["image_id"])
    answers, column = values.get("answers"), settings.answer_column or "answers"
    if answers in (None, []):
        answers, column = values.get("answer"), "answer"
    if isinstance(answers, str):
        is_plural = fold(column).endswith("answers")
        answers = _split_answers(answers, settings.answer_separator, is_plural, has_lists, where)
    cleaned = map(_clean, answers if isinstance(answers, list) else [answers])
    row["answers"] = [answer for answer in cleaned if answer is not None]


def _clean(value: Any) -> Any:
    """Return None for an empty cell. `NA` and `None` are answers like any other."""
    if isinstance(value, str):
        return value.strip() or None
    return None if isinstance(value, float) and math.isnan(value) else value


def _image_name(image: Any) -> str | None:
    if isinstance(image, dict):  # the Image column of a Hugging Face dataset
        image = image.get("path")
    if image is None:
        return None
    name = as_text(image, "image").replace("\\", "/")  # a path written on Windows
    return without_secrets(name) if "://" in name else posixpath.normpath(name)


def _split_answers(
    cell: str, separator: str | None, is_plural: bool, has_lists: bool, where: str
) -> list[Any]:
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
        raise VqaPrepError(
            f"{where}: {cell[:60]!r} could be one answer or several. Add --set "
            f"'input.answer_separator={mark}' to split it, or =none to keep each cell whole."
        )
    return [cell]


def _as_list(cell: str) -> list[Any] | None:
    if cell.startswith("[") and cell.endswith("]"):
        try:
            return json.loads(cell, parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            if _PYTHON_LIST.fullmatch(cell):
                return [ast.literal_eval(text) for text in re.findall(_QUOTED, cell)]
    return None


def _choices(cells: list[Any]) -> list[str] | None:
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
    texts = [as_text("" if _clean(cell) is None else cell, "choice").strip() for cell in cells]
    return texts if any(texts) else None
