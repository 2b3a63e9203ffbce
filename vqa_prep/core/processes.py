"""Using several cores: threads for Arrow's work, and processes for plain Python."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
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
    """Does work in other threads, such as writing finished shards, up to `at_once` pieces."""

    def __init__(self, at_once: int = 1) -> None:
        self._threads = ThreadPoolExecutor(at_once, thread_name_prefix="background")
        self._at_once = at_once
        self._started: deque[Future[None]] = deque()

    def start(self, work: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        """Start a piece. With all threads busy, first wait for the oldest, and raise its error."""
        if len(self._started) == self._at_once:
            self._started.popleft().result()
        self._started.append(self._threads.submit(work, *arguments, **keywords))

    def raise_if_failed(self) -> None:
        for piece in [piece for piece in self._started if piece.done()]:
            self._started.remove(piece)
            piece.result()

    def close(self) -> None:
        """Wait for all that was started, even if the caller has failed since."""
        self._threads.shutdown()
        self.raise_if_failed()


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
