"""Plan the region shards. Plans only grow: new, edited and retried images form new shards."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import fingerprint
from vqa_prep.core.records import SetAside
from vqa_prep.engine.shards import Shard
from vqa_prep.engine.stage import Stage
from vqa_prep.engine.workspace import Workspace, staged_path
from vqa_prep.regions.planning.match import Match, Row, WorkList, match_images
from vqa_prep.regions.planning.wanted import ImageFile, Lookup, Wanted
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.receipts import Receipt, install, produce, read_receipt
from vqa_prep.store.region_files import RegionWriter, read_images, read_index
from vqa_prep.store.region_summary import record_regions, with_details

IMAGES_PER_SHARD = 256
WORK_LISTS = f"{WORK}/regions"


@dataclass
class Placed:
    """The outcome of the regions stage: the files to publish, and where each image lies."""

    files: list[Receipt] = field(default_factory=list)
    splits: dict[str, Lookup[Row]] = field(default_factory=dict)
    set_aside: list[SetAside] = field(default_factory=list)


def region_receipts(work: Workspace) -> list[Receipt]:
    return [receipt for path, receipt in work.receipts.items() if path.startswith("regions/")]


def read_work_list(folder: Folder, name: str) -> WorkList | None:
    note = folder.read_note(name)
    images = note and [ImageFile.named(*each) for each in note["images"]]
    return note and WorkList(note["path"], note["fingerprint"], images)


def failures_in(shards: Sequence[Shard]) -> list[SetAside]:
    """Return the images that these finished shards set aside."""
    found = []
    for shard in shards:
        receipt = read_receipt(shard.folder, shard.path)
        failed = receipt.details["notes"]["set_aside"] if receipt else []
        if failed and (work_list := read_work_list(shard.folder, shard.input)):
            images = work_list.images
            found += [
                SetAside("image", images[n].image_id, why, images[n].name) for n, why in failed
            ]
    return found


class RegionPlan:
    def __init__(
        self, work: Workspace, stage: Stage[Any], wanted: Wanted, failed: Sequence[SetAside]
    ) -> None:
        self.work, self.stage, self.wanted = work, stage, wanted
        self.fingerprint = fingerprint(stage.record.identity)
        self._not_retried = {(b.source, b.id): b.reason for b in failed if b.kind == "image"}
        self._match = self._match_stored_rows()

    def _match_stored_rows(self) -> Match:
        work, folder = self.work, self.work.folder
        self._listed: set[str] = set()
        for each in filter(
            None, (read_work_list(folder, name) for name in folder.names(WORK_LISTS))
        ):
            self._listed.add(each.path)
            if each.path not in work.receipts and folder.exists(each.path):
                # Its worker died between publishing the file and writing the receipt.
                work.add(record_regions(folder, each.path, each.fingerprint))
        self._receipts: dict[str, Receipt] = {}
        self._damaged: list[str] = []
        for receipt in region_receipts(work):
            if receipt.fingerprint != self.fingerprint:
                continue
            if work.is_intact(receipt.path):
                self._receipts[receipt.path] = work.add(with_details(folder, receipt))
                continue
            self._damaged.append(receipt.path)
            if receipt.details and receipt.path not in self._listed:
                self._receipts[receipt.path] = receipt  # it still tells which images it had
        # A crash can leave both a shard and its compacted copy. Prefer the copy: it has fewer rows.
        order = sorted(self._receipts.values(), key=lambda r: (r.path in self._damaged, r.rows))
        # The lists are read again one by one, so that they are never all in memory.
        done_first = sorted(self._listed, key=lambda path: (path not in self._receipts, path))
        lists = (read_work_list(folder, _list_path(path)) for path in done_first)
        mine = (each for each in lists if each and each.fingerprint == self.fingerprint)
        match = match_images(work.image_hashes, self.wanted, order, mine)
        for image in match.unplanned:
            if reason := self._not_retried.get((image.name, image.image_id)):
                match.failed[image.location] = reason
        match.unplanned = [i for i in match.unplanned if i.location not in match.failed]
        return match

    def check_loss(self, earlier_sources: set[str]) -> None:
        """Refuse to throw most of the folder's extraction away."""
        if not self._receipts:
            return
        kept = set(self._match.rows.values())
        edited = {i.name for i in self.wanted.images.values() if i.source in earlier_sources}
        receipts = self._receipts.values()
        held = sum(receipt.rows for receipt in receipts)
        lost = sum(
            (receipt.path, row) not in kept and name not in edited
            for receipt in receipts
            for row, name in enumerate(receipt.details["names"])
        )
        if lost > held / 2:
            raise VqaPrepError(
                f"{self.work.folder} holds the features of {held:,} images, and this input would "
                f"drop {lost:,} of them. Use a new folder, add the input under another name with "
                "--split, or pass --overwrite to drop them."
            )

    def has_work(self) -> bool:
        todo = any(image.source not in self.wanted.gone for image in self._match.unplanned)
        return bool(todo or self._match.pending or self._damaged)

    def done_rows(self) -> dict[str, int]:
        rows = Counter(path for path, _ in self._match.rows.values())
        return {path: count for path, count in rows.items() if path not in self._damaged}

    def shards(self, size: int | None) -> list[Shard]:
        """Write the work lists that are missing, and return the shards still to do."""
        match, size = self._match, size or IMAGES_PER_SHARD
        todo = list(match.unplanned)
        by_file = self._images_by_file()
        for path in self._damaged:
            images = list(by_file.get(path, {}).values())
            if gone := {image.source for image in images} & self.wanted.gone:
                raise VqaPrepError(
                    f"{self.work.folder.location(path)} is damaged, and its images in "
                    f"{min(gone)} are gone. Put back the file or the images."
                )
            if images and self._holds_exactly(path, by_file[path]):
                match.pending.append(self._write_list(path, images))  # the same name and rows
            else:
                todo += images
            self.work.discard(path)
        todo = [image for image in todo if image.source not in self.wanted.gone]
        used = [*self._listed, *(r.path for r in self._receipts.values()), *self._damaged]
        first = max(map(_index, used), default=-1) + 1
        for index, start in enumerate(range(0, len(todo), size), first):
            images = todo[start : start + size]
            match.pending.append(self._write_list(self._name(index, images), images))
        root, options = self.work.folder.root, {"run": uuid.uuid4().hex}
        return [
            Shard(self.stage, _index(each.path), root, each.path, each.fingerprint,
                  len(each.images), _list_path(each.path), options)
            for each in sorted(match.pending, key=lambda each: each.path)
        ]  # fmt: skip

    def place(self, extracted: bool) -> Placed:
        """Once no shard is left to do, drop superseded rows and say where each image lies."""
        if extracted or self._damaged:
            self._match = self._match_stored_rows()
        match, placed = self._match, Placed()
        if self.has_work():
            raise VqaPrepError(
                f"The workers' region files are not all in {self.work.folder}. Every worker needs "
                "that folder at the same path. Run the command again."
            )
        for path, images in sorted(self._images_by_file().items()):
            if not self._holds_exactly(path, images):
                path = self._copy(path, images)
                match.rows |= {i.location: (path, row) for row, i in enumerate(images.values())}
            placed.files.append(self.work.receipts[path])
        for location, reason in sorted(match.failed.items()):
            image = self.wanted.images[location]
            placed.set_aside.append(SetAside("image", image.image_id, reason, image.name))
        placed.splits = self.wanted.point_at(match.rows, match.failed, "its folder is gone")
        return placed

    def forget_failures(self) -> None:
        for path in self._listed & self._receipts.keys():
            self.work.forget(path)
            self.work.folder.remove(_list_path(path))

    def _images_by_file(self) -> dict[str, dict[int, ImageFile]]:
        by_file: dict[str, dict[int, ImageFile]] = defaultdict(dict)
        for location, (path, row) in sorted(self._match.rows.items(), key=lambda item: item[1]):
            by_file[path][row] = self.wanted.images[location]
        return by_file

    def _holds_exactly(self, path: str, images: dict[int, ImageFile]) -> bool:
        details = self._receipts[path].details
        held = list(zip(details["names"], map(str, details["ids"]), strict=True))
        return held == _labels(images.values())

    def _name(self, index: int, images: Iterable[ImageFile], *more: object) -> str:
        key = fingerprint(self.fingerprint, _labels(images), more)
        return f"regions/{index:05d}-{key[:8]}.h5"

    def _write_list(self, path: str, images: Sequence[ImageFile]) -> WorkList:
        rows = [(image.source, image.name, image.stamp, image.image_id) for image in images]
        note = {"path": path, "fingerprint": self.fingerprint, "images": rows}
        self.work.folder.write_json(_list_path(path), note)
        return WorkList(path, self.fingerprint, list(images))

    def _copy(self, path: str, images: dict[int, ImageFile]) -> str:
        """Write a file's wanted rows to a new one, which is far cheaper than extracting again."""
        folder = self.work.folder
        target = self._name(_index(path), images.values(), self._receipts[path].sha256, [*images])
        if self.work.is_intact(target):
            return target

        def write(scratch: Path) -> None:
            index = read_index(folder.location(path))
            with RegionWriter(scratch.parent) as writer:
                rows = read_images(folder.location(path), list(images))
                for stored, image in zip(rows, images.values(), strict=True):
                    writer.add(replace(stored, image_id=image.image_id, name=image.name))
                writer.write(
                    scratch,
                    object_names=index.object_names,
                    attribute_names=index.attribute_names,
                    notes=index.notes | {"set_aside": []},
                )

        staged = staged_path(target, fingerprint(target))
        produce(folder, staged, write)
        self.work.add(install(folder, record_regions(folder, staged, self.fingerprint), target))
        return target


def _labels(images: Iterable[ImageFile]) -> list[tuple[str, str]]:
    return [(image.name, str(image.image_id)) for image in images]


def _index(path: str) -> int:
    return int(path.removeprefix("regions/").partition("-")[0])


def _list_path(path: str) -> str:
    return f"{WORK_LISTS}/{path.removeprefix('regions/')}.json"
