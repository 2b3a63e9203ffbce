"""Time a vqa-prep command and find its peak memory."""

import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.data import REPOSITORY


def measure_command(*arguments: object, checkout: Path = REPOSITORY) -> tuple[float, float, str]:
    """Return wall seconds, the peak resident megabytes of its largest process, and its log."""
    command = [sys.executable, "-m", "vqa_prep", *map(str, arguments)]
    started = time.perf_counter()
    process = subprocess.Popen(
        command, cwd=checkout, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert process.stdout is not None
    log = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(log)
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6, log
