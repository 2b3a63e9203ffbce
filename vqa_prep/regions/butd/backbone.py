"""ResNet-101 up to res4, and the region proposal network's layers on top of it."""

import torch
from torch import Tensor
from torch.nn import functional

from vqa_prep.regions.butd.conv import Conv, as_rows
from vqa_prep.regions.butd.weights import Weights


class Bottleneck:
    def __init__(
        self, weights: Weights, name: str, device: torch.device, dtype: torch.dtype
    ) -> None:
        # Caffe strides in the first 1x1; torchvision's ResNet does so in the 3x3.
        stride = 2 if name in ("res3.0", "res4.0") else 1
        shortcut = weights.get(f"{name}.shortcut")
        self.shortcut = Conv(shortcut, device, dtype, stride) if shortcut else None
        self.conv1 = Conv(weights[f"{name}.conv1"], device, dtype, stride)
        self.conv2 = Conv(weights[f"{name}.conv2"], device, dtype)
        self.conv3 = Conv(weights[f"{name}.conv3"], device, dtype)

    def __call__(self, x: Tensor) -> Tensor:
        """May overwrite `x`."""
        hidden = self.conv2(self.conv1(x))
        return self.conv3.add_to(self.shortcut(x, relu=False) if self.shortcut else x, hidden)


class Backbone:
    """Runs one image at a time: padding a batch would leak into the features."""

    def __init__(self, weights: Weights, device: torch.device, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.conv1 = Conv(weights["stem"], device, dtype, stride=2)
        self.blocks = [
            Bottleneck(weights, name.removesuffix(".conv1"), device, dtype)
            for name in weights
            if name.startswith(("res2", "res3", "res4")) and name.endswith(".conv1")
        ]
        self.rpn_conv = Conv(weights["rpn"], device, dtype)
        self.rpn_output = [part.to(device) for part in weights["rpn_output"]]

    def stem(self, image: Tensor) -> Tensor:
        """Take an image [H, W, 3] to a map [1, 64, H/4, W/4]."""
        x = self.conv1(image.to(self.dtype)[None].permute(0, 3, 1, 2))
        return functional.max_pool2d(x, kernel_size=3, stride=2, padding=0, ceil_mode=True)

    def res4(self, image: Tensor) -> Tensor:
        """Take an image [H, W, 3] to a map [1, 1024, H/16, W/16]."""
        x = self.stem(image)
        for block in self.blocks:
            x = block(x)
        return x

    def rpn(self, res4: Tensor) -> Tensor:
        """Return float32 [rows, columns, 12, 5]: each anchor's logit, dx, dy, dw and dh."""
        hidden = as_rows(self.rpn_conv(res4)).float()
        return functional.linear(hidden, *self.rpn_output).view(*res4.shape[2:], 12, 5)
