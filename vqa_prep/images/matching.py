"""Find the pictures that are copies of one another, from their signatures.

A first look at the outlines finds the few pictures that may have a copy, and a second look
compares their thumbnails. Each group has a leader, its most detailed picture. A picture joins a
group only if it matches the leader, so a chain of near neighbours cannot join different pictures.
"""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from vqa_prep.images import likeness
from vqa_prep.images.neighbours import nearest_earlier
from vqa_prep.images.signature import FLAT_SIDE, HEADER, PHOTOGRAPH_SIDE, THUMBNAIL_START

# Each call gives the signatures in parts, so that they need not all be in memory.
Signatures = Callable[[], Iterable[pa.Array]]
_FARTHEST_OUTLINE, _FARTHEST_TEXTURE = 8, 20  # two copies' root mean square difference, in levels
_SUMMARY = np.dtype(
    [("digest", "S16"), ("header", HEADER), ("outline", "u1", THUMBNAIL_START - HEADER.itemsize)]
)


def group_copies(signatures: Signatures) -> np.ndarray:
    """Return, for each picture, the lowest number among it and its copies.

    A null signature is a copy of nothing. The groups do not depend on the pictures' order.
    """
    leaders, suspects, headers = _first_look(signatures)
    if len(suspects):
        leader_of = np.arange(len(leaders))
        with _on_disk(signatures, suspects, len(leaders)) as read:
            leader_of[suspects] = suspects[_second_look(read, headers)]
        leaders = leader_of[leaders]
    _, lowest, group = np.unique(leaders, return_index=True, return_inverse=True)
    return lowest[group]


def _first_look(signatures: Signatures) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each picture's first with an equal signature, the suspects, and their headers.

    The suspects are those of the firsts whose outline is near another's, the most detailed first.
    """
    summaries = _summarise(signatures)
    _, distinct, same_as = np.unique(summaries["digest"], return_index=True, return_inverse=True)
    is_null = summaries["header"]["width"] == 0
    firsts = np.where(is_null, np.arange(len(summaries)), distinct[same_as])
    headers = summaries["header"][distinct]  # a blank picture's has the size 1 by 1
    distinct = distinct[np.maximum(headers["width"], headers["height"]) > 1]
    ordered = distinct[_best_first(summaries["header"][distinct])]
    near = nearest_earlier(summaries["outline"], ordered, _FARTHEST_OUTLINE)
    suspects = ordered[(near >= 0).any(axis=1) | np.isin(ordered, near)]
    return firsts, suspects, summaries["header"][suspects]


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


def _second_look(read: Callable[[int], bytes], headers: np.ndarray) -> np.ndarray:
    """Return each suspect's leader, by comparing its thumbnail with those of the nearest others."""
    textures = np.empty((len(headers), likeness.TEXTURE_BYTES), np.uint8)
    for number in range(len(headers)):
        textures[number] = likeness.texture(read(number))
    # Look-alikes that were resized alike share their flaws, and would hide their own originals.
    kinds = np.unique(headers, return_inverse=True)[1]
    groups, heads = _Groups(read, headers), np.arange(len(headers))
    near = nearest_earlier(textures, heads, _FARTHEST_TEXTURE, kinds)
    # A picture with many copies can get several leaders. They meet in a further round, which
    # looks only at the pairs of leaders of which one has followers.
    while sum(map(groups.join, heads.tolist(), near)):
        groups.leaders = groups.leaders[groups.leaders]
        heads = heads[groups.leaders[heads] == heads]
        near = nearest_earlier(textures, heads, _FARTHEST_TEXTURE, kinds)
        is_alone = np.bincount(groups.leaders, minlength=len(headers)) == 1
        near[is_alone[near] & is_alone[heads, None]] = -1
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
        leaders = dict.fromkeys(self.leaders[near[near >= 0]].tolist())
        untried = [leader for leader in leaders if leader not in self._refused[picture]]
        signature, kind = self._read(picture), self._headers[picture].tobytes()
        scores = {leader: likeness.mismatch(self._read(leader), signature) for leader in untried}
        matching = [leader for leader in untried if scores[leader] < 1]
        for leader in sorted(matching, key=scores.__getitem__):
            # A blurred leader may match two pictures which, side by side at one size, differ.
            peer = self._first_of_kind.setdefault((leader, kind), picture)
            if peer == picture or likeness.mismatch(self._read(peer), signature) < 1:
                self.leaders[picture] = leader
                return True
        self._refused[picture] += tuple(untried)
        return False


@contextmanager
def _on_disk(
    signatures: Signatures, wanted: np.ndarray, count: int
) -> Iterator[Callable[[int], bytes]]:
    """Keep the `wanted` signatures in a temporary file, and yield a reader of the nth."""
    is_wanted, ends = np.zeros(count, bool), np.zeros(count + 1, np.int64)
    is_wanted[wanted] = True
    with tempfile.TemporaryFile() as file:
        for number, signature in enumerate(_each(signatures)):
            if signature and is_wanted[number]:
                ends[number + 1] = file.write(signature)
        ends = ends.cumsum()

        def read(nth: int) -> bytes:
            start, end = ends[wanted[nth] : wanted[nth] + 2]
            file.seek(start)
            return file.read(end - start)

        yield read
