"""The names that a folder's `object_ids` and `attribute_ids` stand for."""

import json
from pathlib import Path
from typing import NamedTuple

from vqa_prep.store.folder import Folder
from vqa_prep.store.listed_files import changed_error, read_listed
from vqa_prep.store.manifest import NAMES, Manifest
from vqa_prep.store.region_files import open_region_file, read_index

_BUTD = Path(__file__).with_name("butd_labels")


class LabelNames(NamedTuple):
    objects: list[str] | None = None
    attributes: list[str] | None = None


def butd_names() -> tuple[list[str], list[str]]:
    """Return Visual Genome's names for the bottom-up detector's objects and attributes."""
    return _lines(_BUTD / "objects.txt"), _lines(_BUTD / "attributes.txt")


def _lines(path: Path) -> list[str]:
    return path.read_text("utf-8").splitlines()


def read_label_names(folder: Folder, manifest: Manifest) -> LabelNames:
    """Return the names of a folder's object and attribute labels, where they are known.

    All region files of a folder hold the same names, so only the first is read.
    """
    if manifest.has(NAMES):  # open-vocab's regions are named after extraction
        return LabelNames(json.loads(read_listed(folder, manifest, NAMES)))
    first = next((entry for entry in manifest.region_files() if entry.rows), None)
    if first is None:
        return LabelNames()
    if not folder.exists(first.path):
        raise changed_error(folder.location(first.path))
    index = read_index(folder.location(first.path))
    detector = manifest.stages.get("regions", {}).get("identity", {}).get("detector")
    if index.object_names is not None or detector != "butd":
        return LabelNames(index.object_names, index.attribute_names)
    # Stored by an earlier release, which wrote butd's names only with --labels.
    objects, attributes = butd_names()
    with open_region_file(folder.location(first.path)) as file:
        return LabelNames(objects, attributes if "attribute_ids" in file else None)
