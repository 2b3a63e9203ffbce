"""Turn the proposal network's outputs into boxes. As in Caffe, a side counts both end pixels."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vqa_prep.regions.backends.butd.architecture import Shape
from vqa_prep.regions.backends.butd.pooling import STRIDE
from vqa_prep.regions.backends.butd.tables import cell_places
from vqa_prep.regions.runtime.devices import to_device

MIN_SIDE = 16  # of a proposal, in the original image's pixels
BEFORE_NMS = 6000
AFTER_NMS = 300
NMS_IOU = np.float32(0.7)


def candidates(
    outputs: Tensor, anchors: Tensor, shapes: list[Shape], sizes: list[Shape], scales: list[float]
) -> tuple[Tensor, Tensor]:
    """Return each image's best boxes [B, K, 4] in resized pixels, and their logits [B, K].

    `outputs` [N, 12, 5] has the cells of maps of these `shapes`, from images of these `sizes`.
    """
    image, y, x = cell_places(shapes, outputs.device)
    boxes = decode_boxes(outputs[..., 1:], torch.stack([x, y], dim=1), anchors)
    boxes = clip_boxes(boxes, to_device(sizes, outputs.device)[image, None])
    counts = [len(anchors) * rows * columns for rows, columns in shapes]
    # The maps differ in size. Padding has a logit of -inf, and so is never proposed.
    return best_candidates(
        pad_sequence(list(boxes.flatten(0, 1).split(counts)), batch_first=True),
        pad_sequence(list(outputs[..., 0].flatten().split(counts)), True, -torch.inf),
        to_device([[[MIN_SIDE * scale]] for scale in scales], outputs.device),
    )


def decode_boxes(deltas: Tensor, cells: Tensor, anchors: Tensor) -> Tensor:
    """Apply deltas [N, 12, 4] to the anchors (see `weights`) of cells [N, 2], given as x and y."""
    sizes = anchors[:, 2:]
    centres = deltas[..., :2] * sizes + (STRIDE * cells[:, None] + anchors[:, :2])
    halves = 0.5 * deltas[..., 2:].exp() * sizes
    return torch.cat([centres - halves, centres + halves], dim=-1)


def clip_boxes(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Clip boxes [..., 4] to resized images whose `sizes` [..., 2] are height and width."""
    return torch.minimum(boxes.clamp(min=0), (sizes.flip(-1) - 1).tile(2))


def best_candidates(boxes: Tensor, logits: Tensor, min_side: Tensor) -> tuple[Tensor, Tensor]:
    """Return the best of boxes [..., K, 4] with their logits, sorted; ties keep the anchors' order.

    Boxes that are too small come last with a logit of -inf, which keeps the shapes fixed.
    """
    large = (boxes[..., 2:] - boxes[..., :2] + 1 >= min_side).all(dim=-1)
    logits, order = logits.masked_fill(~large, -torch.inf).sort(descending=True, stable=True)
    return boxes.take_along_dim(order[..., :BEFORE_NMS, None], dim=-2), logits[..., :BEFORE_NMS]


def exclusive(boxes: Tensor) -> Tensor:
    """Add 1 to x2 and y2, so that a box's width is x2 - x1 and its height y2 - y1."""
    return torch.cat([boxes[..., :2], boxes[..., 2:] + 1], dim=-1)


def suppress(boxes: Tensor, logits: Tensor, limit: int) -> Tensor:
    """Apply NMS to one image's candidate boxes, and return the rows that become proposals."""
    keep = (device_nms if boxes.is_cuda else host_nms)(exclusive(boxes), limit)
    return keep[logits[keep] > -torch.inf]


def host_nms(boxes: Tensor, limit: int) -> Tensor:
    """Return the rows that greedy NMS keeps of sorted boxes, computed in numpy.

    This spares a CPU worker the import of torchvision, which takes 160 MB and two seconds.
    """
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
    """Return the same rows as `host_nms`, with torchvision's kernel."""
    from torchvision.ops import nms

    # torchvision suppresses above its threshold, and Caffe at it too, so use the next float down.
    threshold = float(np.nextafter(NMS_IOU, np.float32(0)))
    ranks = torch.arange(len(boxes), 0, -1, device=boxes.device, dtype=boxes.dtype)
    # Greedy NMS never looks ahead, so the best boxes alone often settle it, at far less cost.
    for count in (5 * limit, len(boxes)):
        keep = nms(boxes[:count], ranks[:count], threshold)[:limit]
        if len(keep) == limit:
            break
    return keep
