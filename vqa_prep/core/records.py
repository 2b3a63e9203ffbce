"""The records that pass between stages."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

Id = int | str


@dataclass(frozen=True)
class ImageInput:
    """An image still to be read, so that a detector can read and decode it in its own threads."""

    image_id: Id
    name: str  # path inside its folder or zip
    read: Callable[[], bytes]  # raises BadRecord


@dataclass
class Regions:
    """One image's K regions. Label ids count from 0, without background."""

    width: int
    height: int
    boxes: np.ndarray  # [K, 4] float32: x1, y1, x2, y2 in the image's pixels
    features: np.ndarray  # [K, D]
    object_ids: np.ndarray | None = None  # [K]
    object_scores: np.ndarray | None = None  # [K] float32
    attribute_ids: np.ndarray | None = None  # [K]
    attribute_scores: np.ndarray | None = None  # [K] float32


@dataclass(frozen=True)
class SetAside:
    """A record left out of the result, and why."""

    kind: str  # "question" or "image"
    id: Id | None
    reason: str
    source: str  # the file's name
    split: str | None = None
