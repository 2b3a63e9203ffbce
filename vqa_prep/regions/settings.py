"""Settings of the regions stage."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Literal

from vqa_prep.core.devices import check_device_name
from vqa_prep.core.errors import UsageError
from vqa_prep.core.settings import PATH, PATH_OR_NAME
from vqa_prep.regions.specs import DETECTORS, DetectorSpec, detector_spec

MAX_SIZE = 2048
MAX_PROPOSALS = 2000


@dataclass(frozen=True)
class RegionSettings:
    """The `[regions]` section, as in `RegionSettings(detector="grid", size=224)`."""

    detector: str = "butd"
    weights: str | None = field(default=None, metadata=PATH_OR_NAME)  # a file, folder or hub id
    box_weights: str | None = field(default=None, metadata=PATH_OR_NAME)  # open-vocab's OWL-ViT
    boxes: Literal["36", "10-100"] = "36"
    size: int | None = None  # the resized short side; both sides for grid and pixels
    device: str = "auto"
    precision: Literal["auto", "float32", "mixed", "float16", "bfloat16"] = "auto"
    dtype: Literal["float16", "float32"] = "float16"  # of the stored features
    proposals: int | None = None  # at most this many boxes are scored; butd's default is 300
    cascade: int | None = None  # only this many proposals, by a quick score, get full features
    given_boxes: str | None = field(default=None, metadata=PATH)
    labels: str | None = field(default=None, metadata=PATH)
    names: str | None = field(default=None, metadata=PATH)  # words to name open-vocab's regions
    config: str | None = field(default=None, metadata=PATH_OR_NAME)  # detectron2's
    cells: int = 3  # per side, for pixels
    from_: str | None = field(default=None, metadata=PATH)

    def __post_init__(self) -> None:
        changed = [f.name for f in fields(self) if getattr(self, f.name) != f.default]
        reject_unused(self.detector, changed)
        check_device_name(self.device, "regions.device")
        _check_range("size", self.size, 1 if self.detector == "pixels" else 32, MAX_SIZE)
        _check_range("cells", self.cells, 1, 64)
        _check_range("proposals", self.proposals, 1, MAX_PROPOSALS)
        _check_range("cascade", self.cascade, self.box_range[0], MAX_PROPOSALS)
        if self.detector == "pixels" and self.side % self.cells:
            raise UsageError(
                f"regions.size ({self.side}) must be a multiple of regions.cells ({self.cells})."
            )
        if self.given_boxes and (self.proposals or self.cascade or self.boxes != "36"):
            raise UsageError(
                "regions.given_boxes keeps exactly the boxes in its file, so it cannot be "
                "combined with regions.boxes, regions.proposals or regions.cascade."
            )

    @property
    def spec(self) -> DetectorSpec:
        return detector_spec(self.detector)

    @property
    def box_range(self) -> tuple[int, int]:
        """The fewest and the most boxes to keep of an image."""
        counts = self.boxes.split("-")
        return int(counts[0]), int(counts[-1])

    @property
    def side(self) -> int:
        """`size`, or the detector's default."""
        return self.size or self.spec.size or 0


def reject_unused(detector: str, given: Iterable[str]) -> None:
    """Raise if any of the `given` settings is one that this detector would ignore."""
    used = detector_spec(detector).settings
    for key in given:
        users = [name for name, spec in DETECTORS.items() if key in spec.settings]
        if users and key not in used:
            raise UsageError(
                f"regions.{key} has no effect on the {detector} detector; "
                f"it is for {', '.join(users)}. Leave it out, or change the detector."
            )


def _check_range(name: str, value: int | None, low: int, high: int) -> None:
    if value is not None and not low <= value <= high:
        raise UsageError(f"regions.{name} is {value}, but must be from {low} to {high}.")
