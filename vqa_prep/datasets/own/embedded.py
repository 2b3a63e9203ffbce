"""Read the records of a Parquet or Arrow file, with each picture as its hash and its place."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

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
from vqa_prep.datasets.own.columns import find_columns
from vqa_prep.datasets.settings import InputSettings

_TEXT_ROWS = 4096


@dataclass(frozen=True)
class Embedded:
    """What a cell of pictures holds. The details are those of its only picture."""

    count: int
    path: str | None = None
    sha256: str | None = None
    place: str | None = None  # FILE/COLUMN/ROW; see images/in_tables.py


def picture_column(
    schema: pa.Schema, settings: InputSettings, where: str, declared: Declared
) -> str | None:
    """Return the column of images if it holds pictures, or else the only column that does."""
    found = find_columns(schema.names, settings, where).get("image")
    holding = [field.name for field in schema if holds_pictures(field.type)]
    if settings.image_column is not None or found in holding:
        return found if found in holding else None
    noted = [name for name, each in features_of(schema).items() if each.get("_type") == "Image"]
    are_images = [name for name in holding if name in (*noted, *declared.image_columns)]
    return are_images[0] if len(are_images) == 1 else None


def records(
    table: TableFile, names: Sequence[str], pictures: str | None, file: int | None
) -> Iterator[dict[str, Any]]:
    """Yield a table's records with the columns `names`, and an Embedded in the column `pictures`.

    `file` is this file's number among its source's, or None if no hash is needed.
    """
    columns = [name for name in names if name != pictures]
    if pictures:
        columns += table.without_bytes(pictures) if file is None else [pictures]
    batches = table.batches(columns, PICTURE_ROWS if pictures in columns else _TEXT_ROWS)
    prefix = f"{file}/{table.schema.get_field_index(pictures or '')}"
    previous, digest = None, None
    for row, record in enumerate(record for batch in batches for record in batch.to_pylist()):
        if all(value is None or value == "" for value in record.values()):  # a sheet's empty row
            continue
        if pictures and len(found := pictures_in(record[pictures])) != 1:
            record[pictures] = Embedded(len(found))
        elif pictures and (file is None or not found[0].get("bytes")):
            is_empty = file is not None and not found[0].get("path")
            record[pictures] = Embedded(int(not is_empty), found[0].get("path"))
        elif pictures:
            if found[0]["bytes"] != previous:  # a picture repeats for each of its questions
                previous = found[0]["bytes"]
                digest = hashlib.sha256(previous).hexdigest()
            record[pictures] = Embedded(1, found[0].get("path"), digest, f"{prefix}/{row}")
        yield record


def images_of(location: str, settings: InputSettings, declared: Declared, home: str) -> str | None:
    """Return where a table's own images are: in it, or in the folder that its paths lead to.

    A path that leads outside the folder `home` stops the run.
    """
    paths: set[str] = set()
    for part in globs.expand(location) if input_exists(location) else ():
        if files.is_dir(part) or not table_kind(Source(part)):
            return None
        with open_table(Source(part)) as table:
            column = picture_column(table.schema, settings, part, declared)
            for batch in table.batches([column], PICTURE_ROWS) if column else ():
                for picture in (p for cell in batch.column(0) for p in pictures_in(cell.as_py())):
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
