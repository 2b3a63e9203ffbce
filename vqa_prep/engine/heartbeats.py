"""Report the workers' progress to the driver, through a small file for each shard.

Files work on every runner, whereas Beam's metrics do not work on Dask.
"""

import threading
import time
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import quote, unquote

from vqa_prep.core.progress import progress
from vqa_prep.store.folder import WORK, Folder

HEARTBEATS = f"{WORK}/heartbeats"
_BEAT_SECONDS = 1.0


@dataclass
class Beat:
    """A worker's latest report on a shard: the rows done, and when it said so."""

    done: int
    time: float


class Heartbeat:
    """A worker's reporter of how many rows of the file at `path` are done."""

    def __init__(self, folder: Folder, path: str) -> None:
        self._folder, self._name = folder, _name(path)
        self._last = -_BEAT_SECONDS

    def beat(self, done: int) -> None:
        """Report that `done` rows are done, unless the last report was under a second ago."""
        if time.monotonic() - self._last >= _BEAT_SECONDS:
            self._last = time.monotonic()
            self._folder.write_json(self._name, {"done": done, "time": time.time()})


def read_heartbeats(folder: Folder, paths: Container[str]) -> dict[str, Beat]:
    """Return the latest report on each of `paths` that has one.

    No other report is read, because many tasks may poll one shared disk.
    """
    present = (unquote(name.rpartition("/")[2]) for name in folder.names(HEARTBEATS))
    notes = {path: folder.read_note(_name(path)) for path in present if path in paths}
    return {path: Beat(**note) for path, note in notes.items() if note}


@contextmanager
def watching(folder: Folder, label: str, unit: str, rows: Mapping[str, int]) -> Iterator[None]:
    """Show the workers' progress while the block runs. `rows` has each awaited file's size."""
    for path in read_heartbeats(folder, rows):  # left by a job that died
        folder.remove(_name(path))
    done = dict.fromkeys(rows, 0)
    stopped = threading.Event()
    with progress(label, sum(rows.values()), unit) as advance:

        def poll() -> None:
            for path, beat in read_heartbeats(folder, rows).items():
                advance(max(beat.done - done[path], 0))
                done[path] = max(beat.done, done[path])
                if beat.done == rows[path]:  # deleting finished ones keeps the listing short
                    folder.remove(_name(path))

        def watch() -> None:
            while not stopped.wait(_BEAT_SECONDS / 2):
                try:
                    poll()
                except Exception:
                    continue  # if the store stays down, the workers report it

        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()
        poll()


def _name(path: str) -> str:
    return f"{HEARTBEATS}/{quote(path, safe='')}"
