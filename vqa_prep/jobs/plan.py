"""Plan a job: decide what a folder should hold, and which shards of that are still to do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from vqa_prep.catalog.plan import Compute
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.datasets.formats import FORMATS
from vqa_prep.engine.shards import Shard
from vqa_prep.engine.splits import Split
from vqa_prep.engine.stage import ChunkStage, StageRecord, TextStage
from vqa_prep.engine.vocabulary import Vocabulary, VocabularyStage, plan_vocabulary
from vqa_prep.engine.workspace import Workspace
from vqa_prep.jobs.exclusion import Exclusion, choose_excluded
from vqa_prep.jobs.images import PlannedImages, image_job, plan_images, plan_signing, wanted_images
from vqa_prep.jobs.inputs import Inputs
from vqa_prep.jobs.job import Job, load_job, save_job
from vqa_prep.jobs.regions import (
    PlannedRegions,
    check_detector,
    needs_image,
    plan_regions,
    requested_record,
    start_job,
)
from vqa_prep.jobs.request import FullRequest, Request, complete, starting_point
from vqa_prep.jobs.scoring import choose_scoring
from vqa_prep.jobs.sources import plan_sources
from vqa_prep.jobs.stages import (
    check_named_splits,
    note_late_train,
    stage_names,
    stage_type,
    vocabulary_steps,
)
from vqa_prep.jobs.status import PLANNED
from vqa_prep.jobs.template import copy_questions, copy_vocabulary
from vqa_prep.jobs.twins import TwinFinder
from vqa_prep.store.folder import Folder


@dataclass
class Plan:
    """What one command will do to a folder: take it from the `earlier` job to `job`."""

    work: Workspace
    earlier: Job
    job: Job
    splits: list[Split]
    text_stages: list[TextStage[Any]]
    text_shards: list[Shard]  # all of them, done or not
    vocabularies: list[Vocabulary]
    images: PlannedImages
    regions: PlannedRegions

    @property
    def region_shards(self) -> list[Shard]:
        """The shards of images that are still to extract."""
        return self.regions.shards

    def pending_text(self) -> list[Shard]:
        """Return the text shards that are still to do."""
        return [shard for shard in self.text_shards if not self.work.is_done(shard.path)]

    def pending(self) -> list[Shard]:
        """Return all the shards that are still to do, text first."""
        return self.pending_text() + self.images.shards + self.region_shards

    def abandon(self) -> None:
        """Put the earlier job back, so that the next command does not get this one's settings."""
        save_job(self.work.folder, self.earlier)
        self.work.folder.remove(PLANNED)

    def save(self, shards: list[Shard]) -> None:
        """Record the unfinished job and its shards, for `status` and for the next run."""
        save_job(self.work.folder, self.job)
        planned: dict[str, dict[str, int]] = {}
        for shard in [*self.text_shards, *shards]:
            planned.setdefault(shard.step.name, {})[shard.path] = shard.rows
        for name, done in self.regions.done_rows().items():
            planned[name] = done | planned.get(name, {})
        self.work.folder.write_json(PLANNED, planned)


def check_and_download(folder: Folder, request: Request) -> StageRecord | None:
    """Check or download the files that the stages need, before the folder is touched.

    Return the record of the regions stage, or None if the request asks for no regions.
    """
    earlier = load_job(folder)
    full = complete(request, earlier)
    check_detector(folder, full, earlier)
    record = requested_record(folder, full, earlier)
    for name in full.stages.keys() - full.unchanged - {"regions"}:
        full.stages[name].identity()
    return record


def make_plan(
    folder: Folder, asked: Request, regions: StageRecord | None, compute: Compute
) -> Plan:
    """Read the inputs, and return the plan that adds a request to what the folder holds.

    `regions` comes from `check_and_download`. `compute` signs pictures, if --val-fraction or
    --exclude must know their copies. The caller holds a lock that keeps other planners out.
    """
    work, earlier = Workspace(folder), load_job(folder)
    request, kept = complete(asked, earlier), starting_point(asked, earlier)
    job = start_job(work, request, earlier, kept, regions)

    parsed = "layouts" in {*kept.stages, *request.stages}
    pictured = partial(needs_image, job)
    twins = TwinFinder(work, job.stages.get("regions"), compute, request.shard_size)
    if request.template:
        for origin, source in request.sources.items():
            job.sources[origin] = replace(job.sources[origin], images=source.images)
        extracts = {origin: each for origin, each in job.sources.items() if pictured(each)}
        copy_questions(work, request.template, parsed, extracts)
        inputs = Inputs(work, replace(kept, sources=job.sources), parsed, False, pictured, twins)
        splits = plan_sources(inputs, job, replace(request, sources={}))
    else:
        inputs = Inputs(work, kept, parsed, request.resets, pictured, twins)
        splits = plan_sources(inputs, job, request)
    stages = _text_stages(kept, request, splits)
    job.stages |= {stage.name: stage.record for stage in stages}
    choose_scoring(folder, kept, job, splits, request.given.get("answers", ()))

    is_requested = regions is not None if "regions" in job.stages else "images" in request.stages
    images = image_job(request, earlier, job, splits, is_requested)
    wanted = wanted_images(work, job, images)
    signing = plan_signing(work, job, wanted, images)
    if not job.stages:
        raise VqaPrepError("None of the chosen stages has any input. Check --stages and --images.")
    places = {split.name: split.source.images for split in splits}
    job.excluded = choose_excluded(request.exclude, kept.excluded, places)
    if job.excluded:
        exclusion = Exclusion(work, splits, signing, compute, request.shard_size)
        splits = exclusion.apply(job.excluded, job.galleries)

    renumbered = {*(request.stages if request.resets else ()), *_tried_on(kept, job, splits)}
    before = {name: each for name, each in earlier.stages.items() if name not in renumbered}
    vocabularies = [
        plan_vocabulary(work, stage, splits, before.get(stage.name), request.overwrite)
        for stage in stages
        if isinstance(stage, VocabularyStage)
    ]
    if request.template and request.template != folder.root:
        vocabularies = [copy_vocabulary(work, request.template, each) for each in vocabularies]
    shards = _text_shards(work, stages, splits)
    planned = plan_regions(work, request, earlier, job, replace(images, splits=splits), wanted)
    signed = plan_images(signing, planned.extraction, request.shard_size)
    return Plan(work, earlier, job, splits, stages, shards, vocabularies, signed, planned)


def _tried_on(earlier: Job, job: Job, splits: list[Split]) -> list[str]:
    """Name the stages whose vocabulary was counted under a --limit that has since changed."""
    limits = {origin: source.input.get("limit") for origin, source in earlier.sources.items()}
    grown = {
        s.name for s in splits if limits.get(s.origin) not in (None, s.source.input.get("limit"))
    }
    steps = {name: stage.vocabulary_steps for name, stage in job.stages.items()}
    return [name for name in steps if any(map(grown.intersection, steps[name]))]


def _text_stages(earlier: Job, request: FullRequest, splits: list[Split]) -> list[TextStage[Any]]:
    """Return the folder's text stages and the request's, each with its record filled in."""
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
    """Return every text stage's shards, done or not, and number them."""
    shards: dict[str, Shard] = {}
    # The quick stages come first. `--task I/N` divides by these numbers, so the order must stay.
    for stage in sorted(stages, key=lambda stage: not isinstance(stage, ChunkStage)):
        for shard in stage.plan(work, stage.usable(splits)):
            shards.setdefault(shard.path, replace(shard, index=len(shards)))
    return list(shards.values())
