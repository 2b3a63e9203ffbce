"""Decide from a file's content how to read it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import pyarrow as pa

from vqa_prep.core import files, globs
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.streams import Source, input_exists
from vqa_prep.core.tables import holds_pictures, open_table, table_kind
from vqa_prep.datasets.declared import Declared, class_names
from vqa_prep.datasets.files import delimited, workbooks
from vqa_prep.datasets.for_scoring import TRUTH, ForScoring
from vqa_prep.datasets.formats import FORMATS
from vqa_prep.datasets.in_memory import LIKE_CSV
from vqa_prep.datasets.json_formats import json_records, read_json
from vqa_prep.datasets.own import embedded, own_table
from vqa_prep.datasets.own.columns import (
    choice_columns,
    find_columns,
    for_imagefolder,
    image_columns,
    named_columns,
    spare_id_columns,
)
from vqa_prep.datasets.own.known_tables import known_table
from vqa_prep.datasets.own.own_table import Part
from vqa_prep.datasets.own.suspect_columns import doubtful_columns
from vqa_prep.datasets.readers import cocoqa, conllu, shapes, text
from vqa_prep.datasets.record_fields import first_steps, fold
from vqa_prep.datasets.rows import SAMPLE_RECORDS, Row
from vqa_prep.datasets.selection import parse_where
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.images import encoded

_HEAD = 1 << 16  # characters


def open_rows(
    source: Source,
    settings: InputSettings,
    first: int = 0,
    file: int | None = None,
    declared: Declared | None = None,
) -> tuple[str, Iterator[Row]]:
    """Return the name of the format, and the rows. Rows without an id are numbered from `first`.

    Embedded pictures are hashed only if `file` gives this file's number among its source's.
    """
    kind, declared = _binary_kind(source), declared or Declared()
    part = Part(source.location, first, file or 0)
    if kind == "excel":
        header, records = workbooks.read_sheet(source, settings)
        return own_table.read_table(records, header, settings, part, kind, declared)
    if kind:
        return _table_rows(source, settings, kind, part, file, declared)
    name = settings.format or _recognise(source, settings)
    reader = FORMATS[name].reader
    if reader == "cocoqa":
        return name, cocoqa.rows(_cocoqa_files(source.location), settings.encoding)
    if reader == "shapes":
        paths = shapes.find_files(source.location) or {"question": source.location}
        return name, shapes.rows(paths, settings.encoding)
    if reader == "text":
        if settings.format is None:
            text.require_questions(source)
        return name, text.rows(source, first)
    if reader == "conllu":
        return name, conllu.rows(source)
    if name in ("parquet", "arrow", "excel"):
        raise VqaPrepError(f"{source.location} is no {name} file. Leave out --input-format.")
    if name in ("csv", "tsv"):
        return _delimited_rows(source, settings, name, part, declared)
    return read_json(source, settings, part, declared)


def open_records(source: Source, settings: InputSettings) -> Iterator[Any]:
    """Yield the records of any kind of table, with no meaning given to their columns."""
    kind = _binary_kind(source)
    if kind == "excel":
        yield from workbooks.read_sheet(source, settings)[1]
    elif kind:
        with open_table(source) as table:
            columns = [field.name for field in table.schema if not holds_pictures(field.type)]
            yield from embedded.records(table, columns, (), None)
    elif _recognise(source, settings) == "json":
        yield from json_records(Source(source.location), settings)  # JSON is always Unicode
    elif header := delimited.find_header(source, settings):
        yield from delimited.records(source, header)


def encoded_images_of(location: str, settings: InputSettings, declared: Declared) -> str | None:
    """Return a table's location if its first rows hold their pictures in base64, or else None."""
    if not input_exists(location) or files.is_dir(path := globs.expand(location)[0]):
        return None
    kind = _binary_kind(source := Source(path, settings.encoding))
    if kind == "excel":
        return None
    if not kind and not encoded.starts_with_pictures(path):
        return None
    settings = replace(declared.applied_to(settings), answer_separator="none")
    if settings.answer_column:  # it may be in the annotations
        settings = replace(settings, answer_column="")
    try:
        rows = open_rows(source, settings, declared=declared)[1]
        places = [row.get("image_place") or "" for row in islice(rows, SAMPLE_RECORDS)]
    except VqaPrepError:  # reading the questions reports it
        return None
    return location if any(place.endswith(encoded.PLACE) for place in places) else None


def _binary_kind(source: Source) -> str | None:
    if files.is_dir(source.location):
        return None
    return "excel" if source.magic().startswith(workbooks.MAGIC) else table_kind(source)


def _recognise(source: Source, settings: InputSettings) -> str:
    """Return the name of the format of an input that is not Parquet, Arrow or a workbook."""
    location = source.location
    if cocoqa.find_files(location) or files.is_dir(location):
        return "cocoqa"
    if shapes.find_files(location):
        return "shapes"
    head = source.head(_HEAD)
    if not head.strip() and len(head) < _HEAD:
        raise VqaPrepError(f"{location} is empty.")
    if "\0" in head:
        raise VqaPrepError(f"{location} holds NUL bytes. Give JSON, CSV, Excel or Parquet.")
    suffix = source.name.lower().removesuffix(".gz").rpartition(".")[2]
    if suffix == "conllu" or conllu.recognises(head):
        return "conllu"
    if re.match(r'\s*(\[\s*[\[{\]"]|\{\s*["}])', head):
        return "json"
    header = delimited.find_header(source, settings)
    if header and (
        header.known > 1
        or settings.columns
        or suffix in ("csv", "tsv")
        or _is_table(header, settings)
    ):
        return "tsv" if header.delimiter == "\t" else "csv"
    return "json" if suffix in ("json", "jsonl", "ndjson") else "text"


def _is_table(header: delimited.Header, settings: InputSettings) -> bool:
    """Tell a table with at most one known column from a file of one question a line."""
    if settings.names_columns or (header.delimiter == "\t" and sum(map(bool, header.names)) > 1):
        return True
    is_heading = header.line == 1 and not any("?" in name for name in header.names)
    return is_heading and "question" in find_columns(header.names, settings, "The file")


def _cocoqa_files(location: str) -> dict[str, str]:
    if paths := cocoqa.find_files(location):
        return paths
    raise VqaPrepError(
        f"{location} is not a question file, a Hugging Face dataset, or a COCO-QA folder, which "
        "holds questions.txt and img_ids.txt. Name the file or folder of one split."
    )


def _delimited_rows(
    source: Source, settings: InputSettings, kind: str, part: Part, declared: Declared
) -> tuple[str, Iterator[Row]]:
    header = delimited.find_header(source, settings)
    if header is None:
        return kind, iter(())
    records = delimited.records(source, header)
    return own_table.read_table(records, header.names, settings, part, kind, declared)


def _table_rows(
    source: Source,
    settings: InputSettings,
    kind: str,
    part: Part,
    file: int | None,
    declared: Declared,
) -> tuple[str, Iterator[Row]]:
    with open_table(source) as table:
        schema = table.schema
    labels = class_names(embedded.features_of(schema)) or {}
    declared = replace(declared, labels=labels | declared.labels)
    settings = for_imagefolder(settings, schema.names) if declared.pictures else settings
    pictures = embedded.picture_columns(schema, settings, source.location, declared)
    roles = find_columns(schema.names, settings, source.location)
    names = roles.get("image")
    if file is None and isinstance(settings, ForScoring) and "image_id" not in roles:
        file = 0  # only their hashes tell which questions share a picture
    columns = worth_reading(schema, settings, declared.filter_columns)
    is_apart = pictures and names not in pictures  # their names are another column, if any

    def records() -> Iterator[dict[str, Any]]:
        with open_table(source) as table:
            for record in embedded.records(table, columns, pictures, file):
                if is_apart and names and len(found := record[pictures[0]]) == 1:
                    found[0] = replace(found[0], path=record[names])
                yield record

    settings = replace(settings, image_column=pictures[0]) if is_apart else settings
    like_csv = LIKE_CSV in (schema.metadata or {})
    return own_table.read_table(records(), schema.names, settings, part, kind, declared, like_csv)


def worth_reading(schema: pa.Schema, settings: InputSettings, filtered: set[str]) -> list[str]:
    """Return the columns that we may use, to spare wide ones such as OCR or a second picture."""
    known = known_table(schema.names, settings, None)
    settings = known.applied_to(settings) if known else settings
    found = find_columns(schema.names, settings, "The table")
    doubtful = doubtful_columns(schema.names, settings, "")
    named = [*named_columns(settings).values(), *parse_where(settings.where), *settings.keep]
    wanted = {fold(name) for name in (*found.values(), *choice_columns(schema.names), *filtered)}
    for further in (image_columns, spare_id_columns):
        wanted.update(map(fold, further(schema.names, settings, "The table")))
    if isinstance(settings, ForScoring):
        wanted.update(filter(TRUTH.fullmatch, map(fold, schema.names)))
    wanted.update(*map(first_steps, [*named, *(known.extras.values() if known else ())]))
    return [
        field.name
        for field in schema
        if fold(field.name) in wanted
        or (field.name in doubtful and "string" in str(field.type))
        or ("question" not in found and not holds_pictures(field.type))  # they may be nested
    ]
