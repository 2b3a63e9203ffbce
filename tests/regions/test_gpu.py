"""Needs a CUDA GPU, and no Beam. `make gpu-check` runs these and then the benchmark."""

import pytest
import torch

from tests.regions import oracle
from tests.regions.tiny import as_input, assert_same_regions, picture, tiny_detector
from vqa_prep.regions.butd.graphs import SIGHTINGS
from vqa_prep.regions.detectors import load_detector
from vqa_prep.regions.devices import choose_device
from vqa_prep.regions.settings import RegionSettings

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def on_gpu(weights, **settings):
    return load_detector(RegionSettings(weights=str(weights), device="cuda", **settings))


@pytest.fixture
def cases(shared):
    return [oracle.load_case(shared, name) for name in oracle.CASES]


@pytest.mark.parametrize("layout", ["hub", "milvlg"])
@pytest.mark.parametrize(("boxes", "mode"), oracle.MODES.items())
def test_float32_passes_the_oracle_before_and_after_graphs(seeded, cases, layout, boxes, mode):
    detector = on_gpu(seeded(layout), boxes=boxes, precision="float32")
    repeated = cases * (SIGHTINGS + 2)
    results = detector.extract(image for image, _ in repeated)
    for regions, (_, case) in zip(results, repeated, strict=True):
        assert oracle.row_misses(regions, case, mode) <= oracle.ALLOWED_MISSES
    for image, case in cases:
        proposed = detector.propose(image).boxes
        assert oracle.box_misses(proposed, case["proposals"]) <= oracle.ALLOWED_MISSES
        assert oracle.head_errors(detector, image, case).max() <= 1e-3


def test_float16_is_within_the_limits_that_auto_would_need(seeded, cases):
    detector = on_gpu(seeded("hub"), precision="float16")
    for image, case in cases:
        assert oracle.head_errors(detector, image, case).max() <= oracle.HALF_ERROR
        (regions,) = detector.extract([image])
        assert oracle.boxes_kept(regions, case) >= oracle.HALF_KEPT


def test_float32_fits_an_8_gb_card(seeded, cases):
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    assert len(list(on_gpu(seeded("hub")).extract(image for image, _ in cases * 6))) == 24
    assert torch.cuda.max_memory_allocated() < 7e9


def test_a_real_out_of_memory_is_survived(seeded, cases):
    detector = on_gpu(seeded("hub"))
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 1e9
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(min(1.0, allowed / total))
    try:
        results = list(detector.extract(image for image, _ in cases))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    for regions, (_, case) in zip(results, cases, strict=True):
        assert oracle.row_misses(regions, case, "fixed36") <= oracle.ALLOWED_MISSES
    assert detector.network.res5.chunk_size < 2048


def test_gpu_equals_cpu_on_the_narrow_network():
    images = [as_input(picture(200 + 10 * n, 150, n)) for n in range(3)]
    found = tiny_detector(device=choose_device("cuda")).extract(images)
    for regions, expected in zip(found, tiny_detector().extract(images), strict=True):
        assert_same_regions(regions, expected, tolerance=1e-3)
