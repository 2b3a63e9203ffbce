"""A split's text in a temporary file, whose pages all of a DataLoader's workers share."""

import itertools
import mmap
import os
import tempfile
import weakref
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa


class Handle(NamedTuple):
    """A path by which another process on the same Linux machine can open a MappedRows' file."""

    path: str
    stamp: tuple[int, int]  # identifies the file, since process ids and descriptors are reused


class MappedRows:
    """A split's rows, as Arrow batches in a memory-mapped temporary file.

    The file has no name, so a killed job leaves nothing behind.
    """

    def __init__(self, descriptor: int) -> None:
        """Map an open file, and keep it open for as long as this object lasts."""
        weakref.finalize(self, os.close, descriptor)
        self.handle = Handle(f"/proc/{os.getpid()}/fd/{descriptor}", _stamp(descriptor))
        content = pa.py_buffer(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
        self.table = pa.ipc.open_file(content).read_all()
        self._batches = self.table.to_batches()
        self._starts = [0, *itertools.accumulate(map(len, self._batches))]

    @classmethod
    def write(cls, batches: Iterable[pa.RecordBatch]) -> "MappedRows":
        batches = iter(batches)
        first = next(batches, pa.record_batch({}))
        with tempfile.TemporaryFile(prefix="vqa-prep-") as sink:
            with pa.ipc.new_file(sink, first.schema) as writer:
                for batch in filter(len, itertools.chain([first], batches)):
                    writer.write_batch(batch)
            sink.flush()
            pa.default_memory_pool().release_unused()
            return cls(os.dup(sink.fileno()))

    @classmethod
    def reopen(cls, handle: Handle) -> "MappedRows | None":
        """Map another process's file. Return None on another machine, or if that process ended."""
        try:
            is_there = _stamp(handle.path) == handle.stamp
            return cls(os.open(handle.path, os.O_RDONLY)) if is_there else None
        except OSError:
            return None

    def take(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """Return the rows at these positions, each as a dict of plain values."""
        rows = [*map(self._row, indices)]
        if len(rows) == 1:
            return rows[0].to_pylist()
        # Table.take would first join all the batches.
        return pa.Table.from_batches(rows, self.table.schema).combine_chunks().to_pylist()

    def _row(self, index: int) -> pa.RecordBatch:
        number = bisect_right(self._starts, index) - 1
        return self._batches[number].slice(index - self._starts[number], 1)


def _stamp(file: int | str) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_ino, status.st_mtime_ns
