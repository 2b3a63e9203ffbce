"""Run other libraries' models in half precision, through torch's autocast."""

from collections.abc import Callable
from functools import partial
from itertools import islice

import torch
from torch import Tensor, nn

from vqa_prep.regions.runtime.compute_paths import ComputePath

# The convolutions of a ResNet-50's stem and first stage, which cause most of half precision's
# error. With them in float32, the default grid model's features are 4e-3 from float32's, and
# otherwise 2e-2.
EXACT_CONVOLUTIONS = 11


def autocast(path: ComputePath, device: torch.device) -> torch.autocast:
    """Return the context manager in which a model runs in the precision of `path`."""
    dtype = torch.bfloat16 if path.precision == "bfloat16" else torch.float16
    # The cache of cast weights serves all threads and ignores streams, so one thread could read a
    # cast that the other has only queued. Each weight is used once a pass, so nothing is lost.
    return torch.autocast(device.type, dtype, path.precision != "float32", cache_enabled=False)


def keep_first_layers_exact(model: nn.Module, precision: str) -> None:
    """Make the model's first convolutions ignore autocast, if the precision is auto or mixed."""
    if precision in ("auto", "mixed"):
        convolutions = (module for module in model.modules() if isinstance(module, nn.Conv2d))
        for module in islice(convolutions, EXACT_CONVOLUTIONS):
            module.forward = partial(in_float32, module.forward)  # type: ignore[method-assign]


def in_float32(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Call a layer in float32, even under autocast."""
    with torch.autocast(x.device.type, enabled=False):
        return layer(x.float())
