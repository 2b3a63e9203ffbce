"""Everything a folder should hold: what it held before, with a request laid over it.

It lies in .work/job.json. Without that, the manifest of a finished folder tells the same.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from vqa_prep.jobs.request import Request, Source
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.manifest import Manifest, find_manifest

JOB = f"{WORK}/job.json"


@dataclass
class Stage:
    settings: dict[str, Any]
    identity: dict[str, Any]  # all that decides the stage's output
    # The splits behind the vocabulary, grouped by when they joined. Building it group by group
    # gives every earlier entry the id that it had.
    vocabulary_steps: list[list[str]] = field(default_factory=list)


@dataclass
class Job:
    sources: dict[str, Source] = field(default_factory=dict)
    galleries: list[str] = field(default_factory=list)
    stages: dict[str, Stage] = field(default_factory=dict)

    def image_locations(self) -> list[str]:
        return [*self.galleries, *(s.images for s in self.sources.values() if s.images)]


def recall(folder: Folder) -> Job:
    if note := folder.read_note(JOB):
        sources = {name: Source(**source) for name, source in note["sources"].items()}
        stages = {name: Stage(**stage) for name, stage in note["stages"].items()}
        return Job(sources, note["galleries"], stages)
    return _from_manifest(find_manifest(folder) or Manifest())


def remember(folder: Folder, job: Job) -> None:
    if folder.read_note(JOB) != asdict(job):
        folder.write_json(JOB, asdict(job))


def merge(earlier: Job, request: Request) -> Job:
    """Add the request's files. Splits and stages that it does not name stay as they are."""
    job = Job(dict(earlier.sources), list(earlier.galleries), dict(earlier.stages))
    if request.overwrite and not request.one_stage:
        job = Job()
    if request.gallery:
        kept = [] if request.overwrite else job.galleries
        job.galleries = list(dict.fromkeys([*kept, request.gallery]))
    for name, source in request.sources.items():
        if request.one_stage:
            name, source = _add_to_source(job.sources, name, source)
        before = job.sources.get(name, Source())
        if source.images is None and "regions" not in request.stages:
            source = replace(source, images=before.images)
        job.sources[name] = replace(source, shard_size=request.shard_size or before.shard_size)
    return job


def _add_to_source(sources: dict[str, Source], name: str, new: Source) -> tuple[str, Source]:
    location = new.questions or new.annotations
    holders = [n for n, s in sources.items() if location in (s.questions, s.annotations)]
    if holders and name not in holders and name == "train":  # the name was only the default
        name = holders[0]
    if name not in sources:
        return name, new
    old = sources[name]
    questions, annotations = new.questions or old.questions, new.annotations or old.annotations
    reading = old.input | new.input if name in holders or new.annotations else new.input
    annotations = None if annotations == questions else annotations
    return name, replace(old, questions=questions, annotations=annotations, input=reading)


def describe_source(name: str, source: Source) -> dict[str, Any]:
    """Return a source as the manifest shows it in each split that came from it."""
    roles = {role: getattr(source, role) for role in ("questions", "annotations", "images")}
    return {
        "origin": name,
        "sources": {
            role: {"location": location, "sha256": source.hashes.get(role)}
            for role, location in roles.items()
            if location
        },
        "input": source.input,
        "shard_size": source.shard_size,
    }


def _from_manifest(manifest: Manifest) -> Job:
    sources = {
        split["origin"]: Source(
            **{role: entry["location"] for role, entry in split["sources"].items()},
            input=split["input"],
            shard_size=split["shard_size"],
            hashes={role: e["sha256"] for role, e in split["sources"].items() if e["sha256"]},
        )
        for split in manifest.splits.values()
    }
    stages = {
        name: Stage(stage["settings"], stage["identity"], stage.get("vocabulary_steps", []))
        for name, stage in manifest.stages.items()
    }
    return Job(sources, manifest.image_sources, stages)
