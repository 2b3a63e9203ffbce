"""Find each question's image, and refuse a place that lacks most of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pyarrow as pa

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.records import Id
from vqa_prep.images.names import ImageFinder

ImageKey = tuple[Id | None, str | None]  # a question's image_id, and its image's name or hash
BY_NAME, BY_CONTENT = "image_name", "image_sha256"  # the second tells embedded pictures apart
NO_IMAGE = (None, None)


@dataclass
class Lookup:
    """For each chunk of a split, the number of each question's image.

    A question without one has a negative number `n`, and `reasons[~n]` says why.
    """

    chunks: list[np.ndarray] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)

    def add_reason(self, reason: str) -> int:
        """Note why an image is missing, and return the negative number that stands for that."""
        self.reasons.append(reason)
        return -len(self.reasons)

    def count_found(self) -> int:
        """Return how many different images the questions have."""
        is_found = np.zeros(max((c.max(initial=0) for c in self.chunks), default=0) + 1, bool)
        for numbers in self.chunks:
            is_found[numbers[numbers >= 0]] = True
        return int(is_found.sum())

    def renumbered(self, new: np.ndarray, why_not: Callable[[int], str]) -> "Lookup":
        """Replace each image's number `n` by `new[n]` or, if that is negative, by a reason."""
        result = Lookup([numbers.copy() for numbers in self.chunks], list(self.reasons))
        explained = cache(lambda number: result.add_reason(why_not(number)))
        for numbers in result.chunks:
            old = numbers[numbers >= 0]
            found = new[old]
            found[found < 0] = [*map(explained, old[found < 0].tolist())]
            numbers[numbers >= 0] = found
        return result


def image_keys(table: pa.Table, by: str = BY_NAME) -> list[ImageKey]:
    """Return each row's image id, with its value in the column `by`."""
    columns = [
        table[name].to_pylist() if name in table.column_names else [None] * len(table)
        for name in ("image_id", by)
    ]
    return list(zip(*columns, strict=True))


def look_up(chunks: Iterable[list[ImageKey]], find: Callable[[ImageKey], int]) -> Lookup:
    """Find the image of each question. `find` returns an image's number, or raises BadRecord."""
    lookup, missing = Lookup(), dict[ImageKey, int]()

    def number_of(key: ImageKey) -> int:
        if key not in missing:
            try:
                return find(key)
            except BadRecord as error:
                missing[key] = lookup.add_reason(str(error))
        return missing[key]

    for keys in chunks:
        numbers = {key: number_of(key) for key in dict.fromkeys(keys)}
        lookup.chunks.append(np.fromiter(map(numbers.__getitem__, keys), np.int32, len(keys)))
    return lookup


def look_up_named(
    tables: Iterable[pa.Table], find: Callable[[ImageKey], int], split: str, where: str
) -> Lookup:
    """Find each question's image by its name or id. Stop if no question has either."""
    nameless = "the question names no image"

    def find_named(key: ImageKey) -> int:
        if key == NO_IMAGE:
            raise BadRecord(nameless)
        return find(key)

    lookup = look_up(map(image_keys, tables), find_named)
    if lookup.reasons == [nameless] and not lookup.count_found():
        raise VqaPrepError(
            f"The questions of split {split} name no image, so none can be found in {where}. "
            "Add an `image` column, or name yours with --image-column."
        )
    return lookup


def finder_for(listing: dict[str, str], location: str) -> Callable[[ImageKey], str]:
    """Return a function that gives the file for a question's image name, or else for its id."""
    finder = ImageFinder(listing, location)
    return lambda key: finder.by_name(key[1]) if key[1] else finder.by_id(key[0] or 0)


def check_set_up(lookups: dict[str, Lookup], where: dict[str, str], allow_missing: bool) -> None:
    """Stop if so many images are missing that the folder must be wrong or half unpacked."""
    counts = {split: lookup.count_found() for split, lookup in lookups.items()}
    nothing = not any(counts.values())
    for split, lookup in lookups.items():
        found, missing = counts[split], len(lookup.reasons)
        mostly = missing >= (20 if found else 5) and missing > found
        if missing and (nothing or (mostly and not allow_missing)):
            rest = "" if nothing else ", or pass --allow-missing to set their questions aside"
            raise VqaPrepError(
                f"{missing:,} of the {found + missing:,} images of split {split} are not in "
                f"{where[split]} (the first: {lookup.reasons[0]}). "
                f"Check that this is the right place and that it is whole{rest}."
            )
