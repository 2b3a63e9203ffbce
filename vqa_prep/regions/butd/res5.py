"""res5, which is nine tenths of the arithmetic: once for a GPU's libraries, once for a CPU.

Both take the table of res4's cells [N, 1024] and grids of windows [G, 49] (see `pooling`), and
return each grid's mean output [G, 2048] in float32. Both apply block 0's 1x1 convolution and its
shortcut to distinct windows only, which are about a third of all.
"""

import torch
from torch import Tensor
from torch.nn import functional

from vqa_prep.regions.butd.conv import Conv, as_map, as_rows
from vqa_prep.regions.butd.memory import large_empty
from vqa_prep.regions.butd.pooling import GRID, pool_windows
from vqa_prep.regions.butd.weights import Weights
from vqa_prep.regions.butd.winograd import POINTS, WinogradConv

BLOCKS = ("res5.0", "res5.1", "res5.2")


class DenseRes5:
    """Plain convolutions and matrix products over a whole chunk, in any precision."""

    # cuDNN plans anew for each shape, so chunks are padded to a multiple of this many grids.
    multiple = 128
    _BIAS_COLUMNS = 8  # one would do, but tensor cores want rows of a multiple of 8

    def __init__(self, weights: Weights, device: torch.device, dtype: torch.dtype) -> None:
        def matrix(name: str) -> tuple[Tensor, Tensor]:
            weight, bias = weights[name]
            return weight.flatten(1).to(device, dtype), bias.to(device, dtype)

        def with_bias_column(name: str) -> Tensor:
            weight, bias = matrix(name)
            return functional.pad(torch.column_stack([weight, bias]), (0, self._BIAS_COLUMNS - 1))

        self.dtype = dtype
        self.shortcut = matrix("res5.0.shortcut")
        self.conv1 = [matrix(f"{block}.conv1") for block in BLOCKS]
        self.conv2 = [
            weights[f"{block}.conv2"].weight.to(device, dtype, memory_format=torch.channels_last)
            for block in BLOCKS
        ]
        self.bias2 = [weights[f"{block}.conv2"].bias.to(device, dtype) for block in BLOCKS]
        # Inputs of constant 1 carry conv3's bias, so that one product adds bias and residual.
        self.conv3 = [with_bias_column(f"{block}.conv3") for block in BLOCKS]

    def __call__(self, cells: Tensor, grids: Tensor) -> Tensor:
        windows, places = grids.flatten().unique(return_inverse=True)
        pooled = pool_windows(cells, windows).to(self.dtype)
        hidden = functional.linear(pooled, *self.conv1[0]).relu_().index_select(0, places)
        total = functional.linear(pooled, *self.shortcut).index_select(0, places)
        width = hidden.shape[1]
        extended = hidden.new_empty(len(hidden), width + self._BIAS_COLUMNS)
        extended[:, width:] = 1
        for block in range(len(BLOCKS)):
            if block:
                hidden = functional.linear(total, *self.conv1[block]).relu_()
            maps = hidden.view(-1, GRID, GRID, width).permute(0, 3, 1, 2)
            hidden = as_rows(functional.conv2d(maps, self.conv2[block], padding=1))
            torch.add(hidden, self.bias2[block], out=extended[:, :width])
            total.addmm_(extended.relu_(), self.conv3[block].T).relu_()
        return total.view(len(grids), GRID * GRID, -1).mean(dim=1, dtype=torch.float32)


class WinogradRes5:
    """Float32 on a CPU: Winograd's 3x3, and 1x1s fused with their sums and ReLUs."""

    multiple = 1
    _BATCH = 300  # grids: enough to repay reading a 3x3's 85 MB of transformed weights
    _WINDOW_BATCH = 1024

    def __init__(self, weights: Weights) -> None:
        def conv(name: str) -> Conv:
            return Conv(weights[name], torch.device("cpu"), torch.float32)

        self.shortcut = conv("res5.0.shortcut")
        self.conv1 = [conv(f"{block}.conv1") for block in BLOCKS]
        self.conv2 = [WinogradConv(weights[f"{block}.conv2"].weight) for block in BLOCKS]
        self.bias2 = [weights[f"{block}.conv2"].bias for block in BLOCKS]
        self.conv3 = [conv(f"{block}.conv3") for block in BLOCKS]
        self.inner, self.outer = len(self.bias2[0]), len(self.shortcut.bias)
        # Allocated once: the first touch of fresh memory costs as much as a pass over it.
        self.total = large_empty(GRID * GRID * self._BATCH, self.outer)
        self.scratch = large_empty(2, POINTS**2 * self._BATCH * self.inner)

    def __call__(self, cells: Tensor, grids: Tensor) -> Tensor:
        windows, places = grids.unique(return_inverse=True)
        hidden = large_empty(len(windows), self.inner)
        shortcut = large_empty(len(windows), self.outer)
        for start in range(0, len(windows), self._WINDOW_BATCH):
            part = slice(start, start + self._WINDOW_BATCH)
            pooled = as_map(pool_windows(cells, windows[part]).float())
            hidden[part] = as_rows(self.conv1[0](pooled))
            shortcut[part] = as_rows(self.shortcut(pooled, relu=False))
        batches = places.tensor_split(-(-len(places) // self._BATCH))
        return torch.cat([self._blocks(hidden, shortcut, batch) for batch in batches])

    def _blocks(self, window_hidden: Tensor, window_shortcut: Tensor, places: Tensor) -> Tensor:
        count = len(places)
        places = places.T.flatten()  # rows run position first, as WinogradConv wants
        hidden = window_hidden.index_select(0, places)
        total = torch.index_select(window_shortcut, 0, places, out=self.total[: len(places)])
        for block in range(len(BLOCKS)):
            if block:
                del hidden  # so that its successor can take its memory
                hidden = as_rows(self.conv1[block](as_map(total)))
            self.conv2[block].apply_(hidden.view(GRID * GRID, count, -1), self.scratch)
            self.conv3[block].add_to(as_map(total), as_map(hidden.add_(self.bias2[block]).relu_()))
        return total.view(GRID * GRID, count, -1).mean(dim=0)
