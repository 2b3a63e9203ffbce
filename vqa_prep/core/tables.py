"""Parquet and Arrow files, read a few rows at a time, and the pictures in their cells."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.streams import Source

PICTURE_ROWS = 32  # in a batch that holds pictures
_KINDS = {b"PAR1": "parquet", b"ARRO": "arrow", b"\xff\xff\xff\xff": "arrow"}  # the last: a stream


def table_kind(source: Source) -> str | None:
    """Return "parquet" or "arrow", or None for any other file. Stop at a Git LFS pointer."""
    magic = source.magic()
    if magic == b"version " and source.head(30).startswith("version https://git-lfs"):
        raise VqaPrepError(
            f"{source.location} is only Git LFS's pointer to a file. Run `git lfs pull`."
        )
    return None if magic[:4] == b"ARRO" and magic[4:6] != b"W1" else _KINDS.get(magic[:4])


@contextmanager
def open_table(source: Source) -> Iterator["TableFile"]:
    """Open a Parquet or Arrow file, and explain any damage that reading it meets."""
    kind = table_kind(source)
    with source.binary() as stream:
        try:
            yield _ParquetFile(stream) if kind == "parquet" else _ArrowFile(stream)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise VqaPrepError(
                f"{source.location} cannot be read as {(kind or 'Parquet').title()}: {error} "
                "Copy or download it again."
            ) from None


class _ParquetFile:
    def __init__(self, stream: IO[bytes]) -> None:
        # With a buffer, a huge row group is read page by page.
        self._file = pq.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 20)
        self.schema = self._file.schema_arrow
        metadata = self._file.metadata
        self._sizes = [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)]

    def start_for(self, row: int) -> int:
        """Return the last row, up to this one, at which reading can begin."""
        start = 0
        for size in self._sizes:
            if start + size > row:
                break
            start += size
        return start

    def without_bytes(self, column: str) -> list[str]:
        """Name the parts of a column of pictures that are cheap to read."""
        leaves = (self._file.schema.column(n).path for n in range(len(self._file.schema)))
        return [p for p in leaves if p.startswith(f"{column}.") and p.endswith(".path")] or [column]

    def batches(
        self, columns: Sequence[str], rows: int, start: int = 0
    ) -> Iterator[pa.RecordBatch]:
        first = 0
        for group, size in enumerate(self._sizes):
            if first >= start:
                yield from self._file.iter_batches(rows, [group], columns, use_threads=False)
            first += size


class _ArrowFile:
    """An Arrow file, as `datasets` caches and saves them. It can be read only from its start."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.schema = self._open()[0]

    def _open(self) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        self._stream.seek(0)
        is_indexed = self._stream.read(4) == b"ARRO"
        self._stream.seek(0)
        if is_indexed:
            file = pa.ipc.open_file(self._stream)
            return file.schema, map(file.get_batch, range(file.num_record_batches))
        reader = pa.ipc.open_stream(self._stream)
        return reader.schema, iter(reader)

    def start_for(self, row: int) -> int:
        return 0

    def without_bytes(self, column: str) -> list[str]:
        return [column]

    def batches(
        self, columns: Sequence[str], rows: int, start: int = 0
    ) -> Iterator[pa.RecordBatch]:
        for batch in self._open()[1]:
            for first in range(0, len(batch), rows):
                yield batch.select(columns).slice(first, rows)


TableFile = _ParquetFile | _ArrowFile


def holds_pictures(kind: pa.DataType) -> bool:
    """Return whether a type is bytes, `datasets`' `struct<bytes, path>`, or a list of either."""
    kind = getattr(kind, "value_type", kind)
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def pictures_in(cell: Any) -> list[dict[str, Any]]:
    """Return a cell's pictures, each with its `bytes`, its `path` or both."""
    cells = cell if isinstance(cell, list) else [cell]
    return [c if isinstance(c, dict) else {"bytes": c} for c in cells if c is not None]


def value_counts(values: pa.Array | pa.ChunkedArray) -> dict[Any, int]:
    """Count each value but null."""
    found = values.drop_null().value_counts()
    return dict(zip(found.field(0).to_pylist(), found.field(1).to_pylist(), strict=True))
