"""Random reads of images' regions, straight from their bytes in the files.

HDF5 is asked once where each array lies. After that a local image costs a few `pread` calls, and a
remote one costs one ranged request.
"""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import h5py
import numpy as np

from vqa_prep.core import files
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.store.folder import Folder
from vqa_prep.store.listed_files import PinnedFile, changed_error, descriptor_cache, read_listed
from vqa_prep.store.manifest import Manifest
from vqa_prep.store.region_files import LABEL_TYPES, has_name, names_path, open_region_file

PER_REGION = ("features", "boxes", *LABEL_TYPES)
_LOCAL_FILES = 2048  # for this many, the arrays' positions are cached; VQA v2 has 800
_REMOTE_FILES = 256  # for this many, boxes and labels are cached; each takes about 300 kB

Arrays = dict[str, np.ndarray]


class _Place(NamedTuple):
    """Where an array with a row for each region lies in its file."""

    start: int
    row_bytes: int
    row_shape: tuple[int, ...]
    dtype: np.dtype

    def byte_of(self, row: int) -> int:
        return self.start + row * self.row_bytes


@dataclass(frozen=True, slots=True)
class _File:
    location: str
    offsets: list[int]
    image_sizes: np.ndarray
    places: dict[str, _Place]  # the arrays that are read for each image
    held: Arrays  # the arrays that were read whole
    pinned: PinnedFile | None  # None if the file is remote

    def span(self, row: int) -> slice:
        """Return the rows of an image's regions."""
        if not 0 <= row < len(self.image_sizes):
            raise VqaPrepError(
                f"{self.location} has {len(self.image_sizes)} images, so there is no row {row}. "
                "Check that `region_row` comes from this folder."
            )
        return slice(self.offsets[row], self.offsets[row + 1])


class RegionReader:
    """Reads the regions that a manifest lists, and raises if their files have changed since."""

    def __init__(self, folder: Folder, manifest: Manifest, with_names: bool = True) -> None:
        """Make a reader. `with_names` also reads the labels that open-vocab stores apart."""
        self._folder, self._manifest, self._with_names = folder, manifest, with_names
        self._entries = {entry.path: entry for entry in manifest.files}
        self._opener = descriptor_cache()
        self._file = lru_cache(_LOCAL_FILES if folder.is_local else _REMOTE_FILES)(self._inspect)

    def __reduce__(self) -> tuple[type, tuple[Folder, Manifest, bool]]:
        return RegionReader, (self._folder, self._manifest, self._with_names)

    def read(self, name: str, row: int) -> Arrays:
        """Return `features`, `boxes`, `image_size` (width, height) and any label arrays."""
        return self.read_many([name], [row])[0]

    def read_many(self, names: Sequence[str], rows: Sequence[int]) -> list[Arrays]:
        """Read several images. Their features lie end to end in one array, ready for a batch."""
        opened = [*map(self._file, names)]
        spans = [*map(_File.span, opened, rows)]
        images = [
            {"features": features, "image_size": file.image_sizes[row].copy()}
            for features, file, row in zip(
                _empty_features(opened, spans), opened, rows, strict=True
            )
        ]
        if not self._folder.is_local:
            _download_features(opened, spans, images)
        for file, span, image in zip(opened, spans, images, strict=True):
            if file.pinned:
                _read_arrays(file.pinned, file.places, span, image)
            for key, array in file.held.items():
                image[key] = array[span].copy()
        return images

    def _inspect(self, name: str) -> _File:
        """Find where a file's arrays lie, and check that it is the file that the manifest lists."""
        location, entry, pinned = self._folder.location(name), self._entries.get(name), None
        if entry is None or not self._folder.exists(name):
            raise changed_error(location)
        if self._folder.is_local:
            pinned = PinnedFile(location, entry, self._opener)
        with open_region_file(location) as file:
            offsets, sizes = file["offsets"][:].tolist(), file["image_sizes"][:]
            if len(sizes) != entry.rows or not has_name(file, name):
                raise changed_error(location)
            arrays = {key: file[key] for key in PER_REGION if key in file}
            _check_layout(location, arrays, offsets)
            small = [] if pinned else [key for key in arrays if key != "features"]
            held = {key: arrays.pop(key)[:] for key in small}
            places = {key: _place_of(array) for key, array in arrays.items()}
        return _File(location, offsets, sizes, places, held | self._read_names(name), pinned)

    def _read_names(self, name: str) -> Arrays:
        """Return open-vocab's labels for a region file. A later `prepare` may renumber them."""
        if not self._with_names or names_path(name) not in self._entries:
            return {}
        content = read_listed(self._folder, self._manifest, names_path(name))
        with h5py.File(io.BytesIO(content)) as file:
            return {key: file[key][:] for key in LABEL_TYPES if key in file}


def _check_layout(location: str, arrays: dict[str, h5py.Dataset], offsets: list[int]) -> None:
    if any(array.chunks for array in arrays.values()):
        fault = "was repacked by another program"
    elif sorted([0, *offsets])[1:] != offsets or {*map(len, arrays.values())} != {offsets[-1]}:
        fault = "is damaged: its offsets do not fit its arrays"
    else:
        return
    raise VqaPrepError(f"{location} {fault}. Run `vqa-prep verify` on its folder.")


def _place_of(array: h5py.Dataset) -> _Place:
    row_shape = array.shape[1:]
    start = array.id.get_offset() or 0  # an empty array has no place in the file
    return _Place(start, math.prod(row_shape) * array.dtype.itemsize, row_shape, array.dtype)


def _empty_features(opened: list[_File], spans: list[slice]) -> list[np.ndarray]:
    """Allocate one array for all the images' features, and return each image's part of it."""
    if not opened:
        return []
    ends = [0, *accumulate(span.stop - span.start for span in spans)]
    place = opened[0].places["features"]  # a folder holds one kind of features
    block = np.empty((ends[-1], *place.row_shape), place.dtype)
    return [block[first:end] for first, end in pairwise(ends)]


def _read_arrays(file: PinnedFile, places: dict[str, _Place], span: slice, image: Arrays) -> None:
    """Read an image's arrays from a local file, filling its preallocated features in place."""
    descriptor = file.open()
    for key, place in places.items():
        if key not in image:
            image[key] = np.empty((span.stop - span.start, *place.row_shape), place.dtype)
        file.read_into(descriptor, image[key], place.byte_of(span.start))
    file.confirm(descriptor)


def _download_features(opened: list[_File], spans: list[slice], images: list[Arrays]) -> None:
    """Fill in the images' features, with one request for each distinct image, all at once."""
    wanted: dict[tuple[str, int, int], list[np.ndarray]] = {}
    for file, span, image in zip(opened, spans, images, strict=True):
        start, end = map(file.places["features"].byte_of, (span.start, span.stop))
        if start < end:
            wanted.setdefault((file.location, start, end), []).append(image["features"])
    if not wanted:
        return
    locations, starts, ends = map(list, zip(*wanted, strict=True))
    fs = files.filesystem(locations[0])[0]  # made anew, since a connection cannot cross a fork
    paths = {location: files.filesystem(location)[1] for location in set(locations)}
    contents = fs.cat_ranges([paths[location] for location in locations], starts, ends)
    for location, content, targets in zip(locations, contents, wanted.values(), strict=True):
        if isinstance(content, Exception) and not isinstance(content, FileNotFoundError):
            raise VqaPrepError(f"{location} cannot be read: {content}")
        if isinstance(content, Exception) or len(content) != targets[0].nbytes:
            raise changed_error(location)
        for target in targets:
            target[:] = np.frombuffer(content, target.dtype).reshape(target.shape)
