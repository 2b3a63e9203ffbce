"""Store the shards that a job still has to do, so that each `--task` need not plan again."""

import os
import uuid
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from vqa_prep.core import files
from vqa_prep.core.version import __version__
from vqa_prep.datasets.read import input_files
from vqa_prep.engine.shards import Shard
from vqa_prep.engine.stage import StageRecord
from vqa_prep.jobs.job import Job
from vqa_prep.jobs.request import Request
from vqa_prep.jobs.stages import stage_type
from vqa_prep.jobs.status import PLANNED
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.receipts import receipted_paths

STORED_PLAN = f"{WORK}/shards.json"


def store_plan(folder: Folder, request: Request, job: Job, shards: Sequence[Shard]) -> None:
    """Write the list of unfinished shards to .work/, with a hash of what the command asked for."""
    note = {
        "key": _key(request),
        "overwrote": request.overwrite,
        "stages": {name: asdict(record) for name, record in job.stages.items()},
        "shards": [[s.step.name, s.index, s.path, s.fingerprint, s.rows, s.input] for s in shards],
    }
    folder.write_json(STORED_PLAN, note)


def stored_share(folder: Folder, request: Request, task: int, tasks: int) -> list[Shard]:
    """Return this task's unfinished shards from the stored plan, if that is for the same job.

    If there are none, the caller plans afresh, so that a repeated task finds new or damaged work.
    """
    note = folder.read_note(STORED_PLAN) if folder.exists(PLANNED) else None
    if not note or note["key"] != _key(request) or (request.overwrite and not note["overwrote"]):
        return []
    if regions := note["stages"].get("regions"):  # the device belongs to the machine
        regions["settings"]["device"] = request.given.get("regions", {}).get("device", "auto")
    steps = {name: stage_type(name)(StageRecord(**each)) for name, each in note["stages"].items()}
    done, options = receipted_paths(folder), {"run": uuid.uuid4().hex}
    return [
        Shard(steps[name], index, folder.root, path, fingerprint, rows, source, options)
        for name, index, path, fingerprint, rows, source in note["shards"]
        if index % tasks == task and path not in done
    ]


def _key(request: Request) -> str:
    """Return a hash of what the command asks for, and of its input files' sizes and times."""
    given = {
        stage: {key: value for key, value in values.items() if key != "device"}
        for stage, values in request.given.items()
    }
    places = [place for source in request.sources.values() for place, _ in source.files()]
    places = [path for place in places for path in input_files(place)]
    stamps = [
        files.input_stamp(p)
        for p in sorted({*places, *request.image_locations()})
        if os.path.exists(p)
    ]
    versions: list[Any] = [__version__, *(stage_type(name).version for name in given)]
    return files.fingerprint(repr(replace(request, given=given, overwrite=False)), stamps, versions)
