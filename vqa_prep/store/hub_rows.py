"""Give the rows of `datasets.load_dataset(FOLDER)` their regions."""

from collections.abc import Mapping, Sequence
from typing import Any

from vqa_prep.core.errors import UsageError, explained
from vqa_prep.core.files import Location
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import read_manifest
from vqa_prep.store.region_reader import RegionReader


class AddRegions:
    """Adds `features`, `boxes` and the other arrays of `load` to a batch of `datasets`.

        load_dataset("out").with_transform(AddRegions("out"))

    They are read when a row is asked for, so nothing is copied. It suits `map(batched=True)` too.
    """

    def __init__(self, folder: Location) -> None:
        with explained():
            if not read_manifest(Folder(folder)).region_files():
                raise UsageError(f"{folder} has no regions. Prepare it with its images.")
        self._reader = RegionReader(Folder(folder))

    def __call__(self, batch: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
        # Asking for one column, as in dataset["question"], brings only that column here.
        pointers = zip(batch.get("region_file", ()), batch.get("region_row", ()), strict=False)
        rows = [self._reader.read(name, row) if name else {} for name, row in pointers]
        keys = dict.fromkeys(key for row in rows for key in row)
        return {**batch, **{key: [row.get(key) for row in rows] for key in keys}}
