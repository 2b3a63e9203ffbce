"""Run a GPU's paths on the CPU. TRITON_INTERPRET=1 must be set before Triton is imported."""

from contextlib import contextmanager
from itertools import count
from unittest.mock import patch

from vqa_prep.regions.runtime import compute_paths
from vqa_prep.regions.runtime.neural import NeuralDetector


def large_tiles(device, work):
    """The interpreter's time goes by tiles. Taps are skipped only in tiles of 128 rows or fewer."""
    from vqa_prep.regions.backends.butd.tiles import Tile

    small = work.kind == "mean" or (work.gathers and work.kind != "split")
    shape = 128 if small else 2048, min(work.outputs, 512), min(work.inputs, 256)
    return [Tile(*shape, warps=4, stages=1, third_sum=True)]  # as an H100 sums


@contextmanager
def interpreted_kernels(choose_tiles=large_tiles):
    """Triton is imported only here, since detectron2's environment lacks it."""
    with (
        patch("vqa_prep.regions.backends.butd.tiles.candidates", choose_tiles),
        patch("vqa_prep.regions.backends.butd.triton_layers.POOL_TILE", 1 << 18),
    ):
        yield


@contextmanager
def gpu_paths():
    """Make `auto` try every path, and time each as slower than the one before it."""
    candidates, clock = compute_paths.candidate_paths, count(1)
    replacements = {
        "candidate_paths": lambda precision, _, fast: candidates(precision, True, fast),
        "best_seconds": lambda _: next(clock),
    }
    with interpreted_kernels(), patch.multiple(compute_paths, **replacements):
        yield


def only_path(path):
    """Make a detector use one path, without trying it first."""
    return patch.object(compute_paths, "candidate_paths", lambda *_: [path])


@contextmanager
def without_trials(path):
    """Make a detector start on a path untried, with the shard's check against float32 behind it."""
    start = NeuralDetector.start

    def start_untried(detector, build):
        with only_path(path):
            start(detector, build)
        detector.paths = list(dict.fromkeys([path, compute_paths.REFERENCE]))

    with patch.object(NeuralDetector, "start", start_untried):
        yield
