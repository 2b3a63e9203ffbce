"""res5, batching, precision and options, on a narrow network. A GPU runs this same code."""

import json

import numpy as np
import pytest
import torch

from tests.regions.tiny import (
    CHANNELS,
    CPU,
    as_input,
    assert_same_regions,
    picture,
    plain_res5,
    tiny_detector,
    tiny_weights,
)
from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.records import ImageInput
from vqa_prep.regions import devices
from vqa_prep.regions.butd import conv
from vqa_prep.regions.butd.chunks import ChunkedRes5
from vqa_prep.regions.butd.conv import as_rows
from vqa_prep.regions.butd.pooling import roi_grids
from vqa_prep.regions.butd.res5 import DenseRes5, WinogradRes5
from vqa_prep.regions.butd.weights import Layer

IMAGES = [as_input(picture(w, h, w)) for w, h in ((200, 150), (120, 260), (333, 250))]


class Watched:
    """A res5 that notes its chunks' sizes, and has memory for only so many grids."""

    def __init__(self, res5, capacity=10**9):
        self.res5, self.capacity, self.multiple, self.sizes = res5, capacity, res5.multiple, []

    def __call__(self, cells, grids):
        if len(grids) > self.capacity:
            raise torch.OutOfMemoryError
        self.sizes.append(len(grids))
        return self.res5(cells, grids)


def as_on_a_gpu(detector, capacity=10**9):
    """Give a detector a GPU's groups, kernel and padded chunks."""
    res5 = Watched(DenseRes5(tiny_weights(), CPU, torch.float32), capacity)
    detector.group_size, detector.network.res5 = 8, ChunkedRes5(res5, None, 256)
    return res5


@pytest.fixture(scope="module")
def alone():
    return [next(tiny_detector().extract([image])) for image in IMAGES]


@pytest.mark.parametrize("kind", ["winograd", "dense"])
def test_res5_equals_dilated_convolutions_on_pooled_rois(kind):
    generator, weights = torch.Generator().manual_seed(0), tiny_weights()
    res4 = torch.rand(1, CHANNELS, 30, 40, generator=generator)
    rois = (470 * torch.rand(90, 2, 2, generator=generator)).sort(dim=1).values.view(-1, 4)
    res5 = WinogradRes5(weights) if kind == "winograd" else DenseRes5(weights, CPU, torch.float32)
    grids = roi_grids(rois, torch.tensor([[0, 30, 40]] * 90))
    found = ChunkedRes5(res5, None, 1200)(as_rows(res4).contiguous(), grids).mean(dim=1)
    torch.testing.assert_close(found, plain_res5(weights, res4, rois), rtol=1e-4, atol=1e-5)


def test_repeated_grids_run_once():
    res5 = Watched(WinogradRes5(tiny_weights()))
    rois = torch.tensor([[0, 0, 96, 96], [2, 2, 99, 99], [0, 0, 96, 300.0]])  # 7x7, 7x7, 7x20 cells
    grids = roi_grids(rois, torch.tensor([[0, 30, 40]] * 3))
    ChunkedRes5(res5, None, 1200)(torch.rand(1200, CHANNELS), grids)
    assert res5.sizes == [1 + 2]


def test_a_cpu_without_fused_kernels_gives_the_same(alone, monkeypatch):
    monkeypatch.setattr(conv, "can_fuse", lambda *_: False)
    assert_same_regions(next(tiny_detector().extract(IMAGES[:1])), alone[0])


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
    assert set(res5.sizes[:-1]) == {256} and res5.sizes[-1] in (128, 256)


def test_out_of_memory_halves_the_chunk_and_goes_on(alone):
    detector = tiny_detector()
    res5 = as_on_a_gpu(detector, capacity=100)
    for found, expected in zip(detector.extract(IMAGES), alone, strict=True):
        assert_same_regions(found, expected)
    assert set(res5.sizes) == {64}


def test_out_of_memory_in_the_backbone_halves_the_group(alone):
    detector = tiny_detector()
    as_on_a_gpu(detector)
    scan = detector.network.scan

    def scan_one(images, scales):
        if len(images) > 1:
            raise torch.OutOfMemoryError
        return scan(images, scales)

    detector.network.scan = scan_one
    for found, expected in zip(detector.extract(IMAGES), alone, strict=True):
        assert_same_regions(found, expected)


def test_no_memory_at_all_is_an_error_not_a_bad_image():
    detector = tiny_detector()
    as_on_a_gpu(detector, capacity=0)
    with pytest.raises(VqaPrepError, match="no memory left"):
        list(detector.extract(IMAGES))


def test_a_failing_disk_is_an_error_not_a_bad_image():
    def read():
        raise OSError("stale file handle")

    with pytest.raises(OSError, match="stale"):
        list(tiny_detector().extract([ImageInput(1, "a.png", read)]))


def test_images_are_read_only_a_bounded_way_ahead():
    supply = iter(IMAGES * 100)
    next(tiny_detector().extract(supply))
    assert len(list(supply)) >= 297


@pytest.mark.parametrize(("precision", "error"), [("float16", 5e-3), ("bfloat16", 4e-2)])
def test_half_precision_keeps_boxes_scores_and_the_mean_in_float32(precision, error, tmp_path):
    detector = tiny_detector(precision=precision, proposals=20)
    (found,) = detector.extract(IMAGES[:1])
    scores = found.object_scores, found.attribute_scores
    rois = detector.propose(IMAGES[0]).boxes * (192 / 150)
    for values in (found.features, *scores, rois):
        assert values.dtype == np.float32
        rounded = torch.tensor(values).to(getattr(torch, precision)).float().numpy()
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
    weights = tiny_weights()  # the same function, through activations that float16 cannot hold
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


def test_choosing_a_gpu_turns_tf32_and_autotuning_off(monkeypatch):
    for name, value in {"is_available": True, "device_count": 1, "set_device": None}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    cudnn.allow_tf32 = cudnn.benchmark = matmul.allow_tf32 = True
    assert devices.choose_device("auto") == torch.device("cuda", 0)
    assert not (cudnn.allow_tf32 or cudnn.benchmark or matmul.allow_tf32)


def test_asking_for_a_missing_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(VqaPrepError, match="finds 0 CUDA GPUs"):
        devices.choose_device("cuda")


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
