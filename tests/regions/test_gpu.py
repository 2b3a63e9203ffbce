"""Needs a CUDA GPU, and neither Beam nor real data. `make gpu-check` runs these."""

import pytest
import torch

from tests.regions import oracle
from tests.regions.tiny import as_input, assert_same_regions, picture, tiny_detector
from vqa_prep.core.devices import choose_device
from vqa_prep.regions.detectors import load_detector
from vqa_prep.regions.runtime.compute_paths import FUSED, PLAIN_MIXED, REFERENCE
from vqa_prep.regions.settings import RegionSettings

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def on_gpu(weights, **settings):
    return load_detector(RegionSettings(weights=str(weights), device="cuda", **settings))


@pytest.fixture(scope="module")
def cases():
    return [oracle.load_case(name) for name in oracle.available_cases()]


@pytest.fixture(scope="module")
def auto(seeded):
    return on_gpu(seeded("hub"))


def assert_passes_the_oracle(detector, cases, mode="fixed36", precision="mixed"):
    results = detector.extract(image for image, _ in cases)
    for regions, (_, case) in zip(results, cases, strict=True):
        assert oracle.row_misses(regions, case, mode, precision) <= oracle.ALLOWED_MISSES
    assert detector.finish_shard() is not None


@pytest.mark.parametrize(("layout", "boxes"), [("hub", "36"), ("milvlg", "10-100")])
def test_float32_passes_the_oracle(seeded, cases, layout, boxes):
    detector = on_gpu(seeded(layout), boxes=boxes, precision="float32")
    assert_passes_the_oracle(detector, cases, oracle.MODES[boxes], "float32")
    for image, case in cases:
        proposed = detector.propose(image).boxes
        assert oracle.box_misses(proposed, case["proposals"]) <= oracle.ALLOWED_MISSES
        assert oracle.head_errors(detector, image, case).max() <= 1e-3


def test_every_path_passes_its_trial(auto):
    assert [trial.path for trial in auto.trials] == [FUSED, PLAIN_MIXED, REFERENCE]
    assert not auto.failures


@pytest.mark.parametrize("path", [FUSED, PLAIN_MIXED], ids=str)
def test_mixed_passes_the_oracle_with_both_lanes_busy(auto, cases, path, monkeypatch):
    monkeypatch.setattr(auto, "paths", [path, REFERENCE])
    assert_passes_the_oracle(auto, cases * 24)
    assert "overflows_redone_in" not in auto.ran()
    for image, case in cases:
        assert oracle.head_errors(auto, image, case).max() <= 2e-3


def test_a_flat_image_does_not_fail_the_shards_check(auto):
    list(auto.extract([as_input(0 * picture(640, 480))]))
    assert auto.finish_shard() is not None


@pytest.mark.parametrize(("precision", "limit"), [("float16", 1e-2), ("bfloat16", 1e-1)])
def test_plain_half_precision_runs_as_asked(seeded, cases, precision, limit):
    detector = on_gpu(seeded("hub"), precision=precision)
    assert detector.ran()["precision"] == precision
    assert oracle.head_errors(detector, *cases[0]).max() <= limit


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_a_real_out_of_memory_is_survived(seeded, cases, precision):
    detector = on_gpu(seeded("hub"), precision=precision)
    detector.group_size, detector.chunk_size = 16, 8192
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 3e9
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(min(1.0, allowed / total))
    try:
        assert_passes_the_oracle(detector, cases * 8)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert detector.chunk_size < 8192 and not detector.failures


def test_gpu_equals_cpu_on_the_narrow_network():
    images = [as_input(picture(200 + 10 * n, 150, n)) for n in range(3)]
    found = tiny_detector(device=choose_device("cuda"), precision="float32").extract(images)
    for regions, expected in zip(found, tiny_detector().extract(images), strict=True):
        assert_same_regions(regions, expected, tolerance=1e-3)
