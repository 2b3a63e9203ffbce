"""The hash of each image file that a folder has met, also after that file is gone."""

import hashlib
from collections.abc import Mapping
from contextlib import closing, suppress

from vqa_prep.core.errors import BadRecord
from vqa_prep.core.images import open_images
from vqa_prep.core.progress import progress
from vqa_prep.core.urls import without_secrets
from vqa_prep.store.folder import WORK, Folder

_NOTE = f"{WORK}/image-hashes.json"


class ImageHashes:
    def __init__(self, folder: Folder) -> None:
        self._folder, stored = folder, folder.read_note(_NOTE) or {}
        self._saved = _checksum(stored)
        # An image's location -> its stamp and SHA-256. The first release kept URLs' secrets here.
        self.known: dict[str, list[str]] = {
            location: entry
            for location, entry in stored.items()
            if without_secrets(location) == location
        }

    def save(self) -> None:
        if (checksum := _checksum(self.known)) != self._saved:
            self._folder.write_large_dict(_NOTE, self.known)
            self._saved = checksum

    def of(self, source: str, stamps: Mapping[str, str]) -> dict[str, str]:
        """Return the hash of each named image that can be read. Only changed files are read."""

        def is_known(name: str) -> bool:
            return self.known.get(f"{source}/{name}", [None])[0] == stamps[name]

        if changed := [name for name in stamps if not is_known(name)]:
            with (
                closing(open_images(source)) as images,
                progress("checking", len(changed), "images") as advance,
            ):
                for name in changed:
                    with suppress(BadRecord):  # a worker sets it aside, with the reason
                        digest = hashlib.sha256(images.read(name)).hexdigest()
                        self.known[f"{source}/{name}"] = [stamps[name], digest]
                    advance(1)
        return {name: self.known[f"{source}/{name}"][1] for name in stamps if is_known(name)}

    def gone_from(self, source: str, listing: Mapping[str, str]) -> dict[str, str]:
        """Return the hash of each file that `source` once had and now lacks."""
        prefix = f"{source}/"
        ours = ((k.removeprefix(prefix), v) for k, v in self.known.items() if k.startswith(prefix))
        return {name: digest for name, (_, digest) in ours if name not in listing}


def _checksum(entries: Mapping[str, list[str]]) -> int:
    """Tell whether the entries have changed, without holding a copy of them."""
    return sum(hash((location, *entry)) for location, entry in entries.items())
