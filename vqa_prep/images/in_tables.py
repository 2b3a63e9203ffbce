"""The pictures inside Parquet or Arrow files, as a source of images.

A picture's name is `FILE/COLUMN/ROW/SHA256`, with numbers for the first three. So whoever has the
name can read the picture and check it, and its last part stays if the rows change places.
"""

import hashlib
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import pyarrow as pa

from vqa_prep.core import globs
from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.streams import Source
from vqa_prep.core.tables import PICTURE_ROWS, open_table, pictures_in

# Threads ask for rows a little out of order, so the latest are kept.
_RECENT_BYTES, _RECENT_BATCHES = 64_000_000, 64


class TableImages:
    """Reads pictures out of tables. `location` is all of a source's files, or the one in use."""

    def __init__(self, location: str) -> None:
        self._location, self._files = location, globs.expand(location)
        self._lock = threading.Lock()
        self._column: _Column | None = None

    def stamps(self) -> dict[str, str]:
        raise VqaPrepError(
            f"{self._location} is a table, not a folder or zip of images. To extract the images "
            "in it, run `vqa-prep prepare` on it with no --images."
        )

    def read(self, name: str) -> bytes:
        try:
            *place, digest = name.split("/")
            file, column, row = map(int, place)
            wanted = self._files[file if len(self._files) > 1 else 0], column
            with self._lock:
                if self._column is None or self._column.place != wanted:
                    self.close()
                    self._column = _Column(*wanted)
                (picture,) = pictures_in(self._column.cell(row))
            if hashlib.sha256(picture["bytes"]).hexdigest() == digest:
                return picture["bytes"]
        except (ValueError, LookupError, TypeError, StopIteration):
            pass
        raise BadRecord("its table has changed since it was read")

    def close(self) -> None:
        if self._column:
            self._column.close()
        self._column = None


class _Column:
    """Reads forward through one column, and skips the row groups that nobody asks for."""

    def __init__(self, location: str, number: int) -> None:
        self.place = location, number
        with ExitStack() as stack:
            self._table = stack.enter_context(open_table(Source(location)))
            self._name = self._table.schema.names[number]
            self.close = stack.pop_all().close
        self._batches: Iterator[pa.RecordBatch] | None = None
        self._next = 0  # the row that `_batches` gives next
        self._recent: deque[tuple[int, pa.Array]] = deque()  # each with its first row
        self._recent_bytes = 0

    def cell(self, row: int) -> Any:
        for first, cells in reversed(self._recent):
            if first <= row < first + len(cells):
                return cells[row - first].as_py()
        start = self._table.start_for(row)
        if self._batches is None or not start <= self._next <= row:
            self._batches, self._next = (
                self._table.batches([self._name], PICTURE_ROWS, start),
                start,
            )
        while self._next <= row:
            first, cells = self._next, next(self._batches).column(0)
            self._next += len(cells)
            self._remember(first, cells)
        return cells[row - first].as_py()

    def _remember(self, first: int, cells: pa.Array) -> None:
        while self._recent_bytes > _RECENT_BYTES or len(self._recent) > _RECENT_BATCHES:
            self._recent_bytes -= self._recent.popleft()[1].nbytes
        self._recent.append((first, cells))
        self._recent_bytes += cells.nbytes
