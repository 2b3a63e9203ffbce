"""Find out how far a folder's job has come. This only reads, so it is safe beside a running job."""

import time
from dataclasses import dataclass, field

from vqa_prep.engine.heartbeats import read_heartbeats
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.manifest import Manifest, find_manifest, read_manifest
from vqa_prep.store.receipts import receipted_paths

PLANNED = f"{WORK}/planned.json"  # stage -> file -> rows, while a job is unfinished
_ACTIVE_SECONDS = 120


@dataclass
class StageStatus:
    """The progress of one stage."""

    stage: str
    rows_done: int
    rows: int
    shards_done: int
    shards: int
    shards_running: int


@dataclass
class Status:
    """A folder's progress. `idle_seconds` is the time since a worker last reported."""

    finished: bool
    manifest: Manifest | None  # of the last finished run, even while a later one is under way
    stages: list[StageStatus] = field(default_factory=list)
    idle_seconds: float | None = None


def read_status(folder: Folder) -> Status:
    """Return a folder's progress, from its plan, its receipts and its workers' heartbeats."""
    planned, manifest = folder.read_note(PLANNED), find_manifest(folder)
    if planned is None:
        if not folder.exists(WORK):
            manifest = read_manifest(folder)  # says what is wrong with the path
        return Status(manifest is not None, manifest)
    beats = read_heartbeats(folder, {path for shards in planned.values() for path in shards})
    done, now = receipted_paths(folder), time.time()
    status = Status(
        False, manifest, idle_seconds=min((now - b.time for b in beats.values()), default=None)
    )
    for stage, shards in planned.items():
        finished = [rows for path, rows in shards.items() if path in done]
        running = [
            beats[path].done
            for path in shards.keys() - done
            if path in beats and now - beats[path].time < _ACTIVE_SECONDS
        ]
        rows_done, rows = sum(finished) + sum(running), sum(shards.values())
        status.stages.append(
            StageStatus(stage, rows_done, rows, len(finished), len(shards), len(running))
        )
    return status
