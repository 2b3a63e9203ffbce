"""Work out which image files a job needs."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from posixpath import dirname
from typing import Generic, TypeVar

import pyarrow as pa

from vqa_prep.core import files, parts
from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.image_names import ImageFinder, id_from_name, stem
from vqa_prep.core.images import open_images
from vqa_prep.core.records import Id
from vqa_prep.core.streams import input_exists
from vqa_prep.engine.image_hashes import ImageHashes
from vqa_prep.engine.splits import Split
from vqa_prep.engine.workspace import Workspace
from vqa_prep.store.folder import WORK, Folder

T = TypeVar("T")
ImageKey = tuple[Id | None, str | None]  # a question's image_id, and its image's name or hash
BY_CONTENT = "image_sha256"  # the column that tells embedded pictures apart


@dataclass(frozen=True, slots=True)
class ImageFile:
    source: str
    location: str  # the whole path identifies an image: ids and base names repeat between splits
    stamp: str
    image_id: Id

    @classmethod
    def named(cls, source: str, name: str, stamp: str, image_id: Id) -> "ImageFile":
        return cls(sys.intern(source), f"{source}/{name}", stamp, image_id)

    @property
    def name(self) -> str:
        return self.location[len(self.source) + 1 :]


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
class Lookup(Generic[T]):
    """Where each image that a split's questions mention was found, or why it was not."""

    found: dict[ImageKey, T] = field(default_factory=dict)
    missing: dict[ImageKey, str] = field(default_factory=dict)
    by: str = "image_name"  # the column behind each key's second part


@dataclass
class Wanted:
    images: dict[str, ImageFile] = field(default_factory=dict)  # by location
    splits: dict[str, Lookup[str]] = field(default_factory=dict)  # found: the location
    gone: set[str] = field(default_factory=set)  # sources known only from an earlier listing

    def point_at(
        self, rows: dict[str, T], reasons: dict[str, str], otherwise: str
    ) -> dict[str, Lookup[T]]:
        """Replace each found location by its row, or by the reason that it has none."""
        result: dict[str, Lookup[T]] = {}
        for split, lookup in self.splits.items():
            pointed = result[split] = Lookup(missing=dict(lookup.missing), by=lookup.by)
            for key, location in lookup.found.items():
                if location in rows:
                    pointed.found[key] = rows[location]
                else:
                    reason = reasons.get(location, otherwise)
                    pointed.missing[key] = f"image {self.images[location].name}: {reason}"
        return result


def image_keys(table: pa.Table, by: str = "image_name") -> list[ImageKey]:
    columns = [
        table[name].to_pylist() if name in table.column_names else [None] * len(table)
        for name in ("image_id", by)
    ]
    return list(zip(*columns, strict=True))


def distinct_keys(folder: Folder, split: Split, by: str = "image_name") -> list[ImageKey]:
    tables = split.tables(folder, ["image_id", by])
    return list(dict.fromkeys(key for table in tables for key in image_keys(table, by)))


def look_up(
    keys: Sequence[ImageKey], find: Callable[[ImageKey], T], split: str, where: str
) -> Lookup[T]:
    if keys and all(key == (None, None) for key in keys):
        raise VqaPrepError(
            f"The questions of split {split} name no image, so none can be found in {where}. "
            "Add an `image` column, or name yours with --image-column."
        )
    lookup: Lookup[T] = Lookup()
    for key in keys:
        try:
            if key == (None, None):
                raise BadRecord("the question names no image")
            lookup.found[key] = find(key)
        except BadRecord as error:
            lookup.missing[key] = str(error)
    return lookup


def check_set_up(lookups: dict[str, Lookup[T]], where: dict[str, str], allow_missing: bool) -> None:
    """Stop if so many images are missing that the folder must be wrong or half unpacked."""
    nothing = not any(lookup.found for lookup in lookups.values())
    for split, lookup in lookups.items():
        found, missing = len(lookup.found), len(lookup.missing)
        mostly = missing >= (20 if found else 5) and missing > found
        if missing and (nothing or (mostly and not allow_missing)):
            rest = "" if nothing else ", or pass --allow-missing to set their questions aside"
            raise VqaPrepError(
                f"{missing:,} of the {found + missing:,} images of split {split} are not in "
                f"{where[split]} (the first: {next(iter(lookup.missing.values()))}). "
                f"Check that this is the right place and that it is whole{rest}."
            )


def finder_for(listing: dict[str, str], location: str) -> Callable[[ImageKey], str]:
    finder = ImageFinder(listing, location)
    return lambda key: finder.by_name(key[1]) if key[1] else finder.by_id(key[0] or 0)


def _refusing_namesakes(
    listing: dict[str, str], location: str, hashes: ImageHashes
) -> Callable[[ImageKey], str]:
    """If `a.png` was deleted, do not match its questions with a different `masks/a.png`."""
    source, find = real_location(location), finder_for(listing, location)
    if not (gone := hashes.gone_from(source, listing)) or not files.exists(location):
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
    with closing(open_images(location)) as source:
        listing = source.stamps()
    if not listing:
        raise VqaPrepError(f"{location} holds no images. Give the folder or zip that has them.")
    return listing


def real_location(location: str) -> str:
    return location if files.is_url(location) else os.path.realpath(location)


def listing_path(location: str) -> str:
    return f"{WORK}/listings/{files.fingerprint(location)}.json"


def _want_embedded(
    work: Workspace, split: Split, wanted: Wanted, located: dict[str, str]
) -> Lookup[str]:
    """Reading the questions hashed the pictures, so the table is not opened again."""
    lookup, tables = Lookup[str](by=BY_CONTENT), parts.expand(split.source.location)
    wanted.gone.update(table for table in tables if not input_exists(table))
    for rows in split.tables(work.folder, ["image_id", BY_CONTENT, "image_place"]):
        places = rows["image_place"].to_pylist()
        for (image_id, digest), place in zip(image_keys(rows, BY_CONTENT), places, strict=True):
            if image_id is None or digest is None:
                lookup.missing[image_id, digest] = "its table has its image's name, but no bytes"
                continue
            if digest not in located:
                table = tables[min(int(place.partition("/")[0]), len(tables) - 1)]
                image = ImageFile.named(table, f"{place}/{digest}", "", image_id)
                wanted.images[image.location], located[digest] = image, image.location
                work.image_hashes.known[image.location] = [image.stamp, digest]
            lookup.found[image_id, digest] = located[digest]
    return lookup


def find_images(work: Workspace, job: ImageJob) -> Wanted:
    wanted, folder, hashes = Wanted(), work.folder, work.image_hashes
    listings: dict[str, dict[str, str]] = {}
    finders: dict[str, Callable[[ImageKey], str]] = {}

    def listing_of(location: str) -> dict[str, str]:
        if location not in listings:
            earlier = folder.read_note(listing_path(location))
            if not earlier and not files.exists(location):
                raise VqaPrepError(
                    f"{folder} was made from the images in {location}, which are gone, and so is "
                    "its .work/. Put either back, or run `vqa-prep prepare` with their new place."
                )
            listings[location] = earlier if earlier and location not in job.named else {}
            listings[location] = listings[location] or list_images(location)
            if listings[location] != earlier:
                folder.write_large_dict(listing_path(location), listings[location])
            if not files.exists(location):
                wanted.gone.add(real_location(location))
        return listings[location]

    def want(source: str, name: str, stamp: str, image_id: Id) -> str:
        image = ImageFile.named(source, name, stamp, image_id)
        return wanted.images.setdefault(image.location, image).location

    where = {split.name: split.source.images or "" for split in job.splits}
    embedded: dict[str, str] = {}  # each picture's location, by hash, whichever split has it
    for split in (split for split in job.splits if where[split.name]):
        if split.source.embeds and BY_CONTENT in split.columns:
            wanted.splits[split.name] = _want_embedded(work, split, wanted, embedded)
            continue
        location = where[split.name]
        listing, source = listing_of(location), real_location(location)
        if location not in finders:
            for name in hashes.gone_from(source, listing) if job.overwrite else ():
                del hashes.known[f"{source}/{name}"]
            finders[location] = _refusing_namesakes(listing, location, hashes)
        lookup = look_up(distinct_keys(folder, split), finders[location], split.name, location)
        for key, name in lookup.found.items():
            image_id = id_from_name(name) if key[0] is None else key[0]
            lookup.found[key] = want(source, name, listing[name], image_id)
        wanted.splits[split.name] = lookup
    hashes.save()
    checked = {name: lookup for name, lookup in wanted.splits.items() if where[name] in job.named}
    check_set_up(checked, where, job.allow_missing)
    for location in job.galleries:
        source = real_location(location)
        listing = listing_of(location)
        names = list(reversed(listing))
        while names:  # each name is let go as its image is made, since there may be millions
            want(source, name := names.pop(), listing.pop(name), id_from_name(name))
    return wanted
