"""A convolution with its bias, residual sum and ReLU, in one pass where the device allows."""

import torch
from torch import Tensor
from torch.nn import functional

from vqa_prep.regions.butd.weights import Layer


def can_fuse(device: torch.device, dtype: torch.dtype) -> bool:
    """oneDNN's fused kernels, the ones that torch.compile emits, need no compiler to be called."""
    return (
        (device.type, dtype) == ("cpu", torch.float32)
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    )


class Conv:
    """Takes and returns channels-last maps [N, C, H, W]. Padding keeps the size at stride 1."""

    def __init__(
        self, layer: Layer, device: torch.device, dtype: torch.dtype, stride: int = 1
    ) -> None:
        self.weight = layer.weight.to(device, dtype).contiguous(memory_format=torch.channels_last)
        self.bias = layer.bias.to(device, dtype)
        self.stride, self.padding = stride, self.weight.shape[-1] // 2
        self.fused = can_fuse(device, dtype)
        # The weights are not prepacked: oneDNN's best layout depends on the input's shape, and
        # going from one packed layout to another is fifty times slower than packing anew.
        self.geometry = ([self.padding] * 2, [stride] * 2, [1, 1], 1)  # ..., dilation, groups

    def __call__(self, x: Tensor, relu: bool = True) -> Tensor:
        if self.fused:
            return torch.ops.mkldnn._convolution_pointwise(
                x, self.weight, self.bias, *self.geometry, "relu" if relu else "none", [], ""
            )
        x = functional.conv2d(x, self.weight, self.bias, self.stride, self.padding)
        return x.relu_() if relu else x

    def add_to(self, total: Tensor, x: Tensor) -> Tensor:
        """Set `total` to relu(total + conv(x))."""
        if self.fused:
            return torch.ops.mkldnn._convolution_pointwise_.binary(
                total, x, self.weight, self.bias, *self.geometry, "add", 1.0, "relu", [], ""
            )
        return total.add_(self(x, relu=False)).relu_()


def as_map(rows: Tensor) -> Tensor:
    """View rows [M, C] as a channels-last map, on which a 1x1 convolution is a matrix product."""
    return rows.view(1, len(rows), 1, -1).permute(0, 3, 1, 2)


def as_rows(maps: Tensor) -> Tensor:
    """View a channels-last map as rows [N * H * W, C]."""
    return maps.permute(0, 2, 3, 1).flatten(0, 2)
