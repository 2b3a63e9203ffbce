"""Show progress: as a bar in the command's terminal, or else as an occasional line in the log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from vqa_prep.core.logs import StderrHandler, log

LOG_SECONDS = 15


def counted(count: int, plural: str) -> str:
    """Return a count with its noun, such as "1 image" or "2,000 images"."""
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}"


def format_bytes(count: float) -> str:
    from tqdm import tqdm

    return tqdm.format_sizeof(count, "B")


@contextmanager
def progress(
    label: str, total: int | None, unit: str, done: int = 0
) -> Iterator[Callable[[int], Any]]:
    """Show progress while the block runs, and yield `advance(n)` to report n more units.

    `done` is the work of an earlier run, which does not count towards the rate.
    """
    from tqdm import tqdm

    style: dict[str, Any] = {"total": total, "initial": done, "unit_scale": unit == "bytes"}
    style["unit"] = "B" if unit == "bytes" else f" {unit}"
    if any(isinstance(each, StderrHandler) for each in log.handlers) and sys.stderr.isatty():
        with tqdm(desc=label, smoothing=0, miniters=1, **style) as bar:
            yield bar.update
        return
    started = logged = time.monotonic()

    def advance(step: int, is_last: bool = False) -> None:
        nonlocal done, logged
        done += step
        if is_last or (time.monotonic() - logged >= LOG_SECONDS and done != total):
            logged = time.monotonic()
            log.info(
                tqdm.format_meter(done, elapsed=logged - started, ncols=0, prefix=label, **style)
            )

    yield advance
    advance(0, is_last=True)
