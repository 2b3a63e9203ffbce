"""Decide whether the result of faster kernels or lower precision is close enough to float32's."""

from dataclasses import dataclass, field

import numpy as np

from vqa_prep.core.records import Regions

# The most that a coordinate of a box may differ.
BOX_PIXELS = 0.25
# The most that one region's feature may differ, in relative L2.
FEATURE_ERROR = 2e-3
NEAR_MISS_ERROR = 1e-2  # rounding stays under this, and a real fault lies far above it
CONFIDENCE_ERROR = 1e-2
ALLOWED_MISSES = 2  # a tiny shift can move a RoI by a whole cell, or swap two near-equal scores
# The limit for all of an image's features taken together, which grid and detr use. Their trained
# weights differ by up to 5e-3 in `mixed`, and by several times that in a region with a small
# feature.
IMAGE_FEATURE_ERROR = 1e-2


@dataclass
class Detection:
    """An image's regions, and what is needed to check them."""

    regions: Regions
    kept: np.ndarray | None = None  # which RoIs, queries or candidate boxes the regions are
    # For "object" and "attribute": how far each best confidence lies above the second best.
    margins: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass
class Verdict:
    """The result of a comparison: the features' relative error and, if it failed, why."""

    error: float
    fault: str | None = None


def relative_error(found: np.ndarray, expected: np.ndarray, axis: int | None = None) -> np.ndarray:
    """Return the L2 norm of the difference, divided by that of `expected`."""
    expected = expected.astype(np.float64)
    size = np.maximum(np.linalg.norm(expected, axis=axis), 1e-30)
    return np.linalg.norm(found - expected, axis=axis) / size


def judge_features(found: np.ndarray, expected: np.ndarray) -> Verdict:
    """Compare the features [K, D] of the same regions, taken together."""
    return _judge_error(float(relative_error(found, expected)), IMAGE_FEATURE_ERROR)


def judge_each_feature(found: np.ndarray, expected: np.ndarray) -> Verdict:
    """Compare the features [K, D] of the same regions one by one, allowing two near misses.

    A long job checks thousands of images, and one unlucky image should not disable its fast path.
    """
    errors = relative_error(found, expected, axis=1)
    misses = np.count_nonzero(errors > FEATURE_ERROR)
    are_few = misses <= ALLOWED_MISSES and misses < len(errors)
    return _judge_error(float(errors.max()), NEAR_MISS_ERROR if are_few else FEATURE_ERROR)


def _judge_error(error: float, limit: float) -> Verdict:
    if error <= limit:  # never true of NaN
        return Verdict(error)
    return Verdict(error, f"its features are {error:.1e} from float32's; the limit is {limit:.0e}")


def judge_rows(found: Regions, expected: Detection) -> Verdict:
    """Compare two results for one image, by their boxes, features and labels.

    Regions are paired by box and not by position, since near-equal scores can swap their order.
    """
    wanted = expected.regions
    errors = relative_error(found.features[:, None], wanted.features[None], axis=2)
    same_box = (abs(found.boxes[:, None] - wanted.boxes) <= BOX_PIXELS).all(axis=2)
    agree = same_box & (errors <= FEATURE_ERROR)
    for label, margins in expected.margins.items():
        ids, scores = f"{label}_ids", f"{label}_scores"
        same_id = getattr(found, ids)[:, None] == getattr(wanted, ids)
        agree &= same_id | (margins <= CONFIDENCE_ERROR)
        agree &= abs(getattr(found, scores)[:, None] - getattr(wanted, scores)) <= CONFIDENCE_ERROR
    rows, agreeing = max(agree.shape), min(agree.any(axis=0).sum(), agree.any(axis=1).sum())
    if agreeing and rows - agreeing <= ALLOWED_MISSES:
        return Verdict(float(errors[agree].max()))
    error = float(errors[same_box].max() if same_box.any() else errors.min())
    return Verdict(error, f"only {agreeing} of its {rows} regions agree with float32's")
