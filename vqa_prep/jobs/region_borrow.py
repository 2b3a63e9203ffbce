"""Use the regions of another folder (`regions.from`), or imported ones, in place of extraction."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from vqa_prep.core import files
from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.image_names import AmbiguousImage, ImageFinder, id_from_name, stem
from vqa_prep.core.progress import progress
from vqa_prep.jobs.images import ImageKey, check_set_up, distinct_keys, find_images, look_up
from vqa_prep.jobs.inputs import Split
from vqa_prep.jobs.job import Job, Stage
from vqa_prep.jobs.region_match import Row, match_images
from vqa_prep.jobs.region_plan import Placed, region_receipts
from vqa_prep.jobs.workspace import Workspace, staged_path
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import FileEntry, read_manifest
from vqa_prep.store.receipts import Receipt, install, produce
from vqa_prep.store.region_summary import describe_regions, record_regions, with_details


def is_borrowed(stage: Stage) -> bool:
    return bool(stage.settings.get("from")) or "imported" in stage.identity


def borrowed_stage(location: str) -> Stage:
    stage = read_manifest(Folder(location)).stages.get("regions")
    if stage is None:
        raise VqaPrepError(
            f"regions.from: {location} holds no regions. Give a folder made by `vqa-prep import` "
            "or `vqa-prep regions`."
        )
    return Stage(stage["settings"] | {"from": location}, stage["identity"])


def borrow(
    work: Workspace, job: Job, splits: Sequence[Split], named: set[str], allow_missing: bool
) -> Placed:
    stage = job.stages["regions"]
    origin = stage.settings.get("from")
    if origin and files.exists(origin):
        source, entries = Folder(origin), read_manifest(Folder(origin)).region_files()
    else:
        source, entries = work.folder, [FileEntry.of(r) for r in region_receipts(work)]
        if damaged := [entry.path for entry in entries if not work.is_intact(entry.path)]:
            raise VqaPrepError(
                f"{source.location(damaged[0])} is damaged. Import the features into a new "
                "folder, and give that with --set regions.from=FOLDER."
            )
    described = [
        replace(Receipt(**vars(e)), details=describe_regions(source, e.path)) for e in entries
    ]
    find, placed = _finder(described), Placed()
    if "imported" not in stage.identity:
        # Names repeat between datasets, so where the images are at hand their content decides.
        wanted = find_images(work.folder, replace(job, galleries=[]), splits, named, allow_missing)
        rows = match_images(work.folder, wanted, described).rows
        placed.splits = wanted.point_at(rows, {}, "no features were made from this very file")
    for split in [split for split in splits if split.name not in placed.splits]:
        keys = distinct_keys(work.folder, split)
        placed.splits[split.name] = look_up(keys, find, split.name, source.root)
    check_set_up(placed.splits, dict.fromkeys(placed.splits, source.root), allow_missing)

    if source is not work.folder:
        used = {path for lookup in placed.splits.values() for path, _ in lookup.found.values()}
        entries = [entry for entry in entries if entry.path in used]
    if todo := [entry for entry in entries if not _is_here(work, entry)]:
        with progress("regions", sum(entry.bytes for entry in todo), "bytes") as advance:
            for entry in todo:
                _bring(work, source, entry)
                advance(entry.bytes)
    placed.files = [with_details(work.folder, work.receipts[entry.path]) for entry in entries]
    return placed


def _finder(receipts: Sequence[Receipt]) -> Callable[[ImageKey], Row]:
    by_id: dict[str, list[Row]] = defaultdict(list)
    by_name: dict[str, list[Row]] = defaultdict(list)
    for receipt in receipts:
        images = zip(receipt.details["ids"], receipt.details["names"], strict=True)
        for row, (image_id, name) in enumerate(images):
            by_id[str(image_id)].append((receipt.path, row))
            by_name[name].append((receipt.path, row))
    names = ImageFinder(by_name)

    def find(key: ImageKey) -> Row:
        image_id, name = key
        rows = by_name.get(name or "") or by_id.get(str(image_id))
        if not rows and name and "/" not in name:  # published features know an id or a stem
            rows = by_id.get(str(id_from_name(name))) or by_id.get(stem(name))
        try:
            rows = rows or by_name[names.by_name(name) if name else names.by_id(image_id or 0)]
        except AmbiguousImage:
            raise
        except BadRecord:
            raise BadRecord(f"there are no features for image {name or image_id}") from None
        if len(rows) > 1:
            raise AmbiguousImage(f"{len(rows)} sets of features fit image {name or image_id}")
        return rows[0]

    return find


def _is_here(work: Workspace, entry: FileEntry) -> bool:
    return work.is_intact(entry.path) and work.receipts[entry.path].sha256 == entry.sha256


def _bring(work: Workspace, source: Folder, entry: FileEntry) -> None:
    staged = staged_path(entry.path, entry.sha256[:16])
    produce(work.folder, staged, partial(_link_or_copy, source, entry.path))
    receipt = record_regions(work.folder, staged, entry.fingerprint)
    if receipt.sha256 != entry.sha256:
        work.forget(staged)
        raise VqaPrepError(
            f"{source.location(entry.path)} is damaged. Run `vqa-prep verify` on its folder."
        )
    if entry.path in work.receipts:
        work.discard(entry.path)
    work.add(install(work.folder, receipt, entry.path))


def _link_or_copy(source: Folder, name: str, target: Path) -> None:
    """Published files never change in place, so a hard link is as good as a copy, and free."""
    try:
        os.link(source.location(name), target)
    except OSError:  # another file system, or a URL
        with source.open(name) as stream, target.open("wb") as out:
            shutil.copyfileobj(stream, out, 8 << 20)
