"""No neural detector has a race between its CUDA streams, by the model in stream_model.py.

test_detectron2.py does the same for its detector.
"""

from functools import partial

import pytest
import torch

from tests.regions.interpreted import interpreted_kernels, without_trials
from tests.regions.stream_model import StreamModel, extract_under
from tests.regions.tiny import CPU, as_input, picture, tiny_detector
from tests.regions.tiny_encoders import OTHER_DETECTORS, tiny_settings
from vqa_prep.regions.backends import grid
from vqa_prep.regions.backends.butd import network, torch_layers
from vqa_prep.regions.detectors import load_detector
from vqa_prep.regions.runtime import agreement
from vqa_prep.regions.runtime.compute_paths import FUSED, PLAIN_MIXED, REFERENCE

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="it stands in for a GPU")
IMAGES = [as_input(picture(100 + 7 * n, 80, n)) for n in range(6)]


@pytest.fixture(autouse=True)
def with_a_gpus_layers(monkeypatch):
    plain = partial(torch_layers.TorchLayers, device=CPU, dtype=torch.float32)
    monkeypatch.setattr(network, "CpuLayers", plain)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)


def butd_faults(path, monkeypatch, missing_wait=None):
    model = StreamModel(missing_wait)
    if path == FUSED:  # its stand-in kernels give wrong values, which the shard's check would see
        monkeypatch.setattr(agreement, "judge_each_feature", lambda *_: agreement.Verdict(0))
    with without_trials(path), interpreted_kernels(), model.triton_kernels():
        return extract_under(model, partial(tiny_detector, size=64, proposals=8), IMAGES)


@pytest.mark.parametrize("path", [FUSED, PLAIN_MIXED, REFERENCE], ids=str)
def test_butd_has_no_race(path, monkeypatch):
    assert butd_faults(path, monkeypatch) == {}


@pytest.mark.parametrize("path", [FUSED, PLAIN_MIXED], ids=str)
@pytest.mark.parametrize("wait", [("bulk", "lane"), ("lane", "bulk"), ("lane", "default")], ids=str)
def test_without_any_one_wait_butd_has_a_race(path, wait, monkeypatch):
    assert "a {} reads what a {} is still writing".format(*wait) in butd_faults(
        path, monkeypatch, wait
    )


@pytest.fixture
def as_before_torch_2_10(monkeypatch):
    """Later versions skip autocast's cache in inference mode."""
    monkeypatch.setattr(torch, "inference_mode", torch.no_grad)


@pytest.mark.parametrize("name", OTHER_DETECTORS)
def test_the_other_detectors_have_no_race(name, tmp_path, as_before_torch_2_10):
    build = partial(load_detector, tiny_settings(name, tmp_path, device="cpu"))
    with without_trials(PLAIN_MIXED):
        assert extract_under(StreamModel(), build, IMAGES) == {}
        assert extract_under(StreamModel(("lane", "default")), build, IMAGES)


def test_with_autocasts_cache_grid_has_a_race(tmp_path, monkeypatch, as_before_torch_2_10):
    def caching(path, device):
        return torch.autocast("cpu", torch.float16, enabled=path != REFERENCE)

    monkeypatch.setattr(grid, "autocast", caching)
    build = partial(load_detector, tiny_settings("timm", tmp_path, device="cpu"))
    with without_trials(PLAIN_MIXED):
        faults = extract_under(StreamModel(), build, IMAGES * 3)
    assert "a lane reads what a lane is still writing" in faults
