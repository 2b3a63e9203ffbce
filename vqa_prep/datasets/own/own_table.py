"""Turn a table's records into rows. It is the user's own table, or a known dataset's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache
from itertools import chain, count, islice
from typing import Any

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.urls import without_secrets
from vqa_prep.datasets.declared import Declared
from vqa_prep.datasets.for_scoring import ForScoring
from vqa_prep.datasets.own import sample_logs
from vqa_prep.datasets.own.cells import OR, UnclearCell, answer_list, clean
from vqa_prep.datasets.own.choice_cells import is_withheld, read_choices
from vqa_prep.datasets.own.columns import (
    choice_columns,
    find_columns,
    for_imagefolder,
    image_columns,
    named_columns,
    require_columns,
    spare_id_columns,
    unread_answers,
    with_truth_column,
)
from vqa_prep.datasets.own.known_tables import known_table
from vqa_prep.datasets.own.nested import Inner, flatten, numbers_shown
from vqa_prep.datasets.own.pictures import (
    Embedded,
    fill_image,
    image_name,
    pictures_in_cell,
    shown_in_turn,
)
from vqa_prep.datasets.own.suspect_columns import watching
from vqa_prep.datasets.record_fields import ABSENT, filled_in, first_steps, fold, is_path, value_at
from vqa_prep.datasets.rows import SAMPLE_RECORDS, Flawed, Row, Unreadable, as_object, as_text
from vqa_prep.datasets.selection import Filter
from vqa_prep.datasets.settings import InputSettings

_COPIED = ("question", "image_id", "split", "group", "question_type", "answer_type")


@dataclass(frozen=True)
class Part:
    """One of the files that are read together as a table."""

    location: str
    first: int = 0  # the number of its first row in that table
    number: int = 0  # among those files


def read_table(
    records: Iterable[Any],
    header: Sequence[str],
    settings: InputSettings,
    part: Part,
    kind: str,
    declared: Declared,
    like_csv: bool = False,
) -> tuple[str, Iterator[Row]]:
    """Return the format's name and the rows. `kind` is the file's, such as "csv".

    `header` has the table's columns; a JSON record may lack some, or have more. `like_csv` has the
    answers of another kind of file read by the rules for CSV.
    """
    where = part.location
    records = declared.records(records, where)
    settings = for_imagefolder(settings, header) if declared.pictures else settings
    is_log, is_scored = sample_logs.is_log(header), isinstance(settings, ForScoring)
    records = map(sample_logs.as_record, records) if is_log else iter(records)
    first_records = list(islice(records, SAMPLE_RECORDS))
    if is_log:
        header = header_of(first_records)
        if settings.id_column is None:
            settings = replace(settings, id_column=sample_logs.ID)
    records = chain(first_records, records)
    known = known_table(header, settings, first_records)
    settings = known.applied_to(settings) if known else settings
    if is_scored and not is_log:
        settings = with_truth_column(settings, header, where)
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
    elif has_lists and "question" not in find_columns(header, settings, where):
        _reject_unreadable(sample, where)
    example = next((record for record in sample if isinstance(record, dict)), None)
    extras = known.extras if known else {}

    def rows() -> Iterator[Row]:
        require_columns(header, settings, where, example)
        unread = None if extras else unread_answers(header, settings, where, example)
        reader = _RowReader(header, settings, part, has_lists and not like_csv, extras, unread)
        whole: Iterable[Any] = chain(sample, records)
        if not is_scored or settings.val_fraction is not None:
            whole = watching(whole, header, settings, where)
        for row in map(reader.row, whole, count()):
            if kind == "excel" and row.get("image_place") and not is_scored:
                raise VqaPrepError(
                    f"{where} holds pictures in base64, which are not read from a workbook. Save "
                    "it as \"CSV UTF-8\" or, for the text alone, add --image-column ''."
                )
            yield row

    return settings.format or (known.format if known else kind), rows()


def _reject_unreadable(sample: list[Any], where: str) -> None:
    """Stop if no record of the sample could be read, so that no column of questions was seen."""
    if sample and all(isinstance(record, Unreadable) for record in sample):
        raise VqaPrepError(f"{where} has no usable record. Mend the first: {sample[0].reason}.")


def header_of(sample: Iterable[Any]) -> list[str]:
    """Return the columns that any of these records has, in one spelling each."""
    keys = (key for record in sample if isinstance(record, dict) for key in record)
    return list({key if is_path(key) else fold(key): key for key in keys}.values())


def _with_paths(record: Any, paths: list[str]) -> Any:
    """Add a column for each path or template."""
    found = {path: value for path in paths if (value := filled_in(record, path)) is not ABSENT}
    if found and isinstance(record, dict):
        record.update(found)
    return record


class _RowReader:
    """Turns the records of one file into rows."""

    def __init__(
        self,
        header: Sequence[str],
        settings: InputSettings,
        part: Part,
        has_lists: bool,
        extras: dict[str, str],
        unread: str | None,
    ) -> None:
        self._settings, self._part, self._has_lists = settings, part, has_lists
        self._extras = extras
        self._roles = find_columns(header, settings, part.location).keys()
        self._common: Row = {"unread": unread, "is_numbered": "id" not in self._roles}
        if spare := spare_id_columns(header, settings, part.location):
            self._common["spare_ids"] = spare
        self._columns_of = lru_cache(maxsize=256)(self._find_columns)
        self._encoded: dict[str, list[Any]] = {}  # the base64 pictures of earlier rows, by index

    def _find_columns(self, keys: tuple[str, ...]) -> tuple[dict[str, str], list[str], list[str]]:
        """Return a record's column for each role, and its columns of choices and of images."""
        settings, where = self._settings, self._part.location
        images = image_columns(keys, settings, where)
        return find_columns(keys, settings, where), choice_columns(keys), images

    def row(self, record: Any, position: int) -> Row:
        """Return a record's row, with a "problem" if it cannot be used."""
        row = self._common.copy()
        row["question_id"] = self._part.first + position if row["is_numbered"] else None
        row["record"] = record
        try:
            self._fill(row, as_object(record))
        except BadRecord as error:
            row["problem"] = str(error)
        except UnclearCell as error:
            raise VqaPrepError(f"{self._part.location}, record {position + 1}: {error}") from None
        return row

    def _fill(self, row: Row, record: dict[str, Any]) -> None:
        columns, choices, images = self._columns_of(tuple(record))
        values = dict.fromkeys(self._roles)
        for role, column in columns.items():
            values[role] = clean(record[column])
        if "id" in self._roles:
            row["question_id"] = values["id"]
        for role in _COPIED:
            if role in values:
                row[role] = values[role]
        if isinstance(record, Inner):
            row["number"], row["shares_id"] = record.number, record.shares_id
        elif isinstance(record, Flawed):
            self._check_flaws(row, record, [*columns.values(), *choices, *images])
        if isinstance(kinds := row.get("answer_type"), list):  # InfographicVQA
            row["answer_type"] = ", ".join(as_text(k, "answer_type") for k in kinds) or None
        row["answers"] = answer_list(
            values.get("answers"), values.get("answer"), self._settings, self._has_lists
        )
        if row["answers"] and len(row["answers"]) > 1:
            cell = values.get("answers") or values.get("answer")
            if isinstance(cell, str) and OR in cell:
                row["has_alternatives"] = True
        if choices:
            _fill_choices(row, {name: record[name] for name in choices}, values.get("right_choice"))
        image = values.get("image")
        is_name = type(image) is str and image[-4:-3] == "." and len(images) == 1
        if is_name and type(record) is dict:  # as most rows are, and quicker
            row["image_name"] = image_name(image)
            row.setdefault("image_id", row["image_name"])
        else:
            try:
                self._fill_image(row, record, images)
            except BadRecord:
                if not isinstance(self._settings, ForScoring):
                    raise
                row["unprepared"] = True
        if isinstance(row.get("image_id"), str):
            row["image_id"] = without_secrets(row["image_id"])
        for name, column in self._extras.items():
            _fill_extra(row, name, value_at(record, column))

    def _fill_image(self, row: Row, record: dict[str, Any], columns: list[str]) -> None:
        """Put in a row the picture of its cells or, in a conversation, of its turn."""
        if len(columns) > 1:  # in MMMU, some of them belong to the explanation
            numbers = numbers_shown(f"{row.get('question')} {row.get('choices')}")
            shown = [name for name in columns if int(fold(name).removeprefix("image")) in numbers]
            record = record | dict.fromkeys(set(columns).difference(shown)) if shown else record
        cells, file = [clean(record[column]) for column in columns], self._part.number
        pictures = own = [each for cell in cells for each in pictures_in_cell(cell, file)]
        if len(cells) == 1 and isinstance(cells[0], str | int):
            pictures = own = self._shared(record, columns[0], own)
        marks = getattr(record, "marks", None)
        if marks and self._settings.image_column != "":
            pictures = shown_in_turn(marks, getattr(record, "turn", 0), own, file)
            is_another = own and pictures != own and len({*map(str, own + pictures)}) > 1
            if is_another or (pictures and row.get("image_id") is None):
                row.pop("image_id", None)  # the record's id is not this picture's
        is_text_only = marks == [] and "image_id" not in row
        if pictures or is_text_only or columns or "image" in self._roles:
            is_listed = len(cells) > 1 or any(isinstance(c, list) or c == "[]" for c in cells)
            fill_image(row, pictures, is_text_only or is_listed or bool(row.get("choices")))

    def _shared(self, record: dict[str, Any], column: str, pictures: list[Any]) -> list[Any]:
        """Return a cell's pictures. VLMEvalKit writes one once, and later that row's index."""
        if not any(isinstance(each, Embedded) for each in pictures):
            return self._encoded.get(str(record[column]), pictures)
        record[column] = pictures  # so that a batch of records does not keep the base64 text
        if (index := value_at(record, "index")) is not ABSENT:
            self._encoded[str(index)] = pictures
        return pictures

    def _check_flaws(self, row: Row, record: Flawed, columns: list[str]) -> None:
        """Raise BadRecord if a cell that we read has no value."""
        settings = self._settings
        choosing = set().union(*map(first_steps, Filter(settings.where).wanted))
        named = [*named_columns(settings).values(), *settings.keep, *self._extras.values()]
        wanted = choosing.union(*map(first_steps, [*columns, *named]))
        if not choosing.isdisjoint(map(fold, record.flaws)):
            row["record"] = None  # --where cannot tell whether the row is wanted
        for column, flaw in record.flaws.items():
            if fold(column) in wanted - {""}:
                raise BadRecord(f"its {column} is {flaw}")


def _fill_choices(row: Row, cells: dict[str, Any], right: Any) -> None:
    """Put a question's choices in its row, and drop an answer that only stands in for one."""
    choices = read_choices(cells)
    row["choices"], row["choice_labels"] = choices or (None, None)
    row["right_choice"] = None if is_withheld(right, choices) else right
    if len(row["answers"] or ()) == 1 and is_withheld(row["answers"][0], choices):
        row["answers"] = None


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
