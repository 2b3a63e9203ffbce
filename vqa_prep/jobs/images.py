"""The images stage's share of planning and finishing a job."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from vqa_prep.catalog.plan import SigningPlan, TablePlan
from vqa_prep.catalog.signatures import SIGNED
from vqa_prep.catalog.wanted import ImageJob, Wanted, find_images, listing_path
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.records import SetAside
from vqa_prep.core.streams import input_exists
from vqa_prep.engine.shards import Shard
from vqa_prep.engine.splits import Split
from vqa_prep.engine.workspace import Workspace, read_table
from vqa_prep.images.sources import ImageFile
from vqa_prep.jobs.job import Job
from vqa_prep.jobs.request import FullRequest
from vqa_prep.regions.planning.borrow import is_borrowed
from vqa_prep.regions.planning.checks import images_to_extract
from vqa_prep.regions.planning.shards import RegionPlan
from vqa_prep.store.manifest import Manifest, find_manifest


@dataclass
class PlannedImages:
    """What is still to sign of a job's pictures. `signing` is None if it gets no table of them."""

    signing: SigningPlan | None = None
    shards: list[Shard] = field(default_factory=list)

    def place(self, extraction: RegionPlan | None, abandon: Callable[[], None]) -> TablePlan:
        """Plan the table, once all shards are done. If it would be empty, `abandon` and raise."""
        if self.signing is None:
            return TablePlan()
        if extraction:  # it decides which images are set aside
            return replace(self.signing.table(extraction.lacking_rows()), set_aside=[])
        table, work = self.signing.table(), self.signing.work
        if table.set_aside and not table.files:
            for path in work.folder.names(SIGNED):  # so that they are tried again
                work.forget(path)
            abandon()
            raise no_usable_image(table.set_aside[0])
        return table


def no_usable_image(first: SetAside) -> VqaPrepError:
    return VqaPrepError(
        f"No image could be used. The first, {first.source}: {first.reason}. "
        "Check that the files are whole images."
    )


def image_job(
    request: FullRequest, earlier: Job, job: Job, splits: list[Split], is_requested: bool
) -> ImageJob:
    """Return what finding a job's pictures needs. A command about text alone lists none again."""
    return ImageJob(
        splits,
        job.galleries,
        request.image_locations() if is_requested else set(),
        earlier.image_locations(),
        request.allow_missing or not is_requested,
        request.overwrite,
        is_requested,
    )


def wanted_images(work: Workspace, job: Job, images: ImageJob) -> Wanted:
    """Return the pictures that a job extracts or signs, whether or not that is done already."""
    regions, manifest = job.stages.get("regions"), find_manifest(work.folder) or Manifest()
    if regions is None and "images" not in job.stages:
        return Wanted()
    _recover_hashes(work, manifest)
    if regions and not is_borrowed(regions):
        return images_to_extract(work, regions, images)
    if "images" not in job.stages:
        return Wanted()

    def is_known(split: Split) -> bool:
        """Return False for a split whose pictures went before the folder ever looked at them."""
        place, entry = split.source.images or "", manifest.splits.get(split.name, {})
        is_at_hand = split.source.embeds or input_exists(place)
        return is_at_hand or work.folder.exists(listing_path(place)) or "pictures" in entry

    # Borrowed features are enough for a question, so only its row in the table is missing then.
    known = [split for split in images.splits if split.source.images and is_known(split)]
    return find_images(work, replace(images, splits=known), are_needed=regions is None)


def _recover_hashes(work: Workspace, manifest: Manifest) -> None:
    """If .work/ was lost, read the images' hashes from the table of pictures."""
    if work.image_hashes.is_empty():
        paths = [entry.path for entry in manifest.image_files() if work.is_intact(entry.path)]
        tables = (read_table(work.folder, path, ["source", "name", "sha256"]) for path in paths)
        rows = (row for table in tables for row in zip(*table.to_pydict().values(), strict=True))
        work.image_hashes.add((ImageFile(source, name, ""), sha) for source, name, sha in rows)


def plan_signing(work: Workspace, job: Job, wanted: Wanted, images: ImageJob) -> SigningPlan | None:
    """Return the plan for signing the wanted pictures. Without any, the job loses the stage."""
    if not wanted.images:
        job.stages.pop("images", None)
    if "images" not in job.stages:
        return None
    signing = SigningPlan(work, wanted, images.not_retried(work.folder))
    if "regions" not in job.stages:
        _require_known(work, signing, wanted)
    return signing


def _require_known(work: Workspace, signing: SigningPlan, wanted: Wanted) -> None:
    """Stop if the folder knows none of the pictures of a place that is gone."""
    hashed = zip(wanted.images.sources, signing.digests.is_valid().to_numpy(), strict=True)
    known = {source for source, has_hash in hashed if has_hash} if wanted.gone else set()
    if lost := wanted.gone.intersection(wanted.images.distinct_sources()) - known:
        raise VqaPrepError(
            f"{work.folder} needs the images in {min(lost)}, which are gone. Put them back, or run "
            "`vqa-prep prepare` with their new place."
        )


def plan_images(
    signing: SigningPlan | None, extraction: RegionPlan | None, shard_size: int | None
) -> PlannedImages:
    """Plan the shards of the pictures that are not signed yet, and that no detector will decode."""
    if signing is None:
        return PlannedImages()
    if extraction and extraction.has_rows():  # matching them may have hashed moved images
        signing.refresh()
    elsewhere = extraction.lacking_rows() if extraction else None
    return PlannedImages(signing, signing.shards(shard_size, elsewhere))
