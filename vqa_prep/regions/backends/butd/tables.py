"""Build the index tables with which the Triton kernels convolve maps of different shapes.

The maps are stored end to end, with a row for each cell. A *tap* is one position of a convolution's
kernel. `table[tap, m]` is the input row that output row m reads for that tap, or -1 where the tap
falls outside the map. So images of any shape share a batch, with no padding.
"""

from itertools import accumulate

import torch
from torch import Tensor

from vqa_prep.regions.backends.butd.architecture import GRID_BLOCK, Shape
from vqa_prep.regions.backends.butd.pooling import GRID, name_windows
from vqa_prep.regions.runtime.devices import to_device


def first_rows(shapes: list[Shape]) -> list[int]:
    """Return the row at which each map starts."""
    return [0, *accumulate(rows * columns for rows, columns in shapes)][:-1]


def cell_places(shapes: list[Shape], device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Return the number of each row's map, and its y and x within that map, as int32."""
    firsts, widths = to_device([first_rows(shapes), [w for _, w in shapes]], device, torch.int32)
    rows = torch.arange(sum(h * w for h, w in shapes), device=device, dtype=torch.int32)
    number = torch.searchsorted(firsts, rows, right=True, out_int32=True) - 1
    within, width = rows - firsts[number], widths[number]
    return number, within // width, within % width


def _corners(
    inputs: list[Shape], outputs: list[Shape], stride: Shape, device: torch.device
) -> tuple[Tensor, ...]:
    """Return each output row's input map (first row, height, width), and its y and x there."""
    number, y, x = cell_places(outputs, device)
    maps = to_device([first_rows(inputs), *zip(*inputs, strict=True)], device, torch.int32)
    return *maps[:, number], y * stride[0], x * stride[1]


def conv_table(
    inputs: list[Shape], outputs: list[Shape], kernel: Shape, stride: Shape, device: torch.device
) -> Tensor:
    """Return the input row that each output row reads at each position of a convolution's kernel.

    The table is int32 [taps, output rows], for a kernel that is padded by half its size.
    """
    first, height, width, y, x = _corners(inputs, outputs, stride, device)
    down, across = (torch.arange(n, device=device, dtype=torch.int32) - n // 2 for n in kernel)
    y, x = y + down[:, None, None], x + across[:, None]
    inside = ((y >= 0) & (y < height)) & ((x >= 0) & (x < width))
    return torch.where(inside, first + y * width + x, -1).flatten(0, 1)


def stem_windows(inputs: list[Shape], outputs: list[Shape], device: torch.device) -> Tensor:
    """Return the 3x3 windows of the first max pooling, each packed by `pooling.name_windows`."""
    first, height, width, y, x = (c.long() for c in _corners(inputs, outputs, (2, 2), device))
    return name_windows(
        first + y * width + x, width, (height - y).clamp(max=3), (width - x).clamp(max=3)
    )


def blocked(places: Tensor) -> Tensor:
    """Reorder 7x7 grids [G, 49] into rows: block by block, and by position within a block.

    The rows that one Triton program computes then hold one position of many grids. So the same taps
    fall on padding for all of them, and the program skips those: a sixth of a 3x3's products.
    """
    return places.view(-1, GRID_BLOCK, GRID * GRID).transpose(1, 2).flatten().int()


def grid_table(rows: int, device: torch.device) -> Tensor:
    """Return the table of a 3x3 convolution over grids that `blocked` has laid out."""
    neighbour = conv_table([(GRID, GRID)], [(GRID, GRID)], (3, 3), (1, 1), device)
    neighbour = neighbour[:, None, :, None]  # tap, block, position, grid
    first_position = torch.arange(rows, device=device, dtype=torch.int32)
    first_position = first_position.view(-1, GRID * GRID, GRID_BLOCK)[:, :1]
    return torch.where(neighbour >= 0, first_position + neighbour * GRID_BLOCK, -1).flatten(1)
