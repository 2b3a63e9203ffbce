"""Choose which boxes to keep, on the device and for several images at once.

The rule is that of Anderson's bottom-up attention: run NMS for each class, give each box its best
surviving score, and keep the most confident boxes.
"""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

MIN_CONFIDENCE = 0.2
CLASS_NMS_IOU = 0.3


def select_boxes(
    boxes: list[Tensor], scores: list[Tensor], fewest: int, most: int, offset: float = 1.0
) -> list[Tensor]:
    """Return the rows to keep of each image's boxes [R, 4] and class scores [R, C]."""
    confidences = surviving_confidences(boxes, scores, fewest, offset)
    return [choose_boxes(confidence, fewest, most) for confidence in confidences]


def choose_boxes(confidence: Tensor, fewest: int, most: int) -> Tensor:
    """Return the rows of the boxes whose confidence is at least MIN_CONFIDENCE, in their order.

    If there are too few or too many of those, return the `fewest` or `most` best, best first.
    """
    if fewest < most:
        confident = (confidence >= MIN_CONFIDENCE).nonzero()[:, 0]
        if fewest <= len(confident) <= most:
            return confident
        count = fewest if len(confident) < fewest else most
        return confidence.argsort(descending=True, stable=True)[:count]
    # This is the same rule, written so that the host need not wait for a count from the device.
    best = confidence.argsort(descending=True, stable=True)[:most]
    return torch.where((confidence >= MIN_CONFIDENCE).sum() == most, best.sort().values, best)


def surviving_confidences(
    boxes: list[Tensor], scores: list[Tensor], fewest: int, offset: float = 1.0
) -> list[Tensor]:
    """Return each box's best score among the classes where it survives NMS.

    Every class of every image takes one greedy step at a time, over one overlap matrix an image.
    The steps end when no score is left that `choose_boxes` could want, so confidences below both
    MIN_CONFIDENCE and the `fewest` best ones may be too low. Ties go to the lower row.
    """
    alive = pad_sequence(scores, batch_first=True).transpose(1, 2).contiguous()  # [G, C, R]
    suppresses = overlaps(pad_sequence(boxes, batch_first=True), offset) >= CLASS_NMS_IOU
    images, _, rows = alive.shape
    suppresses |= torch.eye(rows, dtype=torch.bool, device=alive.device)
    image = torch.arange(images, device=alive.device)[:, None]
    confidence = alive.new_zeros(images, rows)
    while True:
        best, row = alive.max(dim=2)  # [G, C]
        confidence.scatter_reduce_(1, row, best, "amax")
        needed = confidence.topk(min(fewest, rows)).values[:, -1:].clamp(max=MIN_CONFIDENCE)
        open_classes = ((best >= needed) & (best > 0)).any(dim=0).nonzero()[:, 0]
        if not len(open_classes):
            return [confidence[index, : len(each)] for index, each in enumerate(boxes)]
        alive = alive[:, open_classes].masked_fill_(suppresses[image, row[:, open_classes]], 0)


def overlaps(boxes: Tensor, offset: float) -> Tensor:
    """Return IoU [..., R, R]. Caffe counts both end pixels of a side, which is an `offset` of 1."""
    a, b = boxes.unsqueeze(-2), boxes.unsqueeze(-3)
    sides = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2]) + offset
    sides = sides.clamp_(min=0)
    shared = sides[..., 0] * sides[..., 1]
    area = (boxes[..., 2] - boxes[..., 0] + offset) * (boxes[..., 3] - boxes[..., 1] + offset)
    return shared / (area.unsqueeze(-1) + area.unsqueeze(-2) - shared)
