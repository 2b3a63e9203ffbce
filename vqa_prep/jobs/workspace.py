"""A locked folder with its receipts, as one job sees it."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vqa_prep.jobs.image_hashes import ImageHashes
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.publishing import claim, withdraw
from vqa_prep.store.receipts import Receipt, discard, is_intact, produce, record


class Workspace:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.refresh()

    @cached_property
    def image_hashes(self) -> ImageHashes:
        """It has an entry for every image, so a job reads it once."""
        return ImageHashes(self.folder)

    def refresh(self) -> None:
        """Take in what workers have written."""
        self.receipts = claim(self.folder)
        self._intact: dict[str, bool] = {}

    def is_intact(self, path: str) -> bool:
        if path not in self._intact:
            self._intact[path] = path in self.receipts and is_intact(
                self.folder, self.receipts[path]
            )
        return self._intact[path]

    def is_done(self, path: str) -> bool:
        """Is a work file whole? A damaged one is cleared away, so that it can be made again."""
        if path in self.receipts and not self.is_intact(path):
            self.discard(path)
        return path in self.receipts

    def current(self, path: str, fingerprint: str) -> Receipt | None:
        """Find the content meant for a public `path`: in place, or still waiting to be moved."""
        receipt = self.receipts.get(path)
        # A receipt remade from the manifest lacks the figures that a new manifest needs.
        fits = receipt and receipt.fingerprint == fingerprint and receipt.details
        if fits and self.is_intact(path):
            return receipt
        staged = staged_path(path, fingerprint)
        return self.receipts[staged] if self.is_done(staged) else None

    def add(self, receipt: Receipt) -> Receipt:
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
        if self.is_done(path):
            return self.receipts[path]
        produce(self.folder, path, write)
        return self.add(record(self.folder, path, stage, key, rows, **details))

    def discard(self, path: str) -> None:
        if not path.startswith(WORK):
            withdraw(self.folder)
        self.forget(path)

    def forget(self, path: str) -> None:
        """Delete a file of ours that no manifest lists."""
        discard(self.folder, path)
        self.receipts.pop(path, None)
        self._intact.pop(path, None)


def staged_path(path: str, fingerprint: str) -> str:
    """Workers write under names that stand for the content. Only the lock's holder moves them."""
    return f"{WORK}/staged/{fingerprint}.{path.rpartition('.')[2]}"


def read_table(folder: Folder, path: str, columns: list[str] | None = None) -> pa.Table:
    with folder.open(path) as stream:
        return pq.ParquetFile(stream, pre_buffer=False).read(columns, use_threads=False)


def write_table(table: pa.Table, path: Path) -> None:
    with path.open("wb") as stream:
        pq.write_table(table, stream, compression="zstd", write_page_checksum=True)
