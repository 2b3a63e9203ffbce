"""Copy slices of many mapped arrays into one batch, with a single call of numpy's.

numpy lets go of the GIL for a whole call, so another thread can run Python all the while. But one
call can index only one array. So the memory from the first slice to the last is described as an
array of overlapping blocks, one at each byte, and the slices' addresses are its indices. Only the
blocks that are indexed are ever read, and each is first checked to lie inside its own array.
"""

import math
from collections.abc import Callable, Sequence
from itertools import compress
from types import SimpleNamespace

import numpy as np

_LARGEST_ARRAY = np.iinfo(np.intp).max  # bytes, even of an array that is only described


class RowArray:
    """A contiguous array of rows, and where it lies in memory."""

    __slots__ = ("address", "array", "kind", "rows")

    def __init__(self, array: np.ndarray) -> None:
        self.array = np.ascontiguousarray(array)
        self.address, self.rows = self.array.ctypes.data, len(array)
        self.kind = (array.dtype, array.shape[1])


def gatherer(sources: Sequence[RowArray], spans: Sequence[slice]) -> Callable[[], np.ndarray]:
    """Return a function that stacks each `source.array[span]`, padded with zeros."""
    dtype, width = kind = sources[0].kind
    row_bytes, addresses, counts = dtype.itemsize * width, [], []
    for source, span in zip(sources, spans, strict=True):
        start, stop = span.start, span.stop
        if source.kind != kind or not 0 <= start <= stop <= source.rows:
            raise ValueError(f"it has no rows {start} to {stop} of {width} {dtype} values")
        addresses.append(source.address + start * row_bytes)
        counts.append(stop - start)
    shape = (len(counts), most := max(counts), width)
    if not most * row_bytes:
        return lambda: np.zeros(shape, dtype)
    first, block = min(compress(addresses, counts)), math.gcd(*counts) * row_bytes
    length = max(addresses) + most * row_bytes - first
    if length * block > _LARGEST_ARRAY:
        block = math.gcd(block, 4096)
    indices, is_padding = np.array([address - first for address in addresses]), None
    if min(counts) * row_bytes != block or most * row_bytes != block:  # else a slice is one block
        steps = np.arange(0, most * row_bytes, block)
        is_padding = steps >= np.array(counts)[:, None] * row_bytes
        indices = np.where(is_padding, 0, indices[:, None] + steps)  # any real block will do
    layout = {"data": (first, True), "shape": (length, block), "strides": (1, 1), "typestr": "|u1"}
    memory = SimpleNamespace(__array_interface__=layout | {"version": 3}, owners=sources)

    def gather() -> np.ndarray:
        blocks = np.asarray(memory)[indices]
        if is_padding is not None:
            blocks[is_padding] = 0
        return np.ndarray(shape, dtype, blocks)

    return gather
