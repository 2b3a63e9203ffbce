"""The full network against the original's outputs. scripts/check_oracle.py runs every pairing."""

import numpy as np
import pytest
import torch

from tests.regions import oracle
from vqa_prep.core.decode import decode_image
from vqa_prep.regions.detectors import load_detector
from vqa_prep.regions.settings import RegionSettings


@pytest.fixture(scope="module")
def detector(seeded):
    return load_detector(RegionSettings(weights=str(seeded("hub")), device="cpu"))


@pytest.mark.parametrize("name", oracle.CASES[:2])
def test_36_boxes_from_the_hub_layout(shared, detector, name):
    image, case = oracle.load_case(shared, name)
    (regions,) = detector.extract([image])
    assert (regions.width, regions.height) == (case["image_w"], case["image_h"])
    assert oracle.row_misses(regions, case, "fixed36") <= oracle.ALLOWED_MISSES
    regions.object_ids[:3] += 1  # the rule must be able to fail
    assert oracle.row_misses(regions, case, "fixed36") > oracle.ALLOWED_MISSES


def test_adaptive_boxes_from_the_milvlg_layout(shared, seeded):
    settings = RegionSettings(weights=str(seeded("milvlg")), boxes="10-100", device="cpu")
    images, cases = zip(*(oracle.load_case(shared, n) for n in oracle.CASES[2:]), strict=True)
    for regions, case in zip(load_detector(settings).extract(images), cases, strict=True):
        assert oracle.row_misses(regions, case, "adaptive") <= oracle.ALLOWED_MISSES


@pytest.mark.parametrize("name", oracle.CASES)
def test_proposals(shared, detector, name):
    image, case = oracle.load_case(shared, name)
    found = detector.propose(image)
    assert oracle.box_misses(found.boxes, case["proposals"]) <= oracle.ALLOWED_MISSES
    np.testing.assert_allclose(found.scores[:10], case["proposal_scores"][:10], atol=1e-3)


def test_head_on_the_originals_rois(shared, detector):
    image, case = oracle.load_case(shared, oracle.CASES[3])
    assert oracle.head_errors(detector, image, case).max() <= 1e-3


@torch.inference_mode()
def test_probes(shared, detector):
    image, case = oracle.load_case(shared, oracle.CASES[2])
    pixels, backbone = (
        detector.prepare(image, decode_image(image.read())).pixels,
        detector.network.backbone,
    )
    probes = {
        "blob": (pixels.permute(2, 0, 1), 1, 16),
        "stem": (backbone.stem(pixels)[0], 4, 8),
        "res4": (backbone.res4(pixels)[0], 16, 6),
    }
    for name, (x, step, n) in probes.items():
        assert list(x.shape) == case[f"{name}_shape"].tolist()[-3:]
        assert oracle.relative_error(x[::step, :n, :n].numpy(), case[f"{name}_first"]) <= 1e-3
        assert oracle.relative_error(x[::step, -n:, -n:].numpy(), case[f"{name}_last"]) <= 1e-3
