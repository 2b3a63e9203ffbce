"""Progress on stderr: a bar in a terminal, and an occasional plain line in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib.util import find_spec

from vqa_prep.core.urls import redact

LOG_SECONDS = 15


def say(message: str) -> None:
    print(redact(message), file=sys.stderr, flush=True)


def counted(count: int, plural: str) -> str:
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}"


def format_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


@contextmanager
def progress(
    label: str, total: int | None, unit: str, done: int = 0
) -> Iterator[Callable[[int], None]]:
    """Yield `advance(n)`. `done` is earlier work, which does not count towards the rate."""
    started = shown = time.monotonic()
    count = done

    def amount(value: float) -> str:
        return format_bytes(value) if unit == "bytes" else f"{value:,.0f}"

    def line() -> str:
        rate = (count - done) / max(time.monotonic() - started, 1e-9)
        text = amount(count) + (f"/{amount(total)}" if total else "")
        text += "" if unit == "bytes" else f" {unit}"
        if rate:
            text += f", {amount(rate) if rate >= 10 else f'{rate:.2f}'}/s"
        if rate and total and count < total:
            text += f", {timedelta(seconds=round((total - count) / rate))} left"
        return text

    with _display(label, total, done) as (show, interval):

        def advance(step: int) -> None:
            nonlocal count, shown
            count += step
            if time.monotonic() - shown >= interval and count != total:  # the last line follows
                shown = time.monotonic()
                show(count, line())

        yield advance
        show(count, line())


@contextmanager
def _display(
    label: str, total: int | None, done: int
) -> Iterator[tuple[Callable[[int, str], None], float]]:
    # A bare checkout on a GPU machine has no rich.
    if not sys.stderr.isatty() or find_spec("rich") is None:
        yield (lambda _, text: say(f"{label}: {text}")), LOG_SECONDS
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = (
        TextColumn("{task.description:<9}", markup=False),
        BarColumn(bar_width=20),
        TextColumn("{task.fields[text]}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total, completed=done, text="")
        yield (lambda count, text: bar.update(task, completed=count, text=text)), 0.1
