"""Match the images that a job wants with the rows that region files already hold.

A row is reused for an image with the same content and file name, so moving the data, or losing
.work/, costs a hash of each image and no extraction.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from vqa_prep.catalog.wanted import Wanted
from vqa_prep.core.records import Id
from vqa_prep.engine.image_hashes import ImageHashes
from vqa_prep.images.sources import ImageFile
from vqa_prep.regions.planning.placed import NO_ROW, StoredRows
from vqa_prep.store.receipts import Receipt

# What a row and an image must share besides their content, from the closest match to the loosest.
_SIGNS: list[Callable[[str, Id], str]] = [
    lambda name, image_id: f"{name}\0{image_id}",
    lambda name, _: _base(name),
]
_KEY = np.dtype("S16")  # a hash of a sign and a content


@dataclass(frozen=True)
class WorkList:
    """The images planned for one region file. It lies in .work/ until the folder is finished."""

    path: str
    fingerprint: str
    images: list[ImageFile]


class Match:
    """Which stored row each wanted image has, if any. Images and rows go by their numbers.

    Of two files that hold an image, the first is used.
    """

    def __init__(self, hashes: ImageHashes, wanted: Wanted, receipts: Sequence[Receipt]) -> None:
        self._hashes, self._images, self._gone = hashes, wanted.images, wanted.gone
        self.stored = StoredRows(receipts)
        self.rows = np.full(len(wanted.images), NO_ROW, np.int32)  # each image's row
        self.is_free = np.ones(len(self.stored), bool)  # whether no image has the row
        self.is_left = np.ones(len(wanted.images), bool)  # see `left`
        self.failed: dict[int, str] = {}  # why an image was set aside
        self.pending: dict[str, int] = {}  # the length of each work list that is still to do

    def left(self) -> Iterator[int]:
        """Yield the images that have no row, have not failed, and are in no work list."""
        return compress(range(len(self._images)), self.is_left)

    def fail(self, number: int, reason: str) -> None:
        self.failed[number], self.is_left[number] = reason, False

    def images_by_file(self) -> Iterator[tuple[str, dict[int, int]]]:
        """Yield each file that is of use, in order of name, with the image of each used row."""
        images, has_row = np.full(len(self.stored), NO_ROW, np.int32), self.rows != NO_ROW
        images[self.rows[has_row]] = np.flatnonzero(has_row)
        for receipt in sorted(self.stored.receipts, key=lambda receipt: receipt.path):
            own = images[self.stored.first[receipt.path] :][: receipt.rows].tolist()
            if used := {row: number for row, number in enumerate(own) if number != NO_ROW}:
                yield receipt.path, used

    def take_lists(self, lists: Iterable[tuple[WorkList, Receipt | None]]) -> None:
        """Give finished work lists' images their rows, and note the unfinished lists as pending.

        The finished lists, which have a receipt, must come first.
        """
        unwanted: list[tuple[ImageFile, str]] = []
        self._hashes.add(pair for each in lists for pair in self._take_list(*each, unwanted))
        self._hashes.add(unwanted, replace=False)

    def _take_list(
        self, work_list: WorkList, receipt: Receipt | None, unwanted: list[tuple[ImageFile, str]]
    ) -> Iterator[tuple[ImageFile, str]]:
        """Take one list. Yield its wanted images with their hashes; add others to `unwanted`."""
        numbers = [*map(self._number_if_left, work_list.images)]
        if receipt is None:
            if None not in numbers:
                self.is_left[np.array(numbers)] = False
                self.pending[work_list.path] = len(numbers)
            return
        failures = dict(receipt.details["notes"]["set_aside"])
        results = enumerate(receipt.details["sha256s"], self.stored.first[receipt.path])
        for position, (image, number) in enumerate(zip(work_list.images, numbers, strict=True)):
            if position not in failures:
                row, digest = next(results)
                if number is None:
                    unwanted.append((image, digest))
                else:
                    self._claim(number, row)
                    yield image, digest
            elif number is not None:
                self.fail(number, failures[position])

    def _number_if_left(self, image: ImageFile) -> int | None:
        number = self._images.number_of(image.source, image.name)
        if number is None or not self.is_left[number] or image.source in self._gone:
            return None
        return number if self._images[number] == image else None

    def _claim(self, images: int | np.ndarray, rows: int | np.ndarray) -> None:
        self.rows[images], self.is_left[images], self.is_free[rows] = rows, False, False

    def match_by_content(self) -> None:
        """Give the images that are left the rows that are free. New hashes are saved."""
        if self.is_left.any() and self.is_free.any():
            self._hash_namesakes()
        for sign in _SIGNS:
            if self.is_left.any() and self.is_free.any():
                images, rows = self._left_in_order(), np.flatnonzero(self.is_free).astype(np.int32)
                ours, theirs = _pairs(self._image_keys(images, sign), self._row_keys(sign))
                self._claim(images[ours], rows[theirs])
        self._hashes.save()

    def _left_in_order(self) -> np.ndarray:
        """Return the images that are left, with those of folders that are gone last.

        If a folder was moved, its images appear under both paths, and the new path must get the
        rows.
        """
        sources = sorted(self._images.distinct_sources(), key=self._gone.__contains__)
        rank = {source: number for number, source in enumerate(sources)}
        ranks = np.fromiter(map(rank.__getitem__, self._images.sources), np.int32)
        left = np.flatnonzero(self.is_left).astype(np.int32)
        return left[ranks[left].argsort(kind="stable")]

    def _hash_namesakes(self) -> None:
        """Hash the images that are named like a free row. No other can match, so none is read."""
        images, left = self._images, self._left_in_order()
        is_here = np.fromiter((images.sources[n] not in self._gone for n in left), bool)
        is_new = self._hashes.digests(images.files()).is_null().to_numpy()[left]
        if not len(new := left[is_here & is_new]):
            return
        ours = np.fromiter((hash(_base(images.names[number])) for number in new), np.int64)
        theirs = map(_base, compress(self.stored.values("names"), self.is_free))
        held = np.sort(np.fromiter(map(hash, theirs), np.int64))
        if len(namesakes := new[held.take(held.searchsorted(ours), mode="clip") == ours]):
            self._hashes.read_files(map(images.__getitem__, namesakes), len(namesakes))

    def _image_keys(self, numbers: np.ndarray, sign: Callable[[str, Id], str]) -> np.ndarray:
        images = map(self._images.__getitem__, numbers)
        digests = self._hashes.digests(self._images.files()).take(numbers)
        pairs = zip(images, digests, strict=True)
        keys = (_key(sign(i.name, i.image_id), digest.as_py()) for i, digest in pairs)
        return np.fromiter(keys, _KEY, len(numbers))

    def _row_keys(self, sign: Callable[[str, Id], str]) -> np.ndarray:
        rows = zip(*map(self.stored.values, ("names", "ids", "sha256s")), strict=True)
        free = compress(rows, self.is_free)
        keys = (_key(sign(name, image_id), digest) for name, image_id, digest in free)
        return np.fromiter(keys, _KEY, int(self.is_free.sum()))


def _key(sign: str, digest: str | None) -> bytes:
    text = f"{digest}\0{sign}".encode(errors="surrogatepass")
    return hashlib.blake2b(text, digest_size=_KEY.itemsize).digest()


def _pairs(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the places of equal keys. Where a key repeats, its first places pair up, and so on.

    It sorts both arrays.
    """
    our_places, their_places = (
        keys.argsort(kind="stable").astype(np.int32) for keys in (ours, theirs)
    )
    ours.sort()
    theirs.sort()
    partners = np.arange(len(ours))
    partners -= ours.searchsorted(ours)  # how many of the same key come before it
    partners += theirs.searchsorted(ours)
    has_partner = partners < theirs.searchsorted(ours, "right")
    return our_places[has_partner], their_places[partners[has_partner]]


def _base(name: str) -> str:
    return name.rpartition("/")[2]
