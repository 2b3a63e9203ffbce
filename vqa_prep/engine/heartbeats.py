"""Progress through small files, which works on every runner: Dask has no Beam metrics."""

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
    done: int
    time: float


class Heartbeat:
    """A worker's side: how many rows of the file at `path` are done."""

    def __init__(self, folder: Folder, path: str) -> None:
        self._folder, self._name = folder, _name(path)
        self._last = -_BEAT_SECONDS

    def beat(self, done: int) -> None:
        if time.monotonic() - self._last >= _BEAT_SECONDS:
            self._last = time.monotonic()
            self._folder.write_json(self._name, {"done": done, "time": time.time()})


def read_heartbeats(folder: Folder, paths: Container[str]) -> dict[str, Beat]:
    """Read only those asked for: many tasks poll one shared disk."""
    present = (unquote(name.rpartition("/")[2]) for name in folder.names(HEARTBEATS))
    notes = {path: folder.read_note(_name(path)) for path in present if path in paths}
    return {path: Beat(**note) for path, note in notes.items() if note}


@contextmanager
def watching(folder: Folder, label: str, unit: str, rows: Mapping[str, int]) -> Iterator[None]:
    """The driver's side: show the progress of the files in `rows` while the block runs."""
    for path in read_heartbeats(folder, rows):  # a dead job's
        folder.remove(_name(path))
    done = dict.fromkeys(rows, 0)
    stopped = threading.Event()
    with progress(label, sum(rows.values()), unit) as advance:

        def poll() -> None:
            for path, beat in read_heartbeats(folder, rows).items():
                advance(max(beat.done - done[path], 0))
                done[path] = max(beat.done, done[path])
                if beat.done == rows[path]:  # keeps the listing as short as the work in flight
                    folder.remove(_name(path))

        def watch() -> None:
            while not stopped.wait(_BEAT_SECONDS / 2):
                try:
                    poll()
                except Exception:
                    continue  # the workers report a lasting fault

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
