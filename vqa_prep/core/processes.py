"""Use several cores: threads for Arrow's work, and processes for plain Python."""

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
_MOST_DECODING = 16  # threads; each may hold a whole decoded picture
_COLLECT_AFTER = 1_000_000  # new objects; at the default 700, collecting takes 25% of the time


def in_threads(work: Callable[[Any], T], items: Sequence[Any], rows: int) -> list[T]:
    """Return `work(item)` for each item, using threads if there is enough to do.

    `rows` is the size of all the items together, and decides the number of threads.
    """
    threads = min(given_cores(), _MOST_THREADS, rows // _ROWS_PER_THREAD)
    if threads < 2:
        return list(map(work, items))
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def decoding_map() -> Iterator[Any]:
    """Yield a `map` function that runs in a thread for each core, for work that decodes images."""
    pool = ThreadPoolExecutor(min(given_cores(), _MOST_DECODING))
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)


class Background:
    """Threads that do up to `at_once` pieces of work, such as writing shards, beside the caller."""

    def __init__(self, at_once: int = 1) -> None:
        self._threads = ThreadPoolExecutor(at_once, thread_name_prefix="background")
        self._at_once = at_once
        self._started: deque[Future[None]] = deque()

    def start(self, work: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        """Start a piece of work. If all threads are taken, first wait for the oldest piece.

        An error of that oldest piece is raised here.
        """
        if len(self._started) == self._at_once:
            self._started.popleft().result()
        self._started.append(self._threads.submit(work, *arguments, **keywords))

    def raise_if_failed(self) -> None:
        """Raise the error of any piece that has failed, without waiting for the others."""
        for piece in [piece for piece in self._started if piece.done()]:
            self._started.remove(piece)
            piece.result()

    def close(self) -> None:
        """Wait for every piece that was started, and raise if one has failed."""
        self._threads.shutdown()
        self.raise_if_failed()


@contextmanager
def main_script_hidden() -> Iterator[None]:
    """Stop spawned workers from running the user's script again.

    multiprocessing leaves a script alone if it has the spec of a `__main__.py`, so it is given one.
    """
    main = sys.modules["__main__"]
    real, main.__spec__ = main.__spec__, ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = real


@contextmanager
def rarely_collecting() -> Iterator[None]:
    """Run the garbage collector less often while the block runs.

    This speeds up work that makes many small objects, which the collector would visit repeatedly.
    """
    thresholds = gc.get_threshold()
    gc.set_threshold(_COLLECT_AFTER)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def process_map(workers: int) -> Iterator[Any]:
    """Yield a `map` function that runs in `workers` processes; for one, the built-in `map`."""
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
    # numpy is not loaded yet, so its BLAS will still read these variables.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports Ctrl-C
    quiet_libraries()
    threading.Thread(target=_leave_with_parent, daemon=True).start()


def _leave_with_parent() -> None:
    """End this worker when its parent ends, even if the parent was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
