"""Work out which image files a job needs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice, zip_longest
from posixpath import dirname

import numpy as np
import pyarrow as pa

from vqa_prep.catalog.images import Images
from vqa_prep.catalog.lookup import (
    BY_CONTENT,
    BY_NAME,
    ImageKey,
    Lookup,
    check_set_up,
    finder_for,
    image_keys,
    look_up,
    look_up_named,
)
from vqa_prep.core import files, globs
from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.files import real_location
from vqa_prep.core.records import SetAside
from vqa_prep.core.streams import input_exists
from vqa_prep.engine.image_hashes import ImageHashes
from vqa_prep.engine.splits import Split
from vqa_prep.engine.workspace import Workspace
from vqa_prep.images.names import stem
from vqa_prep.images.sources import open_images
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.manifest import Manifest, find_manifest


@dataclass(frozen=True)
class ImageJob:
    """What finding the images needs to know of a command and of the folder before it."""

    splits: Sequence[Split]
    galleries: Sequence[str]  # places whose images are all wanted, without questions
    named: set[str]  # the places that this command names; only these are listed again
    earlier: Sequence[str]  # the places that the folder was made from
    allow_missing: bool
    overwrite: bool
    retries: bool  # whether images that failed before are tried again

    def not_retried(self, folder: Folder) -> list[SetAside]:
        """Return the folder's records that stay set aside."""
        return [] if self.retries else (find_manifest(folder) or Manifest()).set_aside


@dataclass
class Wanted:
    """The images that a job needs, and which of them each question has."""

    images: Images = field(default_factory=Images)
    splits: dict[str, Lookup] = field(default_factory=dict)
    gone: set[str] = field(default_factory=set)  # sources known only from an earlier listing
    excluded: set[int] = field(default_factory=set)  # images whose questions are all left out

    def point_at(
        self, rows: np.ndarray, reasons: dict[int, str], otherwise: str
    ) -> dict[str, Lookup]:
        """Replace each image's number by that of its row, or by the reason that it has none."""

        def why_not(number: int) -> str:
            return f"image {self.images.names[number]}: {reasons.get(number, otherwise)}"

        return {name: lookup.renumbered(rows, why_not) for name, lookup in self.splits.items()}


def _refusing_namesakes(
    listing: dict[str, str], location: str, hashes: ImageHashes
) -> Callable[[ImageKey], str]:
    """Return a finder of images that takes no other picture for one that was deleted.

    If `a.png` is gone, its questions must not get a different `masks/a.png`.
    """
    source, find = real_location(location), finder_for(listing, location)
    if not (gone := hashes.gone_from(source, listing)) or not input_exists(location):
        return find
    find_gone, stems = finder_for(gone, location), set(map(stem, gone))
    digests = hashes.of(source, {name: listing[name] for name in listing if stem(name) in stems})

    def find_same(key: ImageKey) -> str:
        name = find(key)
        try:
            was = find_gone(key)
        except BadRecord:
            return name
        elsewhere = dirname(name) != dirname(was) and name.count("/") >= was.count("/")
        if name == key[1] or not elsewhere or digests.get(name) == gone[was]:  # or only moved
            return name
        raise BadRecord(
            f"its image {was} is gone, and {name} is another picture; if that is the one, give "
            "its path in the questions"
        )

    return find_same


def list_images(location: str) -> dict[str, str]:
    """Return the name and stamp of each image in a folder or zip. Stop if it has none."""
    with closing(open_images(location)) as source:
        listing = source.stamps()
    if not listing:
        raise VqaPrepError(
            f"{location} holds no images. Give the folder or zip that has them, or "
            "name the Parquet files of a table of pictures."
        )
    return listing


def listing_path(location: str) -> str:
    """Return the work file that remembers which images a place holds."""
    return f"{WORK}/listings/{files.fingerprint(location)}.json"


def _listing(folder: Folder, location: str, is_named: bool) -> dict[str, str]:
    """Return a place's images: as remembered or, if this command names the place, as they are."""
    path = listing_path(location)
    if not is_named:
        with suppress(FileNotFoundError, ValueError):
            return dict(folder.read_large_dict(path))
    if not input_exists(location) and not (is_named and folder.exists(path)):
        raise VqaPrepError(
            f"{folder} was made from the images in {location}, which are gone, and so is "
            "its .work/. Put either back, or run `vqa-prep prepare` with their new place."
        )
    listing = list_images(location)
    with suppress(FileNotFoundError, ValueError):
        if all(
            old == new for old, new in zip_longest(folder.read_large_dict(path), listing.items())
        ):
            return listing
    folder.write_large_dict(path, listing.items())
    return listing


def want_embedded(
    work: Workspace, location: str, parts: Iterable[pa.Table], wanted: Wanted, known: dict[str, int]
) -> Lookup:
    """Add the pictures inside the table at `location` to `wanted`, and return each question's.

    `parts` are its questions, and `known` has the number of each hash that is wanted already.
    Reading the questions hashed the pictures, so the table is not opened again.
    """
    tables, places, before = globs.expand(location), dict[str | None, str](), len(known)
    wanted.gone.update(table for table in tables if not input_exists(table))

    def chunks() -> Iterator[list[ImageKey]]:
        for rows in parts:
            places.clear()
            for digest, place in zip(
                *(rows[n].to_pylist() for n in (BY_CONTENT, "image_place")), strict=True
            ):
                places.setdefault(digest, place)
            yield image_keys(rows, BY_CONTENT)

    def want(key: ImageKey) -> int:
        image_id, digest = key
        if image_id is None or digest is None:
            raise BadRecord("its table has its image's name, but no bytes")
        if digest not in known:
            place = places[digest]
            table = tables[min(int(place.partition("/")[0]), len(tables) - 1)]
            known[digest] = wanted.images.add(table, f"{place}/{digest}", "", image_id)
        return known[digest]

    lookup = look_up(chunks(), want)
    added = islice(known.items(), before, None)
    work.image_hashes.add((wanted.images[number], digest) for digest, number in added)
    return lookup


def find_images(work: Workspace, job: ImageJob, are_needed: bool = True) -> Wanted:
    """Return a job's images. If they `are_needed`, stop when most of a split's are missing."""
    wanted, hashes = Wanted(), work.image_hashes

    @cache
    def listing_of(location: str) -> dict[str, str]:
        if not input_exists(location):
            wanted.gone.add(real_location(location))
        return _listing(work.folder, location, location in job.named)

    @cache
    def wanting_from(location: str) -> Callable[[ImageKey], int]:
        listing, source = listing_of(location), real_location(location)
        if job.overwrite:
            hashes.forget(source, hashes.gone_from(source, listing))
        find = _refusing_namesakes(listing, location, hashes)
        return lambda key: wanted.images.add(source, name := find(key), listing[name], key[0])

    where = {split.name: split.source.images or "" for split in job.splits}
    embedded: dict[str, int] = {}  # each picture's number, by hash, whichever split has it
    for split in (split for split in job.splits if where[split.name]):
        if split.source.embeds and BY_CONTENT in split.columns:
            location = split.source.location
            tables = split.tables(work.folder, ["image_id", BY_CONTENT, "image_place"])
            wanted.splits[split.name] = want_embedded(work, location, tables, wanted, embedded)
            continue
        location, tables = where[split.name], split.tables(work.folder, ["image_id", BY_NAME])
        wanted.splits[split.name] = look_up_named(
            tables, wanting_from(location), split.name, location
        )
    hashes.save()
    checked = {name: lookup for name, lookup in wanted.splits.items() if where[name] in job.named}
    check_set_up(checked if are_needed else {}, where, job.allow_missing)
    for location in job.galleries:
        source = real_location(location)
        for name, stamp in listing_of(location).items():
            wanted.images.add(source, name, stamp)
    return wanted
