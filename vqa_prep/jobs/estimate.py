"""Work out what a run would do, for --dry-run, without writing or downloading anything."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from vqa_prep.catalog.images import Images
from vqa_prep.catalog.lookup import (
    ImageKey,
    Lookup,
    check_set_up,
    finder_for,
    look_up_named,
)
from vqa_prep.catalog.wanted import list_images
from vqa_prep.core.files import real_location
from vqa_prep.core.key_index import KeyIndex
from vqa_prep.core.split_names import usual_name
from vqa_prep.engine.stage import TextStage
from vqa_prep.images.sources import is_image_name
from vqa_prep.jobs.exclusion import choose_excluded
from vqa_prep.jobs.inputs import QUESTIONS_PER_SHARD, read_source
from vqa_prep.jobs.job import load_job
from vqa_prep.jobs.regions import check_detector
from vqa_prep.jobs.request import Request, complete
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import Manifest, find_manifest, read_manifest
from vqa_prep.store.receipts import read_receipts

BYTES_PER_QUESTION = 200  # on disk: the example, and its copies in .work/
BYTES_PER_PICTURE = 3000  # its row in the table of pictures, and its copy in .work/


@dataclass
class SplitEstimate:
    """A split's numbers of questions, of images found, and of images missing."""

    questions: int
    images: int = 0
    missing: int = 0


@dataclass
class Estimate:
    """What a run would read, download and write. `extracted` counts the images done already."""

    splits: dict[str, SplitEstimate] = field(default_factory=dict)
    stages: list[str] = field(default_factory=list)
    images: int = 0
    extracted: int = 0
    downloads: list[tuple[str, int]] = field(default_factory=list)
    new_bytes: int = 0
    free_bytes: int | None = None


def estimate(asked: Request, folder: Folder) -> Estimate:
    """Read the questions and list the images of a request, and return what it would take."""
    request = complete(asked, earlier := load_job(folder))
    check_detector(folder, request, earlier)
    for name in request.stages.keys() - request.unchanged - {"regions"}:
        request.stages[name].check()
    result, listing = Estimate(), cache(list_images)
    regions = request.stages["regions"].settings if "regions" in request.stages else None
    extracts = "images" in request.stages and not (regions and regions.from_)
    images, lookups = Images(), dict[str, Lookup]()
    if request.gallery:
        gallery = real_location(request.gallery)
        for name in listing(request.gallery):
            images.add(gallery, name, "")
    where: dict[str, str] = {}
    columns: set[str] = set()
    template = read_manifest(Folder(request.template)) if request.template else None
    for name, entry in template.splits.items() if template else ():
        result.splits[name] = SplitEstimate(
            entry["rows"], entry.get("pictures", entry.get("images", 0)) * extracts
        )
        columns.update(["question", *entry])
    for origin, source in () if template else request.sources.items():
        needs_image = "images" in request.stages and bool(source.images or not extracts)
        for name, table in read_source(usual_name(origin), source, None, needs_image)[1].items():
            columns.update(table.column_names)
            split = result.splits[name] = SplitEstimate(len(table))
            if extracts and source.embeds and "image_sha256" in table.column_names:
                split.images = len(digests := table["image_sha256"].drop_null().unique())
                for digest in digests.to_pylist():
                    images.add("embedded", digest, "")
            elif extracts and source.images:
                want = _wanting(images, listing(source.images), source.images)
                starts = range(0, len(table), QUESTIONS_PER_SHARD)
                chunks = (table.slice(start, QUESTIONS_PER_SHARD) for start in starts)
                lookup = lookups[name] = look_up_named(chunks, want, name, source.images)
                split.images, split.missing = lookup.count_found(), len(lookup.reasons)
                where[name] = source.images
    check_set_up(lookups, where, request.allow_missing)
    held = (template or find_manifest(folder) or Manifest()).splits
    places = {n: each["sources"].get("images", {}).get("location") for n, each in held.items()}
    choose_excluded(
        request.exclude, earlier.excluded, dict.fromkeys(result.splits) | places | where
    )

    result.images = len(images)
    if template and extracts:
        result.images = max(stage.get("images", 0) for stage in template.stages.values())
    has_regions = result.images or template or not extracts
    for name, stage in request.stages.items():
        if stage.reads in columns if isinstance(stage, TextStage) else has_regions:
            result.stages.append(name)
            result.downloads += stage.downloads()
    result.new_bytes = BYTES_PER_QUESTION * sum(s.questions for s in result.splits.values())
    result.new_bytes += BYTES_PER_PICTURE * result.images
    if regions and result.images:
        result.extracted = 0 if request.overwrite else _count_held(folder, images)
        each = regions.spec.values_per_image(regions) * (2 if regions.dtype == "float16" else 4)
        result.new_bytes += each * (result.images - result.extracted)
    if folder.is_local:
        root = Path(folder.root)
        result.free_bytes = shutil.disk_usage(next(filter(Path.exists, [root, *root.parents]))).free
    return result


def _wanting(images: Images, listing: dict[str, str], location: str) -> Callable[[ImageKey], int]:
    """Return a function that finds a question's image, adds it to `images`, and numbers it."""
    find, source = finder_for(listing, location), real_location(location)
    return lambda key: images.add(source, find(key), "")


def _count_held(folder: Folder, images: Images) -> int:
    """Count the images that the folder has extracted already, going by their names alone.

    An image inside a table is known by its hash, which ends its stored name.
    """
    by_name, is_held = KeyIndex(len(images), lambda n: [images.names[n]]), bytearray(len(images))
    for receipt in read_receipts(folder).values():
        for name in receipt.details.get("names", ()):
            for number in by_name.find(name if is_image_name(name) else name.rpartition("/")[2]):
                is_held[number] = True
    return sum(is_held)
