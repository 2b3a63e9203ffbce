"""Find the pictures that are copies of one another, from their signatures.

Each group has a leader, its most detailed picture. A picture joins a group only if it matches the
leader, so a chain of near neighbours cannot join two different pictures.
"""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from vqa_prep.images.neighbours import nearest_earlier
from vqa_prep.images.signature import FLAT_SIDE, HEADER, PHOTOGRAPH_SIDE, THUMBNAIL_START

# Each call gives the signatures in parts, so that they need not all be in memory.
Signatures = Callable[[], Iterable[pa.Array]]
_SUMMARY = np.dtype(
    [("digest", "S16"), ("header", HEADER), ("outline", "u1", THUMBNAIL_START - HEADER.itemsize)]
)


def group_copies(signatures: Signatures) -> np.ndarray:
    """Return, for each picture, the lowest number among it and its copies.

    A null signature is a copy of nothing. The groups do not depend on the pictures' order.
    """
    summaries = _summarise(signatures)
    _, distinct, same_as = np.unique(summaries["digest"], return_index=True, return_inverse=True)
    is_null = summaries["header"]["width"] == 0
    leaders = np.where(is_null, np.arange(len(summaries)), distinct[same_as])
    distinct = distinct[~is_null[distinct]]
    if len(distinct) > 1:
        ordered = distinct[_best_first(summaries["header"][distinct])]
        leaders = _join_near_pictures(signatures, summaries, ordered)[leaders]
    _, lowest, group = np.unique(leaders, return_index=True, return_inverse=True)
    return lowest[group]


def _each(signatures: Signatures) -> Iterator[bytes | None]:
    for part in signatures():
        for start in range(0, len(part), 1024):
            yield from part[start : start + 1024].to_pylist()


def _summarise(signatures: Signatures) -> np.ndarray:
    """Return each signature's digest, header and outline; zeros for a null one."""
    summaries = bytearray()
    for signature in _each(signatures):
        if signature is None:
            summaries += bytes(_SUMMARY.itemsize)
        else:
            summaries += hashlib.sha256(signature).digest()[:16] + signature[:THUMBNAIL_START]
    return np.frombuffer(summaries, _SUMMARY)


def _best_first(headers: np.ndarray) -> np.ndarray:
    """Return an order: the largest thumbnails first, then lossless files, then large ones."""
    width, height = headers["width"].astype(np.int64), headers["height"]
    side = np.where(headers["flat"], FLAT_SIDE, PHOTOGRAPH_SIDE)
    detail = np.minimum(width, side) * np.minimum(height, side)
    return np.lexsort((-width * height, headers["lossy"], -detail))


def _join_near_pictures(
    signatures: Signatures, summaries: np.ndarray, ordered: np.ndarray
) -> np.ndarray:
    """Return each picture's leader. Only the pictures of `ordered` are looked at, in that order."""
    near = nearest_earlier(summaries["outline"], ordered)
    is_paired = (near >= 0).any(axis=1) | np.isin(ordered, near)
    ordered, near = ordered[is_paired], near[is_paired]
    if not len(ordered):
        return np.arange(len(summaries))
    with _on_disk(signatures, ordered, len(summaries)) as read:
        groups = _Groups(read, summaries["header"])
        # A picture with many copies can get several leaders, which meet in a further round.
        while sum(map(groups.join, ordered, near)):
            ordered = ordered[groups.leaders[ordered] == ordered]
            near = nearest_earlier(summaries["outline"], ordered)
            groups.leaders = groups.leaders[groups.leaders]
    return groups.leaders


class _Groups:
    """The groups so far, as each picture's leader."""

    def __init__(self, read: Callable[[int], bytes], headers: np.ndarray) -> None:
        self.leaders = np.arange(len(headers))
        self._read, self._headers = read, headers
        self._refused: list[tuple[int, ...]] = [()] * len(headers)  # leaders that did not match
        self._first_of_kind: dict[tuple[int, bytes], int] = {}  # by leader and header

    def join(self, picture: int, near: np.ndarray) -> bool:
        """Put a picture into the best matching group of those `near`. Return whether one did."""
        from vqa_prep.images.likeness import mismatch  # OpenCV is slow to import

        leaders = dict.fromkeys(self.leaders[near[near >= 0]].tolist())
        untried = [leader for leader in leaders if leader not in self._refused[picture]]
        signature, kind = self._read(picture), self._headers[picture].tobytes()
        scores = {leader: mismatch(self._read(leader), signature) for leader in untried}
        for leader in sorted(
            (each for each in untried if scores[each] < 1), key=scores.__getitem__
        ):
            # A blurred leader may match two pictures which, side by side at one size, differ.
            peer = self._first_of_kind.setdefault((leader, kind), picture)
            if peer == picture or mismatch(self._read(peer), signature) < 1:
                self.leaders[picture] = leader
                return True
        self._refused[picture] += tuple(untried)
        return False


@contextmanager
def _on_disk(
    signatures: Signatures, wanted: np.ndarray, count: int
) -> Iterator[Callable[[int], bytes]]:
    """Keep the `wanted` signatures in a temporary file, and yield a function that reads one."""
    is_wanted, ends = np.zeros(count, bool), np.zeros(count + 1, np.int64)
    is_wanted[wanted] = True
    with tempfile.TemporaryFile() as file:
        for number, signature in enumerate(_each(signatures)):
            if signature and is_wanted[number]:
                ends[number + 1] = file.write(signature)
        ends = ends.cumsum()

        def read(number: int) -> bytes:
            file.seek(ends[number])
            return file.read(ends[number + 1] - ends[number])

        yield read
