"""Keep a CPU worker's memory fast to use, and stop it growing with each new image shape."""

import ctypes
import math
import os
import sys
import threading
import weakref

import numpy as np
import torch
from torch import Tensor


class Arena:
    """Lends float32 arrays out of one block, and takes each back when nothing refers to it.

    malloc returns large arrays to the system, and the first touch of new memory costs several
    passes over it.
    """

    _SIZE = 115_000_000  # enough for a chunk of res5; only the part that gets used takes memory
    _LINE = 16  # arrays start on a cache line

    def __init__(self) -> None:
        block = np.empty(self._SIZE, np.float32)  # NumPy asks Linux for huge pages; torch does not
        self._block = block[-block.ctypes.data // 4 % self._LINE :]
        self._lent: dict[int, int] = {}  # start -> end
        self._lock = threading.Lock()

    def empty(self, *shape: int) -> Tensor:
        count, start = math.prod(shape), 0
        with self._lock:
            for taken, end in sorted(self._lent.items()):  # find the first gap that is long enough
                if start + count <= taken:
                    break
                start = end + -end % self._LINE
            if not count or start + count > len(self._block):
                return torch.empty(shape)
            self._lent[start] = start + count
        array = self._block[start : start + count]
        weakref.finalize(array, self._lent.pop, start)
        return torch.from_numpy(array).view(shape)


def limit_kernel_caches() -> None:
    """Make oneDNN and torch cache 64 kernels each, not 1,024: every image shape adds about 30.

    Both read these variables at the process's first convolution.
    """
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "64")


def return_freed_memory() -> None:
    """Give freed memory back to the system. glibc would keep gaps that later images do not fit."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
