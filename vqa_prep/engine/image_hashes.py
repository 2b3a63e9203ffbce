"""Keep the SHA-256 of each image file that a folder has seen, even after that file is gone."""

import hashlib
from collections.abc import Container, Iterable, Iterator
from contextlib import closing, suppress
from itertools import groupby, islice
from operator import attrgetter

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from vqa_prep.core.errors import BadRecord
from vqa_prep.core.progress import progress
from vqa_prep.core.urls import without_secrets
from vqa_prep.images.sources import ImageFile, open_images
from vqa_prep.store.folder import WORK, Folder

_PATH = f"{WORK}/image-hashes.parquet"
_OLD_PATH = f"{WORK}/image-hashes.json"  # Stored by an earlier release: the same entries, as JSON.
# A location is bytes, because a file's name need not be UTF-8.
_SCHEMA = pa.schema({"location": pa.binary(), "stamp": pa.string(), "sha256": pa.string()})
_BATCH = 16_384  # entries that are Python objects at a time

Entry = tuple[str, str, str | None]  # an image's location, its stamp and its SHA-256


class ImageHashes:
    """The image hashes of one folder, loaded from .work/ and written back by `save`."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._table, self._is_saved = folder, _table_of([]), True
        with suppress(FileNotFoundError, ValueError):  # images without a hash are read again
            try:
                with folder.open(_PATH) as stream, suppress(OSError):
                    file = pq.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True)
                    self._table = file.read(use_threads=False)
            except FileNotFoundError:
                old = folder.read_large_dict(_OLD_PATH)
                self._is_saved = not folder.exists(_OLD_PATH)
                entries = ((at, stamp, digest) for at, (stamp, digest) in old)
                self._table = _table_of(e for e in entries if without_secrets(e[0]) == e[0])

    def save(self) -> None:
        """Write the hashes to the folder, if they have changed."""
        if not self._is_saved:
            with self._folder.scratch() as path:
                pq.write_table(self._table, path, compression="zstd", write_page_checksum=True)
                self._folder.publish(path, _PATH, replace=True)
            self._folder.remove(_OLD_PATH)
            self._is_saved = True

    def is_empty(self) -> bool:
        return not len(self._table)

    def digests(self, images: Iterable[ImageFile]) -> pa.ChunkedArray:
        """Return each image's known hash, or null if it is new or has changed since."""
        asked = _table_of((image.location, image.stamp, None) for image in images)
        rows = pc.index_in(asked["location"], self._table["location"])
        is_same = pc.equal(asked["stamp"], self._table["stamp"].take(rows))
        return self._table["sha256"].take(pc.if_else(is_same, rows, None))

    def add(self, hashed: Iterable[tuple[ImageFile, str]], replace: bool = True) -> None:
        """Record these images' hashes. Without `replace`, an image keeps the entry that it has.

        Each call goes through the whole table, so give it all the images at once.
        """
        new = _table_of((image.location, image.stamp, digest) for image, digest in hashed)
        if not len(new):
            return
        rows = pc.index_in(new["location"], self._table["location"])
        is_news = rows.is_null()
        for name in ("stamp", "sha256") if replace else ():  # one column at a time, for memory
            is_news = pc.or_kleene(is_news, pc.not_equal(new[name], self._table[name].take(rows)))
        if len(new := new.filter(is_news)):
            self._drop(new["location"])
            self._table = pa.concat_tables([self._table, new])

    def forget(self, source: str, names: Iterable[str]) -> None:
        """Drop the hashes of these images of `source`."""
        if len(entries := _table_of((f"{source}/{name}", "", None) for name in names)):
            self._drop(entries["location"])

    def _drop(self, locations: pa.ChunkedArray) -> None:
        self._table = self._table.filter(pc.invert(pc.is_in(self._table["location"], locations)))
        self._is_saved = False

    def read_files(self, images: Iterable[ImageFile], count: int) -> None:
        """Read and hash `count` images. List them by source, so that each is opened once."""

        def hashed() -> Iterator[tuple[ImageFile, str]]:
            for source, own in groupby(images, attrgetter("source")):
                with closing(open_images(source)) as files:
                    for image in own:
                        with suppress(BadRecord):  # a worker sets it aside, with the reason
                            yield image, hashlib.sha256(files.read(image.name)).hexdigest()
                        advance(1)

        with progress("checking", count, "images") as advance:
            self.add(hashed())

    def of(self, source: str, stamps: dict[str, str]) -> dict[str, str]:
        """Return the hash of each named image that can be read. Only changed files are read."""
        images = [ImageFile(source, name, stamp) for name, stamp in stamps.items()]
        known = zip(images, self.digests(images).to_pylist(), strict=True)
        if changed := [image for image, digest in known if not digest]:
            self.read_files(changed, len(changed))
        found = zip(stamps, self.digests(images).to_pylist(), strict=True)
        return {name: digest for name, digest in found if digest}

    def gone_from(self, source: str, listing: Container[str]) -> dict[str, str]:
        """Return the hash of each file that `source` once had and now lacks."""
        gone, prefix = {}, f"{source}/".encode(errors="surrogatepass")
        for part in self._table.to_batches(_BATCH):
            own = part.filter(pc.starts_with(part["location"], prefix)).to_pydict()
            for location, digest in zip(own["location"], own["sha256"], strict=True):
                name = location.removeprefix(prefix).decode(errors="surrogatepass")
                if name not in listing:
                    gone[name] = digest
        return gone


def _table_of(entries: Iterable[Entry]) -> pa.Table:
    """Return entries as a table, without holding them all as Python objects."""
    rows = ((at.encode(errors="surrogatepass"), stamp, digest) for at, stamp, digest in entries)
    pieces = iter(lambda: list(islice(rows, _BATCH)), [])
    batches = (pa.record_batch([*map(list, zip(*p, strict=True))], _SCHEMA) for p in pieces)
    return pa.Table.from_batches(batches, _SCHEMA)
