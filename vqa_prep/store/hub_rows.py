"""Give the rows of `datasets.load_dataset(FOLDER)` their regions."""

from collections.abc import Mapping, Sequence
from typing import Any

from vqa_prep.core.errors import UsageError, explained
from vqa_prep.core.files import Location
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import read_manifest
from vqa_prep.store.region_reader import RegionReader


class AddRegions:
    """Adds `features`, `boxes` and the other region arrays to a batch of Hugging Face `datasets`.

        load_dataset("out").with_transform(AddRegions("out"))

    They are read when a row is asked for, so nothing is copied. It suits `map(batched=True)` too.
    """

    def __init__(self, folder: Location) -> None:
        with explained():
            manifest = read_manifest(Folder(folder))
            if not manifest.region_files():
                raise UsageError(f"{folder} has no regions. Prepare it with its images.")
        self._reader = RegionReader(Folder(folder), manifest)

    def __call__(self, batch: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
        # Asking for one column, as in dataset["question"], brings only that column here.
        names, rows = batch.get("region_file"), batch.get("region_row")
        if not names or not rows or not any(names):
            return dict(batch)
        if not all(names):  # splits with and without regions were joined
            raise UsageError(
                "Some of these rows have no regions. Filter them out by `region_file`."
            )
        images = self._reader.read_many(names, rows)
        return {**batch, **{key: [image[key] for image in images] for key in images[0]}}
