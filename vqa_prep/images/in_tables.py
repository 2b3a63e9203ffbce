"""The pictures inside tables, as a source of images.

The name of a picture beside its question is `FILE/COLUMN/ROW/SHA256`, with numbers for the first
three, or `FILE/base64/SHA256`. So whoever has the name can read the picture and check it, and its
last part stays if the rows change places. In a separate table of pictures, a picture goes by its id
and by its file name.
"""

import hashlib
import re
import threading
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

import pyarrow as pa

from vqa_prep.core import globs
from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.streams import Source
from vqa_prep.core.tables import PICTURE_ROWS, holds_pictures, open_table, pictures_in
from vqa_prep.images.encoded import PLACE, EncodedPictures

# Threads ask for rows a little out of order, so the latest are kept.
_RECENT_BYTES, _RECENT_BATCHES = 64_000_000, 64
_PLACED = re.compile(rf"([0-9]+)/(?:{PLACE}|([0-9]+)/([0-9]+))/([0-9a-f]{{64}})")
_ID_COLUMNS = ("imageid", "imgid", "id")
_NAME_COLUMNS = ("filename", "imagename", "imagepath", "name", "path")


class TableImages:
    """Reads pictures out of tables. `location` is all of a source's files, or the one in use."""

    def __init__(self, location: str) -> None:
        self._location, self._files = location, globs.expand(location)
        self._lock = threading.Lock()
        self._column: _Column | None = None
        self._encoded: dict[str, EncodedPictures] = {}

    def stamps(self) -> dict[str, str]:
        found: dict[str, str] = {}
        unclear = set()
        for _, names, picture in self._listed(with_bytes=True):
            content = picture.get("bytes") or b""
            stamp = f"{len(content)}:{zlib.crc32(content)}"
            unclear |= {name for name in names if found.setdefault(name, stamp) != stamp}
            if names and names[0] in unclear:
                raise VqaPrepError(
                    f"{self._location} has two different pictures called {names[0]}. Keep one."
                )
        if not found:
            raise VqaPrepError(
                f"{self._location} is a table, but not one of pictures with an `id`, an `image_id` "
                "or a `file_name`. If it holds the questions too, leave out --images."
            )
        return {name: found[name] for name in sorted(found.keys() - unclear)}

    def _listed(self, with_bytes: bool) -> Iterator[tuple[tuple[str, int, int], list[str], Any]]:
        """Yield each picture of a separate table, after its file, column and row, and its names."""
        for file in self._files:
            with open_table(Source(file)) as table:
                holding = [field.name for field in table.schema if holds_pictures(field.type)]
                if len(holding) != 1:
                    continue
                number = table.schema.get_field_index(column := holding[0])
                folded = {name.lower().replace("_", ""): name for name in table.schema.names}
                keys = [
                    next(folded[name] for name in names if name in folded)
                    for names in (_ID_COLUMNS, _NAME_COLUMNS)
                    if folded.keys() & names
                ]
                parts = [column] if with_bytes else table.without_bytes(column)
                batches = table.batches([*keys, *parts], PICTURE_ROWS)
                for row, cells in enumerate(r for batch in batches for r in batch.to_pylist()):
                    if len(pictures := pictures_in(cells[column])) == 1:
                        names = [*(cells[key] for key in keys), pictures[0].get("path")]
                        texts = [str(name) for name in names if name not in (None, "")]
                        yield (file, number, row), texts[:2], pictures[0]

    @cached_property
    def _places(self) -> dict[str, tuple[str, int, int]]:
        return {name: place for place, names, _ in self._listed(False) for name in names}

    def position(self, name: str) -> tuple[int, ...]:
        """Return a picture's file, column and row. Pictures are quickest to read in that order."""
        if placed := _PLACED.fullmatch(name):
            return tuple(int(number or 0) for number in placed.groups()[:3])
        file, column, row = self._places.get(name, (self._files[0], 0, 0))
        return self._files.index(file), column, row

    def read(self, name: str) -> bytes:
        with self._lock, suppress(ValueError, LookupError, TypeError, StopIteration):
            if not (placed := _PLACED.fullmatch(name)):
                (picture,) = self._pictures(*self._places[name])
                if not picture["bytes"]:
                    raise BadRecord("its table has its name, but no bytes")
                return picture["bytes"]
            number, column, row, digest = placed.groups()
            file = self._files[int(number) if len(self._files) > 1 else 0]
            if column is None:
                if file not in self._encoded:
                    self._encoded[file] = EncodedPictures(file)
                return self._encoded[file].read(digest)
            for picture in self._pictures(file, int(column), int(row)):
                if hashlib.sha256(picture["bytes"] or b"").hexdigest() == digest:
                    return picture["bytes"]
        raise BadRecord("its table has changed since it was read")

    def _pictures(self, file: str, column: int, row: int) -> list[dict[str, Any]]:
        if self._column is None or self._column.place != (file, column):
            self.close()
            self._column = _Column(file, column)
        return pictures_in(self._column.cell(row))

    def close(self) -> None:
        for each in filter(None, [self._column, *self._encoded.values()]):
            each.close()
        self._column, self._encoded = None, {}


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
