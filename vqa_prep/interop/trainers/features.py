"""What trainers ask of region features, and the arrays that several of them load."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.records import Regions
from vqa_prep.interop.contents import Contents, Image
from vqa_prep.interop.formats import ExportOptions

WIDTH = 2048  # values in a bottom-up feature
FIXED = 36  # boxes for each image, in the published fixed sets
MOST = 100  # the most boxes for an image, in the published adaptive sets
GET_FIXED = (
    "For 36, extract into a new folder with the default detector and --boxes 36, or with "
    "--detector grid --size 192."
)


def require_regions(contents: Contents, trainer: str) -> None:
    """Refuse a folder without regions, for an export that holds only features."""
    if not contents.has_regions:
        raise VqaPrepError(
            f"{contents.folder} has no regions, and {trainer} holds nothing else. "
            "Prepare it with its images."
        )


def check_features(contents: Contents, options: ExportOptions, trainer: str, most: int) -> None:
    """Refuse features that `trainer` would fail on, or silently cut."""
    if not contents.has_regions:
        log.warning(f"Note: {contents.folder} has no regions, so only the text side is written.")
        return
    if contents.width != WIDTH and not options.any_width:
        raise VqaPrepError(
            f"{trainer} expects features of width {WIDTH}, and {contents.folder} has "
            f"{contents.width}. Extract with the butd detector or, if you have set your model "
            "to this width, add --any-width."
        )
    for image in contents.images:
        if not 0 < image.count <= most:
            raise VqaPrepError(
                f"{trainer} takes 1 to {most} boxes an image, and {image.name} has {image.count}. "
                f"{GET_FIXED} Or export a format that takes more."
            )


def width_note(contents: Contents, where: str) -> list[str]:
    """Return a note on `where` to set the width in a trainer's code, unless it is the usual one."""
    is_usual = contents.width in (0, WIDTH)
    return [] if is_usual else [f"First set {where} to these features' width, {contents.width}."]


def is_fixed(images: Sequence[Image]) -> bool:
    """Tell whether the folder counts as having 36 boxes an image: half or more do, and none more.

    A detector that is set to 36 may find fewer in a small image.
    """
    counts = [image.count for image in images]
    return max(counts) == FIXED and 2 * counts.count(FIXED) >= len(counts)


def report_padding(images: Sequence[Image], least: int = FIXED) -> None:
    """Warn of the images that have fewer than `least` boxes."""
    if short := [image for image in images if image.count < least]:
        log.warning(
            f"Note: {len(short):,} images, such as {short[0].name}, have fewer than {least} "
            "boxes. They are filled up with boxes and features of zeros."
        )


def padded(regions: Regions, least: int = FIXED) -> Regions:
    """Return the regions, filled up to `least` with rows of zeros."""
    missing = max(least - len(regions.boxes), 0)
    arrays: dict[str, Any] = {
        name: np.pad(values, [(0, missing)] + [(0, 0)] * (values.ndim - 1))
        for name, values in vars(regions).items()
        if missing and isinstance(values, np.ndarray)
    }
    return replace(regions, **arrays)


def spatial(regions: Regions) -> np.ndarray:
    """Return float32 [K, 6]: x1, y1, x2, y2, width and height, as fractions of the image."""
    size = np.array([regions.width, regions.height], np.float32)
    corner, far = regions.boxes[:, :2], regions.boxes[:, 2:]
    return np.hstack([corner / size, far / size, (far - corner) / size])
