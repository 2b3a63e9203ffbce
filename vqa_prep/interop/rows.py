"""What the readers of published feature files yield, and the checks that they share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vqa_prep.core.errors import BadRecord
from vqa_prep.core.records import Id, Regions


@dataclass(frozen=True)
class Row:
    """One image of a feature file, not decoded yet, so that a finished one is cheap to skip."""

    key: Id | None  # the id or name that the file gives; None if even that is unreadable
    place: str  # such as "line 7", for messages
    decode: Callable[[], Regions]  # raises BadRecord


def checked(regions: Regions) -> Regions:
    """Return `regions`, or raise BadRecord if no trainer could use them."""
    count = len(regions.features)
    if regions.features.ndim != 2 or not regions.features.size:
        raise BadRecord(f"its features have the shape {regions.features.shape}")
    if regions.boxes.shape != (count, 4):
        raise BadRecord(f"it has {count} features, but boxes of shape {regions.boxes.shape}")
    if not (0 < regions.width < 2**31 and 0 < regions.height < 2**31):
        raise BadRecord(f"its size is {regions.width} x {regions.height}")
    if not (np.isfinite(regions.boxes).all() and np.isfinite(regions.features).all()):
        raise BadRecord("its boxes or features hold NaN or infinity")
    return regions
