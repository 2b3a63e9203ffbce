"""Read a folder's table of pictures, and the picture files that its rows name."""

import hashlib
import os
import shlex
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.files import real_location
from vqa_prep.images.in_tables import TableImages
from vqa_prep.images.sources import ImageSource, open_images
from vqa_prep.store.folder import Folder
from vqa_prep.store.listed_files import changed_error
from vqa_prep.store.manifest import FileEntry, Manifest

SCHEMA = pa.schema(
    {
        "source": pa.string(),  # the folder, zip or table
        "name": pa.string(),  # the path inside it
        "sha256": pa.string(),
        "width": pa.int32(),  # once it is upright
        "height": pa.int32(),
        "taken": pa.date32(),
        "signature": pa.binary(),
    }
)


def require_image_table(folder: Folder, manifest: Manifest) -> None:
    """Stop, with the command that adds it, if a folder has no table of pictures."""
    if not manifest.image_files():
        place = shlex.quote(folder.root)
        command = f"vqa-prep prepare {place} -o {place} --stages images"
        knows = manifest.image_sources or any(
            "images" in split["sources"] or split.get("images")
            for split in manifest.splits.values()
        )
        raise VqaPrepError(
            f"{folder} has no table of its pictures. Add it, which extracts nothing: {command}"
            + ("" if knows else " --images PICTURES")
        )


def read_image_table(folder: Folder, manifest: Manifest, columns: Sequence[str]) -> pa.Table:
    """Return some columns of the table of pictures. An example's `image_row` is a row of it."""
    parts = [_read(folder, entry, columns) for entry in manifest.image_files()]
    return pa.concat_tables([SCHEMA.empty_table().select(columns), *parts])


def signature_parts(folder: Folder, manifest: Manifest, keep: np.ndarray) -> Iterator[pa.Array]:
    """Yield the signatures of the table's rows that `keep` marks, as `group_copies` takes them."""
    start = 0
    for entry in manifest.image_files():
        own, start = keep[start : start + entry.rows], start + entry.rows
        for batch in _batches(folder, entry, ["signature"]) if own.any() else ():
            yield batch["signature"].filter(own[: len(batch)])
            own = own[len(batch) :]


def rows_in_use(folder: Folder, manifest: Manifest) -> np.ndarray:
    """Mark the table's rows that a question has, or that lie in a place that was taken whole."""
    galleries = pa.array([*map(real_location, manifest.image_sources)], pa.string())
    used = pc.is_in(read_image_table(folder, manifest, ["source"])["source"], galleries).to_numpy()
    for split in manifest.splits:
        used |= rows_of_split(folder, manifest, split)
    return used


def rows_of_split(folder: Folder, manifest: Manifest, split: str) -> np.ndarray:
    """Mark the table's rows that the questions of one split have."""
    used = np.zeros(sum(entry.rows for entry in manifest.image_files()), bool)
    for entry in manifest.example_files(split):
        with suppress(KeyError):  # no split has pictures
            used[_read(folder, entry, ["image_row"])["image_row"].drop_null().to_numpy()] = True
    return used


def _read(folder: Folder, entry: FileEntry, columns: Sequence[str]) -> pa.Table:
    return pa.Table.from_batches(_batches(folder, entry, columns))


def _batches(folder: Folder, entry: FileEntry, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Stream some columns of a listed file, and check their pages, without reading the others."""
    try:
        with folder.open(entry.path) as stream:
            file = pq.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True)
            if file.metadata.num_rows == entry.rows:
                yield from file.iter_batches(4096, columns=[*columns], use_threads=False)
                return
    except (OSError, pa.ArrowInvalid):
        pass
    raise changed_error(folder.location(entry.path))


class PictureReader:
    """Reads the files of a folder's pictures. Threads may share it, and it can be pickled.

    Each thread of each process opens the sources for itself. After a fork, an open zip's position
    would be shared, and threads at different rows of a table would make it start over.
    """

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        require_image_table(folder, manifest)
        self.table = read_image_table(folder, manifest, ["source", "name", "sha256"])
        self._sources: dict[tuple[int, int, str], ImageSource] = {}

    def __getstate__(self) -> dict[str, object]:
        return {"table": self.table, "_sources": {}}

    def _opened(self, source: str) -> ImageSource:
        if (key := (os.getpid(), threading.get_ident(), source)) not in self._sources:
            self._sources[key] = open_images(source)
        return self._sources[key]

    def position(self, row: int) -> tuple[object, ...]:
        """Return a key that sorts pictures as their tables hold them; for any other, `()`."""
        opened = self._opened(source := self.table["source"][row].as_py())
        if not isinstance(opened, TableImages):
            return ()
        return source, *opened.position(self.table["name"][row].as_py())

    def read(self, row: int) -> bytes:
        """Return a picture's file, or raise if it is gone or has changed since `prepare`."""
        source, name, digest = (column[row].as_py() for column in self.table.columns)
        try:
            content = self._opened(source).read(name)
            if hashlib.sha256(content).hexdigest() != digest:
                raise BadRecord("it has changed since the folder was prepared")
        except BadRecord as error:
            raise VqaPrepError(
                f"Cannot use {name} in {source}: {error}. Put it back, or run `vqa-prep prepare` "
                "again."
            ) from None
        return content

    def close(self) -> None:
        while self._sources:
            self._sources.popitem()[1].close()
