"""The job: the files and settings that a folder is made from, over all its commands.

It is saved in .work/job.json. If that is gone, it is read from the manifest.
"""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

from vqa_prep.core.urls import all_without_secrets
from vqa_prep.engine.splits import SplitSource
from vqa_prep.engine.stage import StageRecord
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.manifest import Manifest, find_manifest
from vqa_prep.store.publishing import check_output

JOB = f"{WORK}/job.json"
TABLES = f"{WORK}/tables"  # copies of the DataFrames and Datasets that were given from Python
# A split's keys in the manifest that may be absent, with the fields of SplitSource that they hold.
_IF_SET = {"declared": "declared", "config_metric": "metric", "replaced": "replaced"}


@dataclass
class Job:
    """A folder's sources of questions, its places of images without questions, and its stages."""

    sources: dict[str, SplitSource] = field(default_factory=dict)
    galleries: list[str] = field(default_factory=list)
    stages: dict[str, StageRecord] = field(default_factory=dict)
    excluded: list[str] = field(default_factory=list)  # what --exclude has named

    def image_locations(self) -> list[str]:
        return [*self.galleries, *(s.images for s in self.sources.values() if s.images)]


def load_job(folder: Folder) -> Job:
    """Return what a folder holds. Refuse one whose files are someone else's."""
    check_output(folder)
    # Stored by an earlier release: URLs with their secrets.
    if note := all_without_secrets(folder.read_note(JOB)):
        sources = {name: SplitSource(**source) for name, source in note["sources"].items()}
        stages = {name: StageRecord(**stage) for name, stage in note["stages"].items()}
        return Job(sources, note["galleries"], stages, note.get("excluded", []))
    return job_of(find_manifest(folder) or Manifest())


def save_job(folder: Folder, job: Job) -> None:
    if folder.read_note(JOB) != asdict(job):
        folder.write_json(JOB, asdict(job))


def describe_source(name: str, source: SplitSource) -> dict[str, Any]:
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
    } | {key: value for key, name in _IF_SET.items() if (value := getattr(source, name))}


def job_of(manifest: Manifest) -> Job:
    """Return the job that a manifest describes."""
    sources = {
        split["origin"]: SplitSource(
            **{role: entry["location"] for role, entry in split["sources"].items()},
            input=split["input"],
            shard_size=split["shard_size"],
            hashes={role: e["sha256"] for role, e in split["sources"].items() if e["sha256"]},
            given_name=split.get("given_name"),
            default_split=split.get("default_split"),
            **{name: split[key] for key, name in _IF_SET.items() if key in split},
        )
        for split in manifest.splits.values()
    }
    stages = {
        name: StageRecord(
            **{each.name: stage[each.name] for each in fields(StageRecord) if each.name in stage}
        )
        for name, stage in manifest.stages.items()
    }
    excluded = [other for split in manifest.splits.values() for other in split.get("exclude", [])]
    return Job(sources, manifest.image_sources, stages, list(dict.fromkeys(excluded)))
