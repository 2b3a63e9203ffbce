"""Find twins: copies of one picture under different names, which belong in one split."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import pyarrow as pa

from vqa_prep.catalog.lookup import BY_CONTENT, NO_IMAGE, ImageKey, finder_for, image_keys
from vqa_prep.catalog.plan import Compute, SigningPlan
from vqa_prep.catalog.signatures import Signatures
from vqa_prep.catalog.wanted import Wanted, list_images, want_embedded
from vqa_prep.core import files
from vqa_prep.core.errors import BadRecord
from vqa_prep.core.files import real_location
from vqa_prep.core.streams import input_exists
from vqa_prep.engine.splits import SplitSource
from vqa_prep.engine.stage import StageRecord
from vqa_prep.engine.workspace import Workspace
from vqa_prep.regions.planning.borrow import describe_files, is_borrowed, row_finder
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import read_manifest

T = TypeVar("T")
Contents = Mapping[ImageKey, Hashable]


@dataclass
class TwinFinder:
    """Finds the twins in a job's sources. It signs their pictures first."""

    work: Workspace
    regions: StageRecord | None
    compute: Compute
    shard_size: int | None

    def __call__(self, source: SplitSource, table: pa.Table) -> list[Hashable]:
        """Return what `Known.find_twins` does. That is nothing if the images are not at hand."""
        if BY_CONTENT in table.column_names and (source.embeds or not source.images):
            wanted = Wanted()
            (numbers,) = want_embedded(self.work, source.location, [table], wanted, {}).chunks
            groups = self._groups(wanted)
            return [groups[number] if number >= 0 else None for number in numbers.tolist()]
        if source.images and input_exists(source.images):
            return _twins(partial(self._from_files, source.images), table)
        if self.regions and is_borrowed(self.regions):
            features = self.regions.settings.get("from") or self.work.folder.root
            return _twins(partial(_from_features, features), table)
        return []

    def _groups(self, wanted: Wanted) -> list[int]:
        """Return a number for each wanted image that only its copies share."""
        signing = SigningPlan(self.work, wanted)
        signing.sign_now(self.compute, self.shard_size)
        groups = signing.signatures.groups(signing.digests).tolist()
        return [group if group >= 0 else ~number for number, group in enumerate(groups)]

    def _from_files(self, location: str, keys: list[ImageKey]) -> Contents:
        wanted, listing, source = Wanted(), list_images(location), real_location(location)
        found = _resolve(keys, finder_for(listing, location))
        numbers = {key: wanted.images.add(source, n, listing[n]) for key, n in found.items()}
        groups = self._groups(wanted)
        return {key: groups[number] for key, number in numbers.items()}


def _twins(contents_of: Callable[[list[ImageKey]], Contents], table: pa.Table) -> list[Hashable]:
    """Return for each row a value that its image shares with its twins, or None if it has none."""
    keys = image_keys(table)
    contents = contents_of([key for key in dict.fromkeys(keys) if key != NO_IMAGE])
    names = defaultdict(set)
    for (image_id, name), content in contents.items():
        names[content].add(name or image_id)
    return [contents[key] if len(names.get(contents.get(key), ())) > 1 else None for key in keys]


def _from_features(location: str, keys: list[ImageKey]) -> Contents:
    """Tell images apart by the hashes, and any signatures, that the features' folder holds."""
    if not files.exists(location):
        return {}
    features = Folder(location)
    manifest = read_manifest(features)
    described = describe_files(features, manifest.region_files())
    # An imported image has no hash of its file, so only its several spellings are found.
    digests = list(described.values("sha256s"))
    signatures = Signatures(features, [entry.path for entry in manifest.image_files()])
    groups = signatures.groups(pa.chunked_array([[each or None for each in digests]], pa.string()))
    found = _resolve(keys, row_finder(described, manifest))
    return {key: int(groups[row]) if digests[row] else ~row for key, row in found.items()}


def _resolve(keys: list[ImageKey], find: Callable[[ImageKey], T]) -> dict[ImageKey, T]:
    found = {}
    for key in keys:
        with suppress(BadRecord):  # it is set aside later
            found[key] = find(key)
    return found
