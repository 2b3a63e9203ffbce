"""A padded 3x3 convolution of 7x7 grids in 81 products a channel pair, where the plain one has 441.

This is Winograd's F(7x7, 3x3): one tile covers a whole grid, so none is wasted. Convolving 7
values with 3 multiplies two polynomials. The product has 9 coefficients, so its values at 9 points
decide it, and its middle 7 are the result. Both steps are small matrix products.
"""

import numpy as np
import torch
from torch import Tensor

from vqa_prep.regions.backends.butd.memory import Arena
from vqa_prep.regions.backends.butd.weights import Layer
from vqa_prep.regions.runtime.devices import has_onednn

SIDE, POINTS = 7, 9
_PIECE = 25_600  # how many columns `_transform` multiplies at a time
_USUAL_GRIDS = 400  # oneDNN packs the weights for about this many rows


def transforms() -> tuple[Tensor, Tensor, Tensor]:
    """Return float64 matrices for the input [9, 7], the kernel [9, 3] and the output [7, 9]."""
    # Points spread evenly round the projective line, as (cos, sin), round far less than the
    # textbook's 0, 1, -1, 2, ... As matrix products, awkward numbers cost nothing more.
    angles = np.pi * np.arange(POINTS)[:, None] / POINTS

    def evaluate(coefficients: int) -> np.ndarray:
        powers = np.arange(coefficients)
        return np.sin(angles) ** powers * np.cos(angles) ** powers[::-1]

    flipped = evaluate(3)[:, ::-1]  # a network's "convolution" is a correlation
    interpolate = np.linalg.inv(evaluate(POINTS))[1:-1]
    return torch.tensor(evaluate(SIDE)), torch.tensor(flipped.copy()), torch.tensor(interpolate)


class WinogradConv:
    """One 3x3 layer in float32, for grids that are laid out position first: [49, N, C]."""

    def __init__(self, layer: Layer, memory: Arena) -> None:
        to_points, kernel, from_points = transforms()
        self.to_points, self.from_points = to_points.float(), from_points.float()
        self.bias, self.memory, self.onednn = layer.bias, memory, has_onednn()
        taps = layer.weight.flatten(2)
        # torch.bmm goes to MKL, which reaches under half of oneDNN's rate on AMD's processors.
        pack = torch.ops.mkldnn._reorder_linear_weight if self.onednn else lambda weight, _: weight
        at_points = torch.kron(kernel, kernel).float()
        self.weights = [pack(taps @ point, _USUAL_GRIDS) for point in at_points]

    def apply_(self, grids: Tensor) -> None:
        """Convolve in place, and add the bias."""
        size = grids[0].numel()
        scratch = self.memory.empty(POINTS * (SIDE + 1), size)
        # Down the columns for all points at once; then along each row while it is in the cache.
        half, line = scratch[POINTS:].view(POINTS, SIDE, size), scratch[:POINTS]
        _transform(self.to_points, grids.view(SIDE, -1), half.view(POINTS, -1))
        for number, row in enumerate(half):
            _transform(self.to_points, row, line)
            weights = self.weights[number * POINTS : (number + 1) * POINTS]
            for point, weight in zip(line.view(POINTS, *grids.shape[1:]), weights, strict=True):
                point.copy_(self._product(point, weight))
            _transform(self.from_points, line, row)
        _transform(self.from_points, half.view(POINTS, -1), grids.view(SIDE, -1))
        grids.add_(self.bias)

    def _product(self, rows: Tensor, weight: Tensor) -> Tensor:
        if self.onednn:
            return torch.ops.mkldnn._linear_pointwise(rows, weight, None, "none", [], "")
        return rows @ weight.T


def _transform(matrix: Tensor, values: Tensor, out: Tensor) -> None:
    """Set `out` to matrix @ values. In pieces that fit the cache, this is twice as fast."""
    for part, result in zip(values.split(_PIECE, dim=1), out.split(_PIECE, dim=1), strict=True):
        torch.mm(matrix, part, out=result)
