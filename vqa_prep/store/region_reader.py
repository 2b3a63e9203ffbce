"""Random reads of one image's regions, straight from their bytes in the file.

HDF5 is asked once where each array lies. Positioned reads then share no handle state, so they
are safe after a fork, and they keep nothing of the store in the process.
"""

import functools
import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from vqa_prep.core import files
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import NAMES
from vqa_prep.store.region_files import LABEL_TYPES, names_path, open_region_file, read_index

_PER_REGION = ("features", "boxes", *LABEL_TYPES)
_OPEN_FILES = 64  # a quarter of macOS's limit, since train and val are often open together


@dataclass(frozen=True, slots=True)
class _Array:
    location: str
    start: int
    dtype: np.dtype
    row_shape: tuple[int, ...]
    row_bytes: int


class _LocalFile:
    def __init__(self, location: str) -> None:
        self._file = open(location, "rb", buffering=0)  # noqa: SIM115 - lives as long as we do

    def read_into(self, out: np.ndarray, start: int) -> int:
        return os.preadv(self._file.fileno(), [out.data], start)

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()


class _RemoteFile:
    def __init__(self, location: str) -> None:
        self._location = location

    def read_into(self, out: np.ndarray, start: int) -> int:
        fs, path = files.filesystem(self._location)  # per read: a connection cannot cross a fork
        data = fs.cat_file(path, start=start, end=start + out.nbytes)
        out.reshape(-1).view(np.uint8)[: len(data)] = np.frombuffer(data, np.uint8)
        return len(data)


class RegionReader:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._arrays: dict[str, dict[str, _Array]] = {}
        kind: Any = _LocalFile if folder.is_local else _RemoteFile
        self._open = functools.lru_cache(_OPEN_FILES)(kind)

    def __reduce__(self) -> tuple[type, tuple[Folder]]:
        return RegionReader, (self._folder,)

    def read(self, name: str, row: int) -> dict[str, np.ndarray]:
        """Return `features`, `boxes`, `image_size` (width, height) and any label arrays."""
        arrays = self._arrays.get(name) or self._arrays.setdefault(name, self._locate_all(name))

        def rows(array: _Array, first: int, count: int) -> np.ndarray:
            out, location = np.empty((count, *array.row_shape), array.dtype), array.location
            file: _LocalFile | _RemoteFile = self._open(location)
            if count and file.read_into(out, array.start + first * array.row_bytes) != out.nbytes:
                raise VqaPrepError(f"{location} is cut short. Run `vqa-prep verify` on its folder.")
            return out

        first, end = rows(arrays["offsets"], row, 2).tolist()
        result = {k: rows(arrays[k], first, end - first) for k in _PER_REGION if k in arrays}
        result["image_size"] = rows(arrays["image_sizes"], row, 1)[0]
        return result

    def object_names(self, name: str) -> list[str] | None:
        """Return what the `object_ids` of a region file index, if that is known."""
        if self._folder.exists(names_path(name)):
            return self._folder.read_json(NAMES)
        return read_index(self._folder.location(name)).object_names

    def _locate_all(self, name: str) -> dict[str, _Array]:
        arrays = _locate(self._folder.location(name))
        if self._folder.exists(names := names_path(name)):
            arrays |= _locate(self._folder.location(names))
        return arrays


def _locate(location: str) -> dict[str, _Array]:
    with open_region_file(location) as file:
        found = {k: file[k] for k in ("offsets", "image_sizes", *_PER_REGION) if k in file}
        if any(dataset.chunks for dataset in found.values()):
            raise VqaPrepError(
                f"{location} was repacked by another program. Run `vqa-prep verify` on its folder."
            )
        return {
            key: _Array(
                location,
                d.id.get_offset(),
                d.dtype,
                d.shape[1:],
                math.prod(d.shape[1:]) * d.dtype.itemsize,
            )
            for key, d in found.items()
        }
