"""Read and write receipts.

A *receipt* is a small file which records that vqa-prep wrote another file, from which inputs, and
with which hash.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from vqa_prep.core import files
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.store.folder import WORK, Folder

_DIRECTORY = f"{WORK}/receipts"


@dataclass(frozen=True)
class Receipt:
    """The record of one finished file. A file without a receipt does not count as done."""

    path: str
    stage: str
    fingerprint: str  # a hash of everything that decides the content
    rows: int
    bytes: int
    sha256: str
    stamp: str = ""  # the file's size and time; when they change, the file is hashed again
    details: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.stage == "regions" and isinstance(self.details, dict):
            object.__setattr__(self, "details", _Compressed(self.details))


class _Compressed(Mapping[str, Any]):
    """A read-only mapping that keeps its values compressed, and unpacks one at each look-up.

    It saves memory: a region file's receipt lists its images, and a job holds every file's receipt.
    """

    def __init__(self, values: dict[str, Any]) -> None:
        texts = {key: json.dumps(value).encode() for key, value in values.items()}
        self._packed = {k: (pa.compress(t, "zstd", asbytes=True), len(t)) for k, t in texts.items()}

    def __getitem__(self, key: str) -> Any:
        return json.loads(pa.decompress(*self._packed[key], "zstd", asbytes=True))

    def __iter__(self) -> Iterator[str]:
        return iter(self._packed)

    def __len__(self) -> int:
        return len(self._packed)


def read_receipts(folder: Folder) -> dict[str, Receipt]:
    """Return all the folder's readable receipts, by the path of their file."""
    notes = (folder.read_note(name) for name in folder.names(_DIRECTORY))
    return {note["path"]: Receipt(**note) for note in notes if note}


def receipted_paths(folder: Folder) -> set[str]:
    """Return the paths of the files that have a receipt, without reading any receipt."""
    return {unquote(n.rpartition("/")[2]).removesuffix(".json") for n in folder.names(_DIRECTORY)}


def read_receipt(folder: Folder, path: str) -> Receipt | None:
    """Return the receipt of the file `path`, or None if it is missing or damaged."""
    note = folder.read_note(_name(path))
    return Receipt(**note) if note else None


def write_receipt(folder: Folder, receipt: Receipt) -> Receipt:
    folder.write_json(_name(receipt.path), vars(receipt) | {"details": dict(receipt.details)})
    return receipt


def record(
    folder: Folder, path: str, stage: str, fingerprint: str, rows: int, **details: Any
) -> Receipt:
    """Hash a file that is in the folder, and write and return its receipt."""
    location = folder.location(path)
    stamp = files.stamp(location)
    size = int(stamp.partition(":")[0])
    digest = files.sha256(location)
    return write_receipt(
        folder, Receipt(path, stage, fingerprint, rows, size, digest, stamp, details)
    )


def produce(folder: Folder, path: str, write: Callable[[Path], object]) -> None:
    """Make a file with `write` and publish it, unless it exists.

    The file's name must stand for its content, so that an existing one is as good as a new one.
    """
    if not folder.exists(path):
        with folder.scratch() as scratch:
            write(scratch)
            folder.publish(scratch, path, replace=False)


def is_intact(folder: Folder, receipt: Receipt) -> bool:
    """Return whether a file still matches its receipt.

    The file is hashed only if its size or time has changed.
    """
    location = folder.location(receipt.path)
    try:
        stamp = files.stamp(location)
    except FileNotFoundError:
        return False
    if stamp == receipt.stamp:
        return True
    if files.sha256(location) != receipt.sha256:
        return False
    write_receipt(folder, replace(receipt, stamp=stamp))
    return True


def install(folder: Folder, staged: Receipt, path: str) -> Receipt:
    """Move a finished file from .work/ to its final `path`, and return its new receipt."""
    if folder.exists(path) and read_receipt(folder, path) is None:
        raise VqaPrepError(
            f"{folder.location(path)} was not written by vqa-prep, which needs that name. "
            "Move it away and run the command again."
        )
    # The receipt is written first, so that a crash never leaves the file without one.
    receipt = write_receipt(folder, replace(staged, path=path))
    folder.move(staged.path, path)
    folder.remove(_name(staged.path))
    return receipt


def discard(folder: Folder, path: str) -> None:
    """Delete a file that we wrote, and then its receipt."""
    folder.remove(path)
    folder.remove(_name(path))


def _name(path: str) -> str:
    return f"{_DIRECTORY}/{quote(path, safe='')}.json"
