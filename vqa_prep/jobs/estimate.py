"""What a run would do, found without writing or downloading anything."""

import os
import shutil
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from vqa_prep.core.images import is_image_name
from vqa_prep.core.split_names import usual_name
from vqa_prep.engine.stage import TextStage
from vqa_prep.jobs.inputs import read_source
from vqa_prep.jobs.job import load_job
from vqa_prep.jobs.request import Request, complete
from vqa_prep.regions.planning.wanted import (
    Lookup,
    check_set_up,
    finder_for,
    image_keys,
    list_images,
    look_up,
)
from vqa_prep.store.folder import Folder
from vqa_prep.store.receipts import read_receipts

BYTES_PER_QUESTION = 200  # its example, and its copies in .work/


@dataclass
class SplitEstimate:
    questions: int
    images: int = 0
    missing: int = 0


@dataclass
class Estimate:
    splits: dict[str, SplitEstimate] = field(default_factory=dict)
    stages: list[str] = field(default_factory=list)
    images: int = 0
    extracted: int = 0
    downloads: list[tuple[str, int]] = field(default_factory=list)
    new_bytes: int = 0
    free_bytes: int | None = None


def estimate(asked: Request, folder: Folder) -> Estimate:
    request = complete(asked, load_job(folder))
    result, listing = Estimate(), cache(list_images)
    regions = request.stages["regions"].settings if "regions" in request.stages else None
    extracts = regions is not None and not regions.from_
    images = (
        {(request.gallery, name) for name in listing(request.gallery)} if request.gallery else set()
    )
    lookups: dict[str, Lookup[str]] = {}
    where: dict[str, str] = {}
    columns: set[str] = set()
    for origin, source in request.sources.items():
        needs_image = regions is not None and bool(source.images or regions.from_)
        for name, table in read_source(usual_name(origin), source, None, needs_image)[1].items():
            columns.update(table.column_names)
            split = result.splits[name] = SplitEstimate(len(table))
            if extracts and source.embeds and "image_sha256" in table.column_names:
                split.images = len(digests := table["image_sha256"].drop_null().unique())
                images.update(("", digest) for digest in digests.to_pylist())
            elif extracts and source.images:
                keys = list(dict.fromkeys(image_keys(table)))
                find = finder_for(listing(source.images), source.images)
                lookups[name], where[name] = look_up(keys, find, name, source.images), source.images
                found = set(lookups[name].found.values())
                split.images, split.missing = len(found), len(lookups[name].missing)
                images.update((os.path.realpath(source.images), image) for image in found)
    check_set_up(lookups, where, request.allow_missing)

    for name, stage in request.stages.items():
        if stage.reads in columns if isinstance(stage, TextStage) else images or not extracts:
            result.stages.append(name)
            result.downloads += stage.downloads()
    result.new_bytes = BYTES_PER_QUESTION * sum(s.questions for s in result.splits.values())
    if regions and images:
        held = {name for r in read_receipts(folder).values() for name in r.details.get("names", ())}
        held.update([name.rpartition("/")[2] for name in held if not is_image_name(name)])
        result.images = len(images)
        result.extracted = 0 if request.overwrite else sum(name in held for _, name in images)
        each = regions.spec.values_per_image(regions) * (2 if regions.dtype == "float16" else 4)
        result.new_bytes += each * (result.images - result.extracted)
    if folder.is_local:
        root = Path(folder.root)
        result.free_bytes = shutil.disk_usage(next(filter(Path.exists, [root, *root.parents]))).free
    return result
