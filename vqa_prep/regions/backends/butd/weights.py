"""Check a checkpoint of the bottom-up network, and convert it to one common form.

The checkpoint may come from the Hugging Face hub, airsplay/py-bottom-up-attention or
MILVLG/bottom-up-attention.pytorch. The common form has every norm folded into its convolution,
anchors in Caffe's order, one objectness logit an anchor, and background first.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.regions.weights.checkpoints import describe_misfit, read_tensors

RPN = "proposal_generator.rpn_head."
HEAD = "roi_heads.box_predictor."
ANCHORS = "proposal_generator.anchor_generator.cell_anchors.0"
STAGES = {  # blocks, inner width
    "backbone.res2": (3, 64),
    "backbone.res3": (4, 128),
    "backbone.res4": (23, 256),
    "roi_heads.res5": (3, 512),
}
NORM_PARTS = ("weight", "bias", "running_mean", "running_var")
NORM_EPSILON = 1e-5
# What each kind of checkpoint calls the class embedding, the hidden layer and the attribute scores.
_HUB_ATTRIBUTES = ("cls_embedding", "fc_attr", "attr_score")
_MILVLG_ATTRIBUTES = ("cls_embed", "attr_linear1", "attr_linear2")


class Layer(NamedTuple):
    """The weight and bias of one convolution or linear layer."""

    weight: Tensor
    bias: Tensor


@dataclass
class Weights:
    """A bottom-up attention checkpoint in the common form."""

    layers: dict[str, Layer]  # named `stem`, `res4.22.conv1`, `rpn`, `classes` and so on
    anchors: Tensor  # [12, 4]: the centre's x and y within its cell, the width and the height

    def starting_with(self, prefixes: tuple[str, ...]) -> dict[str, Layer]:
        return {name: layer for name, layer in self.layers.items() if name.startswith(prefixes)}


def caffe_anchors() -> Tensor:
    """Return Caffe's 12 anchors as centres and sizes: four scales within each of three ratios."""
    shapes = ((23, 12), (16, 16), (11, 22))
    return torch.tensor([(8, 8, w * n, h * n) for w, h in shapes for n in (4, 8, 16, 32)]).float()


def load_weights(path: Path) -> Weights:
    return convert(read_tensors(path), str(path))


def convert(state: dict[str, Tensor], source: str) -> Weights:
    """Convert a checkpoint's tensors to the common form, or raise if any does not fit.

    The tensors are removed from `state` as they are used, so that they are never in memory twice.
    """
    for key in [key for key in state if key.endswith("num_batches_tracked")]:
        del state[key]
    milvlg = state.get(RPN + "objectness_logits.weight", torch.empty(0)).shape[:1] == (24,)
    names = _MILVLG_ATTRIBUTES if milvlg else _HUB_ATTRIBUTES
    has_attributes = any(f"{HEAD}{name}.weight" in state for name in names)
    stored_anchors = state.pop(ANCHORS, None)
    if misfit := describe_misfit(state, expected_shapes(milvlg, has_attributes)):
        raise VqaPrepError(
            f"{source} is not a bottom-up attention ResNet-101 checkpoint: {misfit}. "
            "Use the hub's, airsplay's or a bua-caffe-frcn-r101 file of MILVLG; "
            "its R152 and bua-d2 files are other networks."
        )

    def take(name: str, background_last: bool = False) -> Layer:
        weight = state.pop(f"{name}.weight").float()
        bias = state.pop(f"{name}.bias", torch.zeros(len(weight))).float()
        return Layer(*(part.roll(1, 0) if background_last else part for part in (weight, bias)))

    weights = {}
    for name, _ in convolutions():
        short = name.partition(".")[2].removesuffix(".conv1" if "stem" in name else "")
        weights[short] = _fold_norm(state, name, source)
    weights["rpn"] = take(RPN + "conv")
    order = _anchor_order(stored_anchors, milvlg, source)
    weights["rpn_output"] = _rpn_output(
        take(RPN + "objectness_logits"), take(RPN + "anchor_deltas"), order
    )
    weights["classes"] = take(HEAD + "cls_score", not milvlg)
    if has_attributes:
        weights["embedding"] = take(HEAD + names[0], not milvlg)
        weights["attribute_hidden"] = take(HEAD + names[1])
        weights["attributes"] = take(HEAD + names[2], not milvlg)
    return Weights(weights, _anchors(stored_anchors, order))


def convolutions() -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield the key and shape of each convolution that has a norm."""
    yield "backbone.stem.conv1", (64, 3, 7, 7)
    channels = 64
    for stage, (blocks, width) in STAGES.items():
        yield f"{stage}.0.shortcut", (4 * width, channels, 1, 1)
        for block in range(blocks):
            yield f"{stage}.{block}.conv1", (width, channels, 1, 1)
            yield f"{stage}.{block}.conv2", (width, width, 3, 3)
            yield f"{stage}.{block}.conv3", (4 * width, width, 1, 1)
            channels = 4 * width


def expected_shapes(milvlg: bool, has_attributes: bool) -> dict[str, tuple[int, ...]]:
    """Return the shape of every tensor that a checkpoint of this layout must hold."""
    shapes: dict[str, tuple[int, ...]] = {}
    for name, shape in convolutions():
        shapes[f"{name}.weight"] = shape
        shapes |= {f"{name}.norm.{part}": shape[:1] for part in NORM_PARTS}
    with_bias = {
        RPN + "conv": (512, 1024, 3, 3),
        RPN + "objectness_logits": (24 if milvlg else 12, 512, 1, 1),
        RPN + "anchor_deltas": (48, 512, 1, 1),
        HEAD + "cls_score": (1601, 2048),
        HEAD + "bbox_pred": (6404 if milvlg else 6400, 2048),  # checked, but never used
    }
    if has_attributes:
        embedding, hidden, scores = _MILVLG_ATTRIBUTES if milvlg else _HUB_ATTRIBUTES
        shapes[f"{HEAD}{embedding}.weight"] = (1601, 256)
        with_bias |= {HEAD + hidden: (512, 2304), HEAD + scores: (401, 512)}
    for name, shape in with_bias.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def _fold_norm(state: dict[str, Tensor], name: str, source: str) -> Layer:
    """Remove a convolution and its norm from `state`, and return them as one layer."""
    gain, shift, mean, variance = (state.pop(f"{name}.norm.{p}").double() for p in NORM_PARTS)
    factor = gain / (variance + NORM_EPSILON).sqrt()
    if not factor.isfinite().all():
        raise VqaPrepError(f"{source} is damaged: {name}.norm has a negative variance.")
    weight = state.pop(f"{name}.weight").float() * factor.float().view(-1, 1, 1, 1)
    return Layer(weight, (shift - mean * factor).float())


def _anchor_order(stored: Tensor | None, milvlg: bool, source: str) -> Tensor:
    """Return, for each of Caffe's 12 anchors, its place in the checkpoint."""
    if stored is None:
        usual = "Caffe's" if milvlg else "detectron2's size-major"
        log.warning(f"Warning: {source} stores no anchors, so {usual} order is assumed.")
        return torch.arange(12) if milvlg else torch.arange(12).view(4, 3).T.flatten()
    if stored.shape == (12, 4):
        width, height = (stored[:, 2:] - stored[:, :2]).double().T
        ratio = (height / width).log2().round() + 1
        size = ((width * height).sqrt() / 64).log2().round()
        places, order = (4 * ratio + size).sort()
        if places.tolist() == list(range(12)):
            return order
    raise VqaPrepError(
        f"{source} is not a bottom-up attention checkpoint: its anchors are not "
        "the sizes 64, 128, 256 and 512 at the ratios 0.5, 1 and 2."
    )


def _anchors(stored: Tensor | None, order: Tensor) -> Tensor:
    """Return the anchors to decode boxes with: Caffe's, unless the checkpoint's own differ.

    The checkpoint's box deltas were fitted to its own anchors. A port may, for example, centre its
    anchors on 0 and keep the 8 px in its delta layer.
    """
    caffe = caffe_anchors()
    if stored is None:
        return caffe
    corners, reach = stored[order].float(), (caffe[:, 2:] - 1) / 2
    if (corners - torch.cat([7.5 - reach, 7.5 + reach], dim=1)).abs().max() <= 1:
        return caffe
    sizes = corners[:, 2:] - corners[:, :2]  # such ports count sides without Caffe's +1
    return torch.cat([corners[:, :2] + sizes / 2, sizes], dim=1)


def _rpn_output(objectness: Layer, deltas: Layer, order: Tensor) -> Layer:
    """Merge the objectness and delta layers into one, with 12 x (logit, dx, dy, dw, dh) outputs."""

    def merge(scores: Tensor, moves: Tensor) -> Tensor:
        scores = scores.reshape(len(scores), 1, -1)
        if len(scores) == 24:  # a softmax over two is the sigmoid of their difference
            scores = scores[12:] - scores[:12]
        return torch.cat([scores, moves.reshape(12, 4, -1)], dim=1)[order].flatten(0, 1)

    weight, bias = merge(objectness.weight, deltas.weight), merge(objectness.bias, deltas.bias)
    return Layer(weight[:, :, None, None], bias[:, 0])
