"""Read the HDF5 features of BAN and of hengyuan-hu's trainer, with their pickled index.

A *fixed* file has the same number of boxes for each image, and an *adaptive* one does not.
"""

from collections.abc import Iterator
from functools import partial
from typing import IO

import h5py
import numpy as np

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.files import exists, open_binary
from vqa_prep.core.pickles import load_plain
from vqa_prep.core.records import Id, Regions
from vqa_prep.interop.readers.rows import MAX_IMAGE_BYTES, Row, checked

_DATASETS = ("image_features", "image_bb", "spatial_features")


def index_location(location: str) -> str:
    """Return the location of the pickle that maps image ids to this file's rows."""
    return f"{location.rpartition('.')[0]}_imgid2idx.pkl"


def hdf5_rows(stream: IO[bytes], location: str) -> Iterator[Row]:
    """Yield the images that the index names, in the order of the file."""
    try:
        file = h5py.File(stream, "r")
    except OSError as error:
        raise VqaPrepError(f"{location}: not a whole HDF5 file ({error}).") from None
    with file:
        features, boxes, spatial = (_dataset(file, name, location) for name in _DATASETS)
        spans = _dataset(file, "pos_boxes", location)[:] if "pos_boxes" in file else None
        fits = features.ndim == 3 if spans is None else (features.ndim, *spans.shape[1:]) == (2, 2)
        if not fits or spatial.shape != (*features.shape[:-1], 6):
            raise VqaPrepError(
                f"{location}: image_features {features.shape} and spatial_features "
                f"{spatial.shape} fit neither BAN's fixed nor its adaptive layout."
            )
        total = len(features if spans is None else spans)
        for key, row in sorted(_read_index(location, total).items(), key=lambda item: item[1]):
            where = row if spans is None else slice(*map(int, spans[row]))
            decode = partial(_decode, features, boxes, spatial, where)
            yield Row(key, location, f"row {row}", file.id.get_filesize() // total, decode)


def _dataset(file: h5py.File, name: str, location: str) -> h5py.Dataset:
    """Return a numeric dataset that is stored in the file itself, or refuse the file."""
    dataset = file[name] if isinstance(file.get(name, getlink=True), h5py.HardLink) else None
    if not isinstance(dataset, h5py.Dataset) or dataset.dtype.kind not in "fiu":
        raise VqaPrepError(f"{location}: has no {name}, so it is not a BAN feature file.")
    if dataset.is_virtual or dataset.external:  # a missing part would read as zeros
        raise VqaPrepError(f"{location}: {name} is stored in other files. Import those.")
    return dataset


def _decode(
    features: h5py.Dataset, boxes: h5py.Dataset, spatial: h5py.Dataset, where: int | slice
) -> Regions:
    """Return one image's regions. `where` is its row in a fixed file, or its slice otherwise."""
    count = features.shape[1]
    if isinstance(where, slice):
        if not 0 <= where.start < where.stop <= len(features):
            raise BadRecord(f"pos_boxes gives it the rows {where.start} to {where.stop}")
        count = where.stop - where.start
    if count * features.shape[-1] * features.dtype.itemsize > MAX_IMAGE_BYTES:
        raise BadRecord(f"its features exceed {MAX_IMAGE_BYTES >> 20} MiB")
    if boxes.shape != (*features.shape[:-1], 4):
        raise BadRecord(f"image_bb has the shape {boxes.shape}")
    pixels, fractions = boxes[where].astype(np.float32), spatial[where]
    width, height = (_side(pixels[:, axis], fractions[:, axis]) for axis in (2, 3))
    return checked(Regions(width, height, pixels, features[where]))


def _side(pixels: np.ndarray, fractions: np.ndarray) -> int:
    """Work out an image's width or height from its boxes' edges, in pixels and as fractions.

    The file does not hold the image's size.
    """
    far = int(np.argmax(fractions))
    side = float(pixels[far]) / float(fractions[far]) if fractions[far] > 0 else 0.0
    if not 0.5 < side < 2**31:
        raise BadRecord("its boxes are empty, so the image's size cannot be worked out")
    return round(side)


def _read_index(location: str, total: int) -> dict[Id, int]:
    """Return each image id's row, checked against the file's `total` rows."""
    path = index_location(location)
    if not exists(path):
        raise VqaPrepError(f"{path}: not found. It gives the image id of each row of {location}.")
    with open_binary(path) as stream:
        index = load_plain(stream, path)
    if not isinstance(index, dict):
        raise VqaPrepError(f"{path}: holds a {type(index).__name__}, not a dict of ids and rows.")
    for key, row in index.items():
        if type(key) not in (int, str) or type(row) is not int:
            raise VqaPrepError(f"{path}: is not a dict from image id to row number.")
        if not 0 <= row < total:
            raise VqaPrepError(
                f"{path}: gives image {key} row {row}, but {location} has {total:,} rows. "
                "The two files do not belong together."
            )
    return index
