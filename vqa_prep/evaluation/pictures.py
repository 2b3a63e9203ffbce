"""Find the pictures of the few questions that the page of errors shows."""

import hashlib
import tempfile
from collections.abc import Iterator, Set
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from vqa_prep.core import files, globs
from vqa_prep.core.errors import BadRecord
from vqa_prep.core.streams import Source
from vqa_prep.datasets.detect import open_records
from vqa_prep.datasets.for_scoring import ForScoring
from vqa_prep.datasets.ids import ROW_NUMBER
from vqa_prep.evaluation.references import References
from vqa_prep.images import encoded
from vqa_prep.report.photos import Photo, Photos
from vqa_prep.store.image_table import read_image_table
from vqa_prep.store.manifest import read_manifest

_Place = tuple[str | None, Any, str]  # a picture's source, its name or id there, and its hash


def load_photos(
    references: References, rows: list[dict[str, Any]], settings: ForScoring, images: str | None
) -> list[Photo]:
    """Return a photograph for each row. `images` replaces the folder in which files are sought."""
    with tempfile.TemporaryDirectory() as scratch, closing(Photos(None, len(rows))) as photos:
        if references.folder:
            places = list(_in_folder(references, rows, images))
        else:
            places = [_in_file(references, row, images, scratch) for row in rows]
        if references.format == "excel" and not references.folder:
            _unpack(references.location, settings, {place[2] for place in places} - {""}, scratch)
        loaded: dict[_Place, Photo] = {
            (source, name, digest): photos.load([files.absolute(source)], None, name, digest)
            for source, name, digest in dict.fromkeys(places)
            if source and name is not None
        }
    return [loaded.get(place, Photo()) for place in places]


def _in_folder(
    references: References, rows: list[dict[str, Any]], images: str | None
) -> Iterator[_Place]:
    """Yield the places that a prepared folder's table of pictures gives, or else its sources."""
    assert references.folder is not None and references.split is not None
    manifest = read_manifest(references.folder)
    table = read_image_table(references.folder, manifest, ["source", "name", "sha256"])
    own = manifest.splits[references.split]["sources"].get("images", {}).get("location")
    for row in rows:
        if row.get("image_row") is None:
            yield images or own, row.get("image_id"), ""
        else:
            source, name, digest = (column[row["image_row"]].as_py() for column in table.columns)
            yield (images, name, "") if images else (source, name, digest)


def _in_file(
    references: References, row: dict[str, Any], images: str | None, scratch: str
) -> _Place:
    if digest := row.get("image_sha256"):
        if references.format == "excel":
            return scratch, digest, digest
        return references.location, f"{row['image_place']}/{digest}", digest
    # VLMEvalKit saves a picture that has no name under its question's `index`.
    index = row["question_id"] if ROW_NUMBER in row else None
    name = row.get("image_name") or row.get("image_id", index)
    return images or references.pictures, name, ""


def _unpack(location: str, settings: ForScoring, wanted: Set[str], folder: str) -> None:
    """Save those of a workbook's base64 pictures whose hashes are wanted, each under its hash."""
    for path in globs.expand(location) if wanted else ():
        cells = (
            cell for record in open_records(Source(path), settings) for cell in record.values()
        )
        for found in (each for cell in cells for each in encoded.PICTURE.findall(cell)):
            with suppress(BadRecord):
                content = encoded.decode(found)
                if (digest := hashlib.sha256(content).hexdigest()) in wanted:
                    Path(folder, digest).write_bytes(content)
