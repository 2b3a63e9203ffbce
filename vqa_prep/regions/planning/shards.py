"""Plan the region shards. Plans only grow: new, edited and retried images form new shards."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any

import numpy as np

from vqa_prep.catalog.wanted import Wanted
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import fingerprint
from vqa_prep.core.key_index import KeyIndex
from vqa_prep.core.records import SetAside
from vqa_prep.engine.shards import Shard
from vqa_prep.engine.stage import Stage
from vqa_prep.engine.workspace import Workspace, staged_path
from vqa_prep.images.sources import ImageFile
from vqa_prep.regions.planning.match import Match, WorkList
from vqa_prep.regions.planning.placed import NO_ROW, Placed, StoredRows
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.receipts import Receipt, install, produce, read_receipt
from vqa_prep.store.region_files import RegionWriter, read_images, read_index
from vqa_prep.store.region_summary import record_regions, with_details

IMAGES_PER_SHARD = 256
WORK_LISTS = f"{WORK}/regions"


def region_receipts(work: Workspace) -> list[Receipt]:
    return [receipt for path, receipt in work.receipts.items() if path.startswith("regions/")]


def read_work_list(folder: Folder, name: str) -> WorkList | None:
    note = folder.read_note(name)
    images = note and [ImageFile(*each) for each in note["images"]]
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
    """Compares the wanted images with a folder's region files, and plans what is missing."""

    def __init__(
        self, work: Workspace, stage: Stage[Any], wanted: Wanted, failed: Sequence[SetAside]
    ) -> None:
        self.work, self.stage, self.wanted = work, stage, wanted
        self.fingerprint = fingerprint(stage.record.identity)
        self._not_retried = {(b.source, b.id): b.reason for b in failed if b.kind == "image"}
        self._match = self._match_stored_rows()

    def _match_stored_rows(self) -> Match:
        """Match the wanted images with the folder's region files and work lists."""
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
        match = Match(work.image_hashes, self.wanted, order)
        # The lists are read again one by one, so that they are never all in memory.
        paths = sorted(self._listed, key=lambda path: (path not in self._receipts, path))
        lists = filter(None, (read_work_list(folder, _list_path(path)) for path in paths))
        match.take_lists(
            (each, self._receipts.get(each.path))
            for each in lists
            if each.fingerprint == self.fingerprint
        )
        match.match_by_content()
        for number in match.left() if self._not_retried else ():
            image = self.wanted.images[number]
            if reason := self._not_retried.get((image.name, image.image_id)):
                match.fail(number, reason)
        return match

    def check_loss(self, earlier_sources: set[str]) -> None:
        """Refuse to throw most of the folder's extraction away. An edited image is no loss."""
        match, images, held = self._match, self.wanted.images, len(self._match.stored)
        if match.is_free.sum() <= held / 2:
            return
        names, sources = images.names, images.sources
        edited = KeyIndex(
            len(images), lambda n: [names[n]] if sources[n] in earlier_sources else []
        )
        dropped = compress(match.stored.values("names"), match.is_free)
        lost = sum(next(edited.find(name), None) is None for name in dropped)
        if lost > held / 2:
            raise VqaPrepError(
                f"{self.work.folder} holds the features of {held:,} images, and this input would "
                f"drop {lost:,} of them. Use a new folder, add the input under another name with "
                "--split, or add --overwrite --keep-rest to drop them and change no setting or id."
            )

    def has_work(self) -> bool:
        """Return whether any image still has to be extracted."""
        return bool(self._damaged or self._match.pending or next(self._unplanned(), None))

    def _unplanned(self) -> Iterator[ImageFile]:
        numbers = (n for n in self._match.left() if n not in self.wanted.excluded)
        images = map(self.wanted.images.__getitem__, numbers)
        return (image for image in images if image.source not in self.wanted.gone)

    def has_rows(self) -> bool:
        return bool(len(self._match.stored))

    def lacking_rows(self) -> np.ndarray:
        """Mark the images that extraction will decode, or has failed on."""
        lacks = self._match.rows == NO_ROW
        lacks[[n for n in self.wanted.excluded if self._match.is_left[n]]] = False
        return lacks

    def done_rows(self) -> dict[str, int]:
        """Return how many wanted images each undamaged region file holds."""
        files = self._match.images_by_file()
        return {path: len(used) for path, used in files if path not in self._damaged}

    def shards(self, size: int | None) -> list[Shard]:
        """Write the work lists that are missing, and return the shards still to do."""
        todo = chain(self._unplanned(), self._clear_damaged())
        used = [*self._listed, *self._receipts, *self._damaged]
        pieces = iter(lambda: list(islice(todo, size or IMAGES_PER_SHARD)), [])
        for index, images in enumerate(pieces, max(map(_index, used), default=-1) + 1):
            self._write_list(self._name(index, images), images)
        root, options = self.work.folder.root, {"run": uuid.uuid4().hex}
        return [
            Shard(self.stage, _index(p), root, p, self.fingerprint, rows, _list_path(p), options)
            for p, rows in sorted(self._match.pending.items())
        ]

    def _clear_damaged(self) -> list[ImageFile]:
        """Plan a damaged file again if it can keep its name and rows. Return the other images."""
        files = self._match.images_by_file() if self._damaged else ()
        held, homeless = {path: used for path, used in files if path in self._damaged}, []
        for path in self._damaged:
            images = [self.wanted.images[number] for number in held.get(path, {}).values()]
            if gone := {image.source for image in images} & self.wanted.gone:
                raise VqaPrepError(
                    f"{self.work.folder.location(path)} is damaged, and its images in "
                    f"{min(gone)} are gone. Put back the file or the images."
                )
            if images and self._holds_exactly(path, images):
                self._write_list(path, images)
            else:
                homeless += images
            self.work.discard(path)
        return homeless

    def place(self, extracted: bool) -> Placed:
        """Return each image's region file and row, after dropping rows that are no longer needed.

        Call it once every shard is done.
        """
        if extracted or self._damaged:
            self._match = self._match_stored_rows()
        if self.has_work():
            raise VqaPrepError(
                f"The workers' region files are not all in {self.work.folder}. Every worker needs "
                "that folder at the same path. Run the command again."
            )
        match, wanted = self._match, self.wanted.images
        rows, count, files = np.full(len(wanted), NO_ROW, np.int32), 0, []
        for path, used in match.images_by_file():
            images = {row: wanted[number] for row, number in used.items()}
            if not self._holds_exactly(path, images.values()):
                path = self._copy(path, images)
            files.append(self.work.receipts[path])
            rows[[*used.values()]] = range(count, count + len(used))
            count += len(used)
        failed = sorted((wanted[n].location, wanted[n], why) for n, why in match.failed.items())
        set_aside = [SetAside("image", image.image_id, why, image.name) for _, image, why in failed]
        splits = self.wanted.point_at(rows, match.failed, "its folder is gone")
        return Placed(files, StoredRows(files), splits, set_aside)

    def forget_failures(self) -> None:
        """Delete the finished work lists and their files, so that their images are tried again."""
        for path in self._listed & self._receipts.keys():
            self.work.forget(path)
            self.work.folder.remove(_list_path(path))

    def _holds_exactly(self, path: str, images: Iterable[ImageFile]) -> bool:
        """Return whether a region file's rows have these images' names and ids, in this order."""
        details = self._receipts[path].details
        return list(zip(details["names"], map(str, details["ids"]), strict=True)) == _labels(images)

    def _name(self, index: int, images: Iterable[ImageFile], *more: object) -> str:
        key = fingerprint(self.fingerprint, _labels(images), more)
        return f"regions/{index:05d}-{key[:8]}.h5"

    def _write_list(self, path: str, images: Sequence[ImageFile]) -> None:
        note = {"path": path, "fingerprint": self.fingerprint, "images": images}
        self.work.folder.write_json(_list_path(path), note)
        self._match.pending[path] = len(images)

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
                    notes=index.notes | {"path": target, "set_aside": []},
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
