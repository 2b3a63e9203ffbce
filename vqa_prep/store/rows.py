"""A split's rows in a mapped file, whose pages all of a DataLoader's workers share."""

import itertools
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

BLOCK_ROWS = 1 << 19  # a block is in memory while it is written; taking rows from one is quickest


class MappedRows:
    def __init__(self, path: str) -> None:
        self.path = path
        self.table = pa.ipc.open_file(pa.memory_map(path)).read_all()
        self._blocks = self.table.to_batches()
        self._starts = np.cumsum([0, *map(len, self._blocks)])
        self._columns = [dict(zip(b.schema.names, b.columns, strict=True)) for b in self._blocks]

    @classmethod
    def write(cls, batches: Iterable[pa.RecordBatch]) -> "MappedRows":
        """The file lasts as long as the result."""
        descriptor, path = tempfile.mkstemp(prefix="vqa-prep-", suffix=".arrow")
        try:
            with os.fdopen(descriptor, "wb") as sink:
                _write_blocks(iter(batches), sink)
            rows = cls(path)
        except BaseException:
            os.unlink(path)
            raise
        pa.default_memory_pool().release_unused()
        weakref.finalize(rows, _remove_if_owner, path, os.getpid())
        return rows

    def row(self, index: int) -> dict[str, Any]:
        block = self._starts.searchsorted(index, "right") - 1
        row = int(index - self._starts[block])
        return {name: column[row].as_py() for name, column in self._columns[block].items()}

    def take(self, indices: np.ndarray) -> pa.RecordBatch:
        """Table.take would first join the blocks."""
        if len(self._blocks) == 1:
            return self._blocks[0].take(indices)
        blocks = self._starts.searchsorted(indices, "right") - 1
        parts = [
            self._blocks[b].take(indices[blocks == b] - self._starts[b]) for b in np.unique(blocks)
        ]
        (joined,) = pa.Table.from_batches(parts).combine_chunks().to_batches()
        return joined.take(blocks.argsort(kind="stable").argsort())


def _write_blocks(batches: Iterator[pa.RecordBatch], sink: Any) -> None:
    first = next(batches, pa.record_batch({}))
    schema, waiting, rows = first.schema, [], 0
    with pa.ipc.new_file(sink, schema) as writer:
        for batch in itertools.chain([first], batches, [None]):
            if batch is not None:
                waiting.append(batch.columns)
                rows += len(batch)
            if rows and (batch is None or rows >= BLOCK_ROWS):
                # Each column's pieces are freed as it is joined, so the block is never held twice.
                joined = [pa.concat_arrays([each.pop(0) for each in waiting]) for _ in schema]
                writer.write_batch(pa.record_batch(joined, schema=schema))
                waiting, rows = [], 0


def _remove_if_owner(path: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked worker must leave its parent's file alone
        with suppress(FileNotFoundError):
            os.unlink(path)
