"""The regions stage's share of planning and finishing a job.

Regions are planned from images and not from rows, so they cannot be planned as the text stages are.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from vqa_prep.catalog.wanted import ImageJob, listing_path, real_location
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.engine.shards import Shard
from vqa_prep.engine.splits import Split, SplitSource
from vqa_prep.engine.stage import StageRecord
from vqa_prep.engine.workspace import Workspace
from vqa_prep.grounding.files import ground, grounding_key
from vqa_prep.jobs.job import Job, save_job
from vqa_prep.jobs.request import FullRequest, Request
from vqa_prep.jobs.status import PLANNED
from vqa_prep.regions.planning.borrow import borrow, is_borrowed
from vqa_prep.regions.planning.checks import (
    images_to_extract,
    record_to_borrow,
    refuse_mixing,
    refuse_other_detector,
)
from vqa_prep.regions.planning.duplicate_images import twin_finder
from vqa_prep.regions.planning.placed import Placed
from vqa_prep.regions.planning.shards import WORK_LISTS, RegionPlan
from vqa_prep.regions.stage import RegionStage
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import Manifest, find_manifest
from vqa_prep.store.receipts import Receipt
from vqa_prep.store.region_summary import summarize_regions


@dataclass
class PlannedRegions:
    """Where a job's regions come from: its own extraction, another folder, or nowhere."""

    extraction: RegionPlan | None = None
    shards: list[Shard] = field(default_factory=list)  # those of the extraction still to do
    borrowed: Placed = field(default_factory=Placed)

    def done_rows(self) -> dict[str, dict[str, int]]:
        """Return the number of images in each finished file, under the stage's name."""
        return {"regions": self.extraction.done_rows()} if self.extraction else {}

    def place(self, abandon: Callable[[], None]) -> Placed:
        """Find the file and row of each image, once the shards are done.

        If no image could be used, call `abandon` and raise.
        """
        if self.extraction is None:
            return self.borrowed
        placed = self.extraction.place(extracted=bool(self.shards))
        if placed.set_aside and not placed.files:
            self.extraction.forget_failures()
            abandon()
            first = placed.set_aside[0]
            raise VqaPrepError(
                f"No image could be used. The first, {first.source}: {first.reason}. "
                "Check that the files are whole images."
            )
        return placed


def check_detector(folder: Folder, request: FullRequest, earlier: Job) -> None:
    """Stop, before any download, if a request would add another detector's regions to a folder."""
    stage, old = request.stages.get("regions"), earlier.stages.get("regions")
    is_extracting = stage and not stage.settings.from_ and request.image_locations()
    if stage and old and is_extracting and not request.overwrite:
        refuse_other_detector(folder, old, stage.settings, request.given["regions"])


def requested_record(folder: Folder, request: FullRequest, earlier: Job) -> StageRecord | None:
    """Return the record of the regions that a request asks for, if any. It may download weights."""
    stage = request.stages.get("regions")
    if stage is None:
        return None
    if not (origin := stage.settings.from_):
        return stage.resolve().record if request.image_locations() else None
    is_given = "regions" not in request.unchanged
    record = record_to_borrow(folder, origin, earlier.stages.get("regions"), is_given)
    if stage.settings.names is not None:  # a folder names borrowed regions with its own words
        record.settings = record.settings | {"names": stage.settings.names}
    return record


def start_job(
    work: Workspace, request: Request, earlier: Job, kept: Job, requested: StageRecord | None
) -> Job:
    """Return a job with the sources of `kept`, and with its galleries and regions stage chosen.

    `kept` is what stays of the `earlier` job. Without --overwrite, another detector is refused.
    """
    if not request.overwrite:
        refuse_mixing(
            work, earlier.stages.get("regions"), requested, request.given.get("regions", {})
        )
    job = Job(dict(kept.sources), list(kept.galleries))
    if request.gallery:
        others = [] if request.resets else job.galleries
        job.galleries = list(dict.fromkeys([*others, request.gallery]))
    if record := requested or kept.stages.get("regions"):
        job.stages["regions"] = record
    return job


def input_callbacks(
    work: Workspace, job: Job
) -> tuple[Callable[[SplitSource], bool], Callable[[SplitSource], Any]]:
    """Return the `needs_image` and the `twin_finder` that `Inputs` takes."""
    record = job.stages.get("regions")

    def needs_image(source: SplitSource) -> bool:
        return record is not None and (bool(source.images) or is_borrowed(record))

    return needs_image, partial(twin_finder, work, record)


def plan_regions(
    work: Workspace,
    request: Request,
    earlier: Job,
    job: Job,
    splits: list[Split],
    is_requested: bool,
) -> PlannedRegions:
    """Plan the extraction of a job's images, or borrow their regions from another folder.

    `is_requested` is false when the folder has regions but this command is about text alone.
    """
    if (record := job.stages.get("regions")) is None:
        return PlannedRegions()
    images = ImageJob(
        splits,
        job.galleries,
        request.image_locations() if is_requested else set(),
        earlier.image_locations(),
        request.allow_missing or not is_requested,
        request.overwrite,
    )
    if is_borrowed(record):
        return PlannedRegions(borrowed=borrow(work, record, images))
    wanted = images_to_extract(work, record, images)
    # Only a command about regions retries failed images: a text command must need no detector.
    failed = [] if is_requested else (find_manifest(work.folder) or Manifest()).set_aside
    extraction = RegionPlan(work, RegionStage(record), wanted, failed)
    # Skip the check for dropped images when resuming a run that began with --overwrite.
    same_input = (job.sources, job.galleries) == (earlier.sources, earlier.galleries)
    if not request.overwrite and not (same_input and work.folder.exists(PLANNED)):
        extraction.check_loss(set(map(real_location, images.earlier)))
    if extraction.has_work():
        save_job(work.folder, job)  # first, since deleting a damaged file also deletes the manifest
    return PlannedRegions(extraction, extraction.shards(request.shard_size))


def finishing_key(job: Job) -> list[Any]:
    """Return what decides the files of `finish_regions`, apart from the folder's other files."""
    return grounding_key(job.stages.get("regions"))


def finish_regions(
    work: Workspace, job: Job, placed: Placed, results: Mapping[str, Receipt]
) -> tuple[dict[str, Receipt], dict[str, dict[str, Any]]]:
    """Return the files that are made last, and the stage's manifest entry under its name.

    Only an open-vocab folder has such files: its text vectors and its regions' names. They are made
    from `results`, the finished examples and vocabularies.
    """
    if "regions" not in job.stages:
        return {}, {}
    entry = summarize_regions(placed.files)
    if not finishing_key(job):
        return {}, {"regions": entry}
    grounded, counts = ground(work, job.stages["regions"], results, placed.files)
    return grounded, {"regions": entry | counts}


def tidy_regions(folder: Folder) -> None:
    """Delete the work lists. That forgets which images failed, so the next run retries them."""
    for path in folder.names(WORK_LISTS):
        folder.remove(path)


def listing_paths(job: Job) -> set[str]:
    """Return the files in .work/ that list the job's image folders, which a later run can use."""
    return set(map(listing_path, job.image_locations()))
