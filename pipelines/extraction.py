"""The regions stage as a Beam transform."""

import os
import threading
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.utils.shared import Shared

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.records import Regions
from vqa_prep.core.settings import without_none
from vqa_prep.pipelines.batches import InBatches, Row
from vqa_prep.regions.detectors import load_detector
from vqa_prep.regions.in_memory import extract_images, region_stage
from vqa_prep.regions.settings import RegionSettings


class ExtractRegions(beam.PTransform):
    """A transform that adds regions to dicts that have an "image": a path, a URL or bytes.

    Use it as `done, set_aside = images | ExtractRegions(detector="detr")`. It adds "features",
    "boxes", "image_size" and the detector's labels. A row whose image cannot be used goes to
    `set_aside`, with a "reason". The keywords are the options of `vqa-prep regions`. Relative paths
    start from the folder in which the pipeline is built.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings, self.root = region_stage(without_none(settings)).settings, os.getcwd()

    def expand(self, rows: Any) -> Any:  # Beam warns about a tuple as this type hint
        results = rows | beam.ParDo(_Extract(self.settings, self.root), None)
        # There are two filters, because DaskRunner merges tagged outputs. DaskRunner also computes
        # only the last collection, so `done` comes last.
        set_aside = results | "SetAside" >> beam.FlatMap(lambda pair: [] if pair[0] else pair[1:])
        done = results | "Done" >> beam.FlatMap(lambda pair: pair[1:] if pair[0] else [])
        return done, set_aside


class _Model:
    """A detector that the threads of one process use in turn."""

    def __init__(self, settings: RegionSettings) -> None:
        self._detector, self._dtype = load_detector(settings), settings.dtype
        self._lock = threading.Lock()

    def extract(self, images: list[Any], root: str) -> list[Regions | BadRecord]:
        with self._lock:
            return [found for _, found in extract_images(self._detector, images, self._dtype, root)]


class _Extract(InBatches):
    """A DoFn that gives `(True, row with its regions)` or `(False, row with a reason)`."""

    size = 128  # enough for the detector to decode ahead of its network

    def __init__(self, settings: RegionSettings, root: str) -> None:
        self._settings, self._root = settings, root
        self._shared = Shared()  # every copy of this in one process gets the same model

    def compute(self, rows: list[Row], side_input: None) -> Iterator[tuple[bool, Row]]:
        if strays := [row for row in rows if not isinstance(row, Mapping) or "image" not in row]:
            raise VqaPrepError(
                f'Each element must be a dict with an "image", not {strays[0]!r:.80}.'
            )
        # Beam frees a shared model that nothing refers to, so this copy keeps it as an attribute.
        self._model = self._shared.acquire(partial(_Model, self._settings))
        results = self._model.extract([row["image"] for row in rows], self._root)
        for row, found in zip(rows, results, strict=True):
            if isinstance(found, BadRecord):
                yield False, {**row, "reason": str(found)}
            else:
                arrays = without_none(vars(found))
                size = arrays.pop("width"), arrays.pop("height")
                yield True, {**row, "image_size": size, **arrays}
