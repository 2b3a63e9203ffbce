"""The Triton path: on the GPU if there is one, and otherwise under Triton's interpreter."""

import subprocess
import sys
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional

pytest.importorskip("triton")

from tests.regions import oracle
from tests.regions.interpreted import interpreted_kernels, only_path
from tests.regions.tiny import (
    CHANNELS,
    as_input,
    picture,
    plain_res5,
    tiny_detector,
    tiny_layers,
    tiny_weights,
)
from tests.support import ROOT
from vqa_prep.regions.backends.butd import architecture, kernels, proposals
from vqa_prep.regions.backends.butd.network import Network, Scan
from vqa_prep.regions.backends.butd.pooling import name_windows
from vqa_prep.regions.backends.butd.tiles import Tile
from vqa_prep.regions.backends.butd.triton_layers import Halves, Rows, TritonLayers
from vqa_prep.regions.backends.butd.weights import Layer
from vqa_prep.regions.runtime.compute_paths import FUSED, PLAIN_MIXED, REFERENCE
from vqa_prep.regions.runtime.cuda_streams import Streams

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
SHAPES = st.lists(st.tuples(st.integers(1, 12), st.integers(1, 12)), min_size=1, max_size=3)


def tiles_like(*tile):
    return nullcontext() if DEVICE.type == "cuda" else interpreted_kernels(*tile)


@pytest.fixture(autouse=True, scope="module")
def quick_tiles():
    with tiles_like():
        yield


def one_layer(weight, split):
    return TritonLayers({"conv": Layer(weight, torch.zeros(len(weight)))}, DEVICE, split)


def as_batch(layers, maps):
    rows = torch.cat([each.flatten(1).T for each in maps]).to(DEVICE)
    shapes = [tuple(each.shape[1:]) for each in maps]
    return Rows(layers._halves(rows.contiguous()), rows.shape[1], shapes)


def error(found, expected):
    return oracle.relative_error(found.cpu().numpy(), expected.numpy())


@settings(max_examples=15)
@given(SHAPES, st.sampled_from([(1, 1), (1, 2), (3, 1)]), st.booleans(), st.booleans())
def test_a_split_convolution_of_mixed_shapes_has_float32s_accuracy(
    shapes, geometry, residual, third_sum
):
    (kernel, stride), random = geometry, torch.Generator().manual_seed(0)
    weight = torch.randn(128, 64, kernel, kernel, generator=random) / 99
    layer = Layer(weight, torch.arange(128) / 999)
    maps = [torch.randn(64, *shape, generator=random) for shape in shapes]
    weight, bias = (part.double() for part in layer)
    sums = [functional.conv2d(x.double(), weight, bias, stride, kernel // 2) for x in maps]
    adds = [torch.randn(x.shape, generator=random) * residual for x in sums]
    expected = torch.cat([(x + add).flatten(1).T for x, add in zip(sums, adds, strict=True)])

    layers = TritonLayers({"conv": layer}, DEVICE, split=True)
    add = as_batch(layers, adds) if residual else None
    tile = Tile(64, 64, 32, 4, 3, third_sum)  # several tiles each way, as on a GPU
    with tiles_like(lambda *_: [tile]):
        found = layers.conv("conv", as_batch(layers, maps), stride=stride, relu=residual, add=add)
    assert layers.shapes(found) == [tuple(x.shape[1:]) for x in sums]
    assert error(layers.rows(found), expected.relu() if residual else expected) < 5e-6


@pytest.mark.parametrize("sizes", [[(8, 8), (9, 15)], [(14, 11), (12, 21), (13, 10)]])
def test_the_stem_equals_torchs_at_odd_and_even_sizes(sizes):
    random, stem = torch.Generator().manual_seed(0), tiny_layers()["stem"]
    images = [100 * torch.randn(*size, 3, generator=random) for size in sizes]
    layers = TritonLayers({"stem": stem}, DEVICE, split=True)
    found = layers.rows(architecture.stem(layers, next(layers.load(images))))
    maps = [functional.conv2d(image.permute(2, 0, 1), *stem, 2, 3).relu() for image in images]
    pooled = [functional.max_pool2d(each, 3, 2, ceil_mode=True) for each in maps]
    assert error(found, torch.cat([each.flatten(1).T for each in pooled])) < 5e-6


@torch.inference_mode()
def test_res5_equals_dilated_convolutions_on_pooled_rois():
    random = torch.Generator().manual_seed(0)
    res4 = torch.randn(1, CHANNELS, 20, 30, generator=random)
    # Some reach past the map's edge, where windows are empty; 160 grids make two blocks.
    rois = (470 * torch.rand(40, 2, 2, generator=random)).sort(dim=1).values.view(-1, 4)
    network = Network(tiny_weights(), DEVICE, Streams(DEVICE), FUSED)
    scan = Scan(res4[0].flatten(1).T.contiguous().to(DEVICE), None, [(20, 30)], None)
    found = network.describe(scan, network.locate(scan, [rois.to(DEVICE)]), 512).mean(dim=1)
    expected = plain_res5(tiny_layers(), res4, rois).numpy()
    assert oracle.relative_error(found.cpu().numpy(), expected, axis=1).max() < 1e-3


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("split", [True, False])
def test_relu_and_pooling_pass_nan_on(split):
    layers, x = one_layer(-torch.ones(64, 64, 1, 1), split), torch.ones(64, 5, 5)
    x[0, 0, 1] = torch.nan
    found = layers.rows(layers.max_pool(layers.conv("conv", as_batch(layers, [x]))))
    assert found[:, 0].isnan().tolist() == [True, False, False, False]


def test_rows_past_two_billion_values_are_reached():
    far = 2**31 // 64 + 5
    rows = torch.empty(far + 1, 64, dtype=torch.float16, device=DEVICE)  # 4 GB, nearly untouched
    rows[far] = 3
    layers = one_layer(torch.ones(64, 64, 3, 3), split=False)
    window = name_windows(*torch.tensor([[far], [1], [1], [1]], device=DEVICE))
    assert layers._pool(Halves(rows, None), window).high.unique().tolist() == [3]
    places = torch.full((architecture.GRID_BLOCK, 49), far, device=DEVICE)
    grids = layers.conv("conv", layers.spread(Rows(Halves(rows, None), 64, None), places))
    assert layers.rows(grids).unique().tolist() == [3 * 64 * taps for taps in (4, 6, 9)]


@settings(max_examples=15)
@given(st.lists(st.tuples(*[st.integers(7, 10)] * 4), min_size=1, max_size=30), st.integers(1, 9))
def test_the_nms_kernel_equals_the_hosts(corners, limit):
    boxes = torch.tensor([[10, 10, 9, 9], [10, 10, 9, 6], *corners]).float()  # IoU 0.7 first
    boxes[:, :2] -= 10
    boxes, logits = torch.stack([boxes, boxes.flip(0)]), torch.zeros(2, len(boxes))
    logits[1, len(corners) // 2 :] = -torch.inf
    found = TritonLayers({}, DEVICE, True).suppress(boxes.to(DEVICE), logits.to(DEVICE), limit)
    expected = [proposals.suppress(*image, limit) for image in zip(boxes, logits, strict=True)]
    assert [keep.tolist() for keep in found] == [keep.tolist() for keep in expected]


def test_images_of_several_shapes_in_one_batch_equal_the_plain_path():
    sizes = (200, 150), (120, 260), (333, 250), (97, 97)
    images = [as_input(picture(width, height, width)) for width, height in sizes]
    options = {"size": 97, "proposals": 40}
    with only_path(FUSED):
        detector = tiny_detector(device=DEVICE, precision="mixed", **options)
    detector.group_size = len(images)
    plain = tiny_detector(**options).extract(images)
    for found, expected in zip(detector.extract(images), plain, strict=True):
        same = (abs(found.boxes[:, None] - expected.boxes) < 1e-2).all(axis=2)
        here, there = np.nonzero(same)
        assert len(here) == len(found.boxes) == len(expected.boxes) > 10
        assert oracle.relative_error(found.features[here], expected.features[there], 1).max() < 2e-3
        np.testing.assert_array_equal(found.object_ids[here], expected.object_ids[there])
    assert detector.ran()["kernels"] == "triton"
    assert "overflows_redone_in" not in detector.ran()


@pytest.mark.skipif(torch.version.cuda is None, reason="needs a CUDA build of torch")
@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="torch would try the absent cuda:1")
@pytest.mark.parametrize("path", [FUSED, PLAIN_MIXED, REFERENCE], ids=str)
def test_no_tensor_is_on_the_wrong_gpu(path):
    """Fake tensors have a device and a shape but no values, so they need no GPU."""
    second, devices, weights = torch.device("cuda:1"), set(), tiny_weights()

    class Launcher:
        def __getitem__(self, _):
            return lambda *given, **_: devices.update(x.device for x in given if torch.is_tensor(x))

    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        interpreted_kernels(),
        patch.multiple(kernels, convolve=Launcher(), pool=Launcher()),
    ):
        network = Network(weights, second, None, path)
        scan = network.scan([torch.zeros(64, 80, 3), torch.zeros(70, 50, 3)])
        found = proposals.candidates(scan.outputs, network.anchors, scan.shapes, scan.sizes, [1, 2])
        devices.add(found[0].device)
        if path == FUSED:
            windows, places = (torch.zeros(n, device=second).long() for n in (9, (128, 49)))
            devices.add(architecture.res5(network.res5, scan.cells, windows, places).device)
    assert devices == {second}


@pytest.mark.parametrize("generation", ["75", "80", "90"])
def test_every_kernel_compiles_without_spills(generation):
    command = [sys.executable, ROOT / "scripts" / "check_kernels.py", generation]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "convolve add mean" in done.stdout


def test_a_kernel_that_compiles_to_a_full_wait_in_its_loop_is_refused():
    code = """
from scripts import check_kernels
from vqa_prep.regions.backends.butd import tiles
tiles.candidates = lambda *_: [tiles.Tile(64, 64, 32, 4, 3, third_sum=False)]
check_kernels.main()
"""
    done = subprocess.run(
        [sys.executable, "-c", code, "90"], capture_output=True, text=True, cwd=ROOT
    )
    waiting = [line for line in done.stdout.splitlines() if "waits for all" in line]
    assert done.returncode == 1 and waiting
    assert all("convolve split" in line for line in waiting)
