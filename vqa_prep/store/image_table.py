"""Read a folder's table of pictures, and the picture files that its rows name."""

import hashlib
import threading
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.images.sources import ImageSource, open_images
from vqa_prep.store.folder import Folder
from vqa_prep.store.listed_files import read_listed
from vqa_prep.store.manifest import Manifest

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


def read_image_table(folder: Folder, manifest: Manifest, columns: Sequence[str]) -> pa.Table:
    """Return some columns of the table of pictures. An example's `image_row` is a row of it."""
    parts = [
        pq.read_table(
            pa.BufferReader(read_listed(folder, manifest, entry.path)), columns=[*columns]
        )
        for entry in manifest.image_files()
    ]
    return pa.concat_tables([SCHEMA.empty_table().select(columns), *parts])


class PictureReader:
    """Reads the files of a folder's pictures. Threads may share it."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.table = read_image_table(folder, manifest, ["source", "name", "sha256"])
        self._sources: dict[str, ImageSource] = {}
        self._lock = threading.Lock()

    def read(self, row: int) -> bytes:
        """Return a picture's file, or raise if it is gone or has changed since `prepare`."""
        source, name, digest = (column[row].as_py() for column in self.table.columns)
        with self._lock:
            if source not in self._sources:
                self._sources[source] = open_images(source)
        try:
            content = self._sources[source].read(name)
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
