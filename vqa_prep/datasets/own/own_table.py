"""Turn a table's records into rows. It is the user's own table, or a known dataset's."""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import chain, count, islice
from typing import Any

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.urls import without_secrets
from vqa_prep.datasets.declared import Declared
from vqa_prep.datasets.own.cells import UnclearAnswers, answer_list, choice_list, clean, image_name
from vqa_prep.datasets.own.columns import (
    choice_columns,
    find_columns,
    for_imagefolder,
    named_columns,
    require_columns,
    unread_answers,
)
from vqa_prep.datasets.own.embedded import Embedded
from vqa_prep.datasets.own.known_tables import known_table
from vqa_prep.datasets.own.nested import Inner, flatten
from vqa_prep.datasets.own.suspect_columns import watching
from vqa_prep.datasets.record_fields import ABSENT, filled_in, fold, is_path, value_at
from vqa_prep.datasets.rows import SAMPLE_RECORDS, Row, as_object, as_text
from vqa_prep.datasets.settings import InputSettings

_COPIED = ("question", "image_id", "split", "group", "question_type", "answer_type")


def read_table(
    records: Iterable[Any],
    header: Sequence[str],
    settings: InputSettings,
    where: str,
    kind: str,
    first: int,
    declared: Declared,
) -> tuple[str, Iterator[Row]]:
    """Return the format's name and the rows. `kind` is the file's, such as "csv".

    `header` has the table's columns; a JSON record may lack some, or have more. Rows without an id
    are numbered from `first`.
    """
    records = declared.records(records, where)
    settings = for_imagefolder(settings, header) if declared.pictures else settings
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
    """Return the columns that any of these records has, in one spelling each."""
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

    def row_of(record: Any, position: int) -> Row:
        row: Row = {"question_id": None if "id" in roles else first + position}
        row["unread"], row["record"] = unread, record
        try:
            values = dict.fromkeys(roles)
            for role, column in columns_of(keys := tuple(as_object(record))).items():
                values[role] = clean(record[column])
            if "id" in roles:
                row["question_id"] = values["id"]
            if isinstance(record, Inner):
                row["number"], row["shares_id"] = record.number, record.shares_id
            if columns := choices_of(keys):
                row["choices"] = choice_list([record[column] for column in columns])
                row["right_choice"] = values.get("right_choice")
            row |= {role: values[role] for role in _COPIED if role in values}
            if isinstance(kinds := row.get("answer_type"), list):  # InfographicVQA
                row["answer_type"] = ", ".join(as_text(k, "answer_type") for k in kinds) or None
            row["answers"] = answer_list(
                values.get("answers"), values.get("answer"), settings, has_lists
            )
            is_text_only = getattr(record, "may_lack_image", False) and "image_id" not in values
            if "image" in values or is_text_only:
                _fill_image(row, values.get("image"), is_text_only or bool(row.get("choices")))
            if isinstance(row.get("image_id"), str):
                row["image_id"] = without_secrets(row["image_id"])
            for name, column in extras.items():
                _fill_extra(row, name, value_at(record, column))
        except BadRecord as error:
            row["problem"] = str(error)
        except UnclearAnswers as error:
            raise VqaPrepError(f"{where}, record {position + 1}: {error}") from None
        return row

    yield from map(row_of, watching(records, header, settings, where), count())


def _fill_image(row: Row, image: Any, may_lack: bool) -> None:
    """Put an image's name and id in a row, or an `image_count` if it has none or several.

    An empty cell counts as none only if the row `may_lack` an image. Otherwise it fails the checks.
    """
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
        row["image_name"] = image_name(image)
        row.setdefault("image_id", image if type(image) is int else row["image_name"])


def _fill_extra(row: Row, name: str, value: Any) -> None:
    """Put a known dataset's further column in a row."""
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
