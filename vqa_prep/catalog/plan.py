"""Plan which pictures are still to sign, and then the files of the table of pictures."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import basename

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vqa_prep.catalog.lookup import Lookup
from vqa_prep.catalog.signatures import (
    SIGNED,
    Signatures,
    signature_files,
    signed_path,
    signing_key,
)
from vqa_prep.catalog.stage import ImageStage
from vqa_prep.catalog.wanted import Wanted
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import fingerprint
from vqa_prep.core.records import SetAside
from vqa_prep.engine.shards import Shard
from vqa_prep.engine.stage import StageRecord
from vqa_prep.engine.workspace import Workspace, read_table
from vqa_prep.images.sources import ImageFile
from vqa_prep.store.folder import WORK
from vqa_prep.store.image_table import SCHEMA
from vqa_prep.store.receipts import Receipt

IMAGES_PER_SHARD, ROWS_PER_FILE, _ROWS_PER_GROUP = 2048, 16_384, 4096
SIGNING_LISTS = f"{WORK}/to-sign"
_BY_CONTENT = ["width", "height", "taken", "signature"]  # the columns that equal files share

Compute = Callable[[list[Shard]], None]  # does shards at once, on the job's workers


@dataclass
class TablePlan:
    """The plan for the table of pictures, and each question's row in it."""

    files: dict[str, np.ndarray] = field(default_factory=dict)  # the numbers of each file's images
    splits: dict[str, Lookup] = field(default_factory=dict)
    set_aside: list[SetAside] = field(default_factory=list)
    unsigned: int = 0


class SigningPlan:
    """Compares the wanted images with what a folder has signed, and plans what is missing.

    The images in `failed` are not tried again.
    """

    def __init__(self, work: Workspace, wanted: Wanted, failed: Sequence[SetAside] = ()) -> None:
        self.work, self.wanted = work, wanted
        self._not_retried = {(b.source, b.id): b.reason for b in failed if b.kind == "image"}
        self.refresh()

    def refresh(self) -> None:
        """Look at what has been signed so far."""
        work, images, paths = self.work, self.wanted.images, signature_files(self.work)
        recent = [path for path in paths if path.startswith(SIGNED)]
        work.image_hashes.add(pair for path in recent for pair in self._hashes_in(path))
        work.image_hashes.save()
        self.signatures = Signatures(work.folder, paths)
        self.digests = work.image_hashes.digests(images.files())
        self._places = self.signatures.places(self.digests)
        self._is_gone = np.fromiter(map(self.wanted.gone.__contains__, images.sources), bool)
        self._failed: dict[int, str] = {}
        for file, why in (pair for p in recent for pair in work.receipts[p].details["failed"]):
            number = images.number_of_file(ImageFile(*file))
            if number is not None and self._places[number] < 0:
                self._failed[number] = why
        for number in np.flatnonzero(self._places < 0).tolist() if self._not_retried else ():
            if why := self._not_retried.get((images.names[number], images[number].image_id)):
                self._failed.setdefault(number, why)

    def _hashes_in(self, path: str) -> Iterator[tuple[ImageFile, str]]:
        """Yield the hashes in a worker's file that are of wanted images, as those are now."""
        rows = read_table(self.work.folder, path, ["source", "name", "stamp", "sha256"])
        for source, name, stamp, digest in zip(*rows.to_pydict().values(), strict=True):
            image = ImageFile(source, name, stamp)
            if self.wanted.images.number_of_file(image) is not None:
                yield image, digest

    def _is_left(self) -> np.ndarray:
        is_left = (self._places < 0) & ~self._is_gone
        is_left[[*self._failed]] = False
        return is_left

    def shards(self, size: int | None, elsewhere: np.ndarray | None = None) -> list[Shard]:
        """Return the shards still to do. `elsewhere` marks the images that extraction will sign."""
        folder, images, size = self.work.folder, self.wanted.images, size or IMAGES_PER_SHARD
        is_left = self._is_left() if elsewhere is None else self._is_left() & ~elsewhere
        stage, options, shards = ImageStage(StageRecord({})), {"run": uuid.uuid4().hex}, []
        # A shard is a fixed range of the images, so that its index stays while others finish.
        for index, start in enumerate(range(0, len(images), size)):
            numbers = start + np.flatnonzero(is_left[start : start + size])
            if listed := [images[number] for number in numbers.tolist()]:
                path = signed_path(listed)
                folder.write_json(
                    note := f"{SIGNING_LISTS}/{basename(path)}.json", {"images": listed}
                )
                shards.append(
                    Shard(stage, index, folder.root, path, path, len(listed), note, options)
                )
        return shards

    def sign_now(self, compute: Compute, size: int | None) -> None:
        """Sign the images that are left, for a decision that the rest of the plan depends on."""
        if shards := self.shards(size):
            compute(shards)
            self.refresh()

    def set_aside(self) -> list[SetAside]:
        """Return the images that could not be read or decoded."""
        failed = [(self.wanted.images[number], why) for number, why in sorted(self._failed.items())]
        return [SetAside("image", image.image_id, why, image.name) for image, why in failed]

    def table(self, failed_elsewhere: np.ndarray | None = None) -> TablePlan:
        """Plan the table. Call it once the shards are done, and after `refresh`."""
        is_left = self._is_left()
        if (is_left if failed_elsewhere is None else is_left & ~failed_elsewhere).any():
            raise VqaPrepError(
                f"The workers' signatures are not all in {self.work.folder}. Every worker needs "
                "that folder at the same path. Run the command again."
            )
        is_unsigned = (self._places < 0) & self._is_gone & self.digests.is_valid().to_numpy()
        numbers = np.flatnonzero((self._places >= 0) | is_unsigned)
        rows = np.full(len(self._places), -1, np.int32)
        rows[numbers] = range(len(numbers))
        splits = self.wanted.point_at(rows, self._failed, "its folder is gone")
        plan = TablePlan({}, splits, self.set_aside(), int(is_unsigned.sum()))
        for index, start in enumerate(range(0, len(numbers), ROWS_PER_FILE)):
            own = numbers[start : start + ROWS_PER_FILE]
            key = fingerprint(signing_key(), self._names(own), is_unsigned[own].tolist())
            plan.files[f"image_table/{index:05d}-{key[:8]}.parquet"] = own
        return plan

    def _names(self, numbers: np.ndarray) -> dict[str, list[str]]:
        images, listed = self.wanted.images, numbers.tolist()
        return {
            "source": [images.sources[number] for number in listed],
            "name": [images.names[number] for number in listed],
            "sha256": self.digests.take(numbers).to_pylist(),
        }

    def write(self, path: str, numbers: np.ndarray) -> Receipt:
        """Write these images' rows as the file `path`, unless it is there. Return its receipt."""

        def write(scratch: Path) -> None:
            places = self._places[numbers]
            distinct = np.unique(places[places >= 0])
            empty = SCHEMA.empty_table().select(_BY_CONTENT)
            signed = pa.concat_tables([empty, *self.signatures.rows(distinct, _BY_CONTENT)])
            signed = signed.take(pa.array(distinct.searchsorted(places), mask=places < 0))
            table = pa.table(self._names(numbers) | {n: signed[n] for n in _BY_CONTENT}, SCHEMA)
            pq.write_table(
                table, scratch, _ROWS_PER_GROUP, compression="zstd", write_page_checksum=True
            )

        return self.work.write(path, "images", signing_key(), len(numbers), write)
