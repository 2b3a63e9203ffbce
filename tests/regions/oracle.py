"""The comparison rule of ../shared/oracle/README.md, for tests, benchmarks and scripts."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from vqa_prep.core.boxes import match_boxes
from vqa_prep.core.decode import decode_image
from vqa_prep.core.records import ImageInput

CASES = ("000000000086", "000000000307", "000000000597", "COCO_train2014_000000132417")
MODES = {"36": "fixed36", "10-100": "adaptive"}
ALLOWED_MISSES = 2
KEPT_IOU = 0.9
HALF_KEPT, HALF_ERROR = 33, 5e-3  # what half precision must reach before `auto` may use it


def seeded_checkpoint(shared, layout, folder):
    path = Path(folder) / f"{layout}.pth"
    script = Path(shared) / "oracle" / "seeded_checkpoint.py"
    subprocess.run([sys.executable, script, "--layout", layout, path], check=True)
    return path


def image_input(path):
    return ImageInput(path.stem, path.name, path.read_bytes)


def load_case(shared, name):
    """Return a case's image and what the original network made of it."""
    folder = Path(shared) / "oracle" / "cases"
    with np.load(folder / f"{name}.npz") as arrays:
        return image_input(folder / f"{name}.jpg"), dict(arrays)


def relative_error(found, expected, axis=None):
    expected = np.asarray(expected, np.float64)
    return np.linalg.norm(found - expected, axis=axis) / np.linalg.norm(expected, axis=axis)


def box_misses(found, expected):
    return _misses(_same_box(found, expected))


def boxes_kept(regions, case):
    """Count the original's 36 boxes that are found again. Half precision moves each a little."""
    return len(match_boxes(regions.boxes, case["fixed36_boxes"], KEPT_IOU)[0])


def row_misses(regions, case, mode):
    """Return the larger row count less the rows that agree in box, feature and labels."""

    def expected(name):
        return case[f"{mode}_{name}"]

    agree = _same_box(regions.boxes, expected("boxes"))
    agree &= relative_error(regions.features[:, None], expected("features")[None], axis=2) <= 1e-3
    agree &= regions.object_ids[:, None] == expected("object_ids")
    agree &= regions.attribute_ids[:, None] == expected("attr_ids")
    agree &= abs(regions.object_scores[:, None] - expected("object_conf")) <= 2e-3
    agree &= abs(regions.attribute_scores[:, None] - expected("attr_conf")) <= 2e-3
    return _misses(agree)


@torch.inference_mode()
def head_errors(detector, image, case):
    """Return the feature error of each of the original's 36 RoIs, given exactly those."""
    network, prepared = detector.network, detector.prepare(image, decode_image(image.read()))
    scans = network.scan([prepared.pixels], [prepared.scale])
    rois = torch.tensor(case["rois"][case["fixed36_index"]], device=network.device)
    features = network.res5(*network.locate(scans, [rois])).mean(dim=1).cpu().numpy()
    return relative_error(features, case["fixed36_features"], axis=1)


def _same_box(found, expected):
    return (abs(found[:, None] - expected[None]) <= 0.25).all(axis=2)


def _misses(agree):
    return max(agree.shape) - int(min(agree.any(axis=0).sum(), agree.any(axis=1).sum()))
