"""Filter the rows that `import` reads, to keep complete rows of one width, and each image once."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.records import Id, Regions, SetAside
from vqa_prep.images.names import id_from_name
from vqa_prep.images.sources import EXTENSIONS
from vqa_prep.interop.readers.rows import Row
from vqa_prep.store.region_files import StoredImage

Kind = tuple[int, str]  # the features' width, and their type
_Decoded = tuple[Row, Regions | BadRecord]

# A row that was cut short can decode to narrower features, so the first rows vote on the width.
_VOTERS = 8


@dataclass
class Screen:
    """Filters the rows of one source, and counts those that it skips or sets aside."""

    held: dict[str, str]  # the folder's images: each name, with a digest of its values
    kind: Kind | None
    seen: dict[str, str] = field(default_factory=dict)  # the same, for this source's images
    classes: int = 0  # how many object names --labels gives
    repeats: int = 0
    set_aside: list[SetAside] = field(default_factory=list)

    def new_images(
        self, rows: Iterable[Row], source: str, advance: Callable[[int], None]
    ) -> Iterator[tuple[StoredImage, str]]:
        """Yield each image that the folder lacks, with the digest of its values."""
        decoded = map(_decode, rows)
        first = list(itertools.islice(decoded, _VOTERS))
        self._choose_kind(first, source)
        for row, regions in itertools.chain(first, decoded):
            advance(row.size)
            try:
                if found := self._admit(row, regions):
                    yield found
            except BadRecord as error:
                name = row.source.rpartition("/")[2]
                self.set_aside.append(SetAside("image", row.key, f"{row.place}: {error}", name))

    def _choose_kind(self, first: list[_Decoded], source: str) -> None:
        """Set the features' width and type to the commonest among the first rows.

        Refuse a source whose width or type is not the folder's.
        """
        votes = Counter(_kind(regions) for _, regions in first if isinstance(regions, Regions))
        if not first:
            raise VqaPrepError(f"{source} holds no images.")
        if not votes:
            row, error = first[0]
            raise VqaPrepError(
                f"{row.source}, {row.place}: {error}. It starts with no usable image: "
                "check the format's name, and that the download is whole."
            )
        kind = max(votes, key=lambda each: (votes[each], each))
        if self.kind not in (None, kind):
            raise VqaPrepError(
                f"{source} has {_words(kind)} a region, and the folder {_words(self.kind)}. "
                "One folder holds one kind of features: give -o a new one."
            )
        self.kind = kind

    def _admit(self, row: Row, regions: Regions | BadRecord) -> tuple[StoredImage, str] | None:
        """Return a new image with its digest, or None for a known one. Raise for a bad row."""
        if isinstance(regions, BadRecord):
            raise regions
        if _kind(regions) != self.kind:
            raise BadRecord(f"it has {_words(_kind(regions))} a region, not {_words(self.kind)}")
        ids = regions.object_ids
        if self.classes and ids is not None and not 0 <= ids.min() <= ids.max() < self.classes:
            raise BadRecord(f"it has object ids outside the {self.classes:,} that --labels names")
        name, digest = str(row.key), _digest(row.key, regions)
        if name in self.seen:
            if self.seen[name] != digest:
                raise BadRecord("an earlier row has this id and other values, and is kept")
            self.repeats += 1
            return None
        self.seen[name] = digest
        if name not in self.held:
            image_id = row.key if isinstance(row.key, int) else _id_of(name)
            return StoredImage(image_id, name, regions), digest
        if self.held[name] != digest:
            raise VqaPrepError(
                f"{row.source}, {row.place}: the folder already has image {name}, with other "
                "values. Give -o a new folder for these features."
            )
        return None


def _decode(row: Row) -> _Decoded:
    """Return the row with its regions, or with the error that decoding it raised."""
    try:
        return row, row.decode()
    except BadRecord as error:
        return row, error


def _kind(regions: Regions) -> Kind:
    return regions.features.shape[1], regions.features.dtype.name


def _words(kind: Kind | None) -> str:
    """Describe a kind of features for a message, as in "2048 float32 values"."""
    return " ".join([*map(str, kind or ()), "values"])


def _id_of(name: str) -> Id:
    return id_from_name(name if name.lower().endswith(EXTENSIONS) else f"{name}.jpg")


def _digest(key: Id | None, regions: Regions) -> str:
    """Return a short hash of an image's key, size and arrays."""
    digest = hashlib.sha256(repr((key, regions.width, regions.height)).encode())
    for value in vars(regions).values():
        if isinstance(value, np.ndarray):
            digest.update(np.ascontiguousarray(value).data)
    return digest.hexdigest()[:16]
