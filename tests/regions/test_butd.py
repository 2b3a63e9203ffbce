"""res5, batching, precision and options, on a narrow network. A GPU runs this same code."""

import json
import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.regions.tiny import (
    CHANNELS,
    CPU,
    as_input,
    assert_same_regions,
    picture,
    plain_res5,
    tiny_detector,
    tiny_layers,
    tiny_weights,
)
from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.records import ImageInput
from vqa_prep.regions.backends.butd import architecture, torch_layers, winograd
from vqa_prep.regions.backends.butd.memory import Arena
from vqa_prep.regions.backends.butd.network import Network, Scan
from vqa_prep.regions.backends.butd.torch_layers import TorchLayers, as_rows
from vqa_prep.regions.backends.butd.weights import Layer
from vqa_prep.regions.runtime.compute_paths import REFERENCE
from vqa_prep.regions.runtime.cuda_streams import Streams

IMAGES = [as_input(picture(w, h, w)) for w, h in ((200, 150), (120, 260), (333, 250))]


class GpuRes5(TorchLayers):
    """A GPU's plain res5. It notes its chunks' sizes, and has memory for only so many grids."""

    def __init__(self, capacity=10**9, error=torch.OutOfMemoryError):
        super().__init__(tiny_weights().starting_with(architecture.RES5), CPU, torch.float32)
        self.grid_multiple, self.capacity, self.error, self.sizes = 128, capacity, error, []

    def conv_mean(self, name, x, add):
        if len(x) > self.capacity:
            raise self.error
        self.sizes.append(len(x))
        return super().conv_mean(name, x, add)


def as_on_a_gpu(detector, **limits):
    """Give a detector a GPU's groups, layers and padded chunks."""
    detector.group_size, detector.chunk_size = 8, 512
    res5 = detector.networks[REFERENCE].res5 = GpuRes5(**limits)
    return res5


def describe(res4, rois, res5=None):
    network = Network(tiny_weights(), CPU, Streams(CPU), REFERENCE)
    network.res5 = res5 or network.res5
    scan = Scan(as_rows(res4).contiguous(), None, [tuple(res4.shape[2:])], None)
    return network.describe(scan, network.locate(scan, [rois]), 256).mean(dim=1)


@pytest.fixture(scope="module")
def alone():
    return [next(tiny_detector().extract([image])) for image in IMAGES]


@pytest.mark.parametrize("kind", ["winograd", "dense"])
def test_res5_equals_dilated_convolutions_on_pooled_rois(kind):
    generator = torch.Generator().manual_seed(0)
    res4 = torch.rand(1, CHANNELS, 30, 40, generator=generator)
    rois = (470 * torch.rand(90, 2, 2, generator=generator)).sort(dim=1).values.view(-1, 4)
    found = describe(res4, rois, GpuRes5() if kind == "dense" else None)
    torch.testing.assert_close(found, plain_res5(tiny_layers(), res4, rois), rtol=1e-4, atol=1e-5)


def test_repeated_grids_run_once():
    res5 = GpuRes5()
    res5.grid_multiple = 1
    rois = torch.tensor([[0, 0, 96, 96], [2, 2, 99, 99], [0, 0, 96, 300.0]])  # 7x7, 7x7, 7x20 cells
    describe(torch.rand(1, CHANNELS, 30, 40), rois, res5)
    assert res5.sizes == [1 + 2]


def test_a_cpu_without_onednn_gives_the_same(alone, monkeypatch):
    for module in (torch_layers, winograd):
        monkeypatch.setattr(module, "has_onednn", lambda: False)
    assert_same_regions(next(tiny_detector().extract(IMAGES[:1])), alone[0])


@given(st.lists(st.tuples(st.integers(0, 100), st.integers(0, 5)), max_size=30))
def test_the_arena_never_lends_memory_that_is_in_use(requests):
    arena, held = Arena(), {}
    for number, (size, slot) in enumerate(requests):
        held[slot] = number, arena.empty(2, size).fill_(number)[1]  # a view keeps it alive
        assert all((values == mark).all() for mark, values in held.values())


def test_the_arena_reuses_what_was_let_go():
    arena = Arena()
    first = arena.empty(1000).data_ptr()
    assert arena.empty(500).data_ptr() == first


def test_the_callers_autocast_changes_nothing(alone):
    with torch.autocast("cpu", torch.bfloat16):
        (found,) = tiny_detector().extract(IMAGES[:1])
    assert_same_regions(found, alone[0], tolerance=0)


def test_output_does_not_depend_on_neighbours(alone):
    for found, expected in zip(tiny_detector().extract(IMAGES[::-1]), alone[::-1], strict=True):
        assert_same_regions(found, expected, tolerance=0)


def test_chunks_shared_between_images_change_nothing(alone):
    detector = tiny_detector()
    res5 = as_on_a_gpu(detector)
    bad = [as_input(b"no image"), as_input(picture(8, 8))]
    results = list(detector.extract([IMAGES[0], bad[0], IMAGES[1], bad[1], IMAGES[2]]))
    for found, expected in zip(results[::2], alone, strict=True):
        assert_same_regions(found, expected)
    assert all(isinstance(result, BadRecord) for result in results[1::2])
    assert len(res5.sizes) > 1 and set(res5.sizes) <= {128, 256, 384, 512}


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED"),
        RuntimeError("GET was unable to find an engine to execute this computation"),
    ],
)
def test_out_of_memory_halves_the_chunk_and_goes_on(alone, error):
    detector = tiny_detector()
    res5 = as_on_a_gpu(detector, capacity=200, error=error)
    for found, expected in zip(detector.extract(IMAGES), alone, strict=True):
        assert_same_regions(found, expected)
    assert set(res5.sizes) == {128}


def test_a_group_that_was_halved_stays_halved(alone):
    detector, tried = tiny_detector(), []
    as_on_a_gpu(detector)
    network, detector.group_size = detector.networks[REFERENCE], 2
    scan = network.scan

    def scan_one(images):
        tried.append(len(images))
        if len(images) > 1:
            raise torch.OutOfMemoryError
        return scan(images)

    network.scan = scan_one
    for found, expected in zip(detector.extract(IMAGES * 2), alone * 2, strict=True):
        assert_same_regions(found, expected)
    assert tried == [2] + [1] * 6


def test_no_memory_at_all_is_an_error_not_a_bad_image():
    detector = tiny_detector()
    as_on_a_gpu(detector, capacity=0)
    with pytest.raises(VqaPrepError, match="no memory left"):
        list(detector.extract(IMAGES))


def test_another_runtime_error_is_not_taken_for_a_lack_of_memory():
    detector = tiny_detector()
    as_on_a_gpu(detector, capacity=0, error=RuntimeError("an illegal memory access"))
    with pytest.raises(RuntimeError, match="illegal"):
        list(detector.extract(IMAGES))


def test_two_lanes_give_the_same_results_in_order(alone):
    detector = tiny_detector()
    detector.streams.lanes = 2
    for found, expected in zip(detector.extract(IMAGES * 3), alone * 3, strict=True):
        assert_same_regions(found, expected)


def test_the_next_shard_is_decoded_while_this_one_is_computed():
    read = threading.Event()
    following = ImageInput(2, "b.png", lambda: read.set() or IMAGES[0].read())
    results = tiny_detector().extract_shards([IMAGES[:1], [following]], "float16")
    assert next(results).features.dtype == np.float16
    assert read.wait(60)


def test_a_failing_disk_is_an_error_not_a_bad_image():
    def read():
        raise OSError("stale file handle")

    with pytest.raises(OSError, match="stale"):
        list(tiny_detector().extract([ImageInput(1, "a.png", read)]))


def test_images_are_read_only_a_bounded_way_ahead():
    supply = iter(IMAGES * 100)
    next(tiny_detector().extract(supply))
    assert len(list(supply)) >= 297


@pytest.mark.parametrize(
    ("precision", "error"), [("mixed", 2e-3), ("float16", 5e-3), ("bfloat16", 4e-2)]
)
def test_half_precision_keeps_boxes_scores_and_the_mean_in_float32(precision, error, tmp_path):
    detector = tiny_detector(precision=precision, proposals=20)
    (found,) = detector.extract(IMAGES[:1])
    scores = found.object_scores, found.attribute_scores
    rois = detector.propose(IMAGES[0]).boxes * (192 / 150)
    for values in (found.features, *scores, rois):
        assert values.dtype == np.float32
        rounded = torch.tensor(values).to(getattr(torch, precision, torch.float16)).float().numpy()
        assert (abs(rounded - values) > 1e-5 * abs(values)).mean() > 0.3
    path = tmp_path / "boxes.json"
    path.write_text(json.dumps({"a.png": found.boxes.tolist()}))
    (full,) = tiny_detector(given_boxes=str(path)).extract(IMAGES[:1])
    assert (
        0 < np.linalg.norm(found.features - full.features) / np.linalg.norm(full.features) < error
    )
    assert detector.ran()["precision"] == precision


@pytest.mark.parametrize("block", ["res3.0", "res5.1"])
def test_an_overflow_is_redone_in_float32(block):
    weights = tiny_layers()  # the same function, through activations that float16 cannot hold
    weights[f"{block}.conv1"] = Layer(*(300 * part for part in weights[f"{block}.conv1"]))
    weight, bias = weights[f"{block}.conv2"]
    weights[f"{block}.conv2"] = Layer(300 * weight, 300**2 * bias)
    weight, bias = weights[f"{block}.conv3"]
    weights[f"{block}.conv3"] = Layer(weight / 300**2, bias)
    detector = tiny_detector(weights, precision="float16", proposals=1)
    (found,) = detector.extract(IMAGES[:1])
    (expected,) = tiny_detector(proposals=1).extract(IMAGES[:1])
    np.testing.assert_allclose(found.features, expected.features, atol=0.03)
    assert detector.ran()["overflows_redone_in"] == "float32"


def test_an_image_with_few_proposals_keeps_its_true_count():
    detector, image = tiny_detector(), as_input(picture(24, 24))
    count = len(detector.propose(image).boxes)
    (regions,) = detector.extract([image])
    assert 0 < count < 36
    assert len(np.unique(regions.boxes, axis=0)) == len(regions.features) == count


@pytest.mark.parametrize(
    ("size", "reason"), [((1, 1), "no proposal"), ((15, 40), "no proposal"), ((9000, 20), "thin")]
)
def test_an_image_without_proposals_gets_a_reason(size, reason):
    (result,) = tiny_detector().extract([as_input(picture(*size))])
    assert isinstance(result, BadRecord) and reason in str(result)


def test_a_long_image_has_its_boxes_inside():
    (regions,) = tiny_detector().extract([as_input(picture(3000, 100))])
    assert (regions.boxes >= 0).all() and (regions.boxes[:, 2:] < (3000, 100)).all()
    assert len(regions.boxes)


def test_fewer_proposals_are_the_best_of_all():
    every = tiny_detector().propose(IMAGES[0]).boxes
    (regions,) = tiny_detector(proposals=5).extract(IMAGES[:1])
    assert sorted(regions.boxes.tolist()) == sorted(every[:5].tolist())


def test_cascade_does_less_and_its_features_are_exact():
    whole, cascade = tiny_detector(), tiny_detector(cascade=40)
    work = [as_on_a_gpu(detector) for detector in (whole, cascade)]
    results = [list(detector.extract(IMAGES)) for detector in (whole, cascade)]
    for expected, found in zip(*results, strict=True):
        here, there = np.nonzero((found.boxes[:, None] == expected.boxes).all(axis=2))
        assert 0 in there and len(here) > 5  # the most confident box, and others
        np.testing.assert_allclose(found.features[here], expected.features[there], atol=1e-4)
    assert sum(work[1].sizes) < sum(work[0].sizes)


def test_cascade_that_finishes_every_proposal_changes_nothing(alone):
    assert_same_regions(next(tiny_detector(cascade=300).extract(IMAGES[:1])), alone[0])


def test_given_boxes_get_the_features_that_they_had_as_proposals(alone, tmp_path):
    path = tmp_path / "boxes.json"
    path.write_text(json.dumps({"a.png": alone[0].boxes.tolist()}))
    unlisted = as_input(picture(50, 50), "b.png", 2)
    found, missing = tiny_detector(given_boxes=str(path)).extract([IMAGES[0], unlisted])
    assert_same_regions(found, alone[0])
    assert isinstance(missing, BadRecord) and "no boxes" in str(missing)
