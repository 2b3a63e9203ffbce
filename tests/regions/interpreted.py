"""Run a GPU's paths on the CPU. TRITON_INTERPRET=1 must be set before Triton is imported."""

from contextlib import contextmanager
from itertools import count
from unittest.mock import patch

from vqa_prep.regions import paths
from vqa_prep.regions.butd import tiles, triton_layers
from vqa_prep.regions.butd.tiles import Tile


def large_tiles(device, work):
    """The interpreter's time goes by tiles. Taps are skipped only in tiles of 128 rows or fewer."""
    small = work.kind == "mean" or (work.gathers and work.kind != "split")
    return [Tile(128 if small else 2048, min(work.outputs, 512), min(work.inputs, 256), 4, 1)]


@contextmanager
def interpreted_kernels(choose_tiles=large_tiles):
    with (
        patch.object(tiles, "candidates", choose_tiles),
        patch.object(triton_layers, "POOL_TILE", 1 << 18),
    ):
        yield


@contextmanager
def gpu_paths():
    """Make `auto` try every path, and time each as slower than the one before it."""
    candidates, clock = paths.candidate_paths, count(1)
    replacements = {
        "candidate_paths": lambda precision, _, fast: candidates(precision, True, fast),
        "best_seconds": lambda _: next(clock),
    }
    with interpreted_kernels(), patch.multiple(paths, **replacements):
        yield


def only_path(path):
    """Make a detector use one path, without trying it first."""
    return patch.object(paths, "candidate_paths", lambda *_: [path])
