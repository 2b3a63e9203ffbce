"""The regions stage as a Beam transform, built on RunInference."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.ml.inference.base import ModelHandler, RunInference

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.files import fingerprint
from vqa_prep.core.records import Regions
from vqa_prep.core.settings import without_none
from vqa_prep.regions.detectors import load_detector
from vqa_prep.regions.in_memory import extract_images, region_stage
from vqa_prep.regions.stage import RegionStage

Row = dict[str, Any]


class ExtractRegions(beam.PTransform):
    """`done, set_aside = images | ExtractRegions(detector="detr")`.

    It reads "image" (a path, a URL or bytes), and adds "features", "boxes", "image_size" and the
    detector's labels. A row whose image cannot be used goes to `set_aside`, with a "reason". The
    keywords are the options of `vqa-prep regions`.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.stage = region_stage(without_none(settings))

    def expand(self, rows: Any) -> tuple[Any, Any]:
        tag = f"vqa-prep-{fingerprint(self.stage.record.settings)}"
        results = rows | RunInference(_Handler(self.stage), model_identifier=tag)
        # Two filters, because DaskRunner merges tagged outputs. It also computes only the last
        # collection, so that is `done`.
        set_aside = results | "SetAside" >> beam.FlatMap(lambda pair: [] if pair[0] else pair[1:])
        done = results | "Done" >> beam.FlatMap(lambda pair: pair[1:] if pair[0] else [])
        return done, set_aside


class _Model:
    """One of these serves all the processes of a worker."""

    def __init__(self, stage: RegionStage) -> None:
        self._detector, self._dtype = load_detector(stage.settings), stage.settings.dtype
        self._lock = threading.Lock()

    def extract(self, images: list[Any]) -> list[Regions | BadRecord]:
        with self._lock:
            return [found for _, found in extract_images(self._detector, images, self._dtype)]


class _Handler(ModelHandler):
    def __init__(self, stage: RegionStage) -> None:
        # A batch is large enough for the detector to decode ahead of its network.
        super().__init__(min_batch_size=32, max_batch_size=128, large_model=True)
        self._stage = stage

    def load_model(self) -> _Model:
        return _Model(self._stage)

    def get_num_bytes(self, batch: Sequence[Row]) -> int:
        return 0  # only a metric, for which Beam would pickle every image

    def run_inference(
        self, batch: Sequence[Row], model: _Model, inference_args: Any = None
    ) -> Iterable[tuple[bool, Row]]:
        if strays := [row for row in batch if not isinstance(row, dict) or "image" not in row]:
            raise VqaPrepError(
                f'Each element must be a dict with an "image", not {strays[0]!r:.80}.'
            )
        for row, found in zip(batch, model.extract([row["image"] for row in batch]), strict=True):
            if isinstance(found, BadRecord):
                yield False, {**row, "reason": str(found)}
            else:
                arrays = without_none(vars(found))
                yield (
                    True,
                    {**row, "image_size": (arrays.pop("width"), arrays.pop("height")), **arrays},
                )
