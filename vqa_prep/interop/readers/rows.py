"""What the readers of published feature files yield, and the checks that they share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vqa_prep.core.errors import BadRecord
from vqa_prep.core.records import Id, Regions
from vqa_prep.store.region_files import LABEL_TYPES

# A published image takes at most 1.1 MB; this allows 6,000 boxes of 2,048 values in base64.
MAX_IMAGE_BYTES = 64 << 20


@dataclass(frozen=True)
class Row:
    """One image of a feature file. Its values are read only when `decode` is called."""

    key: Id | None  # the id or name that the file gives; None if even that is unreadable
    source: str  # the file's location
    place: str  # such as "line 7"
    size: int  # its share of the source's bytes, for progress
    decode: Callable[[], Regions]  # raises BadRecord


def checked(regions: Regions) -> Regions:
    """Return `regions`, or raise BadRecord if no trainer could use them."""
    features = regions.features
    if features.ndim != 2 or not features.size or features.dtype.kind != "f":
        raise BadRecord(f"its features are {features.dtype} of shape {features.shape}")
    count = len(features)
    if regions.boxes.shape != (count, 4):
        raise BadRecord(f"it has {count} features, but boxes of shape {regions.boxes.shape}")
    if not (0 < regions.width < 2**31 and 0 < regions.height < 2**31):
        raise BadRecord(f"its size is {regions.width} x {regions.height}")
    if not (np.isfinite(regions.boxes).all() and np.isfinite(features).all()):
        raise BadRecord("its boxes or features hold NaN or infinity")
    for name in LABEL_TYPES:
        labels = getattr(regions, name)
        if labels is not None and labels.shape != (count,):
            raise BadRecord(f"it has {count} features, but {name} of shape {labels.shape}")
    return regions


def without_spatial(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split Oscar's rows into features and boxes, with the boxes as fractions of the image.

    Each row ends in six such fractions: x1, y1, x2, y2, width and height.
    """
    features, corners, sides = values[:, :-6], values[:, -6:-2], values[:, -2:]
    fits = features.size and np.abs(corners[:, 2:] - corners[:, :2] - sides).max() < 0.1
    if not (fits and np.abs(corners - 0.5).max() < 1):
        raise BadRecord("its last six values a region are not a box, so it is torn or not VinVL's")
    return np.ascontiguousarray(features), corners
