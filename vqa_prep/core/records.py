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
    """An image for a detector: `ImageInput(1, "a.jpg", Path("a.jpg").read_bytes)`.

    `read` is a function, so that the detector can read ahead in its own threads.
    """

    image_id: Id
    name: str  # path inside its folder or zip
    read: Callable[[], bytes]  # raises BadRecord
    # Our detectors call this with the file and its pixels, so that it need not be decoded twice.
    on_decoded: Callable[[bytes, np.ndarray], None] | None = None

    def __post_init__(self) -> None:
        if isinstance(content := self.read, bytes):  # a caller may also give the bytes themselves
            object.__setattr__(self, "read", lambda: content)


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

    def __str__(self) -> str:
        return (
            f"{self.kind}{'' if self.id is None else f' {self.id}'} ({self.source}): {self.reason}"
        )
