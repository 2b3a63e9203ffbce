"""Plan: decide what a folder should hold, and which shards of that are still to do."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.datasets.formats import FORMATS
from vqa_prep.engine.shards import Shard
from vqa_prep.engine.splits import Split, SplitSource
from vqa_prep.engine.stage import ChunkStage, StageRecord, TextStage
from vqa_prep.engine.vocabulary import Vocabulary, VocabularyStage, plan_vocabulary
from vqa_prep.engine.workspace import Workspace
from vqa_prep.jobs.inputs import Inputs
from vqa_prep.jobs.job import Job, load_job, save_job
from vqa_prep.jobs.request import FullRequest, Request, complete
from vqa_prep.jobs.sources import choose_metrics, plan_sources
from vqa_prep.jobs.stages import (
    check_named_splits,
    note_late_train,
    stage_names,
    stage_type,
    vocabulary_steps,
)
from vqa_prep.jobs.status import PLANNED
from vqa_prep.regions.planning.borrow import borrow, is_borrowed
from vqa_prep.regions.planning.checks import images_to_extract, record_to_borrow, refuse_mixing
from vqa_prep.regions.planning.duplicate_images import twin_finder
from vqa_prep.regions.planning.placed import Placed
from vqa_prep.regions.planning.shards import RegionPlan
from vqa_prep.regions.planning.wanted import ImageJob, real_location
from vqa_prep.regions.stage import RegionStage
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import Manifest, find_manifest


@dataclass
class Plan:
    work: Workspace
    earlier: Job
    job: Job
    splits: list[Split]
    text_stages: list[TextStage[Any]]
    text_shards: list[Shard]  # all of them, done or not
    vocabularies: list[Vocabulary]
    region_shards: list[Shard] = field(default_factory=list)  # still to do
    extraction: RegionPlan | None = None
    borrowed: Placed = field(default_factory=Placed)

    def pending_text(self) -> list[Shard]:
        return [shard for shard in self.text_shards if not self.work.is_done(shard.path)]

    def pending(self) -> list[Shard]:
        return self.pending_text() + self.region_shards

    def place_regions(self) -> Placed:
        """Once extraction is done, find the file and row of each image."""
        if self.extraction is None:
            return self.borrowed
        placed = self.extraction.place(extracted=bool(self.region_shards))
        if placed.set_aside and not placed.files:
            self.extraction.forget_failures()
            self.abandon()
            first = placed.set_aside[0]
            raise VqaPrepError(
                f"No image could be used. The first, {first.source}: {first.reason}. "
                "Check that the files are whole images."
            )
        return placed

    def abandon(self) -> None:
        """Put the earlier job back, so that the next command does not get this one's settings."""
        save_job(self.work.folder, self.earlier)
        self.work.folder.remove(PLANNED)

    def save(self, shards: list[Shard]) -> None:
        """Record an unfinished job, for `status` and for the next run."""
        save_job(self.work.folder, self.job)
        planned: dict[str, dict[str, int]] = {}
        for shard in [*self.text_shards, *shards]:
            planned.setdefault(shard.step.name, {})[shard.path] = shard.rows
        if self.extraction:
            planned["regions"] = self.extraction.done_rows() | planned.get("regions", {})
        self.work.folder.write_json(PLANNED, planned)


def check_and_download(folder: Folder, request: Request) -> StageRecord | None:
    """Check the stages' files before the folder is touched. Return the regions stage, if any."""
    earlier = load_job(folder)
    full, record = complete(request, earlier), None
    if regions := full.stages.pop("regions", None):
        if origin := regions.settings.from_:
            is_given = "regions" not in full.unchanged
            record = record_to_borrow(folder, origin, earlier.stages.get("regions"), is_given)
            if regions.settings.names is not None:  # names are no part of what is borrowed
                record.settings = record.settings | {"names": regions.settings.names}
        elif full.image_locations():
            record = regions.resolve().record
    for name in full.stages.keys() - full.unchanged:
        full.stages[name].identity()
    return record


def make_plan(folder: Folder, asked: Request, regions: StageRecord | None) -> Plan:
    """The caller holds a lock that keeps other planners out."""
    work, earlier = Workspace(folder), load_job(folder)
    request, kept = complete(asked, earlier), Job() if asked.starts_afresh else earlier
    if not request.overwrite:
        refuse_mixing(work, earlier.stages.get("regions"), regions)
    job = Job(dict(kept.sources), list(kept.galleries))
    if request.gallery:
        others = [] if request.overwrite else job.galleries
        job.galleries = list(dict.fromkeys([*others, request.gallery]))
    if record := regions or kept.stages.get("regions"):
        job.stages["regions"] = record

    parsed = "layouts" in {*kept.stages, *request.stages}
    needs_image, twins = partial(_needs_image, record), partial(twin_finder, work, record)
    inputs = Inputs(work, kept, parsed, request.overwrite, needs_image, twins)
    splits = plan_sources(inputs, job, request)
    stages = _text_stages(kept, request, splits)
    job.stages |= {stage.name: stage.record for stage in stages}
    if not job.stages:
        raise VqaPrepError("None of the chosen stages has any input. Check --stages and --images.")
    choose_metrics(folder, job, splits)

    renumbered = {*(request.stages if request.overwrite else ()), *_tried_on(kept, job, splits)}
    before = {name: each for name, each in earlier.stages.items() if name not in renumbered}
    vocabularies = [
        plan_vocabulary(work, stage, splits, before.get(stage.name))
        for stage in stages
        if isinstance(stage, VocabularyStage)
    ]
    plan = Plan(
        work, earlier, job, splits, stages, _text_shards(work, stages, splits), vocabularies
    )
    if record:
        _plan_regions(plan, request, record, is_requested=regions is not None)
    return plan


def _needs_image(regions: StageRecord | None, source: SplitSource) -> bool:
    return regions is not None and (bool(source.images) or is_borrowed(regions))


def _tried_on(earlier: Job, job: Job, splits: list[Split]) -> list[str]:
    """Name the stages whose vocabulary was counted under a --limit that no longer holds."""
    limits = {origin: source.input.get("limit") for origin, source in earlier.sources.items()}
    grown = {
        s.name for s in splits if limits.get(s.origin) not in (None, s.source.input.get("limit"))
    }
    steps = {name: stage.vocabulary_steps for name, stage in job.stages.items()}
    return [name for name in steps if any(map(grown.intersection, steps[name]))]


def _text_stages(earlier: Job, request: FullRequest, splits: list[Split]) -> list[TextStage[Any]]:
    """Return the folder's text stages and the request's, with the dataset's own defaults."""
    stages = {name: stage_type(name)(replace(record)) for name, record in earlier.stages.items()}
    stages |= request.stages
    chosen = []
    for name in stage_names():
        stage, before = stages.get(name), earlier.stages.get(name)
        if not isinstance(stage, TextStage):
            continue
        if not (usable := stage.usable(splits)):
            if request.one_stage and name in request.stages:
                what = stage.reads.removesuffix("s")
                raise VqaPrepError(f"The input holds no {what}s. Give the file that has them.")
            continue
        if before and name in request.unchanged and before.identity["version"] == stage.version:
            stage = type(stage)(replace(before))  # not checked again, so its files may be gone
        else:
            stage = stage.with_defaults(FORMATS[usable[0].format].defaults(name)).resolve()
            stage.record.answer_lists = before.answer_lists if before else None
        named = stage.record.settings.get("splits", [])
        if before is None or named != before.settings.get("splits"):
            check_named_splits(name, named, [*request.known_splits, *(s.name for s in splits)])
        stage.record.vocabulary_steps = vocabulary_steps(stage.record, before, usable)
        if isinstance(stage, VocabularyStage):
            note_late_train(name, stage.record.vocabulary_steps, before)
        chosen.append(stage)
    return chosen


def _text_shards(
    work: Workspace, stages: Sequence[TextStage[Any]], splits: list[Split]
) -> list[Shard]:
    shards: dict[str, Shard] = {}
    # The quick stages come first. `--task I/N` divides by these numbers, so the order must stay.
    for stage in sorted(stages, key=lambda stage: not isinstance(stage, ChunkStage)):
        for shard in stage.plan(work, stage.usable(splits)):
            shards.setdefault(shard.path, replace(shard, index=len(shards)))
    return list(shards.values())


def _plan_regions(plan: Plan, request: Request, record: StageRecord, is_requested: bool) -> None:
    job, earlier, folder = plan.job, plan.earlier, plan.work.folder
    images = ImageJob(
        plan.splits,
        job.galleries,
        request.image_locations() if is_requested else set(),
        earlier.image_locations(),
        request.allow_missing or not is_requested,
        request.overwrite,
    )
    if is_borrowed(record):
        plan.borrowed = borrow(plan.work, record, images)
        return
    wanted = images_to_extract(plan.work, record, images)
    # Only a command about regions retries failed images: a text command must need no detector.
    failed = [] if is_requested else (find_manifest(folder) or Manifest()).set_aside
    plan.extraction = RegionPlan(plan.work, RegionStage(record), wanted, failed)
    # Skip the check for dropped images when resuming a run that began with --overwrite.
    same_input = (job.sources, job.galleries) == (earlier.sources, earlier.galleries)
    if not request.overwrite and not (same_input and folder.exists(PLANNED)):
        plan.extraction.check_loss(set(map(real_location, images.earlier)))
    if plan.extraction.has_work():
        save_job(folder, job)  # first, since deleting a damaged file also deletes the manifest
    plan.region_shards = plan.extraction.shards(request.shard_size)
