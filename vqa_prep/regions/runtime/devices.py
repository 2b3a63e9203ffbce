"""Set a device up for extraction, and move data to and from it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from vqa_prep.core.devices import usable_cores

# cuDNN and cuBLAS report a lack of workspace as a plain RuntimeError, in these words.
_NO_MEMORY = (
    "out of memory",
    "ALLOC_FAILED",
    "ALLOCATION_FAILED",
    "unable to find an engine",
    "Unable to find a valid cuDNN algorithm",
)
# After an error with one of these in its text, CUDA refuses all further work of the process.
_FATAL = (
    "illegal",
    "misaligned address",
    "unspecified launch failure",
    "device-side assert",
    "invalid program counter",
    "hardware stack error",
)


class NotFinite(Exception):
    """A network gave NaN or infinity. In half precision, that usually means an overflow."""


def use_exact_arithmetic() -> None:
    """Turn off TF32 and other reduced precision, for the whole process.

    TF32 keeps 10 bits, which is few enough to move boxes.
    """
    backends: Any = torch.backends
    cudnn, matmul = backends.cudnn, backends.cuda.matmul
    cudnn.allow_tf32 = False
    torch.set_float32_matmul_precision("highest")
    if hasattr(backends, "fp32_precision"):  # since torch 2.9; these override the two above
        for each in (cudnn.conv, cudnn.rnn, matmul, backends.mkldnn.conv, backends.mkldnn.matmul):
            each.fp32_precision = "ieee"
    matmul.allow_fp16_reduced_precision_reduction = False
    matmul.allow_bf16_reduced_precision_reduction = False
    cudnn.benchmark = False  # it would tune again for every image shape


def has_onednn() -> bool:
    """Tell whether this CPU can run oneDNN's fused kernels, which need no compiler."""
    capability = torch.backends.cpu.get_cpu_capability()
    return torch.backends.mkldnn.is_available() and capability in ("AVX2", "AVX512")


def is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or any(w in str(error) for w in _NO_MEMORY)


def is_fatal(error: RuntimeError) -> bool:
    """Tell whether this process has lost its use of the GPU."""
    return any(words in str(error) for words in _FATAL)


def decode_threads(device: torch.device) -> int:
    """Return how many threads decode images: one for a network on the CPU, and 4 to 8 for a GPU.

    OMP_NUM_THREADS is ignored, because launchers often set it to 1.
    """
    return 1 if device.type == "cpu" else min(8, max(4, usable_cores()))


def staged(tensor: Tensor, device: torch.device) -> Tensor:
    """Pin a tensor that is bound for a GPU, so that the host need not wait for its copy."""
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):  # a decoding thread would otherwise start GPU 0
        return tensor.pin_memory()


def to_device(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Put values on the device without waiting for its queued kernels, as torch.tensor would."""
    return torch.tensor(values, dtype=dtype).to(device, non_blocking=True)


def require_finite(values: Tensor) -> None:
    """Raise NotFinite if any value is NaN or infinite."""
    if not values.isfinite().all():
        raise NotFinite


def features_to_host(features: Tensor, dtype: str) -> np.ndarray:
    """Return features as a numpy array of `dtype`. Raise NotFinite for NaN or infinity.

    The cast is done on the device, which halves the copy and spares the host a slow conversion.
    """
    cast = features.to(getattr(torch, dtype))
    if cast.isfinite().all():
        return cast.cpu().numpy()
    require_finite(features)
    return features.float().cpu().numpy()  # too large for `dtype`, which the writer reports
