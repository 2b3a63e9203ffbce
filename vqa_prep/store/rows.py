"""A split's rows in a mapped file, whose pages all of a DataLoader's workers share."""

import itertools
import os
import tempfile
import weakref
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa

from vqa_prep.store.packing import as_bytes, can_pack, pack_rows

ARRAYS: dict[str, np.dtype] = {
    "token_ids": np.dtype(np.int64),
    "labels": np.dtype(np.int64),
    "scores": np.dtype(np.float32),
}
_decode = msgspec.msgpack.Decoder().decode


class MappedRows:
    """The file has the split's columns, and after them each row once more as a packed record."""

    def __init__(self, path: str) -> None:
        self.path = path
        whole = pa.ipc.open_file(pa.memory_map(path)).read_all()
        self.table, records = whole.remove_column(whole.num_columns - 1), whole.columns[-1].chunks
        self.names: list[str] = self.table.column_names
        self._starts = [0, *itertools.accumulate(map(len, records))]
        self._blocks = [
            (memoryview(offsets).cast("i"), memoryview(content))
            for _, offsets, content in map(pa.Array.buffers, records)
        ]
        self._others = {
            place: self.table[place]
            for place, field in enumerate(self.table.schema)
            if not _is_packed(field)
        }

    @classmethod
    def write(cls, batches: Iterable[pa.RecordBatch]) -> "MappedRows":
        """The file lasts as long as the result."""
        descriptor, path = tempfile.mkstemp(prefix="vqa-prep-", suffix=".arrow")
        try:
            with os.fdopen(descriptor, "wb") as sink:
                _write(map(_with_records, batches), sink)
            rows = cls(path)
        except BaseException:
            os.unlink(path)
            raise
        pa.default_memory_pool().release_unused()
        weakref.finalize(rows, _remove_if_owner, path, os.getpid())
        return rows

    def row(self, index: int) -> list[Any]:
        """Return its cells, in the order of `names`. Those of ARRAYS are bytes."""
        block = bisect_right(self._starts, index) - 1
        (offsets, content), row = self._blocks[block], index - self._starts[block]
        cells = _decode(content[offsets[row] : offsets[row + 1]])
        for place, column in self._others.items():
            cells[place] = column.chunk(block)[row].as_py()
        return cells


def _is_packed(field: pa.Field) -> bool:
    return field.name in ARRAYS or can_pack(field.type)


def _with_records(batch: pa.RecordBatch) -> pa.RecordBatch:
    cells = []
    for field, column in zip(batch.schema, batch.columns, strict=True):
        if field.name in ARRAYS:
            cells.append(as_bytes(column, ARRAYS[field.name]))
        else:
            cells.append(column if _is_packed(field) else pa.nulls(len(batch), pa.bool_()))
    return batch.append_column("", pack_rows(cells, len(batch)))


def _write(batches: Iterator[pa.RecordBatch], sink: IO[bytes]) -> None:
    first = next(batches, pa.record_batch({"": pa.array([], pa.binary())}))
    with pa.ipc.new_file(sink, first.schema) as writer:
        for batch in filter(len, itertools.chain([first], batches)):
            writer.write_batch(batch)


def _remove_if_owner(path: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked worker must leave its parent's file alone
        with suppress(FileNotFoundError):
            os.unlink(path)
