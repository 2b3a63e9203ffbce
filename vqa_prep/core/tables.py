"""Parquet and Arrow files, read a few rows at a time, and the pictures in their cells."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.streams import Source

PICTURE_ROWS = 32  # in a batch that holds pictures
_BATCH_BYTES = 64_000_000
# A column is refused if its text passes all three: in all, in a row on average, and as a multiple
# of its size in the file.
_MAX_TEXT_BYTES, _LONG_CELL, _MAX_GROWTH = 200_000_000, 10_000, 1000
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
            yield _ParquetFile(stream, source.location) if kind == "parquet" else _ArrowFile(stream)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise VqaPrepError(
                f"{source.location} cannot be read as {(kind or 'Parquet').title()}: {error} "
                "Copy or download it again."
            ) from None


class _ParquetFile:
    def __init__(self, stream: IO[bytes], location: str) -> None:
        self._stream, self._location = stream, location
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

    def rows_at_once(self, columns: Sequence[str], most: int) -> int:
        """Return how many rows of these columns suit a batch. Stop if one would fill the memory."""
        metadata, total = self._file.metadata, 0
        for number in range(metadata.num_columns):
            leaf = metadata.schema.column(number)
            is_read = any(f"{leaf.path}.".startswith(f"{name}.") for name in columns)
            if not is_read or leaf.physical_type != "BYTE_ARRAY":
                continue
            chunks = [metadata.row_group(n).column(number) for n in range(len(self._sizes))]
            size = sum(chunk.total_uncompressed_size for chunk in chunks)
            if sum(c.total_uncompressed_size * c.num_values for c in chunks) > _MAX_TEXT_BYTES:
                size = sum(self._unpacked(leaf.path, *each) for each in enumerate(chunks))
            packed = sum(chunk.total_compressed_size for chunk in chunks)
            if size > max(_MAX_TEXT_BYTES, _LONG_CELL * metadata.num_rows, _MAX_GROWTH * packed):
                raise VqaPrepError(
                    f"{self._location}: the column {leaf.path!r} unpacks from {packed:,} to "
                    f"{size:,} bytes, which is over the limit. Check that this is the right file."
                )
            total += size
        return max(1, min(most, _BATCH_BYTES * metadata.num_rows // max(total, 1)))

    def _unpacked(self, path: str, group: int, chunk: pq.ColumnChunkMetaData) -> int:
        """Return a chunk's size in memory, where a long text that is stored once may repeat."""
        size = chunk.total_uncompressed_size
        if not chunk.has_dictionary_page or not _LONG_CELL < size < _MAX_TEXT_BYTES:
            return size
        file = pq.ParquetFile(
            self._stream, metadata=self._file.metadata, read_dictionary=[path], buffer_size=1 << 20
        )
        repeated = 0
        for batch in file.iter_batches(4096, [group], [path], use_threads=False):
            cells = batch.column(0)
            while cells.type.num_fields:  # inside lists and records
                cells = cells.field(0) if pa.types.is_struct(cells.type) else cells.values
            if not pa.types.is_dictionary(cells.type):
                break
            lengths = pc.binary_length(cells.dictionary)
            if len(lengths) and pc.max(lengths).as_py() <= _LONG_CELL:
                break
            repeated += pc.sum(lengths.take(cells.indices)).as_py() or 0
        return max(size, repeated)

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

    def rows_at_once(self, columns: Sequence[str], most: int) -> int:
        return most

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
