"""Read a folder's regions a block of pictures at a time, so that memory stays the same."""

from collections.abc import Iterator

import h5py
import numpy as np
import torch

from vqa_prep.models.layers import Regions
from vqa_prep.store.folder import Folder
from vqa_prep.store.listed_files import changed_error
from vqa_prep.store.manifest import FileEntry
from vqa_prep.store.region_files import has_name, open_region_file

PICTURES = 256  # in a block


def read_blocks(folder: Folder, entry: FileEntry) -> Iterator[Regions]:
    """Yield a region file's pictures, with features as stored and boxes as fractions."""
    location = folder.location(entry.path)
    if not folder.exists(entry.path):
        raise changed_error(location)
    with open_region_file(location) as file:
        offsets, sizes, boxes = (file[key][:] for key in ("offsets", "image_sizes", "boxes"))
        if len(sizes) != entry.rows or not has_name(file, entry.path):
            raise changed_error(location)
        boxes /= np.tile(sizes, 2).repeat(np.diff(offsets), axis=0)
        for first in range(0, entry.rows, PICTURES):
            own = offsets[first : first + PICTURES + 1]
            rows = slice(own[0], own[-1])
            yield padded(_read(file["features"], rows), boxes[rows], np.diff(own))


def _read(stored: h5py.Dataset, rows: slice) -> np.ndarray:
    """Return some rows of an array. Slicing it would first fill the result with zeros."""
    values = np.empty((rows.stop - rows.start, stored.shape[1]), stored.dtype)
    stored.read_direct(values, rows)
    return values


def padded(features: np.ndarray, boxes: np.ndarray, counts: np.ndarray) -> Regions:
    """Arrange the regions of pictures that have `counts` each as [pictures, regions, ...]."""
    mask = torch.from_numpy(np.arange(counts.max()) < counts[:, None])

    def arrange(array: np.ndarray) -> torch.Tensor:
        rows = torch.from_numpy(array)
        if len(rows) == mask.numel():  # the usual case, which needs no copy
            return rows.view(*mask.shape, -1)
        return rows.new_zeros(*mask.shape, rows.shape[1]).index_put_((mask,), rows)

    return Regions(arrange(features), arrange(boxes), mask)
