"""Gather a stream of rows into an Arrow table, setting aside those that cannot be used."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.records import Id, SetAside
from vqa_prep.core.split_names import clean_name
from vqa_prep.core.streams import Source
from vqa_prep.datasets.answer_lists import is_own
from vqa_prep.datasets.rows import Row, as_id, check

BATCH_ROWS = 512  # more would keep Python's garbage collector busy

ID_COLUMNS = ("question_id", "image_id")
_TYPES = {
    "image_name": pa.string(),
    "question": pa.string(),
    "answers": pa.list_(pa.string()),
    "choices": pa.list_(pa.string()),  # only until the answers are resolved
    "main_answer": pa.string(),
    "question_type": pa.string(),
    "answer_type": pa.string(),
    "split": pa.string(),
    "group": pa.string(),
    "unscored": pa.bool_(),  # the dataset's metric leaves this question out
}
COLUMNS = (*ID_COLUMNS, *_TYPES)


@dataclass(frozen=True)
class QuestionTable:
    table: pa.Table  # in input order, with those of COLUMNS that the input has
    set_aside: list[SetAside]
    format: str
    unread: str | None = None  # a column that may hold answers, in a table read without any


def collect(rows: Iterable[Row], source: Source, format: str, max_length: int) -> QuestionTable:
    set_aside: list[SetAside] = []
    usable = _usable(rows, source, max_length, set_aside)
    chunks: dict[str, list[pa.Array]] = defaultdict(list)
    unread = None
    while batch := list(islice(usable, BATCH_ROWS)):
        unread = batch[0].get("unread")
        for name in COLUMNS:
            chunks[name].append(_array(name, [row.get(name) for row in batch]))
    if not chunks:
        why = f" All {len(set_aside):,} are malformed; {set_aside[0].reason}." if set_aside else ""
        raise VqaPrepError(f"{source.location}, read as {format}, holds no questions.{why}")
    columns = {name: _join_chunks(name, arrays) for name, arrays in chunks.items()}
    table = pa.table({name: c for name, c in columns.items() if c.null_count < len(c)})
    _reject_duplicates(table["question_id"], set_aside, source, format)
    return QuestionTable(table, set_aside, format, unread)


def _usable(
    rows: Iterable[Row], source: Source, max_length: int, set_aside: list[SetAside]
) -> Iterator[Row]:
    for number, row in enumerate(rows, 1):
        try:
            check(row, max_length)
        except BadRecord as error:
            reason = f"record {number}: {error}"
            split = clean_name(row.get("split"))
            set_aside.append(SetAside("question", _id_if_any(row), reason, source.name, split))
        else:
            yield row


def _id_if_any(row: Row) -> Id | None:
    try:
        return as_id(row.get("question_id"), "question id")
    except BadRecord:
        return None


def _array(name: str, values: list[Any]) -> pa.Array:
    if name not in ID_COLUMNS:
        return pa.array(values, _TYPES[name])
    if any(type(value) is str for value in values):
        return pa.array([None if value is None else str(value) for value in values], pa.string())
    return pa.array(values, pa.int64())


def _join_chunks(name: str, arrays: list[pa.Array]) -> pa.ChunkedArray:
    if name in ID_COLUMNS and any(array.type == pa.string() for array in arrays):
        arrays = [array.cast(pa.string()) for array in arrays]  # a column has one type
    return pa.chunked_array(arrays)


def _reject_duplicates(
    ids: pa.ChunkedArray, set_aside: list[SetAside], source: Source, format: str
) -> None:
    others = [str(record.id) for record in set_aside if record.id is not None]
    if others:
        ids = pa.chunked_array([*ids.cast(pa.string()).chunks, pa.array(others)])
    counts = pc.value_counts(ids)
    repeated = counts.filter(pc.greater(counts.field("counts"), 1))
    if len(repeated):
        first = repeated[0].as_py()
        more = f", and {len(repeated) - 1:,} other ids repeat" if len(repeated) > 1 else ""
        fix = "number the rows with --id-column ''" if is_own(format) else "give each its own id"
        raise VqaPrepError(
            f"{source.location}: the question id {first['values']} occurs {first['counts']} times"
            f"{more}. Remove the duplicates, or {fix}."
        )
