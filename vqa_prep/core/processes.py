"""Worker processes, for plain Python that threads would not speed up."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from typing import Any

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.logs import quiet_libraries

_COLLECT_AFTER = 20_000  # allocations; at Python's 700, collecting takes a quarter of the time


@contextmanager
def main_script_hidden() -> Iterator[None]:
    """A new process runs the user's script again, unless the script seems to be `__main__.py`."""
    main = sys.modules["__main__"]
    real, main.__spec__ = main.__spec__, ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = real


@contextmanager
def process_map(workers: int) -> Iterator[Any]:
    """Yield `map`, or its like over worker processes."""
    if workers == 1:
        thresholds = gc.get_threshold()
        gc.set_threshold(_COLLECT_AFTER)
        try:
            yield map
        finally:
            gc.set_threshold(*thresholds)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    try:
        with main_script_hidden():
            yield pool.map
    except BrokenExecutor:
        raise VqaPrepError("A worker was killed, perhaps for memory. Try --workers 1.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    # numpy is not loaded yet, so its BLAS still reads these.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports Ctrl-C
    quiet_libraries()
    gc.set_threshold(_COLLECT_AFTER)
    threading.Thread(target=_leave_with_parent, daemon=True).start()


def _leave_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
