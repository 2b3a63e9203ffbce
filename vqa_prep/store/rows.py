"""A split's rows in a mapped file, whose pages all of a DataLoader's workers share."""

import itertools
import os
import tempfile
import weakref
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import IO, Any

import numpy as np
import pyarrow as pa

from vqa_prep.store.packing import as_bytes, can_pack, pack_rows, unpack_rows

ARRAYS: dict[str, np.dtype] = {
    "token_ids": np.dtype(np.int64),
    "labels": np.dtype(np.int64),
    "scores": np.dtype(np.float32),
}


class MappedRows:
    """The file has the split's columns, and after them each row once more as a packed record."""

    def __init__(self, path: str) -> None:
        self.path = path
        whole = pa.ipc.open_file(pa.memory_map(path)).read_all()
        self.table, records = whole.remove_column(whole.num_columns - 1), whole.columns[-1].chunks
        self.names: list[str] = self.table.column_names
        self._ends = list(itertools.accumulate(map(len, records)))
        self._blocks = [
            (
                end - len(block),
                memoryview(block.buffers()[1]).cast("i"),
                memoryview(block.buffers()[2]),
            )
            for block, end in zip(records, self._ends, strict=True)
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

    def take(self, indices: Sequence[int]) -> list[list[Any]]:
        """Return each row's cells, in the order of `names`. Those of ARRAYS are bytes."""
        records = []
        for index in indices:
            start, offsets, content = self._blocks[bisect_right(self._ends, index)]
            records.append(content[offsets[index - start] : offsets[index - start + 1]])
        rows = unpack_rows(records)
        for place, column in self._others.items():
            for cells, index in zip(rows, indices, strict=True):
                cells[place] = column[index].as_py()
        return rows


def _is_packed(field: pa.Field) -> bool:
    return field.name in ARRAYS or can_pack(field.type)


def _with_records(batch: pa.RecordBatch) -> pa.RecordBatch:
    cells = []
    for field, column in zip(batch.schema, batch.columns, strict=True):
        if field.name in ARRAYS:
            cells.append(as_bytes(column, ARRAYS[field.name]))
        else:
            cells.append(column if _is_packed(field) else pa.nulls(len(batch), pa.bool_()))
    return batch.append_column("", pack_rows(cells))


def _write(batches: Iterator[pa.RecordBatch], sink: IO[bytes]) -> None:
    first = next(batches, pa.record_batch({"": pa.array([], pa.binary())}))
    with pa.ipc.new_file(sink, first.schema) as writer:
        for batch in filter(len, itertools.chain([first], batches)):
            writer.write_batch(batch)


def _remove_if_owner(path: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked worker must leave its parent's file alone
        with suppress(FileNotFoundError):
            os.unlink(path)
