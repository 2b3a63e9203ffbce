"""Read the records of a Parquet or Arrow file, with each picture as its hash and its place."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.core import files, globs
from vqa_prep.core.streams import Source, input_exists
from vqa_prep.core.tables import (
    PICTURE_ROWS,
    TableFile,
    holds_pictures,
    open_table,
    pictures_in,
    table_kind,
)
from vqa_prep.datasets.containment import first_outside, outside_error
from vqa_prep.datasets.declared import Declared
from vqa_prep.datasets.own.columns import image_columns
from vqa_prep.datasets.own.pictures import Embedded
from vqa_prep.datasets.settings import InputSettings

_TEXT_ROWS = 4096


def picture_columns(
    schema: pa.Schema, settings: InputSettings, where: str, declared: Declared
) -> list[str]:
    """Return the columns of images if they hold pictures, or else the only column that does."""
    holding = [field.name for field in schema if holds_pictures(field.type)]
    found = [name for name in image_columns(schema.names, settings, where) if name in holding]
    if settings.image_column is not None or found:
        return found
    noted = [name for name, each in features_of(schema).items() if each.get("_type") == "Image"]
    are_images = [name for name in holding if name in (*noted, *declared.image_columns)]
    return are_images if len(are_images) == 1 else []


def records(
    table: TableFile, names: Sequence[str], pictures: Sequence[str], file: int | None
) -> Iterator[dict[str, Any]]:
    """Yield a table's records with the columns `names`, and lists of Embedded in `pictures`.

    `file` is this file's number among its source's, or None if no hash is needed.
    """
    columns = [name for name in names if name not in pictures]
    rows = table.rows_at_once(columns, _TEXT_ROWS)
    paths = [part for name in pictures for part in table.without_bytes(name)]
    if file is None and _has_several(table, pictures, paths):
        file = 0  # only their hashes tell whether a row's pictures are all one
    columns += paths if file is None else pictures
    batches = table.batches(columns, PICTURE_ROWS if set(pictures) & set(columns) else rows)
    numbers = {name: table.schema.get_field_index(name) for name in pictures}
    previous, digest = None, None
    for row, record in enumerate(record for batch in batches for record in _as_records(batch)):
        if all(value is None or value == "" for value in record.values()):  # a sheet's empty row
            continue
        for name, number in numbers.items():
            found, record[name] = pictures_in(record[name]), []
            for picture in found:
                content, path = picture.get("bytes"), picture.get("path")
                if file is not None and content:
                    if content != previous:  # a picture repeats for each of its questions
                        previous, digest = content, hashlib.sha256(content).hexdigest()
                    record[name].append(Embedded(path, digest, f"{file}/{number}/{row}"))
                elif file is None or path:
                    record[name].append(Embedded(path))
        yield record


def _has_several(table: TableFile, pictures: Sequence[str], paths: list[str]) -> bool:
    """Return whether any row has more than one picture. `paths` are the parts to read for that."""
    if len(pictures) < 2 and not any(table.schema.field(n).type.num_fields == 1 for n in pictures):
        return False  # a list is the type with one field
    rows = (row for batch in table.batches(paths, PICTURE_ROWS) for row in batch.to_pylist())
    return any(sum(len(pictures_in(cell)) for cell in row.values()) > 1 for row in rows)


def _as_records(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    """Return a batch's records. A float32 keeps its digits: 0.1, and not 0.10000000149011612."""
    for number, column in enumerate(batch.columns):
        steps = [pa.string(), pa.float64()]
        if column.type in (pa.list_(pa.float32()), pa.large_list(pa.float32())):
            steps = [pa.large_list(step) for step in steps]
        elif column.type != pa.float32():
            continue
        batch = batch.set_column(number, batch.schema.names[number], reduce(pc.cast, steps, column))
    return batch.to_pylist()


def images_of(location: str, settings: InputSettings, declared: Declared, home: str) -> str | None:
    """Return where a table's own images are: in it, or in the folder that its paths lead to.

    A path that leads outside the folder `home` stops the run.
    """
    paths: set[str] = set()
    for part in globs.expand(location) if input_exists(location) else ():
        if files.is_dir(part) or not table_kind(Source(part)):
            return None
        with open_table(Source(part)) as table:
            columns = picture_columns(table.schema, settings, part, declared)
            for batch in table.batches(columns, PICTURE_ROWS) if columns else ():
                cells = (cell.as_py() for column in batch.columns for cell in column)
                for picture in (each for cell in cells for each in pictures_in(cell)):
                    if picture.get("bytes"):
                        return location
                    paths.update(filter(None, [picture.get("path")]))
    # `datasets` stores only the absolute path of a picture that it has not had to embed.
    if not paths or not all(map(os.path.isabs, paths)):
        return None
    folder = os.path.commonpath([os.path.dirname(path) for path in paths])
    if folder == "/" or not os.path.isdir(folder):
        return None
    if outside := min(paths) if files.is_url(home) else first_outside(home, [*paths, folder]):
        raise outside_error(f"{location}: the path {outside}", home, folder)
    return folder


def features_of(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    """Return what `datasets` noted about each column."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        return {name: each for name, each in features.items() if isinstance(each, dict)}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}
