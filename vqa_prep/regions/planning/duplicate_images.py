"""Find twins: images with different names and the same bytes, which belong in one split."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeVar

import pyarrow as pa

from vqa_prep.catalog.lookup import BY_CONTENT, NO_IMAGE, ImageKey, finder_for, image_keys
from vqa_prep.catalog.wanted import list_images, real_location
from vqa_prep.core import files
from vqa_prep.core.errors import BadRecord
from vqa_prep.core.streams import input_exists
from vqa_prep.engine.image_hashes import ImageHashes
from vqa_prep.engine.splits import SplitSource
from vqa_prep.engine.stage import StageRecord
from vqa_prep.engine.workspace import Workspace
from vqa_prep.regions.planning.borrow import describe_files, is_borrowed, row_finder
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import read_manifest

T = TypeVar("T")
Contents = Mapping[ImageKey, Hashable]


def twin_finder(
    work: Workspace, regions: StageRecord | None, source: SplitSource
) -> Callable[[pa.Table], list[Hashable]] | None:
    """Return a function that marks a table's twins, or None if the images are not at hand.

    It is `Known.find_twins` of datasets/splits.py.
    """
    if source.embeds:
        return lambda table: [digest for _, digest in image_keys(table, BY_CONTENT)]
    if source.images and input_exists(source.images):
        return partial(_twins, partial(_from_files, work.image_hashes, source.images))
    if regions and is_borrowed(regions):
        features = regions.settings.get("from") or work.folder.root
        return partial(_twins, partial(_from_features, features))
    return None


def _twins(contents_of: Callable[[set[ImageKey]], Contents], table: pa.Table) -> list[Hashable]:
    """Return for each row a value that its image shares with its twins, or None if it has none."""
    keys = image_keys(table)
    contents = contents_of(set(keys) - {NO_IMAGE})
    names = defaultdict(set)
    for (image_id, name), content in contents.items():
        names[content].add(name or image_id)
    return [contents[key] if len(names.get(contents.get(key), ())) > 1 else None for key in keys]


def _from_files(hashes: ImageHashes, location: str, keys: set[ImageKey]) -> Contents:
    """Tell images apart by hash. Only files of equal size are read; the others go by name."""
    listing = list_images(location)
    found = _resolve(keys, finder_for(listing, location))
    size = {name: listing[name].partition(":")[0] for name in found.values()}
    files_of_size = Counter(size.values())
    alike = {name: listing[name] for name in size if files_of_size[size[name]] > 1}
    digests = hashes.of(real_location(location), alike)
    hashes.save()
    return {key: digests.get(name, name) for key, name in found.items()}


def _from_features(location: str, keys: set[ImageKey]) -> Contents:
    """Tell images apart by the hashes that another folder's region files hold."""
    if not files.exists(location):
        return {}
    features = Folder(location)
    manifest = read_manifest(features)
    described = describe_files(features, manifest.region_files())
    # An imported image has no hash of its file, so only its several spellings are found.
    digests = list(described.values("sha256s"))
    found = _resolve(keys, row_finder(described, manifest))
    return {key: digests[row] or row for key, row in found.items()}


def _resolve(keys: set[ImageKey], find: Callable[[ImageKey], T]) -> dict[ImageKey, T]:
    found = {}
    for key in keys:
        with suppress(BadRecord):  # it is set aside later
            found[key] = find(key)
    return found
