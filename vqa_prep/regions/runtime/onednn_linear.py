"""Speed up linear layers on a CPU, by converting their weights to oneDNN's layout only once."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa_prep.core.logs import log
from vqa_prep.regions.runtime.devices import has_onednn

_ROWS = 512  # tells oneDNN roughly how many rows a product will have
_CHECKED_ROWS = 4
_TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 2e-2}


def pack_linears(model: nn.Module, device: torch.device, plain_share: float = 0.0) -> None:
    """Make a model's linear layers use oneDNN's layout, if it runs on a CPU that has oneDNN.

    The first `plain_share` of the layers are left as they are.
    """
    if device.type == "cpu" and has_onednn():
        layers = [layer for layer in model.modules() if type(layer) is nn.Linear]
        for layer in layers[round(plain_share * len(layers)) :]:
            layer.forward = _PackedLinear(layer.weight, layer.bias)  # type: ignore[assignment]


class _PackedLinear:
    """A linear layer's forward pass with weights in oneDNN's layout, in autocast's dtype."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight, self.bias = weight, bias
        self.packed: dict[torch.dtype, tuple[Tensor, Tensor | None] | None] = {}

    def __call__(self, x: Tensor, /) -> Tensor:
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
        if dtype not in self.packed:
            self.packed[dtype] = self._pack(x.flatten(0, -2)[:_CHECKED_ROWS].to(dtype))
        if packed := self.packed[dtype]:
            return _product(x.to(dtype), *packed)
        return functional.linear(x, self.weight, self.bias)

    def _pack(self, x: Tensor) -> tuple[Tensor, Tensor | None] | None:
        """Return the weight in oneDNN's layout and the bias, for the dtype of `x`.

        Return None if oneDNN lacks that dtype, or if its product with `x` differs from torch's.
        """
        has_bfloat16 = torch.ops.mkldnn._is_mkldnn_bf16_supported()
        if x.dtype not in _TOLERANCE or (x.dtype == torch.bfloat16 and not has_bfloat16):
            return None
        weight = self.weight.detach().to(x.dtype)
        bias = None if self.bias is None else self.bias.detach().to(x.dtype)
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, _ROWS), bias
        plain = functional.linear(x, weight, bias).float()
        if (_product(x, *packed) - plain).norm() > _TOLERANCE[x.dtype] * plain.norm():
            log.warning("Warning: oneDNN's product differs from torch's, and is not used.")
            return None
        return packed


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
