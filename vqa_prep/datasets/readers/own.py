"""The user's own table, from CSV, TSV, JSON, JSON Lines or Parquet."""

import ast
import json
import math
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.datasets.columns import find_columns, fold, require_columns
from vqa_prep.datasets.rows import Row, as_object, as_text
from vqa_prep.datasets.settings import InputSettings

_QUOTED = r"""(?:'(?:[^'\\\n]|\\[\\'"nrt]|\\x[0-9a-f]{2}|\\u[0-9a-f]{4})*'|"[^"\\\n]*")"""
_PYTHON_LIST = re.compile(rf"\[\s*(?:{_QUOTED}\s*(?:,\s*)?)+\]")  # numpy prints no commas


def rows(
    records: Iterable[Any], header: Sequence[str], settings: InputSettings, where: str
) -> Iterator[Row]:
    """`header` has the table's columns; a JSON record may lack some, or have more."""
    require_columns(header, settings, where)
    roles = find_columns(header, settings, where).keys()

    @lru_cache(maxsize=256)
    def columns_of(keys: tuple[str, ...]) -> dict[str, str]:
        return find_columns(keys, settings, where)

    for position, record in enumerate(records):
        row: Row = {"question_id": None if "id" in roles else position}
        try:
            values = dict.fromkeys(roles)
            for role, column in columns_of(tuple(as_object(record))).items():
                values[role] = _clean(record[column])
            if "id" in roles:
                row["question_id"] = values["id"]
            _fill(row, values, settings, f"{where}, record {position + 1}")
        except BadRecord as error:
            row["problem"] = str(error)
        yield row


def _fill(row: Row, values: dict[str, Any], settings: InputSettings, where: str) -> None:
    for role in ("question", "image_id", "split", "group", "question_type", "answer_type"):
        if role in values:
            row[role] = values[role]
    if "image" in values:
        row["image_name"] = _image_name(values["image"])
        is_number = type(values["image"]) is int
        row.setdefault("image_id", values["image"] if is_number else row["image_name"])
    answers = values.get("answers")
    if isinstance(answers, str):
        answers = _split_answers(answers, settings, where)
    if answers in (None, []):
        answers = values.get("answer")
        if isinstance(answers, str) and settings.answer_separator:
            answers = _split_answers(answers, settings, where)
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
    return name if "://" in name else posixpath.normpath(name)


def _split_answers(cell: str, settings: InputSettings, where: str) -> list[Any]:
    """Return the answers in one cell: a list as JSON or Python prints it, or separated text."""
    if separator := settings.answer_separator:
        return [cell] if separator == "none" else list(cell.split(separator))
    if cell.startswith("[") and cell.endswith("]"):
        try:
            return json.loads(cell, parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            if _PYTHON_LIST.fullmatch(cell):
                return [ast.literal_eval(text) for text in re.findall(_QUOTED, cell)]
    is_plural = fold(settings.answer_column or "answers").endswith("answers")
    if is_plural and (mark := next((mark for mark in "|;," if mark in cell), None)):
        raise VqaPrepError(
            f"{where}: {cell[:60]!r} could be one answer or several. Add --set "
            f"'input.answer_separator={mark}' to split it, or =none to keep each cell whole."
        )
    return [cell]
