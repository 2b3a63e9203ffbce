"""Keep a CPU worker's memory quick to touch, and flat however many image shapes it meets."""

import ctypes
import math
import os
import sys

import numpy as np
import torch
from torch import Tensor


def large_empty(*shape: int) -> Tensor:
    """Allocate float32 through NumPy, which asks Linux for huge pages; torch does not."""
    count = math.prod(shape)
    memory = torch.from_numpy(np.empty(count + 16, np.float32))
    skip = -memory.data_ptr() % 64 // 4  # start on a cache line
    return memory[skip : skip + count].view(shape)


def limit_kernel_caches() -> None:
    """oneDNN and torch each keep 1,024 kernels, and every new image shape adds about 30.

    Both read these variables at the process's first convolution.
    """
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "64")


def return_freed_memory() -> None:
    """glibc keeps the holes that one image's maps leave, and the next shape may not fit them."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
