"""RoIPool, split so that nothing is pooled twice.

Each of a RoI's 14x14 bins is the maximum over a *window* of res4's cells. An image's RoIs share
most of their windows, so a window is named by one integer, and pooled once. The integer holds,
from the top: its first cell, then a byte each for the map's width, its height and its width.

res5's 3x3 convolutions have dilation 2, so bins of different row or column parity never meet.
A RoI is therefore four independent 7x7 *grids* of windows, and its feature is their mean.
"""

import torch
from torch import Tensor
from torch.nn import functional

from vqa_prep.regions.butd.proposals import STRIDE

BINS = 14
GRID = 7


def roi_grids(rois: Tensor, maps: Tensor) -> Tensor:
    """Return the windows [R, 4, 49] of RoIs [R, 4] in resized pixels.

    `maps` [R, 3] gives each RoI's map: its first row in the table of cells, its height, its width.
    """
    first_cell, rows, columns = maps.T[..., None]
    corners = (rois.double() / STRIDE + 0.5).floor().long()  # halves round up, not to even
    top, height = _bins(corners[:, 1:2], corners[:, 3:4], rows)
    left, width = _bins(corners[:, 0:1], corners[:, 2:3], columns)
    vertical = ((first_cell + top * columns) << 24) + (columns << 16) + (height << 8)
    horizontal = (left << 24) + width
    windows = vertical[:, :, None] + horizontal[:, None, :]  # [R, 14, 14]
    return windows.view(-1, GRID, 2, GRID, 2).permute(0, 2, 4, 1, 3).reshape(-1, 4, GRID * GRID)


def _bins(start: Tensor, end: Tensor, limit: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first cell and the length [R, 14] of the bins along one axis."""
    cells = (end - start + 1).clamp(min=1).float()
    # The edges depend on float32's rounding. CUDA divides by a tensor, but multiplies by the
    # reciprocal of a plain number.
    edges = torch.arange(BINS + 1, device=start.device) * (cells / torch.full_like(cells, BINS))
    low = torch.minimum(start + edges[:, :-1].floor().long(), limit)
    high = torch.minimum(start + edges[:, 1:].ceil().long(), limit)
    return low, high - low


def pool_windows(cells: Tensor, windows: Tensor) -> Tensor:
    """Return the maximum [U, C] of `cells` [N, C] over each window [U]. An empty one gives 0."""
    first, stride = windows >> 24, (windows >> 16) & 255
    height, width = (windows >> 8) & 255, windows & 255
    areas = height * width
    starts = areas.cumsum(0) - areas
    window = torch.repeat_interleave(areas)
    place = torch.arange(len(window), device=cells.device) - starts[window]
    members = first[window] + place // width[window] * stride[window] + place % width[window]
    return functional.embedding_bag(members, cells, starts, mode="max")
