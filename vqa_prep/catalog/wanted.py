"""Work out which image files a job needs."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import zip_longest
from posixpath import dirname

import numpy as np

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
from vqa_prep.core.streams import input_exists
from vqa_prep.engine.image_hashes import ImageHashes
from vqa_prep.engine.splits import Split
from vqa_prep.engine.workspace import Workspace
from vqa_prep.images.names import stem
from vqa_prep.images.sources import open_images
from vqa_prep.store.folder import WORK, Folder


@dataclass(frozen=True)
class ImageJob:
    """What planning the regions needs to know of a command and of the folder before it."""

    splits: Sequence[Split]
    galleries: Sequence[str]  # places whose images are all wanted, without questions
    named: set[str]  # the places that this command names; only these are listed again
    earlier: Sequence[str]  # the places that the folder was made from
    allow_missing: bool
    overwrite: bool


@dataclass
class Wanted:
    """The images that a job needs, and which of them each question has."""

    images: Images = field(default_factory=Images)
    splits: dict[str, Lookup] = field(default_factory=dict)
    gone: set[str] = field(default_factory=set)  # sources known only from an earlier listing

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


def real_location(location: str) -> str:
    """Return a local path with its links resolved, and a URL as it is."""
    return location if files.is_url(location) else os.path.realpath(location)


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


def _want_embedded(work: Workspace, split: Split, wanted: Wanted, known: dict[str, int]) -> Lookup:
    """Add the pictures inside a split's table to `wanted`, and return each question's.

    Reading the questions hashed the pictures, so the table is not opened again.
    """
    tables, places = globs.expand(split.source.location), dict[str | None, str]()
    wanted.gone.update(table for table in tables if not input_exists(table))

    def chunks() -> Iterator[list[ImageKey]]:
        for rows in split.tables(work.folder, ["image_id", BY_CONTENT, "image_place"]):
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
            work.image_hashes.add([(wanted.images[known[digest]], digest)])
        return known[digest]

    return look_up(chunks(), want)


def find_images(work: Workspace, job: ImageJob) -> Wanted:
    """Return the images that a job needs. Stop if most of a split's are missing."""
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
            wanted.splits[split.name] = _want_embedded(work, split, wanted, embedded)
            continue
        location, tables = where[split.name], split.tables(work.folder, ["image_id", BY_NAME])
        wanted.splits[split.name] = look_up_named(
            tables, wanting_from(location), split.name, location
        )
    hashes.save()
    checked = {name: lookup for name, lookup in wanted.splits.items() if where[name] in job.named}
    check_set_up(checked, where, job.allow_missing)
    for location in job.galleries:
        source = real_location(location)
        for name, stamp in listing_of(location).items():
            wanted.images.add(source, name, stamp)
    return wanted
