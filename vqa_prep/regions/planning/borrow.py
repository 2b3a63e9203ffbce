"""Use the regions of another folder (`regions.from`), or imported ones, in place of extraction."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from vqa_prep.core import files
from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.image_names import AmbiguousImage, ImageFinder, id_from_name, stem
from vqa_prep.core.images import is_image_name
from vqa_prep.core.progress import progress
from vqa_prep.core.records import Id
from vqa_prep.engine.splits import Split
from vqa_prep.engine.stage import StageRecord
from vqa_prep.engine.workspace import Workspace, staged_path
from vqa_prep.regions.planning.match import Row, match_images
from vqa_prep.regions.planning.shards import Placed, region_receipts
from vqa_prep.regions.planning.wanted import (
    BY_CONTENT,
    ImageJob,
    ImageKey,
    Lookup,
    check_set_up,
    distinct_keys,
    find_images,
    look_up,
)
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import FileEntry, Manifest, find_manifest, read_manifest
from vqa_prep.store.receipts import Receipt, install, produce
from vqa_prep.store.region_summary import describe_regions, record_regions, with_details


def is_borrowed(stage: StageRecord) -> bool:
    return bool(stage.settings.get("from")) or "imported" in stage.identity


def borrowed_record(location: str) -> StageRecord:
    stage = read_manifest(Folder(location)).stages.get("regions")
    if stage is None:
        raise VqaPrepError(
            f"regions.from: {location} holds no regions. Give a folder made by `vqa-prep import` "
            "or `vqa-prep regions`."
        )
    return StageRecord(stage["settings"] | {"from": location}, stage["identity"])


def borrow(work: Workspace, stage: StageRecord, job: ImageJob) -> Placed:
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
    described, placed = describe_files(source, entries), Placed()
    find = row_finder(described, find_manifest(source) or Manifest())
    if "imported" not in stage.identity:
        # Names repeat between datasets, so where the images are at hand their content decides.
        wanted = find_images(work, replace(job, galleries=[], overwrite=False))
        rows = match_images(work.image_hashes, wanted, described).rows
        placed.splits = wanted.point_at(rows, {}, "no features were made from this very file")
    for split in [split for split in job.splits if split.name not in placed.splits]:
        placed.splits[split.name] = _by_content(work.folder, split, described) or look_up(
            distinct_keys(work.folder, split), find, split.name, source.root
        )
    check_set_up(placed.splits, dict.fromkeys(placed.splits, source.root), job.allow_missing)

    if source is not work.folder:
        used = {path for lookup in placed.splits.values() for path, _ in lookup.found.values()}
        entries = [entry for entry in entries if entry.path in used]
    if todo := [entry for entry in entries if not _is_here(work, entry)]:
        with progress("regions", sum(entry.bytes for entry in todo), "bytes") as advance:
            for entry in todo:
                _copy_in(work, source, entry)
                advance(entry.bytes)
    placed.files = [with_details(work.folder, work.receipts[entry.path]) for entry in entries]
    return placed


def _by_content(folder: Folder, split: Split, receipts: Sequence[Receipt]) -> Lookup[Row] | None:
    """Find embedded pictures by their hashes. None if the features were made from other bytes."""
    if BY_CONTENT not in split.columns:
        return None
    rows = {d: (r.path, n) for r in receipts for n, d in enumerate(r.details["sha256s"])}
    lookup = Lookup[Row](by=BY_CONTENT)
    for key in distinct_keys(folder, split, BY_CONTENT):
        if key[1] in rows:
            lookup.found[key] = rows[key[1]]
        else:
            lookup.missing[key] = "no features were made from this very picture"
    return lookup if lookup.found else None


def describe_files(folder: Folder, entries: Sequence[FileEntry]) -> list[Receipt]:
    return [replace(Receipt(**vars(e)), details=describe_regions(folder, e.path)) for e in entries]


def row_finder(receipts: Sequence[Receipt], manifest: Manifest) -> Callable[[ImageKey], Row]:
    """Find a question's image among described region files. If it has a name, the name decides."""
    by_id: dict[str, list[Row]] = defaultdict(list)
    by_name: dict[str, list[Row]] = defaultdict(list)
    nameless: dict[str, list[Row]] = defaultdict(list)  # published features know an id or a stem
    for receipt in receipts:
        images = zip(receipt.details["ids"], receipt.details["names"], strict=True)
        for row, (image_id, name) in enumerate(images):
            by_id[str(image_id)].append((receipt.path, row))
            by_name[name].append((receipt.path, row))
            for key in () if is_image_name(name) else {name, str(image_id)}:
                nameless[key].append((receipt.path, row))
    # A question's path may begin with the folder that the features were made from.
    places = [
        split["sources"].get("images", {}).get("location") for split in manifest.splits.values()
    ]
    places = list(dict.fromkeys(filter(None, [*manifest.image_sources, *places])))
    names = ImageFinder(by_name, places[0] if len(places) == 1 else "")

    def find(key: ImageKey) -> Row:
        image_id, name = key
        if name:
            spelt = (nameless[each] for each in _ids_in(name, image_id) if each in nameless)
            rows = by_name.get(name) or next(spelt, None)
        else:
            rows = by_id.get(str(image_id))
        try:
            rows = rows or by_name[names.by_name(name) if name else names.by_id(image_id or 0)]
        except AmbiguousImage:
            raise
        except BadRecord:
            has_id = name and str(image_id) in nameless
            advice = "; to go by its id instead, add --image-column ''" if has_id else ""
            raise BadRecord(f"there are no features for image {name or image_id}{advice}") from None
        if len(rows) > 1:
            raise AmbiguousImage(f"{len(rows)} sets of features fit image {name or image_id}")
        return rows[0]

    return find


def _ids_in(name: str, image_id: Id | None) -> list[str]:
    """Return the ids that a name itself spells out. `cats/1.jpg` alone need not be image 1."""
    own = id_from_name(name)
    ids = [str(own), stem(name)] if isinstance(own, int) or "/" not in name else []
    spells_its_id = re.fullmatch(rf"(.*[_-])?0*{re.escape(str(image_id))}", stem(name))
    return [*ids, str(image_id)] if spells_its_id else ids


def _is_here(work: Workspace, entry: FileEntry) -> bool:
    return work.is_intact(entry.path) and work.receipts[entry.path].sha256 == entry.sha256


def _copy_in(work: Workspace, source: Folder, entry: FileEntry) -> None:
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
