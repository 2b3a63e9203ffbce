"""The ways to run a network, called *paths*, and how to rank them by a trial on one photograph."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vqa_prep.core.records import ImageInput

_CAT = Path(__file__).parents[1] / "assets" / "cat.jpg"
PHOTOGRAPH = ImageInput("cat", _CAT.name, _CAT.read_bytes)


@dataclass(frozen=True)
class ComputePath:
    """One way to run a network: whose kernels, at which precision."""

    kernels: str  # "triton" or "torch"
    precision: str

    def __str__(self) -> str:
        return f"{self.kernels} {self.precision}"


REFERENCE = ComputePath("torch", "float32")
PLAIN_MIXED = ComputePath("torch", "mixed")
FUSED = ComputePath("triton", "mixed")


@dataclass
class Trial:
    """The error and speed of one way to run the network on a test photograph, or why it failed."""

    path: ComputePath
    error: float | None = None  # of its features, relative to plain float32's
    images_a_second: float | None = None  # one group at a time, without decoding
    failure: str | None = None


def candidate_paths(precision: str, on_gpu: bool, fast: list[ComputePath]) -> list[ComputePath]:
    """List the kernels and precisions to try.

    The last entry is the fallback: it is used if no other passes its check, and is never dropped.
    """
    last = REFERENCE if precision == "auto" else ComputePath("torch", precision)
    others = [path for path in fast if precision in ("auto", path.precision) and path != last]
    return [*others, last] if on_gpu else [last]


def rank_paths(trials: list[Trial]) -> list[ComputePath]:
    """Return the paths that passed and beat the fallback, fastest first, and then the fallback."""
    *others, last = trials
    faster = [t for t in others if not t.failure and _rate(t) > _rate(last)]
    return [trial.path for trial in (*sorted(faster, key=_rate, reverse=True), last)]


def _rate(trial: Trial) -> float:
    return trial.images_a_second or 0.0


def best_seconds(run: Callable[[], Any]) -> float:
    """Time `run` twice, and return the shorter time. `run` must wait for the device to finish."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def describe_failure(error: Exception) -> str:
    """Return a one-line description of an exception that the faster kernels raised."""
    lines = str(error).strip().splitlines() or [""]
    # Triton's compiler prints the source first, and the cause last.
    cause = lines[-1] if "Compilation" in type(error).__name__ else lines[0]
    text = f"{type(error).__name__}: {cause:.200}".rstrip(".: ")
    command = str(getattr(error, "cmd", ""))  # the compiler's, if it ran and failed
    if "C compiler" in cause or "-shared" in command:
        return f"{text}. Triton needs a C compiler and Python.h: apt install gcc python3-dev"
    if isinstance(error, ModuleNotFoundError):
        return f"{text}. Install it: pip install {error.name}"
    return text
