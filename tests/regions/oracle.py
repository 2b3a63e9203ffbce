"""Compare with the original network's outputs; reference/README.md has the arrays and the rule.

This shares no code with the product's own check of its fast paths, which it also tests.
"""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from benchmarks.support.data import DATA
from vqa_prep.core.boxes import match_boxes
from vqa_prep.core.records import ImageInput
from vqa_prep.images.decode import decode_image

FREE_CASES = ("chelsea", "coffee", "camera")
COCO_CASES = ("000000000086", "000000000307", "000000000597", "COCO_train2014_000000132417")
MODES = {"36": "fixed36", "10-100": "adaptive"}
ALLOWED_MISSES = 2
KEPT_IOU = 0.9
LIMITS = {"float32": (1e-3, 2e-3), "mixed": (2e-3, 1e-2)}  # of features, and of confidences


def photograph(name):
    return Path(find_spec("skimage").origin).with_name("data") / name


def case_files(name):
    if name in FREE_CASES:
        return photograph(f"{name}.png"), Path(__file__).with_name("reference") / f"{name}.npz"
    folder = DATA.parent / "oracle" / "cases"
    return folder / f"{name}.jpg", folder / f"{name}.npz"


def available_cases():
    return [name for name in FREE_CASES + COCO_CASES if case_files(name)[1].exists()]


def image_input(path):
    return ImageInput(path.stem, path.name, path.read_bytes)


def load_case(name):
    """Return a case's image and what the original network made of it."""
    image, outputs = case_files(name)
    with np.load(outputs) as arrays:
        return image_input(image), dict(arrays)


def relative_error(found, expected, axis=None):
    expected = np.asarray(expected, np.float64)
    return np.linalg.norm(found - expected, axis=axis) / np.linalg.norm(expected, axis=axis)


def box_misses(found, expected):
    return _misses(_same_box(found, expected))


def row_misses(regions, case, mode, precision="float32"):
    """Return the larger row count less the rows that agree in box, feature and labels."""
    feature_limit, score_limit = LIMITS[precision]

    def expected(name):
        return case[f"{mode}_{name}"]

    agree = _same_box(regions.boxes, expected("boxes"))
    if f"{mode}_features" in case:  # coffee has no adaptive ones
        errors = relative_error(regions.features[:, None], expected("features")[None], axis=2)
        agree &= errors <= feature_limit
    agree &= regions.object_ids[:, None] == expected("object_ids")
    agree &= regions.attribute_ids[:, None] == expected("attr_ids")
    agree &= abs(regions.object_scores[:, None] - expected("object_conf")) <= score_limit
    agree &= abs(regions.attribute_scores[:, None] - expected("attr_conf")) <= score_limit
    return _misses(agree)


def kept_errors(regions, case):
    """Return the feature error of each of the original's 36 boxes that is found again."""
    here, there = match_boxes(regions.boxes, case["fixed36_boxes"], KEPT_IOU)
    return relative_error(regions.features[here], case["fixed36_features"][there], axis=1)


def head_errors(detector, image, case):
    """Return the feature error of each of the original's 36 RoIs, given exactly those."""
    network = detector.networks[detector.paths[0]]
    prepared = detector.prepare(image, decode_image(image.read()), detector.settings)
    with detector.streams.lane(), torch.inference_mode():
        scan = network.scan([prepared.pixels])
        rois = torch.tensor(case["rois"][case["fixed36_index"]], device=network.device)
        features = network.describe(scan, network.locate(scan, [rois]), detector.chunk_size)
        return relative_error(features.mean(dim=1).cpu().numpy(), case["fixed36_features"], axis=1)


def _same_box(found, expected):
    return (abs(found[:, None] - expected[None]) <= 0.25).all(axis=2)


def _misses(agree):
    return max(agree.shape) - int(min(agree.any(axis=0).sum(), agree.any(axis=1).sum()))
