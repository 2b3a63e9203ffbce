"""Using several cores: threads for Arrow's work, and processes for plain Python."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from typing import Any, TypeVar

from vqa_prep.core.devices import given_cores
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.logs import quiet_libraries

T = TypeVar("T")
_MOST_THREADS, _ROWS_PER_THREAD = 8, 20_000
_COLLECT_AFTER = 1_000_000  # new objects; at Python's 700, collecting takes a quarter of the time


def in_threads(work: Callable[[Any], T], items: Sequence[Any], rows: int) -> list[T]:
    """Return `map(work, items)`, with as many threads as `rows`, the size of all items, repays."""
    threads = min(given_cores(), _MOST_THREADS, rows // _ROWS_PER_THREAD)
    if threads < 2:
        return list(map(work, items))
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


class Background:
    """Does one piece of work at a time in another thread, such as writing a finished shard."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="background")
        self._latest: Future[None] | None = None

    def start(self, work: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        """It first waits for the piece before, and raises its error."""
        self._wait()
        self._latest = self._thread.submit(work, *arguments, **keywords)

    def raise_if_failed(self) -> None:
        if self._latest and self._latest.done():
            self._wait()

    def _wait(self) -> None:
        latest, self._latest = self._latest, None
        if latest:
            latest.result()

    def close(self) -> None:
        """What was started is finished, even if the caller has failed since."""
        self._thread.shutdown()
        self._wait()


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
def rarely_collecting() -> Iterator[None]:
    """For work that makes many small objects, which the collector would visit again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_COLLECT_AFTER)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def process_map(workers: int) -> Iterator[Any]:
    """Yield `map`, or its like over worker processes."""
    if workers == 1:
        yield map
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
    threading.Thread(target=_leave_with_parent, daemon=True).start()


def _leave_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
