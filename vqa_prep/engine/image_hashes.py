"""Keep the SHA-256 of each image file that a folder has seen, even after that file is gone."""

import hashlib
import sqlite3
import weakref
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import groupby
from operator import attrgetter

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.progress import progress
from vqa_prep.core.urls import without_secrets
from vqa_prep.images.sources import ImageFile, open_images
from vqa_prep.store.folder import WORK, Folder

_NOTE = f"{WORK}/image-hashes.json"  # each image's location -> its stamp and SHA-256
_ADD = "INSERT INTO hashes VALUES (?1, ?2, ?3) ON CONFLICT (location) DO "
_KEEP = _ADD + "NOTHING"
_REPLACE = _ADD + "UPDATE SET stamp = ?2, digest = ?3 WHERE stamp != ?2 OR digest != ?3"


class ImageHashes:
    """The image hashes of one folder, loaded from .work/ and written back by `save`.

    In between they are in a temporary SQLite database, which moves to disk when it grows large.
    """

    def __init__(self, folder: Folder) -> None:
        self._folder, self._database = folder, sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.executescript(
            "PRAGMA journal_mode = OFF;"
            "CREATE TABLE hashes (location BLOB PRIMARY KEY, stamp, digest) WITHOUT ROWID"
        )
        self._is_saved = True
        with suppress(FileNotFoundError, ValueError):  # images without a hash are read again
            self._database.executemany(_KEEP, self._stored())

    def _stored(self) -> Iterator[tuple[bytes, str, str]]:
        for location, (stamp, digest) in self._folder.read_large_dict(_NOTE):
            if without_secrets(location) == location:
                yield _encoded(location), stamp, digest
            else:
                # Stored by an earlier release: a URL with its secret, which the next save drops.
                self._is_saved = False

    def save(self) -> None:
        """Write the hashes to the folder, if they have changed."""
        if not self._is_saved:
            rows = self._database.execute("SELECT * FROM hashes")
            self._folder.write_large_dict(_NOTE, ((_decoded(row[0]), row[1:]) for row in rows))
            self._is_saved = True

    def is_empty(self) -> bool:
        return not self._database.execute("SELECT 1 FROM hashes LIMIT 1").fetchone()

    def digest_of(self, image: ImageFile) -> str | None:
        """Return an image's known hash, or None if it is new or has changed since."""
        query = "SELECT digest FROM hashes WHERE location = ? AND stamp = ?"
        row = self._database.execute(query, (_encoded(image.location), image.stamp)).fetchone()
        return row and row[0]

    def add(self, hashed: Iterable[tuple[ImageFile, str]], replace: bool = True) -> None:
        """Record these images' hashes. Without `replace`, an image keeps the entry that it has."""
        rows = ((_encoded(image.location), image.stamp, digest) for image, digest in hashed)
        self._change(_REPLACE if replace else _KEEP, rows)

    def forget(self, source: str, names: Iterable[str]) -> None:
        """Drop the hashes of these images of `source`."""
        rows = ([_encoded(f"{source}/{name}")] for name in names)
        self._change("DELETE FROM hashes WHERE location = ?", rows)

    def _change(self, statement: str, rows: Iterable[Sequence[bytes | str]]) -> None:
        if self._database.executemany(statement, rows).rowcount:
            self._is_saved = False

    def read_files(self, images: Iterable[ImageFile], count: int) -> None:
        """Read and hash `count` images. List them by source, so that each is opened once."""
        with progress("checking", count, "images") as advance:
            for source, own in groupby(images, attrgetter("source")):
                with closing(open_images(source)) as files:
                    for image in own:
                        with suppress(BadRecord):  # a worker sets it aside, with the reason
                            self.add([(image, hashlib.sha256(files.read(image.name)).hexdigest())])
                        advance(1)

    def of(self, source: str, stamps: dict[str, str]) -> dict[str, str]:
        """Return the hash of each named image that can be read. Only changed files are read."""
        images = [ImageFile(source, name, stamp) for name, stamp in stamps.items()]
        if changed := [image for image in images if not self.digest_of(image)]:
            self.read_files(changed, len(changed))
        return {image.name: digest for image in images if (digest := self.digest_of(image))}

    def gone_from(self, source: str, listing: Container[str]) -> dict[str, str]:
        """Return the hash of each file that `source` once had and now lacks."""
        query = "SELECT location, digest FROM hashes WHERE location > ? AND location < ?"
        prefix, after = _encoded(f"{source}/"), _encoded(f"{source}0")  # "0" follows "/"
        rows = self._database.execute(query, (prefix, after))
        named = ((_decoded(location.removeprefix(prefix)), digest) for location, digest in rows)
        return {name: digest for name, digest in named if name not in listing}


@contextmanager
def explaining_no_room() -> Iterator[None]:
    """Turn SQLite's error in the block into a message about a full disk.

    The database of hashes may move to disk during any use of it, so this wraps a whole job.
    """
    try:
        yield
    except sqlite3.OperationalError as error:
        raise VqaPrepError(
            f"Cannot write a temporary file: {error}. Free some space, or name another disk in "
            "TMPDIR, and run the same command again."
        ) from error


def _encoded(location: str) -> bytes:
    """Return a location as bytes: SQLite's text must be UTF-8, but a file's name need not be."""
    return location.encode(errors="surrogatepass")


def _decoded(location: bytes) -> str:
    return location.decode(errors="surrogatepass")
