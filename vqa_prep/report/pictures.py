"""An example's picture: its photograph, and its boxes in the page's own coordinates."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from vqa_prep.core.boxes import iou
from vqa_prep.core.records import Id
from vqa_prep.report import limits
from vqa_prep.report.photos import Photo, Photos
from vqa_prep.store.folder import Folder
from vqa_prep.store.image_table import read_image_table
from vqa_prep.store.label_names import LabelNames, read_label_names
from vqa_prep.store.manifest import Manifest
from vqa_prep.store.region_files import RegionIndex, read_index
from vqa_prep.store.region_reader import RegionReader

FRAME = (400, 300)  # every picture is fitted into this, so that labels have one size
_LEADING = 6  # boxes that are drawn in colour, with their labels
_SURE = 0.2  # a label with a lower score is a guess, and shows only under the pointer
_LETTER, _TAG_HEIGHT = 6.3, 16


@dataclass
class Box:
    """One region, as the page draws it."""

    rect: tuple[float, ...]  # x, y, width, height
    label: str  # with its score
    score: float
    tag: tuple[float, ...] | None = None  # where its label is drawn
    colour: int = 0


@dataclass
class Picture:
    """One image of the examples, with its boxes and its photograph."""

    number: int
    name: str | None
    image_id: Id
    places: list[str]  # where its photograph may be
    sha256: str = ""
    size: tuple[int, int] | None = None
    regions: int | None = None  # how many, if it has been extracted
    boxes: list[Box] = field(default_factory=list)  # the best first
    faults: set[str] = field(default_factory=set)  # "blank" features, boxes "outside"
    photo: Photo = field(default_factory=Photo)

    @property
    def label(self) -> str:
        """The image's name, or its id if its name is not known."""
        return self.name or str(self.image_id)

    @property
    def rect(self) -> tuple[float, ...]:
        """The image's x, y, width and height when it is fitted into the middle of FRAME."""
        width, height = self.size or self.photo.size
        scale = min(FRAME[0] / width, FRAME[1] / height)
        width, height = round(width * scale), round(height * scale)
        return (FRAME[0] - width) / 2, (FRAME[1] - height) / 2, width, height


def add_pictures(
    folder: Folder, manifest: Manifest, examples: list[dict[str, Any]], images: str | None = None
) -> list[Picture]:
    """Set each example's `picture`, still without its photograph. Return the distinct ones."""
    reader, names = RegionReader(folder, manifest), read_label_names(folder, manifest)

    @lru_cache(1)
    def index_of(file: str) -> RegionIndex:
        return read_index(folder.location(file))

    in_table = _table_rows(folder, manifest, {example.get("image_row") for example in examples})
    pictures: dict[tuple[Any, ...], Picture] = {}
    for example in sorted(examples, key=lambda row: row.get("region_file") or ""):
        file, row = example.get("region_file"), example.get("region_row", 0)
        own, image_id = in_table.get(example.get("image_row")), example.get("image_id", "")
        split, number = example.get("split"), len(pictures)
        key = (example.get("image_row"), file, row) if own or file else (split, image_id)
        if key not in pictures:
            if own:
                size = (own["width"], own["height"]) if own["width"] else None
                picture = Picture(
                    number, own["name"], image_id, [own["source"]], own["sha256"], size
                )
            elif file:
                index, places = index_of(file), _places(manifest, split)
                name, digest = index.image_names[row], index.image_sha256[row]
                picture = Picture(number, name, index.image_ids[row], places, digest)
            elif images and example.get("image_id") is not None:
                picture = Picture(number, None, image_id, [])
            else:
                example["picture"] = None
                continue
            if file:
                _add_boxes(picture, reader.read(file, row), names)
            pictures[key] = picture
        example["picture"] = pictures[key]
    return list(pictures.values())


def add_photos(found: list[Picture], images: str | None) -> list[str]:
    """Load each picture's photograph. Return the folders and zips that could not be opened."""
    with closing(Photos(images, len(found))) as photos, ThreadPoolExecutor(4) as pool:
        loaded = pool.map(lambda p: photos.load(p.places, p.name, p.image_id, p.sha256), found)
        for picture, photo in zip(found, loaded, strict=True):
            picture.photo = photo
    return photos.unreachable


def _table_rows(
    folder: Folder, manifest: Manifest, rows: set[int | None]
) -> dict[int | None, dict[str, Any]]:
    """Return some rows of the table of pictures, by their numbers."""
    if not (numbers := [row for row in rows if row is not None]):
        return {}
    table = read_image_table(folder, manifest, ["source", "name", "sha256", "width", "height"])
    return dict(zip(numbers, table.take(numbers).to_pylist(), strict=True))


def _places(manifest: Manifest, split: str | None) -> list[str]:
    """Return where the photograph of a region file's image may be, if no example says."""
    sources = manifest.splits.get(split or "", {}).get("sources", {})
    own = sources.get("images")
    if own and own["location"] == sources.get("questions", {}).get("location"):
        # Stored by an earlier release: a picture that several splits' tables hold is named after
        # its place in one of them, and no table of pictures says which.
        places = (each["sources"].get("images") for each in manifest.splits.values())
        return [*dict.fromkeys(place["location"] for place in [own, *places] if place)]
    return [own["location"]] if own else manifest.image_sources[: limits.SPLITS]


def _add_boxes(picture: Picture, arrays: dict[str, np.ndarray], names: LabelNames) -> None:
    """Scale an image's boxes to the frame, label them, and note blank features or stray boxes."""
    corners, scores = arrays["boxes"].astype(float), arrays.get("object_scores")
    width, height = picture.size = tuple(arrays["image_size"].tolist())
    picture.regions = len(corners)
    if not arrays["features"].any():
        picture.faults.add("blank")
    if (corners < -1).any() or (corners > np.array([width, height] * 2) + 1).any():
        picture.faults.add("outside")
    left, top, shown_width, shown_height = picture.rect
    corners = corners * ([shown_width / width, shown_height / height] * 2) + [left, top] * 2
    order = np.arange(len(corners)) if scores is None else np.argsort(-scores, kind="stable")
    for i in order[: limits.BOXES]:
        x1, y1, x2, y2 = corners[i].tolist()
        rect = tuple(round(value, 1) for value in (x1, y1, max(x2 - x1, 0), max(y2 - y1, 0)))
        box = Box(rect, "", 0)
        if scores is not None:
            box = Box(rect, f"{_label(arrays, i, names)} {scores[i]:.2f}", float(scores[i]))
        picture.boxes.append(box)
    if scores is not None:
        _place_tags(_leading(picture.boxes, corners[order[: limits.BOXES]]))


def _leading(boxes: list[Box], corners: np.ndarray) -> list[Box]:
    """Choose the best boxes, without those that would only be drawn over a better one."""
    repeats = iou(corners, corners) > 0.5
    chosen: list[int] = []
    for i, box in enumerate(boxes):
        if not chosen or (box.score > _SURE and not repeats[i, chosen].any()):
            chosen.append(i)
    return [boxes[i] for i in chosen[:_LEADING]]


def _label(arrays: dict[str, np.ndarray], i: int, names: LabelNames) -> str:
    """Return the name of region `i`: its object, after its attribute if that is likely enough."""

    def name(kind: str, known: list[str] | None) -> str:
        number = int(arrays[f"{kind}_ids"][i])
        return known[number] if known and 0 <= number < len(known) else f"{kind} {number}"

    words = [name("object", names.objects)]
    if names.attributes and "attribute_ids" in arrays and arrays["attribute_scores"][i] > _SURE:
        words.insert(0, name("attribute", names.attributes))
    return limits.clip(" ".join(words), 28)


def _place_tags(boxes: list[Box]) -> None:
    """Put each box's label in its top corner, or lower where another label is there."""
    placed: list[tuple[float, ...]] = []
    for box in boxes:
        width = round(len(box.label) * _LETTER + 10, 1)
        x, y = max(min(box.rect[0], FRAME[0] - width), 0), max(box.rect[1], 0)
        y = min(y, FRAME[1] - _TAG_HEIGHT)
        while any(x < a + w and a < x + width and abs(y - b) < h for a, b, w, h in placed):
            y += _TAG_HEIGHT / 4
        if y <= FRAME[1] - _TAG_HEIGHT:
            box.tag, box.colour = (x, y, width, _TAG_HEIGHT), len(placed)
            placed.append(box.tag)
