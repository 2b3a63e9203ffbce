"""A padded 3x3 convolution of 7x7 grids in 81 products a channel pair, where the plain one has 441.

This is Winograd's F(7x7, 3x3): one tile covers a whole grid, so none is wasted. Convolving 7
values with 3 multiplies two polynomials. The product has 9 coefficients, so its values at 9 points
decide it, and its middle 7 are the result. Both steps are small matrix products.
"""

import numpy as np
import torch
from torch import Tensor

from vqa_prep.regions.butd.memory import large_empty

SIDE, POINTS = 7, 9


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
    """Float32, without bias, on grids laid out position first: [49, N, C]."""

    def __init__(self, weight: Tensor) -> None:
        to_points, kernel, from_points = transforms()
        self.to_points, self.from_points = to_points.float(), from_points.float()
        channels = len(weight)
        taps = weight.permute(2, 3, 1, 0).reshape(9, -1)
        self.weight = large_empty(POINTS**2, channels, channels)
        torch.mm(torch.kron(kernel, kernel).float(), taps, out=self.weight.view(POINTS**2, -1))

    def apply_(self, grids: Tensor, scratch: Tensor) -> None:
        """Convolve in place. `scratch` is [2, at least 81 * N * C]."""
        size = grids[0].numel()
        first, second = scratch[:, : POINTS**2 * size]
        half = second[: POINTS * SIDE * size].view(POINTS, SIDE, size)
        torch.mm(self.to_points, grids.view(SIDE, -1), out=half.view(POINTS, -1))
        torch.bmm(self.to_points.expand(POINTS, -1, -1), half, out=first.view(POINTS, POINTS, -1))

        at_points = (POINTS**2, *grids.shape[1:])
        torch.bmm(first.view(at_points), self.weight, out=second.view(at_points))

        half = first[: POINTS * SIDE * size].view(POINTS, SIDE, size)
        torch.bmm(
            self.from_points.expand(POINTS, -1, -1), second.view(POINTS, POINTS, -1), out=half
        )
        torch.mm(self.from_points, half.view(POINTS, -1), out=grids.view(SIDE, -1))
