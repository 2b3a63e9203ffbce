"""Time a program and find its peak memory. Every benchmark of a whole command uses this."""

import io
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.support.data import REPOSITORY


class Failed(SystemExit):
    """A measured program failed. The message is its output."""


@dataclass(frozen=True)
class Measured:
    seconds: float
    cpu_seconds: float
    megabytes: float  # resident, at the peak, in all its processes together
    log: str


def measure(
    *arguments: object,
    checkout: Path = REPOSITORY,
    until: Callable[[], bool] | None = None,
) -> Measured:
    """Run Python with the vqa-prep of `checkout`. If `until` comes true, it is stopped there."""
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled
    peak, ended = 0, threading.Event()
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, cwd=checkout, env=environment, stdout=log, stderr=log)

        def watch() -> None:
            nonlocal peak
            while not ended.wait(0.1):
                with suppress(psutil.Error, OSError):
                    parent = psutil.Process(process.pid)
                    family = [parent, *parent.children(recursive=True)]
                    # ru_maxrss will not do: it starts at the size of the process that we are.
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    own = (int(size) * 1024 for size in re.findall(r"VmHWM:\s*(\d+)", status))
                    peak = max(peak, *own, sum(each.memory_info().rss for each in family))
                    if until and until():
                        parent.kill()

        threading.Thread(target=watch, daemon=True).start()
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        ended.set()
        log.seek(0)
        if process.returncode and not (until and until()):
            raise Failed(log.read())
        return Measured(seconds, usage.ru_utime + usage.ru_stime, peak / 1e6, log.read())


def measure_command(*arguments: object, checkout: Path = REPOSITORY) -> Measured:
    return measure("-m", "vqa_prep", *arguments, checkout=checkout)


def check_out(commit: str, folder: Path) -> Path:
    """Unpack another commit, laid out as it is installed."""
    archive = subprocess.check_output(["git", "archive", commit], cwd=REPOSITORY)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="tar")
    for name in ("pipelines", "configs"):
        if not (folder / "vqa_prep" / name).exists():
            (folder / "vqa_prep" / name).symlink_to(folder / name)
    return folder
