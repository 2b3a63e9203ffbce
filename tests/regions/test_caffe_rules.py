"""One test for each way in which a port can silently stop being the original network."""

import base64

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import roi_pool

from tests.regions.tiny import (
    CHANNELS,
    CPU,
    as_input,
    picture,
    tiny_detector,
    tiny_layers,
    tiny_weights,
)
from vqa_prep.regions.backends.butd import architecture, proposals
from vqa_prep.regions.backends.butd.pooling import pool_windows, roi_grids
from vqa_prep.regions.backends.butd.resize import MEAN_BGR, network_input
from vqa_prep.regions.backends.butd.torch_layers import TorchLayers
from vqa_prep.regions.backends.butd.weights import Layer, caffe_anchors
from vqa_prep.regions.backends.selection import choose_boxes, select_boxes, surviving_confidences
from vqa_prep.regions.runtime.compute_paths import REFERENCE


def grey(values):
    return np.repeat(np.array(values, np.uint8)[..., None], 3, axis=2)


def levels(pixels, short_side):
    return network_input(pixels, short_side)[0][..., 0] + np.float32(MEAN_BGR[0])


def test_input_is_bgr_less_caffes_mean_and_not_divided():
    image, _ = network_input(np.full((10, 10, 3), (255, 100, 0), np.uint8), 10)
    np.testing.assert_allclose(image[3, 3], [-102.9801, -15.9465, 132.2283], atol=1e-4)


def test_resizing_is_in_float_not_uint8():
    row = levels(grey([[0, 1, 1, 1]] * 4), 8)[0]
    np.testing.assert_allclose(row[:4], [0, 0.25, 0.75, 1], atol=1e-4)


def test_shrinking_does_not_antialias():
    stripes = grey([[0, 240, 0] * 8] * 24)  # a third of the size samples the bright columns only
    np.testing.assert_allclose(levels(stripes, 8), 240, atol=1e-3)


def test_both_axes_are_sampled_by_the_scale_not_by_the_rounded_size():
    ramp = grey(np.tile(np.arange(500) % 2 * 255, (333, 1)))
    source = (np.arange(901) + 0.5) / (600 / 333) - 0.5
    expected = np.interp(source, np.arange(500), ramp[0, :, 0])
    np.testing.assert_allclose(levels(ramp, 600)[0], expected, atol=0.02)


@pytest.mark.parametrize(
    ("size", "resized"),
    [((333, 500), (600, 901)), ((360, 640), (562, 1000)), ((640, 480), (800, 600))],
)
def test_sizes_round_halves_to_even_and_the_long_side_is_capped(size, resized):
    assert network_input(np.zeros((*size, 3), np.uint8))[0].shape[:2] == resized


@pytest.mark.parametrize(
    ("name", "size_columns"),
    [("train2014_obj36.tsv", (2, 1)), ("trainval_resnet101_faster_rcnn_genome_36.tsv", (1, 2))],
)
def test_resizing_and_clipping_give_the_published_largest_coordinates(shared, name, size_columns):
    rows = (shared / "bottom_up" / name).read_text().splitlines()
    assert len(rows) == 7
    for row in (line.split("\t") for line in rows):
        width, height = (int(row[column]) for column in size_columns)
        published = np.frombuffer(base64.b64decode(row[-2]), np.float32).reshape(-1, 4)
        image, scale = network_input(np.zeros((height, width, 3), np.uint8))
        size = torch.tensor(image.shape[:2])
        whole = proposals.clip_boxes(torch.tensor([[0, 0, 1e6, 1e6]]), size) / scale
        np.testing.assert_allclose(whole[0, 2:], published[:, 2:].max(axis=0), atol=1e-3)


def test_stride_is_in_the_first_1x1_so_odd_positions_are_never_seen():
    layers = TorchLayers(tiny_weights().starting_with(("res3",)), CPU, torch.float32)
    x = torch.rand(1, CHANNELS, 8, 8).contiguous(memory_format=torch.channels_last)
    changed = x.clone()
    changed[:, :, 1::2] += 5
    assert torch.equal(*(architecture.bottleneck(layers, "res3.0", each) for each in (x, changed)))


def test_stem_pool_has_no_padding_and_rounds_up():
    centre = torch.zeros(CHANNELS, 3, 7, 7)
    centre[:, 0, 3, 3] = 1
    layers = TorchLayers({"stem": Layer(centre, torch.zeros(CHANNELS))}, CPU, torch.float32)
    image = torch.arange(12.0).view(1, 12, 1).expand(12, 12, 3).contiguous()
    # The convolution leaves 0 2 4 6 8 10. Padding by 1 would pool that to 2 6 10.
    assert architecture.stem(layers, *layers.load([image]))[0, 0, 0].tolist() == [4, 8, 10]


def test_anchors_have_caffes_order_and_centre():
    cells = torch.tensor([(x, y) for y in range(2) for x in range(3)])
    boxes = proposals.decode_boxes(torch.zeros(6, 12, 4), cells, caffe_anchors())
    corners = (boxes - torch.tensor([0, 0, 1, 1])).view(2, 3, 12, 4)  # decoding has no -1
    assert corners[0, 0, 0].tolist() == [-38, -16, 53, 31]
    assert corners[0, 0, 6].tolist() == [-120, -120, 135, 135]
    assert corners[0, 0, 11].tolist() == [-168, -344, 183, 359]
    assert corners[1, 2, 4].tolist() == [-24 + 32, -24 + 16, 39 + 32, 39 + 16]


def test_huge_deltas_are_not_clamped_and_clip_to_the_image():
    deltas = torch.tensor([0, 0, 5.0, 200.0]).expand(1, 12, 4)
    (boxes,) = proposals.decode_boxes(deltas, torch.zeros(1, 2), caffe_anchors())
    assert boxes[4, 2] == pytest.approx(8 + 32 * np.exp(5))
    assert proposals.clip_boxes(boxes, torch.tensor([600, 800]))[4].tolist() == [0, 0, 799, 599]


def test_label_ids_drop_background_and_scores_are_not_renormalised():
    weights = tiny_layers()
    for name, shares in {"classes": {0: 0.6, 3: 0.3}, "attributes": {0: 0.7, 5: 0.2}}.items():
        weight, bias = weights[name]
        bias.fill_(0.1 / (len(bias) - 2))[list(shares)] = torch.tensor(list(shares.values()))
        weights[name] = Layer(0 * weight, bias.log())
    (regions,) = tiny_detector(weights).extract([as_input(picture(200, 150))])
    assert (regions.object_ids[0], regions.attribute_ids[0]) == (2, 4)
    assert (regions.object_scores[0], regions.attribute_scores[0]) == pytest.approx((0.3, 0.2))


def test_proposal_nms_counts_both_end_pixels_and_suppresses_at_the_threshold():
    # Against the first, the second has IoU 70/100 (6/9 without +1), the third 60/100.
    boxes = torch.tensor([[0, 0, 9, 9], [0, 0, 9, 6], [0, 0, 5, 9.0]])
    assert proposals.suppress(boxes, torch.tensor([3, 2, 1.0]), 300).tolist() == [0, 2]


@given(st.lists(st.tuples(*[st.integers(7, 10)] * 4), min_size=1, max_size=40), st.integers(1, 9))
def test_a_gpus_nms_equals_a_cpus(corners, limit):
    boxes = torch.tensor([[10, 10, 10, 10], [10, 10, 10, 7], *corners]).float()  # IoU 0.7 first
    boxes[:, :2] -= 10
    assert torch.equal(proposals.device_nms(boxes, limit), proposals.host_nms(boxes, limit))


def test_class_nms_counts_both_end_pixels_and_suppresses_at_the_threshold():
    boxes = torch.tensor([[0, 0, 9, 9], [0, 0, 9, 2], [0, 0, 1, 9.0]])  # IoU 0.3 and 0.2
    (confidence,) = surviving_confidences([boxes], [torch.tensor([[0.9], [0.8], [0.7]])], 3)
    assert confidence.tolist() == pytest.approx([0.9, 0, 0.7])


def test_class_nms_is_as_exact_in_the_last_class_as_in_the_first():
    # IoU 0.2999. Shifting each class's boxes apart, as batched_nms does, would round it up.
    boxes = torch.tensor([[0, 0, 999, 999], [0, 0, 999, 298.94]])
    scores = torch.zeros(2, 1600)
    scores[:, -1] = torch.tensor([0.9, 0.8])
    assert surviving_confidences([boxes], [scores], 2)[0].tolist() == pytest.approx([0.9, 0.8])


def test_small_boxes_leave_before_the_best_6000_are_taken():
    boxes = torch.tensor([[0, 0, 14.0, 99]] * 6000 + [[0, 0, 15.0, 15]])
    best = proposals.best_candidates(boxes, -torch.arange(6001.0), torch.tensor(16.0))
    assert best[0][proposals.suppress(*best, 300)].tolist() == [[0, 0, 15, 15]]


def test_only_the_best_6000_reach_nms():
    boxes = torch.tensor([[0, 0, 99.0, 99]] * 6000 + [[200, 200, 299.0, 299]])
    best = proposals.best_candidates(boxes, -torch.arange(6001.0), torch.tensor(16.0))
    assert len(proposals.suppress(*best, 300)) == 1


def test_class_nms_is_in_original_pixels():
    detector = tiny_detector(size=200)
    # Enlarged ten times, the first two have IoU 21/91 = 0.23; in the image's own pixels, 3/10.
    rois = torch.tensor([[0, 0, 90.0, 90], [0, 0, 90, 20], [150, 150, 190, 190]])
    network = detector.networks[REFERENCE]
    network.propose = lambda *_: [(rois, None)]
    network.classify = lambda _: torch.tensor([[0.1, 0.9, 0], [0.2, 0.8, 0], [0.3, 0.7, 0]])
    (regions,) = detector.extract([as_input(picture(20, 20))])
    assert regions.object_scores.tolist() == pytest.approx(
        [0.9, 0.7, 0.8]
    )  # the suppressed is last


def test_rows_stay_in_proposal_order_unless_the_count_had_to_change():
    confidence = torch.tensor([0.3, 0.1, 0.9, 0.2, 0.15])
    assert choose_boxes(confidence, 2, 4).tolist() == [0, 2, 3]
    assert choose_boxes(confidence, 3, 3).tolist() == [0, 2, 3]
    assert choose_boxes(confidence, 4, 5).tolist() == [2, 0, 3, 4]
    assert choose_boxes(confidence, 1, 2).tolist() == [2, 0]
    assert choose_boxes(confidence, 2, 2).tolist() == [2, 0]


def test_boxes_are_unregressed_float32_proposals():
    detector, image = tiny_detector(), as_input(picture(211, 157))
    (regions,) = detector.extract([image])
    proposed = {tuple(box) for box in detector.propose(image).boxes.tolist()}
    assert {tuple(box) for box in regions.boxes.tolist()} <= proposed
    assert regions.boxes.dtype == regions.features.dtype == np.float32


def test_ties_go_to_the_lower_index():
    boxes = torch.tensor([[0, 0, 20, 20], [1, 1, 20, 20], [50, 50, 70, 70], [90, 90, 110, 110.0]])
    assert select_boxes([boxes], [torch.full((4, 1), 0.5)], 2, 2)[0].tolist() == [0, 2]
    best = proposals.best_candidates(boxes, torch.zeros(4), torch.tensor(16.0))
    assert best[0][proposals.suppress(*best, 300)].tolist() == boxes[[0, 2, 3]].tolist()


def pooled(res4, rois):
    """Put the four grids of each RoI together again, as [R, C, 14, 14]."""
    _, channels, rows, columns = res4.shape
    grids = roi_grids(rois, torch.tensor([[0, rows, columns]] * len(rois)))
    out = torch.full((grids.numel(), channels), torch.nan)
    values = pool_windows(res4[0].flatten(1).T.contiguous(), grids.flatten(), out)
    return (
        values.view(-1, 2, 2, 7, 7, channels)
        .permute(0, 5, 3, 1, 4, 2)
        .reshape(-1, channels, 14, 14)
    )


def test_roi_corners_round_half_up_and_bins_take_the_maximum():
    res4 = torch.arange(8.0).expand(1, 1, 8, 8)
    # 8/16 and 40/16 go to cells 1 and 3, where rounding to even would give 0 and 2.
    row = pooled(res4, torch.tensor([[8, 0, 40, 100.0]]))[0, 0, 0]
    assert row.tolist() == [1] * 4 + [2] * 5 + [3] * 5


def test_bin_edges_are_float32s_at_every_length():
    res4 = torch.randn(1, 3, 66, 66, generator=torch.Generator().manual_seed(0))
    rois = torch.tensor([[0, 0, 16.0 * n, 16.0 * n] for n in range(70)])  # 31, 57 and 62 differ
    assert torch.equal(pooled(res4, rois), roi_pool(res4, [rois], 14, 1 / 16))


@given(st.lists(st.tuples(*[st.integers(0, 200)] * 4), min_size=1, max_size=5))
def test_pooling_equals_torchvisions_even_past_the_edge_of_the_map(corners):
    res4 = torch.randn(1, 2, 19, 23, generator=torch.Generator().manual_seed(1))
    rois = 2 * torch.tensor(corners).float().view(-1, 2, 2).sort(dim=1).values.view(-1, 4)
    assert torch.equal(pooled(res4, rois), roi_pool(res4, [rois], 14, 1 / 16))


def slow_selection(boxes, scores, fewest, most):
    """Step 14 of the original, one class and one pair of boxes at a time."""

    def area(x1, y1, x2, y2):
        return max(x2 - x1 + 1, 0) * max(y2 - y1 + 1, 0)

    def overlap(a, b):
        shared = area(*np.maximum(a, b)[:2], *np.minimum(a, b)[2:])
        return shared / (area(*a) + area(*b) - shared)

    confidence = np.zeros(len(boxes), np.float32)
    for column in scores.T:
        kept = []
        for row in np.argsort(-column, kind="stable"):
            if all(overlap(boxes[row], boxes[other]) < 0.3 for other in kept):
                kept.append(row)
        confidence[kept] = np.maximum(confidence[kept], column[kept])
    confident = np.flatnonzero(confidence >= 0.2)
    if fewest <= len(confident) <= most:
        return confident.tolist()
    return np.argsort(-confidence, kind="stable")[: np.clip(len(confident), fewest, most)].tolist()


@given(st.integers(0, 10**6), st.sampled_from([(1, 1), (6, 6), (3, 8), (20, 20)]), st.floats(0, 3))
def test_selection_of_several_images_equals_the_slow_loop(seed, limits, sharpness):
    generator = torch.Generator().manual_seed(seed)
    boxes, scores = [], []
    for count in (18, 0, 5):
        corner, size = torch.randint(1, 40, (2, count, 2), generator=generator).float()
        boxes.append(torch.cat([corner, corner + size], dim=1))
        scores.append((sharpness * torch.randn(count, 9, generator=generator)).softmax(dim=1))
    for keep, *image in zip(select_boxes(boxes, scores, *limits), boxes, scores, strict=True):
        assert keep.tolist() == slow_selection(*(each.numpy() for each in image), *limits)
