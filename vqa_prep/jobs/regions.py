"""The regions stage's share of planning and finishing a job.

Regions are planned from images and not from rows, so they cannot be planned as the text stages are.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from vqa_prep.catalog.stage import ImageStage
from vqa_prep.catalog.wanted import ImageJob, Wanted, listing_path
from vqa_prep.core.files import real_location
from vqa_prep.engine.shards import Shard
from vqa_prep.engine.splits import SplitSource
from vqa_prep.engine.stage import StageRecord
from vqa_prep.engine.workspace import Workspace
from vqa_prep.grounding.files import ground, grounding_key
from vqa_prep.jobs.images import no_usable_image
from vqa_prep.jobs.job import Job, save_job
from vqa_prep.jobs.request import FullRequest, Request
from vqa_prep.jobs.status import PLANNED
from vqa_prep.regions.planning.borrow import borrow, is_borrowed
from vqa_prep.regions.planning.checks import (
    record_to_borrow,
    refuse_mixing,
    refuse_other_detector,
)
from vqa_prep.regions.planning.placed import Placed
from vqa_prep.regions.planning.shards import WORK_LISTS, RegionPlan
from vqa_prep.regions.stage import RegionStage
from vqa_prep.store.folder import Folder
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
            raise no_usable_image(placed.set_aside[0])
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
    work: Workspace, request: FullRequest, earlier: Job, kept: Job, requested: StageRecord | None
) -> Job:
    """Return a job with the sources of `kept`, and with its galleries and picture stages chosen.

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
    is_asked = "images" in request.stages and request.image_locations()
    # Stored by an earlier release: regions without the table of pictures that --exclude compares.
    if "images" in kept.stages or is_asked or (request.exclude and "regions" in kept.stages):
        job.stages["images"] = ImageStage(StageRecord({})).resolve().record
    if record := requested or kept.stages.get("regions"):
        job.stages["regions"] = record
    return job


def needs_image(job: Job, source: SplitSource) -> bool:
    """Return whether each of a source's questions must have exactly one image."""
    if (record := job.stages.get("regions")) and is_borrowed(record):
        return True
    return bool(source.images) and bool(job.stages.keys() & {"images", "regions"})


def plan_regions(
    work: Workspace, request: Request, earlier: Job, job: Job, images: ImageJob, wanted: Wanted
) -> PlannedRegions:
    """Plan the extraction of the `wanted` images, or borrow their regions from another folder."""
    if (record := job.stages.get("regions")) is None:
        return PlannedRegions()
    if is_borrowed(record):
        return PlannedRegions(borrowed=borrow(work, record, images))
    # Only a command about regions retries failed images: a text command must need no detector.
    extraction = RegionPlan(work, RegionStage(record), wanted, images.not_retried(work.folder))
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
