"""Half precision for models from other libraries, through torch's autocast."""

from collections.abc import Callable
from functools import partial
from itertools import islice

import torch
from torch import Tensor, nn

from vqa_prep.regions.paths import ComputePath

# A ResNet-50's stem and first stage. They cause most of half precision's error: with them in
# float32, the default grid model's features are 4e-3 from float32's, and otherwise 2e-2.
EXACT_CONVOLUTIONS = 11


def autocast(path: ComputePath, device: torch.device) -> torch.autocast:
    dtype = torch.bfloat16 if path.precision == "bfloat16" else torch.float16
    return torch.autocast(device.type, dtype, enabled=path.precision != "float32")


def keep_first_layers_exact(model: nn.Module, precision: str) -> None:
    """Make autocast mean `mixed` for this model, unless plain half precision was asked for."""
    if precision in ("auto", "mixed"):
        convolutions = (module for module in model.modules() if isinstance(module, nn.Conv2d))
        for module in islice(convolutions, EXACT_CONVOLUTIONS):
            module.forward = partial(in_float32, module.forward)  # type: ignore[method-assign]


def in_float32(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):
        return layer(x.float())
