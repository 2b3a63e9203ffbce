"""Compare a folder's regions with published ones, or with another folder's."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from vqa_prep.core import files
from vqa_prep.core.boxes import match_boxes
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.records import Id, Regions
from vqa_prep.images.names import id_from_name, stem
from vqa_prep.interop.readers.tsv import read_tsv
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import read_manifest
from vqa_prep.store.region_files import StoredImage, read_images, read_index
from vqa_prep.store.region_reader import RegionReader

SAME_PIXELS = 0.25  # two boxes are the same if no coordinate differs by more
MIN_IOU = 0.5
WORST_IMAGES = 5

Place = tuple[str, int]  # a region file and a row of it


@dataclass
class Comparison:
    """How closely two sets of regions agree.

    An agreement is a share from 0 to 1. Features and labels are compared only on boxes that are the
    same on both sides.
    """

    images: int  # how many images both sets have
    images_not_in_reference: int
    images_of_other_size: int
    boxes: int
    reference_boxes: int
    same_boxes: int
    box_agreement: float  # same boxes, over the larger count of each image
    overlap_agreement: float  # likewise, for boxes paired at MIN_IOU or more
    feature_sizes: tuple[int, int]
    feature_error: dict[str, float] | None  # relative L2: median, p95 and max
    object_agreement: float | None
    attribute_agreement: float | None
    worst_images: list[tuple[str, float]]  # a name and its box agreement


@dataclass
class _Pair:
    """The comparison of one image's regions in the folder with those in the reference."""

    name: str
    same_size: bool
    counts: tuple[int, int]
    feature_sizes: tuple[int, int]
    overlapping: int
    same: int
    errors: np.ndarray
    equal_labels: dict[str, np.ndarray] = field(default_factory=dict)


def compare(directory: str, reference: str) -> Comparison:
    """Compare the regions of the images that a folder and a reference have in common.

    `reference` is a prepared folder, or a TSV in Anderson's or LXMERT's layout.
    """
    places: dict[str, list[Place]] = defaultdict(list)
    waiting: dict[Place, str] = {}  # the images not compared yet, with their names
    for place, name, keys in _stored_images(directory):
        waiting[place] = name
        for key in dict.fromkeys(keys):
            places[key].append(place)

    def closest(keys: list[str]) -> tuple[int, list[Place]]:
        """Return the position of the first of `keys` that the folder has, and its images."""
        return next(((rank, places[k]) for rank, k in enumerate(keys) if k in places), (0, []))

    location = files.absolute(reference)
    if not files.exists(location):
        raise VqaPrepError(f"{reference}: no such file or folder. Give a feature TSV or a folder.")
    # Find each image's best match first, so that an earlier one that only shares its name loses.
    surest: dict[Place, int] = {}
    for _, _, keys in _stored_images(location) if files.is_dir(location) else ():
        rank, found = closest(keys)
        if len(found) == 1:
            surest[found[0]] = min(rank, surest.get(found[0], rank))

    folder, pairs = Folder(directory), []
    reader = RegionReader(folder, read_manifest(folder), with_names=False)
    ambiguous: dict[Place, str] = {}
    for theirs in _reference_images(location):
        rank, found = closest(_keys(theirs.image_id, theirs.name, theirs.sha256))
        if len(found) > 1:
            ambiguous |= dict.fromkeys(found, theirs.name)
        elif found and found[0] in waiting and rank == surest.get(found[0], rank):
            arrays = reader.read(*found[0])
            width, height = arrays.pop("image_size").tolist()
            ours = Regions(width, height, **arrays)
            pairs.append(_pair(waiting.pop(found[0]), ours, theirs.regions))
        if not waiting:  # stop early: a published file holds tens of gigabytes
            break
    if unsettled := waiting.keys() & ambiguous.keys():
        raise VqaPrepError(
            f"{reference}: image {ambiguous[min(unsettled)]} could be several images of "
            f"{directory}. Extract one image folder alone, and compare that."
        )
    if not pairs:
        raise VqaPrepError(
            f"{directory} and {reference} have no image in common, by name or by id. "
            "Extract some of the reference's images, under their own file names."
        )
    return _summarize(pairs, len(waiting))


def _region_files(directory: str) -> list[str]:
    entries = read_manifest(Folder(directory)).region_files()
    if not entries:
        raise VqaPrepError(f"{directory} has no regions. Make them with `vqa-prep regions`.")
    return [entry.path for entry in entries]


def _stored_images(directory: str) -> Iterator[tuple[Place, str, list[str]]]:
    """Yield each image of a folder: its region file and row, its name, and its `_keys`."""
    for path in _region_files(directory):
        index = read_index(Folder(directory).location(path))
        images = zip(index.image_ids, index.image_names, index.image_sha256, strict=True)
        for row, image in enumerate(images):
            yield (path, row), image[1], _keys(*image)


def _reference_images(location: str) -> Iterator[StoredImage]:
    if files.is_dir(location):
        for region_file in _region_files(location):
            yield from read_images(Folder(location).location(region_file))
    else:
        for image_id, regions in read_tsv(location):
            yield StoredImage(image_id, str(image_id), regions)


def _keys(image_id: Id, name: str, sha256: str) -> list[str]:
    """Return the keys that pair a folder's image with the reference's, the most reliable first."""
    bare = stem(name)
    ids = (image_id, id_from_name(f"{bare}.jpg"))  # the second finds a COCO id in a name
    return [f"file {name} {sha256}", f"name {name}", f"stem {bare}", *(f"id {i}" for i in ids)]


def _pair(name: str, ours: Regions, theirs: Regions) -> _Pair:
    """Match one image's boxes, and compare the features and labels of those that are the same."""
    here, there = match_boxes(ours.boxes, theirs.boxes, MIN_IOU)
    same = (abs(ours.boxes[here] - theirs.boxes[there]) <= SAME_PIXELS).all(axis=1)
    here, there = here[same], there[same]
    sizes = ours.features.shape[1], theirs.features.shape[1]
    errors = np.zeros(0)
    if sizes[0] == sizes[1]:
        found, expected = ours.features[here], theirs.features[there].astype(np.float64)
        norms = np.sqrt(np.vecdot(expected, expected)).clip(min=1e-12)
        gaps = np.subtract(expected, found, out=expected)
        errors = np.sqrt(np.vecdot(gaps, gaps)) / norms
    same_size = (ours.width, ours.height) == (theirs.width, theirs.height)
    counts = len(ours.boxes), len(theirs.boxes)
    pair = _Pair(name, same_size, counts, sizes, len(same), len(here), errors)
    for label in ("object_ids", "attribute_ids"):
        if getattr(ours, label) is not None and getattr(theirs, label) is not None:
            pair.equal_labels[label] = getattr(ours, label)[here] == getattr(theirs, label)[there]
    return pair


def _summarize(pairs: list[_Pair], not_in_reference: int) -> Comparison:
    def label_agreement(label: str) -> float | None:
        equal = np.concatenate([pair.equal_labels.get(label, []) for pair in pairs])
        return float(equal.mean()) if len(equal) else None

    errors = np.concatenate([pair.errors for pair in pairs])
    levels = {"median": 50, "p95": 95, "max": 100} if len(errors) else {}
    most = max(1, sum(max(pair.counts) for pair in pairs))
    same = sum(pair.same for pair in pairs)
    flawed = [(p.name, p.same / max(p.counts)) for p in pairs if p.same < max(p.counts)]
    return Comparison(
        images=len(pairs),
        images_not_in_reference=not_in_reference,
        images_of_other_size=sum(not pair.same_size for pair in pairs),
        boxes=sum(pair.counts[0] for pair in pairs),
        reference_boxes=sum(pair.counts[1] for pair in pairs),
        same_boxes=same,
        box_agreement=same / most,
        overlap_agreement=sum(pair.overlapping for pair in pairs) / most,
        feature_sizes=pairs[0].feature_sizes,
        feature_error={name: float(np.percentile(errors, q)) for name, q in levels.items()} or None,
        object_agreement=label_agreement("object_ids"),
        attribute_agreement=label_agreement("attribute_ids"),
        worst_images=sorted(flawed, key=lambda image: image[1])[:WORST_IMAGES],
    )
