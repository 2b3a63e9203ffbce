"""From the proposal network's outputs to boxes, by Caffe's rules: sides count both end pixels."""

import numpy as np
import torch
from torch import Tensor

STRIDE = 16  # resized pixels per cell of res4
MIN_SIDE = 16  # of a proposal, in the original image's pixels
BEFORE_NMS = 6000
AFTER_NMS = 300
NMS_IOU = np.float32(0.7)


def anchor_sizes() -> Tensor:
    """Return the width and height [12, 2] of the anchors: four scales within each ratio."""
    shapes = ((23, 12), (16, 16), (11, 22))
    return torch.tensor([(w * n, h * n) for w, h in shapes for n in (4, 8, 16, 32)]).float()


def decode_boxes(deltas: Tensor, sizes: Tensor) -> Tensor:
    """Apply deltas [rows, columns, 12, 4] to the anchors. Return boxes [rows * columns * 12, 4]."""
    rows, columns = (torch.arange(count, device=deltas.device) for count in deltas.shape[:2])
    cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1)
    centres = deltas[..., :2] * sizes + (STRIDE * cells + STRIDE // 2)[:, :, None]
    halves = 0.5 * deltas[..., 2:].exp() * sizes
    return torch.cat([centres - halves, centres + halves], dim=-1).view(-1, 4)


def clip_boxes(boxes: Tensor, width: int, height: int) -> Tensor:
    """Clip to a resized image, in place."""
    boxes[:, 0::2].clamp_(0, width - 1)
    boxes[:, 1::2].clamp_(0, height - 1)
    return boxes


def best_candidates(boxes: Tensor, logits: Tensor, min_side: Tensor) -> tuple[Tensor, Tensor]:
    """Return the best boxes and their logits, best first, with ties in anchor order.

    Boxes that are too small come last with a logit of -inf, which keeps the shapes fixed.
    """
    large = (boxes[:, 2:] - boxes[:, :2] + 1 >= min_side).all(dim=1)
    logits, order = logits.masked_fill(~large, -torch.inf).sort(descending=True, stable=True)
    return boxes[order[:BEFORE_NMS]], logits[:BEFORE_NMS]


def suppress(boxes: Tensor, logits: Tensor, limit: int) -> Tensor:
    """Return the rows of `best_candidates` that become proposals."""
    exclusive = torch.cat([boxes[:, :2], boxes[:, 2:] + 1], dim=1)
    keep = (device_nms if boxes.is_cuda else host_nms)(exclusive, limit)
    return keep[logits[keep] > -torch.inf]


def host_nms(boxes: Tensor, limit: int) -> Tensor:
    """Greedy NMS of sorted boxes. It spares a CPU worker torchvision's 160 MB and two seconds."""
    x1, y1, x2, y2 = boxes.T.contiguous().numpy()
    areas = (x2 - x1) * (y2 - y1)
    alive = np.ones(len(areas), bool)
    keep: list[int] = []
    while len(keep) < limit and alive.any():
        best = int(alive.argmax())
        keep.append(best)
        width = (np.minimum(x2, x2[best]) - np.maximum(x1, x1[best])).clip(0)
        shared = width * (np.minimum(y2, y2[best]) - np.maximum(y1, y1[best])).clip(0)
        alive &= shared / (areas + areas[best] - shared) < NMS_IOU
        alive[best] = False
    return torch.tensor(keep, dtype=torch.long)


def device_nms(boxes: Tensor, limit: int) -> Tensor:
    """The same, in torchvision's kernel, which suppresses above its threshold and not at it."""
    from torchvision.ops import nms

    threshold = float(np.nextafter(NMS_IOU, np.float32(0)))
    ranks = torch.arange(len(boxes), 0, -1, device=boxes.device, dtype=boxes.dtype)
    # Greedy NMS never looks ahead, so the best boxes alone often settle it, at far less cost.
    for count in (5 * limit, len(boxes)):
        keep = nms(boxes[:count], ranks[:count], threshold)[:limit]
        if len(keep) == limit:
            break
    return keep
