"""Where images come from: a folder, a zip, a table, or an array of small ones (SHAPES)."""

import errno
import glob
import os
import zipfile
import zlib
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from vqa_prep.core import files, globs
from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.records import Id
from vqa_prep.core.streams import Source

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".ppm", ".pgm", ".jp2"),
    *(".heic", ".heif"),  # not decoded, but a phone's photographs must not vanish without a word
)
MAX_FILE_BYTES = 500_000_000


class ImageFile(NamedTuple):
    """An image in a folder, zip or table. Its `stamp` changes when the file does."""

    source: str
    name: str
    stamp: str
    image_id: Id = ""

    @property
    def location(self) -> str:
        """The image's whole path. Only that identifies it: ids and names repeat between splits."""
        return f"{self.source}/{self.name}"


class ImageSource(Protocol):
    """A place that images can be listed in and read from."""

    def stamps(self) -> dict[str, str]:
        """Map each image's relative name, in sorted order, to a cheap sign of change."""

    def read(self, name: str) -> bytes:
        """Return an image file's content, or raise BadRecord. Safe to call from threads."""

    def close(self) -> None: ...


def open_images(location: str) -> ImageSource:
    if files.is_dir(location):
        if not _holds_only_tables(location):
            return _FolderImages(location)
        location = f"{glob.escape(location)}/*.parquet"
    if not files.exists(first := globs.expand(location)[0]):
        raise VqaPrepError(f"{location} does not exist. Give the folder or zip of the images.")
    if location.lower().endswith(".npy"):
        return _ArrayImages(location)
    from vqa_prep.core.tables import table_kind
    from vqa_prep.images.encoded import starts_with_pictures
    from vqa_prep.images.in_tables import TableImages

    if first.lower().endswith(".zip"):
        return _ZipImages(location)
    is_table = table_kind(Source(first)) or starts_with_pictures(first)
    return TableImages(location) if is_table else _ZipImages(location)


def _holds_only_tables(folder: str) -> bool:
    """Return whether a local folder has Parquet files and nothing else."""
    if files.is_url(folder):
        return False
    with os.scandir(folder) as entries:
        are_tables = (e.name.endswith(".parquet") for e in entries if not e.name.startswith("."))
        return next(are_tables, False) and all(are_tables)


def is_image_name(name: str) -> bool:
    """Return whether a name has an image's extension and is not hidden, as `._photo.jpg` is."""
    hidden = name.startswith((".", "__MACOSX/")) or "/." in name or "/__MACOSX/" in name
    return name.lower().endswith(EXTENSIONS) and not hidden


def read_image_file(location: str) -> bytes:
    """Return a file's bytes. Raise BadRecord if the fault is this file's, and not the machine's."""
    try:
        with files.open_binary(location) as stream:
            _check_size(stream.seek(0, os.SEEK_END))
            stream.seek(0)
            return stream.read()
    except OSError as error:
        is_this_files_fault = isinstance(error, FileNotFoundError | PermissionError)
        if not is_this_files_fault and error.errno not in (
            errno.ELOOP,
            errno.ENOTDIR,
            errno.EISDIR,
        ):
            raise
        raise BadRecord(f"the file cannot be read ({error.strerror or 'not found'})") from None


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise BadRecord(f"the file has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")


class _FolderImages:
    def __init__(self, location: str) -> None:
        self._location = location

    def stamps(self) -> dict[str, str]:
        if not files.is_url(self._location):
            found = dict(_walk(self._location, "", frozenset()))
            return {name: found[name] for name in sorted(found)}
        fs, path = files.filesystem(self._location)
        infos = {k[len(path) + 1 :]: v for k, v in sorted(fs.find(path, detail=True).items())}
        return {name: files.stamp_of(info) for name, info in infos.items() if is_image_name(name)}

    def read(self, name: str) -> bytes:
        try:
            return read_image_file(f"{self._location}/{name}")
        except BadRecord:
            if files.is_dir(self._location):
                raise
        raise VqaPrepError(
            f"The image folder {self._location} cannot be reached from this process. "
            "Every worker needs it at that path."
        )

    def close(self) -> None:
        pass


def _walk(directory: str, prefix: str, parents: frozenset[str]) -> Iterator[tuple[str, str]]:
    """Yield the name and stamp of each image under a local folder.

    It follows links, which datasets on clusters are often made of, but never in a circle.
    """
    real = os.path.realpath(directory)
    if real in parents:
        return
    with os.scandir(directory) as entries:
        for entry in entries:
            name = prefix + entry.name
            if entry.is_symlink() and not os.path.exists(entry.path):  # to nothing, or to itself
                if is_image_name(name):
                    yield name, "broken link"
            elif entry.is_dir():
                if not entry.name.startswith("."):
                    yield from _walk(entry.path, f"{name}/", parents | {real})
            elif is_image_name(name) and entry.is_file():
                status = entry.stat()
                # A copy that keeps size and mtime still moves ctime.
                yield name, f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


class _ZipImages:
    def __init__(self, location: str) -> None:
        self._stream = files.open_binary(location, scattered=True)
        try:
            self._zip = zipfile.ZipFile(self._stream)
        except zipfile.BadZipFile:
            self._stream.close()
            raise VqaPrepError(
                f"{location} is neither a folder nor a whole zip. Give the folder that holds the "
                "images or, if a download was cut short, fetch the zip again."
            ) from None

    def stamps(self) -> dict[str, str]:
        members = sorted(self._zip.infolist(), key=lambda member: member.filename)
        return {m.filename: f"{m.file_size}:{m.CRC}" for m in members if is_image_name(m.filename)}

    def read(self, name: str) -> bytes:
        try:
            _check_size(self._zip.getinfo(name).file_size)
            return self._zip.read(name)
        except (KeyError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise BadRecord(f"it cannot be read from the zip ({error})") from None

    def close(self) -> None:
        self._zip.close()
        self._stream.close()


class _ArrayImages:
    """The images in a uint8 [N, H, W, 3] array, in BGR as SHAPES has it. Row i is `i.png`."""

    def __init__(self, location: str) -> None:
        import numpy as np

        try:
            if files.is_url(location):
                with files.open_binary(location) as stream:
                    self._rows = np.load(stream)
            else:
                self._rows = np.load(location, mmap_mode="r")
            if self._rows.dtype != np.uint8 or self._rows.shape[3:] != (3,):
                raise ValueError(f"it holds {self._rows.dtype} of shape {self._rows.shape}")
        except (ValueError, EOFError) as error:
            raise VqaPrepError(f"{location} must be a uint8 [N, H, W, 3] array: {error}") from None

    def stamps(self) -> dict[str, str]:
        return {f"{i}.png": str(zlib.crc32(row.tobytes())) for i, row in enumerate(self._rows)}

    def read(self, name: str) -> bytes:
        import cv2

        return cv2.imencode(".png", self._rows[int(name.removesuffix(".png"))])[1].tobytes()

    def close(self) -> None:
        pass
