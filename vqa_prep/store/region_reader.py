"""Random reads of images' regions, straight from their bytes in the files.

HDF5 is asked once where each array lies. A local file is then mapped, so that workers share its
pages and a batch is filled with one copy. A remote one costs a ranged request for each image.
"""

import functools
import math
import os
from array import array
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from vqa_prep.core import files
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.store.folder import Folder
from vqa_prep.store.gather import RowArray, gatherer
from vqa_prep.store.region_files import LABEL_TYPES, names_path, open_region_file

PER_REGION = ("features", "boxes", *LABEL_TYPES)
OPEN_FOR_TRAINING = 2048  # files; VQA v2 has 800
_REMOTE_FILES = 256  # whose boxes and labels are held; each takes about 300 kB


@dataclass(frozen=True, slots=True)
class _Place:
    location: str
    start: int
    dtype: np.dtype
    shape: tuple[int, ...]

    def byte_of(self, row: int) -> int:
        return self.start + row * math.prod(self.shape[1:]) * self.dtype.itemsize

    def array_in(self, content: Any, start: int, rows: int) -> np.ndarray:
        if len(content) < start + self.byte_of(rows) - self.start:
            raise _cut_short(self.location)
        return np.ndarray((rows, *self.shape[1:]), self.dtype, content, start)


@dataclass(frozen=True, slots=True)
class _File:
    offsets: Sequence[int]
    arrays: dict[str, np.ndarray]  # a remote file's lack `features`
    sizes: list[tuple[bytes, int]]  # the path and size of what is mapped
    features: RowArray | None = None  # if they are mapped


@dataclass(frozen=True, slots=True)
class Found:
    """Where several images' regions lie. Copy them soon, since a file may change."""

    files: list[_File]
    rows: Sequence[int]
    spans: list[slice]
    downloaded: list[np.ndarray]  # the features, if the files are remote

    def views(self, keys: Sequence[str] = PER_REGION) -> dict[str, list[np.ndarray]]:
        """Return `image_size`, and those of `keys` that every image has, as read-only arrays."""
        arrays = [file.arrays for file in self.files]
        result = {"features": self.downloaded} if self.downloaded else {}
        for key in keys:
            with suppress(KeyError):
                result[key] = [a[key][span] for a, span in zip(arrays, self.spans, strict=True)]
        sizes = [a["image_sizes"][row] for a, row in zip(arrays, self.rows, strict=True)]
        return result | {"image_size": sizes}

    def feature_gatherer(self) -> Callable[[], np.ndarray]:
        """Return a function that copies mapped features into one array, padded with zeros."""
        try:
            return gatherer([file.features for file in self.files if file.features], self.spans)
        except ValueError as error:
            raise VqaPrepError(
                f"A region file is damaged: {error}. Run `vqa-prep verify` on its folder."
            ) from None


class RegionReader:
    def __init__(self, folder: Folder, open_files: int = 1, with_names: bool = True) -> None:
        """For random reads, keep many files open. What was read of them counts as resident.

        `with_names` adds the labels that were computed afterwards, from a list of words.
        """
        self._folder, self._open_files, self._with_names = folder, open_files, with_names
        self._places = functools.cache(self._locate_all)
        most = open_files if folder.is_local else _REMOTE_FILES
        self._open = functools.lru_cache(most)(self._map if folder.is_local else self._fetch)

    def __reduce__(self) -> tuple[type, tuple[Folder, int, bool]]:
        return RegionReader, (self._folder, self._open_files, self._with_names)

    def read(self, name: str, row: int) -> dict[str, np.ndarray]:
        """Return `features`, `boxes`, `image_size` (width, height) and any label arrays."""
        return {key: view.copy() for key, (view,) in self.find([name], [row]).views().items()}

    def find(self, names: Sequence[str], rows: Sequence[int]) -> Found:
        opened = {name: self._open(name) for name in set(names)}
        _check_sizes(opened.values())
        own = [opened[name] for name in names]
        spans = [slice(f.offsets[r], f.offsets[r + 1]) for f, r in zip(own, rows, strict=True)]
        downloaded = [] if self._folder.is_local else self._fetch_features(names, spans)
        return Found(own, rows, spans, downloaded)

    def _locate_all(self, name: str) -> dict[str, _Place]:
        places = _locate(self._folder.location(name))
        if self._with_names and self._folder.exists(names := names_path(name)):
            places |= _locate(self._folder.location(names))
        return places

    def _map(self, name: str) -> _File:
        places, mapped = self._places(name), {}
        for location in {place.location for place in places.values()}:
            with pa.memory_map(location) as file:  # the buffer outlives it, and holds no descriptor
                mapped[location] = file.read_buffer()
        arrays = {k: p.array_in(mapped[p.location], p.start, p.shape[0]) for k, p in places.items()}
        sizes = [(os.fsencode(location), len(content)) for location, content in mapped.items()]
        return _File(
            array("q", arrays["offsets"].tolist()), arrays, sizes, RowArray(arrays["features"])
        )

    def _fetch(self, name: str) -> _File:
        small = {key: place for key, place in self._places(name).items() if key != "features"}
        whole = [(place, slice(0, place.shape[0])) for place in small.values()]
        arrays = dict(zip(small, _download(whole), strict=True))
        return _File(array("q", arrays["offsets"].tolist()), arrays, [])

    def _fetch_features(self, names: Sequence[str], spans: list[slice]) -> list[np.ndarray]:
        places = (self._places(name)["features"] for name in names)
        return _download(list(zip(places, spans, strict=True)))


def _download(wanted: list[tuple[_Place, slice]]) -> list[np.ndarray]:
    """Ask for each distinct range of rows once, and for all of them at the same time."""
    fs = files.filesystem(wanted[0][0].location)[0]  # anew: a connection cannot cross a fork
    ranges = [(p.location, p.byte_of(span.start), p.byte_of(span.stop)) for p, span in wanted]
    distinct = [each for each in dict.fromkeys(ranges) if each[1] < each[2]]
    paths = {location: files.filesystem(location)[1] for location in {r[0] for r in distinct}}
    starts, ends = [r[1] for r in distinct], [r[2] for r in distinct]
    contents = fs.cat_ranges([paths[r[0]] for r in distinct], starts, ends)
    for error in (content for content in contents if isinstance(content, Exception)):
        raise VqaPrepError(f"{wanted[0][0].location.rpartition('/')[0]} cannot be read: {error}")
    fetched = dict(zip(distinct, contents, strict=True))
    return [
        place.array_in(fetched.get(key, b""), 0, span.stop - span.start)
        for (place, span), key in zip(wanted, ranges, strict=True)
    ]


def _check_sizes(opened: Iterable[_File]) -> None:
    """Touching a page that was cut off a mapped file would kill the process."""
    for file in opened:
        for path, size in file.sizes:
            try:
                if os.stat(path).st_size < size:
                    raise _cut_short(os.fsdecode(path))
            except FileNotFoundError:  # a later `prepare` has replaced it; the map is still whole
                pass


def _cut_short(location: str) -> VqaPrepError:
    return VqaPrepError(f"{location} is cut short. Run `vqa-prep verify` on its folder.")


def _locate(location: str) -> dict[str, _Place]:
    with open_region_file(location) as file:
        found = {k: file[k] for k in ("offsets", "image_sizes", *PER_REGION) if k in file}
        if any(dataset.chunks for dataset in found.values()):
            raise VqaPrepError(
                f"{location} was repacked by another program. Run `vqa-prep verify` on its folder."
            )
        # An empty array has no place in the file.
        return {
            k: _Place(location, d.id.get_offset() or 0, d.dtype, d.shape) for k, d in found.items()
        }
