"""Find each point's nearest neighbours, without comparing all pairs.

The points are halved again and again along random directions, and only those that end in one small
part are compared. A direction is the difference of two points of the part, so look-alikes are
divided by what differs among them. Near points are seldom parted in every one of the trees.
"""

from collections.abc import Iterator

import numpy as np

NEIGHBOURS = 3
_TREES, _PART = 4, 256
_SAME_KIND = 9  # times the squared distance
_BLOCK = 1024  # rows that are turned into floats at once


def nearest_earlier(
    points: np.ndarray, numbers: np.ndarray, farthest: float, kinds: np.ndarray | None = None
) -> np.ndarray:
    """Return, for each of `numbers`, the nearest of those before it, as int32 [N, NEIGHBOURS].

    `numbers` are rows of the uint8 `points`. Where too few have a root mean square difference
    below `farthest`, the result has -1. Points with equal `kinds` count as farther apart.
    """
    found = np.full((len(numbers), NEIGHBOURS), -1, np.int32)
    distances = np.full(found.shape, np.inf, np.float32)
    random = np.random.default_rng(0)
    for _ in range(_TREES if len(numbers) > 1 else 0):
        for part in _parts(points, numbers, np.arange(len(numbers)), random):
            apart = _squared_distances(points[numbers[part]])
            is_earlier = np.tri(len(part), k=-1, dtype=bool)
            apart[~is_earlier | (apart > farthest**2 * points.shape[1])] = np.inf
            if kinds is not None:
                apart[kinds[numbers[part], None] == kinds[numbers[part]]] *= _SAME_KIND
            rows = np.flatnonzero(apart.min(axis=1) < distances[part].max(axis=1))
            apart, places = apart[rows], part[rows]
            for known in found[places].T:  # from an earlier tree
                apart[known[:, None] == numbers[part]] = np.inf
            apart = np.hstack([distances[places], apart])
            others = np.hstack([found[places], np.tile(numbers[part], (len(rows), 1))])
            nearest = np.argpartition(apart, NEIGHBOURS - 1, axis=1)[:, :NEIGHBOURS]
            distances[places] = np.take_along_axis(apart, nearest, axis=1)
            others[apart == np.inf] = -1
            found[places] = np.take_along_axis(others, nearest, axis=1)
    return found


def _parts(
    points: np.ndarray, numbers: np.ndarray, places: np.ndarray, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Divide `places` of `numbers` into sorted parts, each of at most _PART near points."""
    if len(places) <= _PART:
        yield np.sort(places)
        return
    rows = numbers[places]
    one, other = points[random.choice(rows, 2, replace=False)].astype(np.float32)
    blocks = (points[rows[at : at + _BLOCK]] for at in range(0, len(rows), _BLOCK))
    along = np.concatenate([block.astype(np.float32) @ (one - other) for block in blocks])
    middle = int(len(places) * random.uniform(0.4, 0.6))  # so that the trees cut in other places
    for half in np.split(places[np.argpartition(along, middle)], [middle]):
        yield from _parts(points, numbers, half, random)


def _squared_distances(points: np.ndarray) -> np.ndarray:
    centred = points.astype(np.float32) - points[0]  # small numbers lose less in float32
    lengths = np.einsum("ij,ij->i", centred, centred)
    return lengths[:, None] + lengths - 2 * (centred @ centred.T)
