"""The network's layers as torch's own operations, on any device and in any precision."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from vqa_prep.regions.backends.butd import proposals
from vqa_prep.regions.backends.butd.architecture import GRID_BLOCK, Shape
from vqa_prep.regions.backends.butd.pooling import GRID, pool_windows
from vqa_prep.regions.backends.butd.weights import Layer
from vqa_prep.regions.runtime.devices import has_onednn


class TorchLayers:
    """`architecture.Layers` in plain torch. Its maps are channels-last tensors [N, C, H, W]."""

    def __init__(self, layers: dict[str, Layer], device: torch.device, dtype: torch.dtype) -> None:
        self.names, self.device, self.dtype = list(layers), device, dtype
        self.grid_multiple = GRID_BLOCK if device.type == "cuda" else 1
        self._onednn = (device.type, dtype) == ("cpu", torch.float32) and has_onednn()
        # The weights are not prepacked: oneDNN's best layout depends on the input's shape, and
        # going from one packed layout to another is fifty times slower than packing anew.
        self._layers = {}
        for name, (weight, bias) in layers.items():
            kind = torch.float32 if name == "rpn_output" else dtype  # half would move the boxes
            weight = weight.to(device, kind).contiguous(memory_format=torch.channels_last)
            self._layers[name] = Layer(weight, bias.to(device, kind))

    def load(self, images: list[Tensor]) -> Iterator[Tensor]:
        for image in images:  # one at a time: padding a batch would leak into the features
            yield image.to(self.device, non_blocking=True)[None].permute(0, 3, 1, 2)

    def conv(
        self, name: str, x: Tensor, *, stride: int = 1, relu: bool = True, add: Tensor | None = None
    ) -> Tensor:
        weight, bias = self._layers[name]
        x, padding = x.to(weight.dtype), weight.shape[-1] // 2
        if self._onednn:
            operands = x, weight, bias, [padding] * 2, [stride] * 2, [1, 1], 1  # dilation, groups
            if add is None:
                activation = "relu" if relu else "none"
                return torch.ops.mkldnn._convolution_pointwise(*operands, activation, [], "")
            return torch.ops.mkldnn._convolution_pointwise_.binary(
                add, *operands, "add", 1.0, "relu" if relu else None, [], ""
            )
        if (padding, stride) == (0, 1):  # as a matrix product, which needs no plan for each shape
            x = functional.linear(x.permute(0, 2, 3, 1), weight.flatten(1), bias)
            x = x.permute(0, 3, 1, 2)
        else:
            x = functional.conv2d(x, weight, bias, stride, padding)
        x = x if add is None else add.add_(x)
        return x.relu_() if relu else x

    def conv_mean(self, name: str, x: Tensor, add: Tensor) -> Tensor:
        return self.conv(name, x, add=add).mean(dim=(2, 3), dtype=torch.float32)

    def max_pool(self, x: Tensor) -> Tensor:
        return functional.max_pool2d(x, kernel_size=3, stride=2, padding=0, ceil_mode=True)

    def pool(self, cells: Tensor, windows: Tensor) -> Tensor:
        cells = cells.to(self.dtype)
        return as_map(pool_windows(cells, windows, cells.new_empty(len(windows), cells.shape[1])))

    def spread(self, x: Tensor, places: Tensor) -> Tensor:
        rows = as_rows(x).index_select(0, places.flatten())
        return rows.view(len(places), GRID, GRID, -1).permute(0, 3, 1, 2)

    def rows(self, x: Tensor) -> Tensor:
        return as_rows(x).float()

    def shapes(self, x: Tensor) -> list[Shape]:
        return [(x.shape[2], x.shape[3])]

    def suppress(self, boxes: Tensor, logits: Tensor, limit: int) -> list[Tensor]:
        return [proposals.suppress(*image, limit) for image in zip(boxes, logits, strict=True)]


def as_map(rows: Tensor) -> Tensor:
    """View rows [M, C] as a channels-last map, on which a 1x1 convolution is a matrix product."""
    return rows.view(1, len(rows), 1, -1).permute(0, 3, 1, 2)


def as_rows(maps: Tensor) -> Tensor:
    """View a channels-last map as rows [N * H * W, C]."""
    return maps.permute(0, 2, 3, 1).flatten(0, 2)
