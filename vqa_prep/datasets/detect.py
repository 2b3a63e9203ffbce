"""Decide from a file's content how to read it."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from vqa_prep.core import files
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.streams import Source
from vqa_prep.datasets import delimited
from vqa_prep.datasets.columns import choice_columns, find_columns, require_columns
from vqa_prep.datasets.formats import FORMATS
from vqa_prep.datasets.json_formats import read_json
from vqa_prep.datasets.overlooked import doubtful_columns
from vqa_prep.datasets.readers import cocoqa, conllu, own, shapes, text
from vqa_prep.datasets.rows import Row
from vqa_prep.datasets.settings import InputSettings

_HEAD = 1 << 16  # characters


def open_rows(source: Source, settings: InputSettings) -> tuple[str, Iterator[Row]]:
    """Return the name of the format, and the rows."""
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
        return name, text.rows(source)
    if reader == "conllu":
        return name, conllu.rows(source)
    if name == "parquet":
        return name, _parquet_rows(source, settings)
    if name in ("csv", "tsv"):
        return name, _delimited_rows(source, settings)
    return read_json(source, settings)


def _recognise(source: Source, settings: InputSettings) -> str:
    location = source.location
    if cocoqa.find_files(location) or files.is_dir(location):
        return "cocoqa"
    if shapes.find_files(location):
        return "shapes"
    with source.binary() as stream:
        magic = stream.read(4)
    if magic == b"PAR1":
        return "parquet"
    if magic == b"\xd0\xcf\x11\xe0":
        raise VqaPrepError(f'{location} is an Excel workbook. Save it as "CSV UTF-8".')
    head = source.head(_HEAD)
    if not head.strip() and len(head) < _HEAD:
        raise VqaPrepError(f"{location} is empty.")
    if "\0" in head:
        raise VqaPrepError(f"{location} holds NUL bytes. Give text (JSON, CSV, TSV) or Parquet.")
    suffix = source.name.lower().removesuffix(".gz").rpartition(".")[2]
    if suffix == "conllu" or conllu.recognises(head):
        return "conllu"
    if re.match(r'\s*(\[\s*[\[{\]"]|\{\s*["}])', head):
        return "json"
    header = delimited.find_header(source, settings)
    if header and (header.known > 1 or suffix in ("csv", "tsv") or _is_table(header, settings)):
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
        f"{location} is not a question file, nor a COCO-QA folder, which holds questions.txt and "
        "img_ids.txt. Name the file or folder of one split."
    )


def _delimited_rows(source: Source, settings: InputSettings) -> Iterator[Row]:
    header = delimited.find_header(source, settings)
    if header is None:
        return iter(())
    records = delimited.records(source, header)
    return own.rows(records, header.names, settings, source.location, has_lists=False)


def _parquet_rows(source: Source, settings: InputSettings) -> Iterator[Row]:
    import pyarrow.parquet as pq

    with source.binary() as stream:
        try:
            file = pq.ParquetFile(stream)
            schema = file.schema_arrow
            require_columns(schema.names, settings, source.location)
            found = find_columns(schema.names, settings, "").values()
            doubtful = doubtful_columns(schema.names, settings, "")
            texts = [name for name in doubtful if "string" in str(schema.field(name).type)]
            names = list(dict.fromkeys([*found, *choice_columns(schema.names), *texts]))
            # Of a column of embedded images, only the names are read.
            paths = [f"{n}.path" if _has_path(schema.field(n).type) else n for n in names]
            batches = file.iter_batches(batch_size=4096, columns=paths)
            records = (record for batch in batches for record in batch.to_pylist())
            yield from own.rows(records, schema.names, settings, source.location, has_lists=True)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise VqaPrepError(f"{source.location} cannot be read as Parquet: {error}") from None


def _has_path(kind: Any) -> bool:
    return pa.types.is_struct(kind) and kind.get_field_index("path") >= 0
