"""Store a table that was given from Python, with only the rows and columns that will be read."""

import json
import tempfile
from collections import Counter, deque
from dataclasses import replace
from itertools import accumulate, compress
from pathlib import Path
from posixpath import dirname
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from vqa_prep.core import files
from vqa_prep.core.logs import log
from vqa_prep.core.split_names import clean_name, find_split
from vqa_prep.core.streams import Source
from vqa_prep.core.tables import holds_pictures, open_table
from vqa_prep.datasets.collect import NOT_CHOSEN
from vqa_prep.datasets.declared import Declared, class_names
from vqa_prep.datasets.in_memory import write_parquet
from vqa_prep.datasets.own.columns import find_columns
from vqa_prep.datasets.own.embedded import features_of
from vqa_prep.datasets.own.known_tables import known_table
from vqa_prep.datasets.own.suspect_columns import doubtful_columns, watching
from vqa_prep.datasets.record_fields import ABSENT, first_steps, fold, value_at
from vqa_prep.datasets.selection import Filter
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.engine.splits import Split, SplitSource
from vqa_prep.jobs.job import TABLES
from vqa_prep.store.folder import Folder
from vqa_prep.store.publishing import check_output

_UNSTORED = b"vqa-prep:unstored"  # in a stored table's metadata: the rows left out, by split


def store_table(folder: Folder, split: str, table: Any, settings: InputSettings) -> str:
    """Save what `settings` read of a table, and return where. Equal tables get one name."""
    check_output(folder)
    with tempfile.TemporaryDirectory() as temporary, folder.scratch() as scratch:
        write_parquet(table, whole := Path(temporary, "table.parquet"))
        with pq.ParquetFile(whole) as file:
            _write_needed(file, scratch, settings, f"The {type(table).__name__}")
        name = f"{TABLES}/{clean_name(split)}-{files.sha256(scratch)[:16]}.parquet"
        folder.publish(scratch, name, replace=False)
    return folder.location(name)


def is_stored_table(location: str) -> bool:
    return dirname(location).endswith(f"/{TABLES}")


def with_unstored_rows(source: SplitSource, splits: list[Split]) -> list[Split]:
    """Return a source's splits, counting as left out the rows that `store_table` did not store."""
    if not is_stored_table(source.location) or not files.exists(source.location):
        return splits
    with open_table(Source(source.location)) as table:
        unstored = json.loads((table.schema.metadata or {}).get(_UNSTORED, "{}"))
    left_out = {split.name: Counter(split.left_out) for split in splits}
    for name, count in unstored.items():
        left_out.get(find_split(name, left_out), left_out[splits[0].name])[NOT_CHOSEN] += count
    return [replace(split, left_out=dict(left_out[split.name])) for split in splits]


def _write_needed(file: pq.ParquetFile, path: Path, settings: InputSettings, what: str) -> None:
    """Copy the needed rows and columns of a Parquet file to `path`."""
    schema = file.schema_arrow
    roles = find_columns(schema.names, settings, what)
    _check_doubtful(file, settings, roles.get("image_id"), what)
    needed, named = _needed_columns(schema, settings, what)
    chosen, unstored = _chosen_rows(file, settings, roles.get("split"), what)
    ids = _row_ids(file, needed) if unstored and "id" not in roles else None
    if ids is not None and (settings.id_column == "" or not _is_flat(schema, settings)):
        log.warning(
            f"{what} is stored with the rows that `where` drops, since its questions are numbered "
            "by counting all of them. To store none of those rows, give it a column of ids."
        )
        chosen, unstored, ids = [True] * len(chosen), Counter(), None
    fields = [f if f.name in needed else pa.field(f.name, pa.null()) for f in schema]
    fields = [field for field in fields if field.name in (*needed, *named)]
    fields += [] if ids is None else [pa.field("question_id", ids.type)]
    features = {name: each for name, each in features_of(schema).items() if name in needed}
    metadata = {key: value for key, value in (schema.metadata or {}).items() if key != b"pandas"}
    metadata[b"huggingface"] = json.dumps({"info": {"features": features}})
    stored, start = pa.schema(fields, metadata | {_UNSTORED: json.dumps(unstored)}), 0
    with pq.ParquetWriter(path, stored) as writer:
        for number in range(file.num_row_groups):
            group = file.read_row_group(number)
            cells = {name: group[name] for name in needed}
            cells |= {} if ids is None else {"question_id": ids.slice(start, len(group))}
            columns = [cells.get(name, pa.nulls(len(group))) for name in stored.names]
            rows = pa.table(columns, schema=stored).filter(chosen[start : start + len(group)])
            if len(rows):
                writer.write_table(rows)
            start += len(group)


def _check_doubtful(
    file: pq.ParquetFile, settings: InputSettings, image_id: str | None, what: str
) -> None:
    """Stop, as the reader would, if a column that is not stored holds splits or images' names."""
    schema = file.schema_arrow
    doubtful = doubtful_columns(schema.names, settings, what)
    if texts := [name for name in doubtful if "string" in str(schema.field(name).type)]:
        records = file.read([*texts, *filter(None, [image_id])]).to_pylist()
        deque(watching(records, schema.names, settings, what), maxlen=0)


def _is_flat(schema: pa.Schema, settings: InputSettings) -> bool:
    """Return whether each row of a table is one question, and not a list of them."""
    known = known_table(schema.names, settings)
    column = find_columns(schema.names, known.applied_to(settings) if known else settings, "")
    return "question" in column and not pa.types.is_nested(schema.field(column["question"]).type)


def _needed_columns(
    schema: pa.Schema, settings: InputSettings, what: str
) -> tuple[list[str], list[str]]:
    """Return the columns whose values are read, and those whose name alone decides the reading."""
    # The readers need msgspec, which a machine that only extracts may lack.
    from vqa_prep.datasets.detect import worth_reading

    known = known_table(schema.names, settings, None)
    signature = set(map(fold, known.signature.split())) if known else set()
    named = [name for name in schema.names if fold(name) in signature]
    roles = find_columns(schema.names, settings, what)
    if "question" in roles and not roles.keys() & {"answer", "answers", "right_choice"}:
        named = schema.names  # the reader asks about a column that may hold the answers
    wanted = {field.name for field in schema if holds_pictures(field.type)}
    if roles.get("image") in wanted or settings.image_column is not None:
        wanted = set()  # else the pictures may be in a column of any name
    wanted &= features_of(schema).keys()
    nested = [f.name for f in schema if pa.types.is_nested(f.type) and not holds_pictures(f.type)]
    if nested and not _is_flat(schema, settings):  # the questions are somewhere in those columns
        wanted.update(nested)
        settings = replace(settings, question_column=settings.question_column or nested[0])
    # The reader wants these only to check their text, which `_check_doubtful` has done.
    doubtful = doubtful_columns(schema.names, settings, what)
    fields = [f.with_type(pa.null()) if f.name in doubtful else f for f in schema]
    wanted.update(worth_reading(pa.schema(fields), settings, set()))
    return [name for name in schema.names if name in wanted], named


def _chosen_rows(
    file: pq.ParquetFile, settings: InputSettings, split: str | None, what: str
) -> tuple[list[bool], Counter[str]]:
    """Return for each row whether it meets `where`, and how many of each split do not.

    A condition on a value inside a row's questions is left to the reader.
    """
    chooser, schema = Filter(settings.where), file.schema_arrow
    steps = {step for column in chooser.wanted for step in first_steps(column)}
    columns = [name for name in schema.names if fold(name) in steps or name == split]
    declared = Declared(labels=class_names(features_of(schema)) or {})
    records = list(declared.records(file.read(columns).to_pylist(), what)) if steps else []
    cells = {column: [value_at(each, column) for each in records] for column in chooser.wanted}
    for column in [name for name in cells if all(cell is ABSENT for cell in cells[name])]:
        del cells[column], chooser.wanted[column]
    if not cells:
        return [True] * file.metadata.num_rows, Counter()
    chosen = chooser.choose(cells, "the table", schema.names)
    others = compress(records, (not each for each in chosen))
    return chosen, Counter(clean_name(record.get(split)) or "" for record in others)


def _row_ids(file: pq.ParquetFile, needed: list[str]) -> pa.Array | None:
    """Return the number that the reader gives each row, or None if `index` gives the ids."""
    schema = file.schema_arrow
    table = file.read([name for name in needed if not holds_pictures(schema.field(name).type)])
    for name in (name for name in table.column_names if fold(name) == "index"):
        if pc.count_distinct(table[name]).as_py() == len(table):
            return None
    is_filled = [any(v not in (None, "") for v in row.values()) for row in table.to_pylist()]
    # The reader skips an empty row without counting it.
    numbers = zip(accumulate(is_filled), is_filled, strict=True)
    return pa.array([count - 1 if filled else None for count, filled in numbers], pa.int64())
