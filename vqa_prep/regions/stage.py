"""The regions stage. Its shards are planned from the images, by `regions.planning`."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import pyarrow as pa

from vqa_prep.core.progress import counted
from vqa_prep.engine.shards import Shard
from vqa_prep.engine.stage import Stage, Values
from vqa_prep.regions import detectors
from vqa_prep.regions.labels import read_word_list
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.regions.specs import BOX_WEIGHTS, BOX_WEIGHTS_BYTES
from vqa_prep.regions.weights import weights
from vqa_prep.regions.weights.encoder_files import box_source


class RegionStage(Stage[RegionSettings]):
    """Runs a detector over the images, and stores their regions."""

    name = "regions"
    settings_type = RegionSettings
    columns: ClassVar = {"region_file": pa.string(), "region_row": pa.int32()}
    unit = "images"

    @classmethod
    def overlay(cls, base: Values, given: Values) -> Values:
        """Merge the given settings over `base`. A new detector keeps only its device and dtype."""
        detector = base.get("detector", RegionSettings.detector)
        if given.get("detector") not in (None, detector):
            base = {key: value for key, value in base.items() if key in ("device", "dtype")}
        return base | given

    def identity(self) -> dict[str, Any]:
        return detectors.identify(self.settings)

    def resolve(self) -> Self:
        if self.settings.names:  # the names are used last, so check them before hours of extraction
            read_word_list(self.settings.names)
        return super().resolve()

    def downloads(self) -> list[tuple[str, int]]:
        """Return the hub id and size in bytes of each model that is not downloaded yet.

        The size of a model other than the default is not known, and counts as 0.
        """
        settings, found = self.settings, []
        if settings.from_:
            return []
        if name := weights.missing_download(settings):
            found.append((name, settings.spec.download_bytes * weights.are_default(settings)))
        if (name := box_source(settings)) and weights.is_missing(name):
            found.append((name, BOX_WEIGHTS_BYTES * (name == BOX_WEIGHTS)))
        return found

    def run(self, shards: Sequence[Shard]) -> None:
        from vqa_prep.regions.worker import extract_shards

        extract_shards(self, shards)

    @classmethod
    def describe(cls, entry: dict[str, Any]) -> str:
        least, most = entry["min_regions"], entry["max_regions"]
        count = str(most) if least == most else f"{least} to {most}"
        maker = entry["settings"].get("detector") or f"imported {entry['identity'].get('imported')}"
        shape = f"{count} regions of {entry['feature_size']} {entry['dtype']} values each"
        if entry.get("names"):
            maker += f", named from {counted(entry['names'], 'words')}"
        return f"{counted(entry['images'], 'images')}, {shape} ({maker})"
