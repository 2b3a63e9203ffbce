"""Read and check the user's own boxes, from `--given-boxes FILE`."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.files import open_binary
from vqa_prep.core.records import ImageInput
from vqa_prep.images.names import id_from_name

MAX_BOXES = 2000  # of one image
MAX_BYTES = 2_000_000_000
_FORM = 'Write {"IMAGE": [[x1, y1, x2, y2], ...], ...} in pixels, or give a COCO instances file.'


@dataclass(frozen=True)
class GivenBoxes:
    """The content of a `--given-boxes` file."""

    by_image: dict[str, np.ndarray]  # a name or id -> float32 [K, 4]

    def of(self, image: ImageInput, width: int, height: int) -> np.ndarray:
        """Return an image's boxes in their order, clipped to it."""
        path = PurePosixPath(image.name)
        keys = [image.name, image.name.removesuffix(path.suffix), str(image.image_id)]
        # Only COCO's names are known to be unique: `1.jpg` could be cats/1.jpg or dogs/1.jpg.
        if isinstance(id_from_name(image.name), int):
            keys += [path.name, path.stem]
        boxes = next((self.by_image[key] for key in keys if key in self.by_image), None)
        if boxes is None or not len(boxes):
            raise BadRecord(f"--given-boxes has no boxes under {image.name!r} or its id")
        outside = (boxes[:, :2] > (width, height)).any(axis=1) | (boxes[:, 2:] < 0).any(axis=1)
        if outside.any():
            raise BadRecord(
                f"the given box {boxes[outside][0].tolist()} is outside the {width}x{height} image"
            )
        return boxes.clip(0, np.array([width, height, width, height], np.float32))


def read_given_boxes(location: str) -> GivenBoxes:
    """Read a JSON file that maps images to boxes, or a COCO instances file."""
    content = _read_json(location)
    if not isinstance(content, dict) or not content:
        raise VqaPrepError(f"{location} does not map images to boxes. {_FORM}")
    if "images" in content and "annotations" in content:
        content = _from_coco(content, location)
    by_image = {
        key.strip(): _checked_boxes(boxes, f"{location}, image {key!r}")
        for key, boxes in content.items()
    }
    largest = max((boxes.max(initial=0) for boxes in by_image.values()), default=0)
    if largest <= 1:
        raise VqaPrepError(
            f"{location}: no coordinate is above 1. Give pixels, not fractions of the image."
        )
    return GivenBoxes(by_image)


def _read_json(location: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        record = dict(pairs)
        if len(record) < len(pairs):
            repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise VqaPrepError(f"{location} lists {repeated!r} twice. Merge the two entries.")
        if "bbox" in record:
            record.pop("segmentation", None)  # most of a COCO file's memory
        return record

    try:
        with open_binary(location) as stream:
            if stream.seek(0, 2) > MAX_BYTES:
                raise VqaPrepError(f"{location} is over the limit of 2 GB. Split the job.")
            stream.seek(0)
            return json.load(stream, object_pairs_hook=without_repeats)
    except (FileNotFoundError, IsADirectoryError):
        raise VqaPrepError(f"{location}: no such file. Check --given-boxes.") from None
    except (ValueError, RecursionError) as error:
        raise VqaPrepError(f"{location} is not valid JSON ({error}). {_FORM}") from None


def _from_coco(content: dict[str, Any], location: str) -> dict[str, list[list[float]]]:
    """Return the boxes of a COCO instances file as x1, y1, x2, y2, by file name."""
    try:
        names = {image["id"]: str(image["file_name"]) for image in content["images"]}
        boxes: dict[str, list[list[float]]] = {name: [] for name in names.values()}
        for annotation in content["annotations"]:
            x, y, width, height = map(float, annotation["bbox"])
            boxes[names[annotation["image_id"]]].append([x, y, x + width, y + height])
    except (KeyError, TypeError, ValueError) as error:
        raise VqaPrepError(
            f"{location} is not a COCO instances file ({error!r}): each image needs id and "
            "file_name, and each annotation a bbox and the image_id of a listed image."
        ) from None
    return boxes


def _checked_boxes(rows: Any, where: str) -> np.ndarray:
    """Return one image's boxes as float32 [K, 4], or raise an error that starts with `where`."""
    try:
        with np.errstate(over="ignore"):
            boxes = np.array(rows, np.float32) if rows != [] else np.zeros((0, 4), np.float32)
        if boxes.ndim != 2 or boxes.shape[1] != 4 or not np.isfinite(boxes).all():
            raise ValueError
    except (TypeError, ValueError, OverflowError):
        raise VqaPrepError(f"{where}: {rows!r:.60} is not a list of boxes. {_FORM}") from None
    if len(boxes) > MAX_BOXES:
        raise VqaPrepError(f"{where} has {len(boxes):,} boxes; the limit is {MAX_BOXES:,}.")
    backwards = (boxes[:, 2:] < boxes[:, :2]).any(axis=1)
    if backwards.any():
        raise VqaPrepError(
            f"{where}: the box {boxes[backwards][0].tolist()} ends before it starts. "
            "Boxes are x1, y1, x2, y2, not x, y, width, height."
        )
    return boxes
