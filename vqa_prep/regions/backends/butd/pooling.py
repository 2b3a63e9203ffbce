"""RoIPool, computed so that a window shared by several RoIs is pooled only once.

Each of a RoI's 14x14 bins is the maximum over a *window* of res4's cells. An image's RoIs share
most of their windows, so a window is named by one integer, and pooled once.

res5's 3x3 convolutions have dilation 2, so bins of different row or column parity never meet.
A RoI is therefore four independent 7x7 *grids* of windows, and its feature is their mean.
"""

import torch
from torch import Tensor

STRIDE = 16  # resized pixels per cell of res4
BINS = 14
GRID = 7
# Values gathered at a time. On a CPU they should stay in the cache until their maximum is taken.
_GATHERED = {"cpu": 1 << 19, "cuda": 1 << 27}


def name_windows(first_cell: Tensor, map_width: Tensor, height: Tensor, width: Tensor) -> Tensor:
    """Pack each window's first cell, its map's width, and its height and width into one int64."""
    return (first_cell << 32) + (map_width << 16) + (height << 8) + width


def roi_grids(rois: Tensor, maps: Tensor) -> Tensor:
    """Return each RoI's 14x14 pooling windows, as four 7x7 grids [R, 4, 49].

    The RoIs [R, 4] are in resized pixels. `maps` [R, 3] gives each RoI's feature map: its first row
    in the table of cells, its height, and its width.
    """
    first_cell, rows, columns = maps.T[..., None]
    corners = (rois.double() / STRIDE + 0.5).floor().long()  # halves round up, not to even
    top, height = _bins(corners[:, 1:2], corners[:, 3:4], rows)
    left, width = _bins(corners[:, 0:1], corners[:, 2:3], columns)
    first_cells = (first_cell + top * columns)[:, :, None] + left[:, None]  # [R, 14, 14]
    windows = name_windows(first_cells, columns[:, None], height[:, :, None], width[:, None])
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


def pool_windows(cells: Tensor, windows: Tensor, out: Tensor) -> Tensor:
    """Fill `out` [U, C] with the maximum of `cells` [N, C] over each window. An empty one is 0."""
    first, stride = windows >> 32, (windows >> 16) & 65535
    height, width = (windows >> 8) & 255, windows & 255
    sorted_areas, order = (height * width).sort(stable=True)
    areas, counts = torch.stack(sorted_areas.unique_consecutive(return_counts=True)).tolist()
    for area, rows in zip(areas, order.split(counts), strict=True):
        if not area:
            out.index_fill_(0, rows, 0)
            continue
        place, across = torch.arange(area, device=cells.device), width[rows, None]
        members = first[rows, None] + place // across * stride[rows, None] + place % across
        step = max(_GATHERED[cells.device.type] // (area * cells.shape[1]), 1)
        for part, part_members in zip(rows.split(step), members.split(step), strict=True):
            gathered = cells.index_select(0, part_members.flatten()).view(len(part), area, -1)
            out.index_copy_(0, part, gathered.amax(dim=1))
    return out
