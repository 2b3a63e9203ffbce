"""Loaded into each worker that we start ourselves."""

import signal
from typing import Any

from vqa_prep.core.quiet import quiet_libraries


def dask_setup(worker: Any) -> None:
    quiet_libraries()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches us too; the driver stops us
