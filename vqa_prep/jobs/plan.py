"""Plan: decide what a folder should hold, and which shards of that are still to do."""

import uuid
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.files import exists, fingerprint
from vqa_prep.jobs.folder_settings import stored_job, with_folder_settings
from vqa_prep.jobs.images import Wanted, find_images, real_location
from vqa_prep.jobs.inputs import Inputs, Split
from vqa_prep.jobs.job import Job, Stage, begin_job, recall, remember
from vqa_prep.jobs.region_borrow import borrow, borrowed_stage, is_borrowed
from vqa_prep.jobs.region_plan import Placed, RegionPlan, region_receipts
from vqa_prep.jobs.request import Request
from vqa_prep.jobs.shards import Shard
from vqa_prep.jobs.sources import plan_sources
from vqa_prep.jobs.stages import (
    choose_metrics,
    differences,
    require_answers_read,
    settings_of,
    settle,
    settle_text_stages,
)
from vqa_prep.jobs.status import PLANNED
from vqa_prep.jobs.text_shards import plan_text
from vqa_prep.jobs.twins import twin_finder
from vqa_prep.jobs.vocabularies import Vocabulary, plan_vocabularies
from vqa_prep.jobs.workspace import Workspace
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import Manifest, find_manifest
from vqa_prep.store.region_summary import with_details


@dataclass
class Plan:
    work: Workspace
    earlier: Job
    job: Job
    splits: list[Split]
    text_shards: list[Shard]  # all of them, done or not
    vocabularies: list[Vocabulary]
    region_shards: list[Shard] = field(default_factory=list)  # still to do
    extraction: RegionPlan | None = None
    borrowed: Placed = field(default_factory=Placed)

    def pending(self) -> list[Shard]:
        text = [shard for shard in self.text_shards if not self.work.is_done(shard.path)]
        return text + self.region_shards

    def place_regions(self) -> Placed:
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
        """Forget a job that cannot be done, so that the next command does not inherit from it."""
        remember(self.work.folder, self.earlier)
        self.work.folder.remove(PLANNED)

    def announce(self, shards: list[Shard]) -> None:
        """Record an unfinished job, for `status` and for the next run."""
        remember(self.work.folder, self.job)
        planned: dict[str, dict[str, int]] = {}
        for shard in [*self.text_shards, *shards]:
            planned.setdefault(shard.stage, {})[shard.path] = shard.rows
        if self.extraction:
            planned["regions"] = self.extraction.done_rows() | planned.get("regions", {})
        self.work.folder.write_json(PLANNED, planned)


def settle_regions(folder: Folder, request: Request) -> Stage | None:
    """Check the slow-to-find settings first, and download, before the folder is touched."""
    stage, request = None, with_folder_settings(request, stored_job(folder))
    if "regions" in request.stages:
        settings = settings_of("regions", request.stages["regions"])
        if settings.from_ and Folder(settings.from_).root == folder.root:
            stage = recall(folder).stages.get("regions") or borrowed_stage(folder.root)
            if not is_borrowed(stage):
                raise UsageError(
                    f"The regions in {folder} were extracted there. To join them to questions, "
                    "give the same images and settings in place of regions.from."
                )
        elif settings.from_ and "regions" in request.not_given and not exists(settings.from_):
            stage = recall(folder).stages["regions"]  # what it borrowed is in the folder
        elif settings.from_:
            stage = borrowed_stage(settings.from_)
        elif request.gallery or any(source.images for source in request.sources.values()):
            stage = settle("regions", settings)
    if "tokens" in request.stages.keys() - request.not_given:
        settle("tokens", settings_of("tokens", request.stages["tokens"]))
    return stage


def make_plan(folder: Folder, request: Request, regions: Stage | None) -> Plan:
    """The caller holds a lock that keeps other planners out."""
    work, earlier = Workspace(folder), recall(folder)
    request = with_folder_settings(request, earlier)
    if regions is None:  # a command without images leaves a split's images as they are
        stages = {name: values for name, values in request.stages.items() if name != "regions"}
        request = replace(request, stages=stages)
    if "regions" not in earlier.stages and region_receipts(work) and not request.overwrite:
        raise VqaPrepError(
            f"{folder} holds region files that no manifest lists. Run the command that made "
            "them again first, such as an import that was stopped."
        )
    job = begin_job(earlier, request)
    if regions:
        if not request.overwrite:
            _refuse_mixing(work, earlier.stages.get("regions"), regions)
        job.stages["regions"] = regions
    inputs = Inputs(
        work,
        Job() if request.starts_afresh else earlier,
        parsed="layouts" in {*job.stages, *request.stages},
        overwrite=request.overwrite,
        twin_finder=partial(twin_finder, work, job.stages.get("regions")),
    )
    splits = plan_sources(inputs, job, request)
    require_answers_read(job, request, splits)
    settle_text_stages(job, request, splits)
    choose_metrics(folder, job, splits)
    if not job.stages:
        raise VqaPrepError("None of the chosen stages has any input. Check --stages and --images.")
    job.stages = dict(sorted(job.stages.items(), key=lambda item: item[0] != "regions"))
    text_shards = plan_text(work, job, splits)
    renumbered = request.stages if request.overwrite else ()
    vocabularies = plan_vocabularies(work, earlier, job, splits, renumbered)
    plan = Plan(work, earlier, job, splits, text_shards, vocabularies)

    if stage := job.stages.get("regions"):
        named = {request.gallery, *(source.images for source in request.sources.values())}
        fresh = {location for location in named if location and regions}
        if is_borrowed(stage):
            plan.borrowed = borrow(work, job, splits, fresh, request.allow_missing or not regions)
        else:
            _recover_hashes(work, earlier)
            wanted = find_images(work, job, splits, fresh, request.allow_missing, request.overwrite)
            _plan_extraction(plan, request, wanted)
    return plan


def _recover_hashes(work: Workspace, earlier: Job) -> None:
    """After the loss of .work/, the region files still tell which images their one folder had."""
    hashes, sources = work.image_hashes, set(map(real_location, earlier.image_locations()))
    if hashes.known or len(sources) != 1:
        return
    for receipt in region_receipts(work):
        if work.is_intact(receipt.path):
            details = with_details(work.folder, receipt).details
            for name, digest in zip(details["names"], details["sha256s"], strict=True):
                hashes.known[f"{min(sources)}/{name}"] = ["", digest]
    hashes.save()


def _plan_extraction(plan: Plan, request: Request, wanted: Wanted) -> None:
    job, earlier, folder = plan.job, plan.earlier, plan.work.folder
    names = Counter(image.name for image in wanted.images.values())
    if job.stages["regions"].settings["given_boxes"] and max(names.values(), default=0) > 1:
        raise VqaPrepError(
            f"Two image folders hold a {names.most_common(1)[0][0]}, and regions.given_boxes "
            "cannot tell them apart. Prepare each into a folder of its own."
        )
    # Only a command about regions retries failed images: a text command must need no detector.
    failed = [] if "regions" in request.stages else (find_manifest(folder) or Manifest()).set_aside
    plan.extraction = RegionPlan(plan.work, job.stages["regions"], wanted, failed)
    # A loss that --overwrite allowed stays allowed while that same job is unfinished.
    same_input = (job.sources, job.galleries) == (earlier.sources, earlier.galleries)
    if not request.overwrite and not (same_input and folder.exists(PLANNED)):
        plan.extraction.check_loss({real_location(each) for each in earlier.image_locations()})
    if plan.extraction.has_work():
        remember(folder, job)  # clearing a damaged file withdraws the manifest
    run = uuid.uuid4().hex
    shards = plan.extraction.shards(request.shard_size)
    plan.region_shards = [replace(shard, options={"run": run}) for shard in shards]


def _refuse_mixing(work: Workspace, old: Stage | None, new: Stage) -> None:
    held = {receipt.fingerprint for receipt in region_receipts(work) if receipt.rows}
    if not is_borrowed(new):
        held.discard(fingerprint(new.identity))
    if old is None or not held:
        return
    changed = differences(old.identity, new.identity)
    if "imported" in old.identity and not is_borrowed(new):
        changed = f"they were imported (to use them, add --set regions.from={work.folder})"
    elif not changed and is_borrowed(old) != is_borrowed(new):
        changed = differences(
            {"from": old.settings.get("from")}, {"from": new.settings.get("from")}
        )
    if changed:
        raise VqaPrepError(
            f"{work.folder} holds regions made with other settings: {changed}. Use the same "
            "settings or a new folder, or pass --overwrite to replace them."
        )
