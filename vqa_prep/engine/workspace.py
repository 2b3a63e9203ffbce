"""Track which files of a folder are finished, for the job that holds the folder's lock."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vqa_prep.core.files import fingerprint
from vqa_prep.engine.image_hashes import ImageHashes
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.publishing import claim, mark_unfinished
from vqa_prep.store.receipts import Receipt, discard, is_intact, produce, read_receipt, record


class Workspace:
    """A locked folder and its receipts, as one job sees them."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.receipts = claim(folder)
        self._intact: dict[str, bool] = {}

    @cached_property
    def image_hashes(self) -> ImageHashes:
        """The folder's image hashes. They are large, so they are read once and when needed."""
        return ImageHashes(self.folder)

    def refresh(self, paths: Iterable[str]) -> None:
        """Read the receipts that workers have written for these files."""
        for path in paths:
            self._intact.pop(path, None)
            if receipt := read_receipt(self.folder, path):
                self.receipts[path] = receipt

    def is_intact(self, path: str) -> bool:
        """Return whether a file has a receipt and matches it. The answer is remembered."""
        if path not in self._intact:
            self._intact[path] = path in self.receipts and is_intact(
                self.folder, self.receipts[path]
            )
        return self._intact[path]

    def is_done(self, path: str) -> bool:
        """Return whether a file is finished and whole. Delete a damaged one, to be made again."""
        if path in self.receipts and not self.is_intact(path):
            self.discard(path)
        return path in self.receipts

    def current(self, path: str, key: str) -> Receipt | None:
        """Return the receipt of the public file `path` if it exists with fingerprint `key`.

        The file may be at `path` already, or still in .work/. Return None if it is in neither
        place.
        """
        receipt = self.receipts.get(path)
        # A receipt remade from the manifest lacks the figures that a new manifest needs.
        fits = receipt and receipt.fingerprint == key and receipt.details
        if fits and self.is_intact(path):
            return receipt
        staged = staged_path(path, key)
        return self.receipts[staged] if self.is_done(staged) else None

    def add(self, receipt: Receipt) -> Receipt:
        """Take note of a file that this job has just written, and return its receipt."""
        self.receipts[receipt.path] = receipt
        self._intact[receipt.path] = True
        return receipt

    def write(
        self,
        path: str,
        stage: str,
        key: str,
        rows: int,
        write: Callable[[Path], Any],
        **details: Any,
    ) -> Receipt:
        """Make a file with `write` and record it, unless it is done. Return its receipt."""
        if self.is_done(path):
            return self.receipts[path]
        produce(self.folder, path, write)
        return self.add(record(self.folder, path, stage, key, rows, **details))

    def write_joined(self, table: pa.Table, *origin: Any) -> str:
        """Store columns for a worker to join to a chunk, and return the file's path.

        `origin` is everything that decides the columns, and names the file.
        """
        key = fingerprint(*origin)
        path = f"{WORK}/joined/{key}.parquet"
        return self.write(path, "joined", key, len(table), partial(write_table, table)).path

    def discard(self, path: str) -> None:
        """Delete a file and its receipt. For a public file, first mark the folder unfinished."""
        if not path.startswith(WORK):
            mark_unfinished(self.folder)
        self.forget(path)

    def forget(self, path: str) -> None:
        """Delete a file that no manifest lists, and its receipt."""
        discard(self.folder, path)
        self.receipts.pop(path, None)
        self._intact.pop(path, None)


def staged_path(path: str, key: str) -> str:
    """Return the path in .work/ where the public file `path` waits until the job finishes."""
    return f"{WORK}/staged/{key}.{path.rpartition('.')[2]}"


def read_table(folder: Folder, path: str, columns: list[str] | None = None) -> pa.Table:
    with folder.open(path) as stream:
        return pq.ParquetFile(stream, pre_buffer=False).read(columns, use_threads=False)


def write_table(table: pa.Table, path: Path) -> None:
    with path.open("wb") as stream:
        pq.write_table(table, stream, compression="zstd", write_page_checksum=True)
