"""Read the TSVs of VinVL and Oscar, and those of scene_graph_benchmark, their detector.

A row is a key and its features, in one of three forms. Sizes, pixel boxes and class names lie
in other TSVs beside it, under the same keys.
"""

import binascii
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import IO, Any, cast

import numpy as np
import pybase64

from vqa_prep.core import files
from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.records import Id, Regions
from vqa_prep.core.streams import Source
from vqa_prep.interop.readers.listing import Listing
from vqa_prep.interop.readers.rows import Row, checked, without_spatial
from vqa_prep.interop.readers.tsv import (
    ANDERSON,
    image_key,
    numbered_lines,
    split_fields,
    whole_number,
)

_FEATURES = re.compile(r"feat(ure)?s?")
_MAX_LABEL_MAP = 10_000_000
_JSON_ROW = re.compile(rb'([^\t]*)\t *("?) *([\[{].*[\]}]) *\2\s*', re.DOTALL)


def feature_files(parts: Listing) -> Listing:
    """Return the TSVs that hold features, without those that hold only sizes or labels."""
    for wanted in (_FEATURES, re.compile("predictions")):
        if found := {at: info for at, info in parts.items() if wanted.search(_name(at))}:
            return found
    return parts


def companions(location: str) -> list[str]:
    """Return the TSVs beside a feature file that may give its sizes, boxes and classes.

    `train.feature.tsv` has `train.hw.tsv`, for example, and `features.tsv` has `predictions.tsv`.
    """
    folder, name = location.rpartition("/")[0], _name(location)
    stem = _FEATURES if _FEATURES.search(name) else re.compile("predictions")
    names = [stem.sub(kind, name) for kind in ("hw", "label", "predictions")]
    names += ["hw.tsv", "predictions.tsv"]
    return [
        f"{folder}/{n}" for n in dict.fromkeys(names) if n != name and files.exists(f"{folder}/{n}")
    ]


def read_label_map(location: str) -> list[str]:
    """Return the class names of VinVL's VG-SGG-dicts JSON file, in the order of their numbers."""
    try:
        numbers = json.loads(Source(location).text(_MAX_LABEL_MAP))["label_to_idx"]
        return sorted(numbers, key=lambda name: int(numbers[name]))
    except (ValueError, TypeError, KeyError, RecursionError):
        raise VqaPrepError(f"{location} is not a JSON file with label_to_idx.") from None


def vinvl_rows(location: str, classes: Sequence[str] | None) -> Iterator[Row]:
    """Yield the rows of a feature TSV. With `classes`, its regions get object labels."""
    numbers = None if classes is None else {name: i for i, name in enumerate(classes)}
    with ExitStack() as stack:
        others = [_Companion(stack, each) for each in companions(location)]

        @cache  # so that it warns only once
        def warn_of_fractions() -> None:
            log.warning(
                f"Note: no hw.tsv beside {_name(location)} gives its images' sizes. Each counts as "
                "1 x 1, and its boxes are fractions."
            )

        def decode(key: Id | None, line: bytes) -> Regions:
            regions = _decode(key, line, others, numbers)
            if (regions.width, regions.height) == (1, 1):
                if lacking := [other.name for other in others if not other.about(key)]:
                    raise BadRecord(f"{lacking[0]} has no row that starts with its id and a tab")
                warn_of_fractions()
            return regions

        for number, line in numbered_lines(_open(stack, location), location):
            if line.strip():
                key = _key(line)
                yield Row(key, location, f"line {number}", len(line), partial(decode, key, line))


class _Companion:
    """A TSV of sizes, boxes or classes, whose rows are looked up by image id.

    Only each row's position is kept, since a predictions.tsv may be larger than memory.
    """

    def __init__(self, stack: ExitStack, location: str) -> None:
        self.name, self._stream = _name(location), _open(stack, location)
        self._ends: dict[Id | None, tuple[int, int]] = {}
        for _, line in numbered_lines(self._stream, location):
            self._ends.setdefault(_key(line), (self._stream.tell(), len(line)))

    def about(self, key: Id | None) -> dict[str, Any]:
        """Return an image's row as a dict, which is empty if the file has no such row."""
        if key not in self._ends:
            return {}
        end, length = self._ends[key]
        self._stream.seek(end - length)
        return _about(self._stream.read(length), f"its row in {self.name}")


def _name(location: str) -> str:
    return location.rpartition("/")[2]


def _open(stack: ExitStack, location: str) -> IO[bytes]:
    stream = stack.enter_context(files.open_binary(location))
    return io.BufferedReader(cast(io.RawIOBase, stream), 1 << 20)


def _key(line: bytes) -> Id | None:
    fields = split_fields(line[:300])
    return image_key(fields[0], ANDERSON) if fields else None


def _about(line: bytes, what: str) -> dict[str, Any]:
    """Return a row's JSON as a dict. A bare list holds objects, or in hw.tsv one size."""
    try:
        _, quote, text = cast(re.Match[bytes], _JSON_ROW.fullmatch(line)).groups()
        value = json.loads(text.replace(b'""', b'"') if quote else text)
        if isinstance(value, list):
            value = value[0] if value and "height" in value[0] else {"objects": value}
        return dict(value)
    except (AttributeError, ValueError, TypeError, RecursionError):
        raise BadRecord(f"{what} is torn, or is not a key, a tab and JSON") from None


def _decode(
    key: Id | None, line: bytes, others: list[_Companion], numbers: Mapping[str, int] | None
) -> Regions:
    if key is None:
        raise BadRecord("the first column is not an image id")
    fields = split_fields(line)
    if len(fields) == 3:
        own = {"num_boxes": whole_number(fields[1]), "features": fields[2]}
    elif len(fields) == 2:
        own = _about(line, "the row")
    else:
        raise BadRecord(f"the row needs 2 or 3 tab-separated columns, and has {len(fields)}")
    about: dict[str, Any] = {}
    for each in (*(other.about(key) for other in others), own):
        about |= each
    try:
        return _regions(own, about, numbers)
    except binascii.Error:
        raise BadRecord("the row is torn: its features are not whole base64") from None
    except KeyError as error:
        raise BadRecord(f"it has no {error.args[0]}") from None
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise BadRecord(f"its values do not fit together ({error})") from None


def _regions(
    own: dict[str, Any], about: dict[str, Any], numbers: Mapping[str, int] | None
) -> Regions:
    """Build an image's regions from its feature row, `own`, and its sizes and boxes in `about`."""
    objects = about.get("objects", [])
    size: list[Any] = [
        about.get(f"image_{side[0]}", about.get(side)) for side in ("width", "height")
    ]
    rects = np.array([each["rect"] for each in objects if "rect" in each], np.float32)
    if "features" in own:
        if not isinstance(own["num_boxes"], int) or own["num_boxes"] < 1:
            raise BadRecord("its number of boxes is not a positive whole number")
        features, fractions = without_spatial(
            _floats(own["features"]).reshape(own["num_boxes"], -1)
        )
        size, boxes = _in_pixels(fractions, rects, size)
    elif None in size:
        raise BadRecord("no size is given for it; put the dataset's hw.tsv beside this file")
    else:
        features, boxes = np.array([_floats(each["feature"]) for each in objects]), rects
    regions = Regions(int(size[0]), int(size[1]), boxes, features)
    if numbers is not None:
        if len(objects) != len(features) or (len(rects) and not np.array_equal(rects, boxes)):
            raise BadRecord("no list of objects fits its boxes, so it cannot have --labels")
        if unknown := [each["class"] for each in objects if each["class"] not in numbers]:
            raise BadRecord(f"its class {unknown[0]!r} is not among --labels")
        regions.object_ids = np.array([numbers[each["class"]] for each in objects])
        regions.object_scores = np.array([each.get("conf", 1) for each in objects], np.float32)
    return checked(regions)


def _floats(text: Any) -> np.ndarray:
    return np.frombuffer(pybase64.b64decode_as_bytearray(text, validate=True), "<f4")


def _in_pixels(
    fractions: np.ndarray, rects: np.ndarray, size: list[Any]
) -> tuple[list[Any], np.ndarray]:
    """Return an image's size, and its boxes in pixels. Without a size, the image is 1 x 1.

    `rects` are used only if they match `fractions`, since they may come from another detector.
    """
    if rects.shape == fractions.shape and (fractions[:, 2:].max(axis=0) > 0).all():
        implied = np.rint(rects[:, 2:].max(axis=0) / fractions[:, 2:].max(axis=0)).tolist()
        guess = implied if None in size else size
        if np.abs(fractions * np.tile(guess, 2) - rects).max() <= 2:  # some files add a pixel
            return guess, rects
    size = [1, 1] if None in size else size
    return size, fractions * np.tile(size, 2).astype(np.float32)
