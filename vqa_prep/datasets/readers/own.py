"""A table: the user's own, or a known dataset's. Its records come from any kind of file."""

import ast
import json
import math
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import numpy as np

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.urls import without_secrets
from vqa_prep.datasets.columns import (
    choice_columns,
    find_columns,
    named_columns,
    require_columns,
    unread_answers,
)
from vqa_prep.datasets.embedded import Embedded
from vqa_prep.datasets.known_tables import known_table
from vqa_prep.datasets.nested import Inner, flatten, items_of
from vqa_prep.datasets.overlooked import watching
from vqa_prep.datasets.paths import ABSENT, filled_in, fold, is_path, value_at
from vqa_prep.datasets.rows import SAMPLE_RECORDS, Row, answer_texts, as_object, as_text
from vqa_prep.datasets.settings import InputSettings

_QUOTED = r"""(?:'(?:[^'\\\n]|\\[\\'"nrt]|\\x[0-9a-f]{2}|\\u[0-9a-f]{4})*'|"[^"\\\n]*")"""
_PYTHON_LIST = re.compile(rf"\[\s*(?:{_QUOTED}\s*(?:,\s*)?)+\]")  # numpy prints no commas
_DEFAULTS = InputSettings()


def read_table(
    records: Iterable[Any],
    header: Sequence[str],
    settings: InputSettings,
    where: str,
    kind: str,
    first: int,
) -> tuple[str, Iterator[Row]]:
    """Return the format's name and the rows. `kind` is the file's, such as "csv".

    `header` has the table's columns; a JSON record may lack some, or have more. Rows without an id
    are numbered from `first`.
    """
    known = known_table(header, settings)
    settings = known.applied_to(settings) if known else settings
    # In a file that has lists of its own, a string is one answer however it looks.
    has_lists = kind not in ("csv", "tsv", "excel")
    if paths := [name for name in named_columns(settings).values() if is_path(name)]:
        records = (_with_paths(record, paths) for record in records)
    if has_lists:
        answers = {"answer", "answers", fold(settings.answer_column or "answer")}
        records = flatten(records, fold(settings.question_column or "question"), answers)
    records = iter(records)
    sample = list(islice(records, SAMPLE_RECORDS))
    if paths or any(isinstance(record, Inner) for record in sample):
        header = header_of(sample) or header
    extras = known.extras if known else {}
    rows = _rows(chain(sample, records), header, settings, where, has_lists, extras, first)
    return settings.format or (known.format if known else kind), rows


def header_of(sample: Iterable[Any]) -> list[str]:
    keys = (key for record in sample if isinstance(record, dict) for key in record)
    return list({key if is_path(key) else fold(key): key for key in keys}.values())


def _with_paths(record: Any, paths: list[str]) -> Any:
    """Add a column for each path or template."""
    found = {path: value for path in paths if (value := filled_in(record, path)) is not ABSENT}
    return record | found if found else record


def _rows(
    records: Iterable[Any],
    header: Sequence[str],
    settings: InputSettings,
    where: str,
    has_lists: bool,
    extras: dict[str, str],
    first: int,
) -> Iterator[Row]:
    require_columns(header, settings, where)
    roles = find_columns(header, settings, where).keys()
    unread = None if extras else unread_answers(header, settings, where)
    choices_of = lru_cache(maxsize=256)(choice_columns)

    @lru_cache(maxsize=256)
    def columns_of(keys: tuple[str, ...]) -> dict[str, str]:
        return find_columns(keys, settings, where)

    for position, record in enumerate(watching(records, header, settings, where)):
        row: Row = {"question_id": None if "id" in roles else first + position}
        row["unread"], row["record"] = unread, record
        try:
            values = dict.fromkeys(roles)
            for role, column in columns_of(keys := tuple(as_object(record))).items():
                values[role] = _clean(record[column])
            if "id" in roles:
                row["question_id"] = values["id"]
            if isinstance(record, Inner):
                row["number"], row["shares_id"] = record.number, record.shares_id
            if columns := choices_of(keys):
                row["choices"] = _choices([record[column] for column in columns])
                row["right_choice"] = values.get("right_choice")
            _fill(row, values, settings, f"{where}, record {position + 1}", has_lists)
            is_text_only = getattr(record, "may_lack_image", False) and "image_id" not in values
            if "image" in values or is_text_only:
                _fill_image(row, values.get("image"), is_text_only or bool(row.get("choices")))
            if isinstance(row.get("image_id"), str):
                row["image_id"] = without_secrets(row["image_id"])
            for name, column in extras.items():
                _fill_extra(row, name, value_at(record, column))
        except BadRecord as error:
            row["problem"] = str(error)
        yield row


def answers_of(record: dict[str, Any]) -> list[str]:
    """Return the answers of one record, as they would be read from a JSON file."""
    row: Row = {}
    values = {key: _clean(record.get(key)) for key in ("answers", "answer")}
    values = {k: list(v) if isinstance(v, tuple | np.ndarray) else v for k, v in values.items()}
    _fill(row, values, _DEFAULTS, "An element", has_lists=True)
    return answer_texts([str(a) if isinstance(a, str) else a for a in row["answers"] or ()])


def _fill(
    row: Row, values: dict[str, Any], settings: InputSettings, where: str, has_lists: bool
) -> None:
    for role in ("question", "image_id", "split", "group", "question_type", "answer_type"):
        if role in values:
            row[role] = values[role]
    if isinstance(kinds := row.get("answer_type"), list):  # InfographicVQA
        row["answer_type"] = ", ".join(as_text(kind, "answer_type") for kind in kinds) or None
    answers, column = values.get("answers"), settings.answer_column or "answers"
    if answers in (None, []):
        answers, column = values.get("answer"), "answer"
    if isinstance(answers, str):
        is_plural = fold(column).endswith("answers")
        answers = _split_answers(answers, settings.answer_separator, is_plural, has_lists, where)
    elif isinstance(answers, dict) and all(isinstance(v, list) for v in answers.values()):
        answers = items_of(answers)
    cleaned = map(_clean, answers if isinstance(answers, list) else [answers])
    row["answers"] = [answer for answer in cleaned if answer is not None] or None


def _fill_image(row: Row, image: Any, may_lack: bool) -> None:
    """A row that has no image by design, or several, gets an `image_count` in place of a name."""
    count = 0 if image is None and may_lack else 1
    if isinstance(image, list):
        count, image = len(image), next(iter(image), None)
    if isinstance(image, Embedded):
        count = image.count
    if count != 1:
        row["image_count"] = count
        if row.get("image_id") is None:
            row.pop("image_id", None)
    elif isinstance(image, Embedded) and not image.path:
        row["image_sha256"], row["image_place"] = image.sha256, image.place
    else:
        if isinstance(image, Embedded):
            row["image_sha256"], row["image_place"], image = image.sha256, image.place, image.path
        row["image_name"] = _image_name(image)
        row.setdefault("image_id", image if type(image) is int else row["image_name"])


def _fill_extra(row: Row, name: str, value: Any) -> None:
    if value is ABSENT or value is None:
        return
    if name == "unscored":
        value = str(value).lower() == "true"
    elif name == "answer_scores":  # LXMERT's {"red": 1.0, "pink": 0.3}
        scores: list[Any] = list(value.values()) if isinstance(value, dict) else [None]
        if not all(isinstance(each, int | float | Decimal) and 0 <= each <= 1 for each in scores):
            raise BadRecord("its label does not give each answer a score from 0 to 1")
        row["answers"], value = list(value), list(map(float, scores))
    row[name] = value


def _clean(value: Any) -> Any:
    """Return None for an empty cell. `NA` and `None` are answers like any other."""
    if isinstance(value, str):
        return value.strip() or None
    return None if isinstance(value, float) and math.isnan(value) else value


def _image_name(image: Any) -> str | None:
    if isinstance(image, dict):  # an Image of `datasets`, saved as JSON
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
    while texts and not texts[-1]:  # a table has columns for its longest list
        texts.pop()
    return texts or None
