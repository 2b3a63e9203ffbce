"""The full network against the original's outputs. scripts/check_oracle.py runs every pairing."""

import numpy as np
import pytest
import torch

from tests.regions import oracle
from vqa_prep.images.decode import decode_image
from vqa_prep.regions.backends.butd import architecture
from vqa_prep.regions.backends.butd.weights import ANCHORS, RPN
from vqa_prep.regions.detectors import load_detector
from vqa_prep.regions.runtime.compute_paths import REFERENCE
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.regions.weights.checkpoints import read_tensors


def on_cpu(weights, **settings):
    return load_detector(RegionSettings(weights=str(weights), device="cpu", **settings))


@pytest.fixture(scope="module")
def detector(seeded):
    return on_cpu(seeded("hub"))


@pytest.fixture(scope="module")
def adaptive(seeded):
    return on_cpu(seeded("milvlg"), boxes="10-100")


@pytest.mark.parametrize("case", ["coffee", *oracle.COCO_CASES[:2]], indirect=True)
def test_36_boxes_from_the_hub_layout(detector, case):
    image, expected = case
    (regions,) = detector.extract([image])
    assert (regions.width, regions.height) == (expected["image_w"], expected["image_h"])
    assert oracle.row_misses(regions, expected, "fixed36") <= oracle.ALLOWED_MISSES
    regions.object_ids[:3] += 1  # the rule must be able to fail
    assert oracle.row_misses(regions, expected, "fixed36") > oracle.ALLOWED_MISSES


@pytest.mark.parametrize("case", ["chelsea", "camera", *oracle.COCO_CASES[2:]], indirect=True)
def test_adaptive_boxes_from_the_milvlg_layout(adaptive, case):
    image, expected = case
    (regions,) = adaptive.extract([image])
    assert oracle.row_misses(regions, expected, "adaptive") <= oracle.ALLOWED_MISSES


def test_proposals(detector, case):
    image, expected = case
    found = detector.propose(image)
    assert oracle.box_misses(found.boxes, expected["proposals"]) <= oracle.ALLOWED_MISSES
    np.testing.assert_allclose(found.scores[:10], expected["proposal_scores"][:10], atol=1e-3)


def test_head_on_the_originals_rois(detector):
    assert oracle.head_errors(detector, *oracle.load_case("chelsea")).max() <= 1e-3


@torch.inference_mode()
def test_probes(detector):
    image, case = oracle.load_case("camera")
    layers = detector.networks[REFERENCE].backbone
    prepared = detector.prepare(image, decode_image(image.read()), detector.settings)
    (batch,) = layers.load([prepared.pixels])
    probes = {
        "blob": (batch[0], 1, 16),
        "stem": (architecture.stem(layers, batch)[0], 4, 8),
        "res4": (architecture.res4(layers, batch)[0], 16, 6),
    }
    for name, (x, step, n) in probes.items():
        assert list(x.shape) == case[f"{name}_shape"].tolist()[-3:]
        assert oracle.relative_error(x[::step, :n, :n].numpy(), case[f"{name}_first"]) <= 1e-3
        assert oracle.relative_error(x[::step, -n:, -n:].numpy(), case[f"{name}_last"]) <= 1e-3


def test_anchors_centred_on_0_with_the_shift_in_the_delta_layer(seeded, tmp_path):
    """The same function as the seeded checkpoint's, written with detectron2's anchors."""
    state = read_tensors(seeded("hub"))
    caffe = state[ANCHORS][:, 2:] - state[ANCHORS][:, :2] + 1
    sizes = torch.tensor(
        [(s / r**0.5, s * r**0.5) for s in (64, 128, 256, 512) for r in (0.5, 1, 2)]
    )
    state[ANCHORS] = torch.cat([-sizes, sizes], dim=1) / 2
    weight = state[RPN + "anchor_deltas.weight"].view(12, 4, -1)
    bias = state[RPN + "anchor_deltas.bias"].view(12, 4)
    weight[:, :2] *= (caffe / sizes)[..., None]
    bias[:, :2] = (bias[:, :2] * caffe + 8) / sizes
    bias[:, 2:] += (caffe / sizes).log()
    torch.save(state, tmp_path / "centred.pth")
    image, case = oracle.load_case("chelsea")
    detector = on_cpu(tmp_path / "centred.pth")
    (tmp_path / "centred.pth").unlink()
    assert oracle.box_misses(detector.propose(image).boxes, case["proposals"]) == 0
    assert oracle.row_misses(*detector.extract([image]), case, "fixed36") <= oracle.ALLOWED_MISSES
