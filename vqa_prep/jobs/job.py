"""Everything a folder should hold: what it held before, with a request laid over it.

It lies in .work/job.json. Without that, the manifest of a finished folder tells the same.
"""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from vqa_prep.core.urls import all_without_secrets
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
    vocabulary_key: str | None = None  # a fingerprint of the settings and the counted text
    vocabulary_base: str | None = None  # the hash of the published list that it goes on from
    answer_lists: str | None = None  # "votes" or "alternatives", once some input has shown it


@dataclass
class Job:
    sources: dict[str, Source] = field(default_factory=dict)
    galleries: list[str] = field(default_factory=list)
    stages: dict[str, Stage] = field(default_factory=dict)

    def image_locations(self) -> list[str]:
        return [*self.galleries, *(s.images for s in self.sources.values() if s.images)]


def recall(folder: Folder) -> Job:
    if note := all_without_secrets(folder.read_note(JOB)):
        sources = {name: Source(**source) for name, source in note["sources"].items()}
        stages = {name: Stage(**stage) for name, stage in note["stages"].items()}
        return Job(sources, note["galleries"], stages)
    return _from_manifest(find_manifest(folder) or Manifest())


def remember(folder: Folder, job: Job) -> None:
    if folder.read_note(JOB) != asdict(job):
        folder.write_json(JOB, asdict(job))


def begin_job(earlier: Job, request: Request) -> Job:
    """Return a copy of the folder's job for the request to add to, with its images added."""
    stages = {name: replace(stage) for name, stage in earlier.stages.items()}
    job = Job(dict(earlier.sources), list(earlier.galleries), stages)
    if request.starts_afresh:
        job = Job()
    if request.gallery:
        kept = [] if request.overwrite else job.galleries
        job.galleries = list(dict.fromkeys([*kept, request.gallery]))
    return job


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
        "given_name": source.given_name,
        "default_split": source.default_split,
    }


def _from_manifest(manifest: Manifest) -> Job:
    sources = {
        split["origin"]: Source(
            **{role: entry["location"] for role, entry in split["sources"].items()},
            input=split["input"],
            shard_size=split["shard_size"],
            hashes={role: e["sha256"] for role, e in split["sources"].items() if e["sha256"]},
            given_name=split.get("given_name"),
            default_split=split.get("default_split"),
        )
        for split in manifest.splits.values()
    }
    stages = {
        name: Stage(**{each.name: stage[each.name] for each in fields(Stage) if each.name in stage})
        for name, stage in manifest.stages.items()
    }
    return Job(sources, manifest.image_sources, stages)
