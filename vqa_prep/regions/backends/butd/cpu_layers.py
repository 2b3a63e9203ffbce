"""Float32 layers for a CPU, which reuse memory and run res5's 3x3 layers by Winograd's method."""

import torch
from torch import Tensor

from vqa_prep.regions.backends.butd.architecture import RES5
from vqa_prep.regions.backends.butd.memory import Arena
from vqa_prep.regions.backends.butd.pooling import GRID, pool_windows
from vqa_prep.regions.backends.butd.torch_layers import TorchLayers, as_map, as_rows
from vqa_prep.regions.backends.butd.weights import Layer
from vqa_prep.regions.backends.butd.winograd import WinogradConv

_POSITIONS = GRID * GRID


class CpuLayers(TorchLayers):
    """Implements `architecture.Layers` on a CPU.

    G grids of 7x7 are stored as one tall map [49 * G, C], ordered by position first.
    """

    def __init__(self, layers: dict[str, Layer]) -> None:
        self._memory = Arena()
        self._winograd = {
            name: WinogradConv(layer, self._memory)
            for name, layer in layers.items()
            if name.startswith(RES5) and name.endswith(".conv2")
        }
        others = {name: layer for name, layer in layers.items() if name not in self._winograd}
        super().__init__(others, torch.device("cpu"), torch.float32)

    def conv(
        self, name: str, x: Tensor, *, stride: int = 1, relu: bool = True, add: Tensor | None = None
    ) -> Tensor:
        """Convolve, as `Layers.conv` describes. A 3x3 of res5 also overwrites `x`."""
        if name in self._winograd:
            self._winograd[name].apply_(as_rows(x).view(_POSITIONS, -1, x.shape[1]))
            return x.relu_() if relu else x
        if add is None:  # oneDNN writes into memory of ours only by adding to it
            height, width = (-(-side // stride) for side in x.shape[2:])
            out = self._memory.empty(1, height, width, len(self._layers[name].bias))
            add = out.zero_().permute(0, 3, 1, 2)
        return super().conv(name, x, stride=stride, relu=relu, add=add)

    def conv_mean(self, name: str, x: Tensor, add: Tensor) -> Tensor:
        rows = as_rows(self.conv(name, x, add=add))
        return rows.view(_POSITIONS, -1, rows.shape[1]).mean(dim=0)

    def pool(self, cells: Tensor, windows: Tensor) -> Tensor:
        out = self._memory.empty(len(windows), cells.shape[1])
        return as_map(pool_windows(cells, windows, out))

    def spread(self, x: Tensor, places: Tensor) -> Tensor:
        out = self._memory.empty(places.numel(), x.shape[1])
        return as_map(torch.index_select(as_rows(x), 0, places.T.flatten(), out=out))
