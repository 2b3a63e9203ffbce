"""Choose the Triton convolution's *tile*: the block of the output that one program computes.

scripts/check_kernels.py compiles each of them for every layer, and fails if one spills registers.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import triton.testing
from triton.runtime.errors import OutOfResources


class Tile(NamedTuple):
    """The block of the product that one Triton program computes, and its launch options."""

    rows: int
    outputs: int
    inputs: int
    warps: int
    stages: int  # how many steps' loads are in flight
    third_sum: bool = False  # see `kernels.convolve`


class Work(NamedTuple):
    """A description of one layer's convolution, from which its fastest Tile is chosen.

    The number of rows is left out, because it hardly affects the choice.
    """

    kind: str  # a key of _TILES
    inputs: int
    outputs: int
    taps: int
    gathers: bool  # reads its rows through a table
    adds: bool  # a residual


# The tiles to try for each kind of layer. "split" layers (see `kernels`) and "mean" layers keep two
# sums in registers, and a residual needs some registers too.
_TILES = {
    "plain": [Tile(128, 256, 64, 8, 3), Tile(128, 128, 64, 8, 3)],
    "residual": [Tile(128, 128, 64, 8, 3), Tile(64, 128, 64, 4, 3)],
    "split": [Tile(64, 128, 32, 4, 3), Tile(128, 64, 32, 8, 3)],
    "mean": [Tile(128, 64, 64, 8, 3)],
}
# Larger tiles, which fit from sm_90 on: those tensor cores read their operands straight from shared
# memory.
_HOPPER_TILES = {
    "plain": [Tile(128, 256, 64, 8, 4)],
    "split": [Tile(128, 128, 32, 8, 4)],
    "mean": [Tile(128, 128, 64, 8, 3), Tile(64, 128, 32, 4, 4)],
}
_SMALLEST = Tile(64, 64, 32, 4, 3)
_WITHOUT_TENSOR_CORES = Tile(32, 64, 16, 8, 1)  # Triton uses none before sm_80


def capability(device: torch.device) -> int:
    """Return a GPU's compute capability as one number: 80 for sm_80."""
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


def candidates(device: torch.device, work: Work) -> list[Tile]:
    """Return the tiles worth timing for a layer on this GPU, the smallest last."""
    if capability(device) < 80:
        return [_WITHOUT_TENSOR_CORES]
    larger = _HOPPER_TILES.get(work.kind, []) if capability(device) >= 90 else []
    tiles = [*larger, *_TILES[work.kind], _SMALLEST]
    if capability(device) >= 90 and work.kind == "split":
        # These GPUs stop their tensor cores between two products that add to one sum. A third sum
        # avoids that, but beside a residual it leaves registers only for the narrower tiles.
        tiles = [t._replace(third_sum=True) for t in tiles if t.outputs <= 64 or not work.adds]
    if work.gathers:  # Triton spends half of the stages on reading the table
        tiles = [tile._replace(stages=2 * tile.stages - 1) for tile in tiles]
    return [t for t in tiles if work.inputs % t.inputs == work.outputs % t.outputs == 0]


def fastest(tiles: list[Tile], launch: Callable[[Tile], None]) -> Tile:
    """Time the tiles that fit in the GPU's shared memory, and return the fastest.

    The last tile must fit every GPU. If it is the only one, it is returned without timing.
    """
    seconds = {}
    for tile in tiles if len(tiles) > 1 else ():
        try:
            seconds[tile] = triton.testing.do_bench(partial(launch, tile), warmup=5, rep=25)
        except OutOfResources:
            continue
    return min(seconds, key=seconds.__getitem__, default=tiles[-1])
