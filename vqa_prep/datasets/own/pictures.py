"""Find a row's picture: in its cells, or among those that its conversation shows."""

import hashlib
import posixpath
from dataclasses import dataclass
from typing import Any

from vqa_prep.core.urls import without_secrets
from vqa_prep.datasets.own.cells import clean, parsed
from vqa_prep.datasets.own.nested import Mark
from vqa_prep.datasets.rows import Row, as_text
from vqa_prep.images import encoded


@dataclass(frozen=True)
class Embedded:
    """A picture inside a table."""

    path: str | None = None
    sha256: str | None = None
    place: str | None = None  # FILE/COLUMN/ROW or FILE/base64; see images/in_tables.py


def pictures_in_cell(cell: Any, file: int) -> list[Any]:
    """Return the names, or an Embedded each, of the pictures in a cell of the file `file`."""
    if isinstance(cell, str) and cell[:2] in ("['", '["', "[]"):
        cell = listed if isinstance(listed := parsed(cell), list) else cell
    cells = map(clean, cell) if isinstance(cell, list) else [cell]
    return [_decoded(each, file) for each in cells if each is not None]


def _decoded(image: Any, file: int) -> Any:
    if isinstance(image, dict):  # an Image of `datasets`, saved as JSON
        is_inside = isinstance(text := image.get("bytes"), str) and encoded.is_encoded(text)
        image = text if is_inside and not image.get("path") else image.get("path")
    if isinstance(image, str) and encoded.is_encoded(image):
        digest = hashlib.sha256(encoded.decode(image)).hexdigest()
        return Embedded(None, digest, f"{file}/{encoded.PLACE}")
    return image


def shown_in_turn(marks: list[Mark], turn: int, own: list[Any], file: int) -> list[Any]:
    """Return the pictures that a question of a conversation is about. `own` are its record's.

    They are those that its turn shows, or else all that were shown before it, or else all.
    """
    if any(isinstance(each, Embedded) for each in own):  # a name cannot lead into the table
        marks = [mark._replace(name=None) for mark in marks]
    unnamed = [mark for mark in marks if mark.name is None]
    first = int(all(mark.number != 0 for mark in unnamed))
    positions = iter(range(len(unnamed)))
    shown: list[tuple[float, list[Any]]] = []
    for mark in marks:
        if mark.name is not None:
            shown.append((mark.turn, [_as_own(_decoded(mark.name, file), own)]))
            continue
        position = next(positions) if mark.number is None else mark.number - first
        is_clear = position < len(own) and (mark.number is not None or len(unnamed) == len(own))
        shown.append((mark.turn, [own[position]] if is_clear else own))
    if now := [pictures for number, pictures in shown if number == turn]:
        return [each for pictures in now for each in pictures]
    before = [each for number, pictures in shown if number < turn for each in pictures]
    return before or own or [each for _, pictures in shown for each in pictures]


def _as_own(name: Any, own: list[Any]) -> Any:
    """Return the record's name for a picture that a turn names by a longer or a shorter path."""
    if name in own or not isinstance(name, str):
        return name
    texts = (each for each in own if isinstance(each, str))
    same = {each for each in texts if name.endswith(f"/{each}") or each.endswith(f"/{name}")}
    return same.pop() if len(same) == 1 else name


def fill_image(row: Row, pictures: list[Any], may_lack: bool) -> None:
    """Put a picture's name and id in a row, or an `image_count` if it has none or several.

    A row without a picture fails the checks, unless it `may_lack` one.
    """
    count = len(set(map(_identity, pictures))) if len(pictures) > 1 else len(pictures)
    image = pictures[0] if pictures else None
    if count > 1 or (count == 0 and may_lack):
        row["image_count"] = count
        if row.get("image_id") is None:
            row.pop("image_id", None)
        return
    if isinstance(image, Embedded):
        row["image_sha256"], row["image_place"], image = image.sha256, image.place, image.path
        if not image:
            return
    row["image_name"] = image_name(image)
    row.setdefault("image_id", image if type(image) is int else row["image_name"])


def _identity(image: Any) -> Any:
    return (image.sha256 or image.path) if isinstance(image, Embedded) else image_name(image)


def image_name(image: Any) -> str | None:
    """Return a picture's name with forward slashes, and without a URL's secrets."""
    if image is None:
        return None
    name = as_text(image, "image").replace("\\", "/")  # a path written on Windows
    if "/" not in name:
        return name
    return without_secrets(name) if "://" in name else posixpath.normpath(name)
