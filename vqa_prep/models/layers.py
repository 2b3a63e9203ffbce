"""Layers that the three models share: masking, word vectors and the image's regions."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa_prep.models.inputs import Batch, DataShape
from vqa_prep.text.tokens import PAD_ID


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Return the softmax over the last axis where `mask` is true; zeros if it is true nowhere."""
    return scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(-1) * mask


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean [B, D] of values [B, N, D] over the places where `mask` [B, N] is true."""
    return (values * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


class Words(nn.Module):
    """Looks up word vectors. `rows` sends each rare word to the unknown word's vector."""

    rows: Tensor

    def __init__(self, words: int, width: int) -> None:
        super().__init__()
        self.vectors = nn.Embedding(words, width, padding_idx=PAD_ID)
        self.register_buffer("rows", torch.arange(words))

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        return self.vectors(self.rows[tokens]), tokens != PAD_ID  # [B, T, width], [B, T]


class PixelStem(nn.Module):
    """A small convolutional network from each cell's pixels to each cell's features.

    It runs on the whole image, since an object may lie across cells. For the same reason a cell
    gets two sets of `width` features: the maximum over itself, and that over the image.
    """

    def __init__(self, grid: int, cell: int, width: int) -> None:
        super().__init__()
        self.grid, self.cell = grid, cell
        self.convolutions = nn.Sequential()
        channels = 3
        while cell > 5:
            wider = width if len(self.convolutions) else max(width // 2, 1)
            self.convolutions.extend(_convolution(channels, wider, size=4, stride=2))
            channels, cell = wider, cell // 2
        self.convolutions.extend(_convolution(channels, width, size=3, stride=1))
        self.norm = nn.BatchNorm1d(2 * width)
        # The whole image's maxima start small, or in a crowded scene they would hide a cell's own.
        nn.init.constant_(self.norm.weight[width:], 0.1)

    def forward(self, cells: Tensor) -> Tensor:  # [B, grid * grid, cell * cell * 3]
        grid, cell = self.grid, self.cell
        rows = cells.reshape(-1, grid, grid, cell, cell * 3).transpose(2, 3)
        image = rows.reshape(-1, grid * cell, grid * cell, 3).permute(0, 3, 1, 2)
        local = F.adaptive_max_pool2d(self.convolutions(image), grid).flatten(2).mT
        both = torch.cat([local, local.amax(1, keepdim=True).expand_as(local)], -1)
        return self.norm(both.flatten(0, 1)).view_as(both)


def _convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Regions(NamedTuple):
    """A batch's regions, padded to N an image. `mask` is true for a real region."""

    features: Tensor  # [B, N, D], finite in padded slots
    boxes: Tensor  # [B, N, 4]
    mask: Tensor  # [B, N]


class RegionInput(nn.Module):
    """Standardises a batch's stored features and, if they are pixels, runs PixelStem on them."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: DataShape, stem_width: int) -> None:
        super().__init__()
        self.cells = shape.grid**2
        self.width = 2 * stem_width if shape.pixels else shape.feature_width
        cell = math.isqrt(shape.feature_width // 3)
        self.stem = PixelStem(shape.grid, cell, stem_width) if shape.pixels else nn.Identity()
        self.register_buffer("mean", torch.zeros(shape.feature_width))
        self.register_buffer("deviation", torch.ones(()))

    def forward(self, batch: Batch) -> Regions:
        features, boxes, mask = batch.features, batch.boxes, batch.region_mask
        if self.cells:
            # The stem and the learned modules tie weights to positions: put cells in reading order.
            place = (boxes[..., 1] * self.cells + boxes[..., 0]).masked_fill(~mask, math.inf)
            order = place.argsort(1)[:, : self.cells]
            rows = torch.arange(len(order), device=order.device)[:, None]
            features, boxes, mask = features[rows, order], boxes[rows, order], mask[rows, order]
        features = (features.to(self.mean.dtype) - self.mean).div_(self.deviation)
        if not self.cells:
            features = features.masked_fill_(~mask[..., None], 0)
            boxes = boxes.masked_fill(~mask[..., None], 0)
        return Regions(self.stem(features), boxes, mask)


def recur(rnn: nn.Module, inputs: Tensor) -> Tensor:
    """Return an LSTM's or a GRU's outputs, computed in float32.

    Even under bfloat16 autocast cuDNN would run it in float16, where gradients underflow unless
    the loss is scaled.
    """
    with torch.autocast(inputs.device.type, enabled=False):
        return rnn(inputs.float())[0]
