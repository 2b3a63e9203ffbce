"""Gather a stream of rows into an Arrow table, setting aside those that cannot be used."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice
from shlex import quote
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.records import Id, SetAside
from vqa_prep.core.split_names import clean_name
from vqa_prep.core.streams import Source
from vqa_prep.datasets import kept
from vqa_prep.datasets.answer_lists import is_own
from vqa_prep.datasets.arrays import BATCH_ROWS, COLUMNS, Columns, checked_columns, clean_columns
from vqa_prep.datasets.for_scoring import ForScoring, salvage
from vqa_prep.datasets.own.cells import clean
from vqa_prep.datasets.own.pictures import Embedded
from vqa_prep.datasets.record_fields import ABSENT, value_at
from vqa_prep.datasets.rows import Row, as_id, check
from vqa_prep.datasets.selection import Filter
from vqa_prep.datasets.settings import InputSettings

NOT_CHOSEN = "by --where"


@dataclass(frozen=True)
class QuestionTable:
    """What was read from one source: its usable questions, and those that were set aside."""

    table: pa.Table  # in input order, with those of COLUMNS that the input has, and kept ones
    set_aside: list[SetAside]
    format: str
    unread: str | None = None  # a column that may hold answers, in a table read without any
    not_chosen: Counter[str | None] = field(default_factory=Counter)  # by --where, for each split
    header: tuple[str, ...] = ()  # the file's own columns, for messages
    is_numbered: bool = False  # it has no column of ids, so its ids are its rows' numbers
    index: list[Id | None] = field(default_factory=list)  # then its column `index`, by row number


class Collector:
    """Checks and gathers the rows of one file, or of several that are one source."""

    def __init__(self, settings: InputSettings, enough: int | None = None) -> None:
        """Start empty. It may stop after `enough` questions, unless a column names their splits."""
        self.seen = 0  # rows, usable or not
        self._settings, self._enough = settings, enough
        self._filter = Filter(settings.where)
        self._batches: list[dict[str, pa.Array]] = []
        self._set_aside: list[SetAside] = []
        self._not_chosen: Counter[str | None] = Counter()
        self._asked: Counter[Any] = Counter()  # questions under each id that several share
        self._spare_ids: dict[str, list[Id | None]] = defaultdict(list)  # by column
        self._first: Row = {}
        self._good = 0  # usable questions that have their one image, or need none

    @property
    def has_enough(self) -> bool:
        return (
            self._enough is not None and self._good >= self._enough and "split" not in self._first
        )

    def add(self, rows: Iterable[Row], source: Source) -> None:
        """Take in one file's rows."""
        before = self.seen
        for kind, alike in groupby(rows, type):
            while not self.has_enough and (batch := list(islice(alike, BATCH_ROWS))):
                if kind is Columns:
                    self._batches += batch
                    self.seen += sum(len(columns["question_id"]) for columns in batch)
                else:
                    self._add_rows(batch, source, self.seen - before + 1)
            if self.has_enough:
                return

    def _add_rows(self, batch: list[Row], source: Source, first_number: int) -> None:
        self._first, self.seen = self._first or batch[0], self.seen + len(batch)
        for name in batch[0].get("spare_ids", ()):
            ids = (_id_if_any(value_at(row["record"], name)) for row in batch)
            self._spare_ids[name].extend(ids)
        is_whole = not self._filter.wanted and self._enough is None
        columns = clean_columns(batch, self._settings.max_question_length) if is_whole else None
        if columns is None:
            batch = list(self._usable(batch, source, first_number))
            columns = checked_columns(batch)
        for name in self._settings.keep:
            cells = [_cell(row, name, source) for row in batch]
            if any(cell is not ABSENT for cell in cells):
                values = [None if cell is ABSENT else cell for cell in cells]
                columns[kept.PREFIX + name] = kept.kept_array(values)
        if batch:
            self._batches.append(columns)

    def _usable(self, rows: list[Row], source: Source, first_number: int) -> Iterator[Row]:
        """Yield the rows that pass --where and `rows.check`. Count or set aside the others."""
        for number, row in enumerate(rows, first_number):
            if row.get("shares_id"):
                self._number_turn(row)
            if self._filter.wanted and isinstance(row.get("record", row), dict):
                cells = {column: _cell(row, column, source) for column in self._filter.wanted}
                if not self._filter.accepts(cells):
                    self._not_chosen[clean_name(row.get("split"))] += 1
                    continue
            try:
                self._check(row)
            except BadRecord as error:
                reason = f"record {row.get('number', number)}: {error}"
                split = clean_name(row.get("split"))
                if self._enough is None or split or self._good < (self._settings.limit or 0):
                    bad = SetAside(
                        "question", _id_if_any(row.get("question_id")), reason, source.name, split
                    )
                    self._set_aside.append(bad)
            else:
                self._good += "image_count" not in row
                yield row

    def _check(self, row: Row) -> None:
        settings = self._settings
        try:
            check(row, settings.max_question_length)
        except BadRecord:
            # To divide rows as `prepare` does, the same ones must be set aside.
            may_keep = isinstance(settings, ForScoring) and settings.val_fraction is None
            if not (may_keep and salvage(row, settings.max_question_length)):
                raise

    def _number_turn(self, row: Row) -> None:
        """Number the questions that share a record's id `7` as `7`, `7#2`, `7#3` and so on."""
        if (shared := _id_if_any(row.get("question_id"))) is not None:
            self._asked[shared] += 1
            if self._asked[shared] > 1:
                row["question_id"] = f"{shared}#{self._asked[shared]}"

    def result(self, location: str, format: str, is_joined: bool = False) -> QuestionTable:
        """Return all that was gathered. Stop if there is no question, or if an id repeats.

        `is_joined` says that another file is to be joined to it by these ids.
        """
        record, bad = self._first.get("record", self._first), self._set_aside
        header = tuple(record) if isinstance(record, dict) else ()
        if self.seen:
            self._filter.check(len(self._batches) + len(bad), location, header)
        if not self._batches:
            why = f" All {len(bad):,} are malformed; {bad[0].reason}." if bad else ""
            raise VqaPrepError(f"{location}, read as {format}, holds no questions.{why}")
        names = [*COLUMNS, *(kept.PREFIX + name for name in self._settings.keep)]
        present = set().union(*self._batches)
        columns = {name: self._column(name) for name in names if name in present}
        table = pa.table(
            {n: c for n, c in columns.items() if c.null_count < len(c) or n not in COLUMNS}
        )
        spare = {name: ids for name, ids in self._spare_ids.items() if len(ids) == self.seen}
        if repeated := _repeated(table["question_id"], bad):
            fix = "give each its own id"
            if unique := next((name for name, ids in spare.items() if are_unique(ids)), None):
                fix = f"take the ids from {unique!r}, which is unique: --id-column {quote(unique)}"
            elif is_own(format) and not is_joined:
                fix = "number the rows with --id-column ''"
            raise VqaPrepError(f"{location}: {repeated}. Remove the duplicates, or {fix}.")
        unread, is_numbered = self._first.get("unread"), self._first.get("is_numbered", False)
        is_indexed = is_numbered and table["question_id"].type == pa.int64()
        index = next(iter(spare.values()), []) if is_indexed else []
        chosen = self._not_chosen
        return QuestionTable(table, bad, format, unread, chosen, header, is_numbered, index)

    def _column(self, name: str) -> pa.ChunkedArray:
        """Join a column's batches in one type, so ids become text if any of them is text."""
        kind = kept.common_type({batch[name].type for batch in self._batches if name in batch})
        convert = pc.cast if name in COLUMNS else kept.as_type
        return pa.chunked_array(
            convert(batch[name], kind)
            if name in batch
            else pa.nulls(len(batch["question_id"]), kind)
            for batch in self._batches
        )


def _cell(row: Row, name: str, source: Source) -> Any:
    """Return a row's value for --where or --keep: from its record, or else from our columns."""
    value = value_at(row.get("record"), name)
    if value is ABSENT:
        ours = {key: row[key] for key in COLUMNS if key in row} | {"source_file": source.name}
        return value_at(ours, name)
    if isinstance(value, list) and value and isinstance(value[0], Embedded):
        return value[0].path if len(value) == 1 else None
    return value


def _id_if_any(value: Any) -> Id | None:
    try:
        return as_id(clean(value), "question id")
    except BadRecord:
        return None


def are_unique(ids: Iterable[Id | None]) -> bool:
    """Return whether no id is missing, and none repeats."""
    texts = [None if each is None else str(each) for each in ids]
    return None not in texts and len(set(texts)) == len(texts)


def _repeated(ids: pa.ChunkedArray, set_aside: list[SetAside]) -> str | None:
    """Describe the ids that occur more than once, if any do."""
    others = [str(record.id) for record in set_aside if record.id is not None]
    if others:
        ids = pa.chunked_array([*ids.cast(pa.string()).chunks, pa.array(others)])
    if ids.type == pa.int64() and np.diff(np.sort(ids.to_numpy())).all():  # quicker than counting
        return None
    counts = pc.value_counts(ids)
    repeated = counts.filter(pc.greater(counts.field("counts"), 1))
    if not len(repeated):
        return None
    first = repeated[0].as_py()
    more = f", and {len(repeated) - 1:,} other ids repeat" if len(repeated) > 1 else ""
    return f"the question id {first['values']} occurs {first['counts']} times{more}"
