"""Stop at a column under an unusual name, if ignoring it would give a wrong result."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.split_names import USUAL_SPLITS, clean_name, usual_name
from vqa_prep.datasets.own.columns import find_columns
from vqa_prep.datasets.record_fields import fold
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.images.names import ImageFinder
from vqa_prep.images.sources import is_image_name

_SPLIT_LIKE = re.compile(r".*(split|set|partition)(name|type)?|phase|mode|usage|fold|stage")
_IMAGE_LIKE = re.compile(r".*(image|img|picture|pic|photo|scan|figure|file|path)(name)?")


def doubtful_columns(header: Sequence[str], settings: InputSettings, where: str) -> dict[str, str]:
    """Map each unread column that may hold splits or images' names to "split" or "image"."""
    found = find_columns(header, settings, where)
    patterns = {}
    if "split" not in found and settings.split_column is None:
        patterns["split"] = _SPLIT_LIKE
    if "image" not in found and "image_id" in found and settings.image_column is None:
        patterns["image"] = _IMAGE_LIKE
    return {
        name: role
        for role, pattern in patterns.items()
        for name in header
        if name not in found.values() and pattern.fullmatch(fold(name))
    }


def watching(
    records: Iterable[Any], header: Sequence[str], settings: InputSettings, where: str
) -> Iterator[Any]:
    """Yield the records. Stop the run once a doubtful column proves to hold splits or images."""
    columns = doubtful_columns(header, settings, where)
    id_column = find_columns(header, settings, where).get("image_id")
    seen: dict[str, set[str]] = defaultdict(set)
    for record in records:
        for name, role in columns.items() if isinstance(record, dict) else ():
            value, harm = record.get(name), None
            if not isinstance(value, str) or value in seen[name]:
                continue
            if role == "image" and _is_another_image(value, record.get(id_column)):
                harm = f"names {value[:60]!r} where the image id is {record.get(id_column)}"
            elif role == "split" and _as_split(value) in USUAL_SPLITS:
                seen[name].add(value)
                if len(splits := set(map(_as_split, seen[name]))) > 1:
                    harm = f"holds {' and '.join(sorted(splits))}, which would become one split"
            if harm:
                raise VqaPrepError(
                    f"{where}: the column {name!r} {harm}. Name it with --{role}-column, or give "
                    f"--{role}-column '' to ignore it."
                )
        yield record


def _as_split(value: str) -> str:
    return usual_name(clean_name(value) or "")


def _is_another_image(name: str, image_id: object) -> bool:
    if not is_image_name(name) or "://" in name:  # a URL's name need not be the file's
        return False
    try:
        ImageFinder([name]).by_id(str(image_id))
    except BadRecord:
        return True
    return False
