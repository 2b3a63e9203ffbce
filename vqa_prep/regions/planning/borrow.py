"""Use the regions of another folder (`regions.from`), or imported ones, in place of extraction."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from vqa_prep.catalog.lookup import (
    BY_CONTENT,
    BY_NAME,
    ImageKey,
    Lookup,
    check_set_up,
    image_keys,
    look_up,
    look_up_named,
)
from vqa_prep.catalog.wanted import ImageJob, find_images
from vqa_prep.core import files
from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.key_index import KeyIndex
from vqa_prep.core.progress import progress
from vqa_prep.core.records import Id
from vqa_prep.engine.splits import Split
from vqa_prep.engine.stage import StageRecord
from vqa_prep.engine.workspace import Workspace, staged_path
from vqa_prep.images.names import AmbiguousImage, ImageFinder, id_from_name, stem
from vqa_prep.images.sources import is_image_name
from vqa_prep.regions.planning.match import Match
from vqa_prep.regions.planning.placed import Placed, StoredRows
from vqa_prep.regions.planning.shards import region_receipts
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import FileEntry, Manifest, find_manifest, read_manifest
from vqa_prep.store.receipts import Receipt, install, produce
from vqa_prep.store.region_summary import describe_regions, record_regions, with_details


def is_borrowed(stage: StageRecord) -> bool:
    """Return whether a folder's regions are another folder's or imported, and not extracted."""
    return bool(stage.settings.get("from")) or "imported" in stage.identity


def borrowed_record(location: str) -> StageRecord:
    """Return the regions stage of the folder at `location`, for a folder that borrows from it."""
    stage = read_manifest(Folder(location)).stages.get("regions")
    if stage is None:
        raise VqaPrepError(
            f"regions.from: {location} holds no regions. Give a folder made by `vqa-prep import` "
            "or `vqa-prep regions`."
        )
    return StageRecord(stage["settings"] | {"from": location}, stage["identity"])


def borrow(work: Workspace, stage: StageRecord, job: ImageJob) -> Placed:
    """Find each question's image among the borrowed regions, and copy in the files in use."""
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
    placed = Placed(rows=describe_files(source, entries))
    if "imported" not in stage.identity:
        placed.splits = _by_their_files(work, job, placed.rows)
    finder = cache(lambda: row_finder(placed.rows, find_manifest(source) or Manifest()))
    for split in [split for split in job.splits if split.name not in placed.splits]:
        tables = split.tables(work.folder, ["image_id", BY_NAME])
        placed.splits[split.name] = _by_content(work.folder, split, placed.rows) or look_up_named(
            tables, finder(), split.name, source.root
        )
    check_set_up(placed.splits, dict.fromkeys(placed.splits, source.root), job.allow_missing)

    if source is not work.folder:
        chunks = (numbers for lookup in placed.splits.values() for numbers in lookup.chunks)
        used = {path for numbers in chunks for path, _ in placed.rows.locate(np.unique(numbers))}
        entries = [entry for entry in entries if entry.path in used]
    if todo := [entry for entry in entries if not _is_here(work, entry)]:
        with progress("regions", sum(entry.bytes for entry in todo), "bytes") as advance:
            for entry in todo:
                _copy_in(work, source, entry)
                advance(entry.bytes)
    placed.files = [with_details(work.folder, work.receipts[entry.path]) for entry in entries]
    return placed


def _by_their_files(work: Workspace, job: ImageJob, stored: StoredRows) -> dict[str, Lookup]:
    """Find the rows of the images that are at hand by their content, since names may repeat."""
    wanted = find_images(work, replace(job, galleries=[], overwrite=False))
    match = Match(work.image_hashes, wanted, stored.receipts)
    match.match_by_content()
    return wanted.point_at(match.rows, {}, "no features were made from this very file")


def _by_content(folder: Folder, split: Split, stored: StoredRows) -> Lookup | None:
    """Find embedded pictures by their hashes. None if the features were made from other bytes."""
    if BY_CONTENT not in split.columns:
        return None
    rows = {digest: number for number, digest in enumerate(stored.values("sha256s"))}

    def find(key: ImageKey) -> int:
        if key[1] not in rows:
            raise BadRecord("no features were made from this very picture")
        return rows[key[1]]

    tables = split.tables(folder, ["image_id", BY_CONTENT])
    lookup = look_up((image_keys(table, BY_CONTENT) for table in tables), find)
    return lookup if lookup.count_found() else None


def describe_files(folder: Folder, entries: Sequence[FileEntry]) -> StoredRows:
    """Return the rows of these region files, with each one's image name, id and hash."""
    return StoredRows(
        [Receipt(**vars(e), details=describe_regions(folder, e.path)) for e in entries]
    )


def row_finder(stored: StoredRows, manifest: Manifest) -> Callable[[ImageKey], int]:
    """Return a function that finds a question's image among the rows: by name, or else by id."""
    ids, names = list(stored.values("ids")), list(stored.values("names"))
    by_id = KeyIndex(len(stored), lambda row: [str(ids[row])])
    by_name = KeyIndex(len(stored), lambda row: [names[row]])
    nameless = KeyIndex(  # published features know an id or a stem
        len(stored), lambda row: () if is_image_name(names[row]) else {names[row], str(ids[row])}
    )
    # A question's path may begin with the folder that the features were made from.
    places = [
        split["sources"].get("images", {}).get("location") for split in manifest.splits.values()
    ]
    places = list(dict.fromkeys(filter(None, [*manifest.image_sources, *places])))
    finder = ImageFinder(names, places[0] if len(places) == 1 else "")

    def find(key: ImageKey) -> int:
        image_id, name = key
        if name:
            spelt = ([*nameless.find(each)] for each in _ids_in(name, image_id))
            rows = [*by_name.find(name)] or next(filter(None, spelt), [])
        else:
            rows = [*by_id.find(str(image_id))]
        try:
            if not rows:
                rows = [
                    *by_name.find(finder.by_name(name) if name else finder.by_id(image_id or 0))
                ]
        except AmbiguousImage:
            raise
        except BadRecord:
            has_id = name and [*nameless.find(str(image_id))]
            advice = "; to go by its id instead, add --image-column ''" if has_id else ""
            raise BadRecord(f"there are no features for image {name or image_id}{advice}") from None
        if len(rows) > 1:
            raise AmbiguousImage(f"{len(rows)} sets of features fit image {name or image_id}")
        return rows[0]

    return find


def _ids_in(name: str, image_id: Id | None) -> list[str]:
    """Return the image ids in a file's name, to find it among features stored without names.

    `cats/1.jpg` gives 1 only if the question's `image_id` is 1 too.
    """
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
