"""Read a folder's files, and raise if they are no longer those that its manifest listed."""

import hashlib
import os
import weakref
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import FileEntry, Manifest

_OPEN_FILES = 64  # for each reader; macOS allows a process 256


def changed_error(location: str) -> VqaPrepError:
    return VqaPrepError(
        f"{location} is gone, or is not the file that was loaded: its folder has changed. If it "
        "was prepared again, load it again. Otherwise run `vqa-prep verify` on it."
    )


def read_listed(folder: Folder, manifest: Manifest, path: str) -> bytes:
    """Return a small file's content, or raise if it does not have the hash in the manifest."""
    listed = next((entry.sha256 for entry in manifest.files if entry.path == path), None)
    if listed is None:
        raise VqaPrepError(f"{folder} has no {path}. Prepare it with the stage that makes that.")
    try:
        content = folder.read_bytes(path)
    except FileNotFoundError:
        raise changed_error(folder.location(path)) from None
    if hashlib.sha256(content).hexdigest() != listed:
        raise changed_error(folder.location(path))
    return content


class Descriptor:
    """An open file, which is closed when nothing refers to it any more."""

    def __init__(self, location: str) -> None:
        try:
            self.number = os.open(location, os.O_RDONLY)
        except FileNotFoundError:
            raise changed_error(location) from None
        weakref.finalize(self, os.close, self.number)


def descriptor_cache() -> Callable[[str], Descriptor]:
    """Return a function that opens a file, and keeps the latest ones open."""
    return lru_cache(_OPEN_FILES)(Descriptor)


class PinnedFile:
    """A large local file that is read by offset, and must stay as it was when first opened.

    It is never mapped, since touching a mapped file that was cut short kills the process.
    """

    def __init__(self, location: str, entry: FileEntry, opener: Callable[[str], Descriptor]):
        self.location, self._entry, self._opener = location, entry, opener
        self._stamp = _stamp(self.open())
        if self._stamp[0] != entry.bytes:
            raise changed_error(location)

    def open(self) -> Descriptor:
        return self._opener(self.location)

    def read_into(self, descriptor: Descriptor, array: np.ndarray, start: int) -> None:
        """Fill a contiguous array from byte `start` on. Call `confirm` before using it."""
        if array.size and os.preadv(descriptor.number, [array.data], start) != array.nbytes:
            raise changed_error(self.location)

    def confirm(self, descriptor: Descriptor) -> None:
        """Raise if the file has been written to or replaced, and what was read may be wrong."""
        if _stamp(descriptor) != self._stamp:
            raise changed_error(self.location)


def _stamp(descriptor: Descriptor) -> tuple[int, int, int]:
    status = os.fstat(descriptor.number)
    return status.st_size, status.st_mtime_ns, status.st_ino
