"""Give images and questions the ids that trainers need: integers or names, unique over splits."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from vqa_prep.core.records import Id

ANY_ID = 10**18
INT32_ID = 2_000_000_000  # leaves room above it for the ids that we have to make


def as_number(value: Id | None, limit: int) -> int | None:
    """Return an id as an integer below `limit`, if it is written as one."""
    text = str(value)
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) and int(text) < limit else None


def distinct_numbers(ids: Sequence[Id], limit: int) -> list[int]:
    """Return a different integer for each id.

    An id keeps its value if that is an integer below `limit` which no earlier id has. The others
    are numbered upwards from the largest that was kept.
    """
    wanted = [as_number(value, limit) for value in ids]
    owners: dict[int | None, int] = {}
    for position, number in enumerate(wanted):
        owners.setdefault(number, position)
    owners.pop(None, None)
    fresh = itertools.count(max((number or 0 for number in owners), default=0) + 1)
    return [
        number if number is not None and owners[number] == position else next(fresh)
        for position, number in enumerate(wanted)
    ]


def distinct_names(names: Sequence[str], numbers: Sequence[int]) -> list[str]:
    """Make names unique, ignoring case, by appending its number to one that is taken."""
    reserved = {name.casefold() for name in names}
    taken: set[str] = set()
    result = []
    for name, number in zip(names, numbers, strict=True):
        if name.casefold() in taken:
            while name.casefold() in reserved:
                name = f"{name}_{number}"
        taken.add(name.casefold())
        reserved.add(name.casefold())
        result.append(name)
    return result


def question_starts(
    splits: dict[str, tuple[np.ndarray, np.ndarray]],
) -> dict[str, int | None]:
    """Return each split's first new question id, or None if the split keeps its own ids.

    `splits` holds two arrays for each: the ids, with -1 for one that cannot be kept, and a hash of
    each question with its image. Splits may share an id for the same question, as VQA's test and
    test-dev do.
    """
    kept: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    # Train comes last and so loses a clash: predictions on the other splits need their own ids.
    for name in sorted(splits, key=lambda name: name == "train"):
        ids, hashes = splits[name]
        usable = ids.min(initial=0) >= 0 and len(np.unique(ids)) == len(ids)
        if usable and not any(_clash(ids, hashes, *other) for other in kept.values()):
            kept[name] = ids, hashes
    start = max((int(ids.max(initial=0)) for ids, _ in kept.values()), default=0) + 1
    starts: dict[str, int | None] = {}
    for name, (ids, _) in splits.items():
        starts[name] = None if name in kept else start
        start += 0 if name in kept else len(ids)
    return starts


def _clash(ids: np.ndarray, hashes: np.ndarray, others: np.ndarray, theirs: np.ndarray) -> bool:
    """Tell whether two splits give one id to different questions."""
    _, here, there = np.intersect1d(ids, others, assume_unique=True, return_indices=True)
    return bool((hashes[here] != theirs[there]).any())
