"""Another package, which adds a stage and a detector through the entry points beside it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep import Regions
from vqa_prep.engine.stage import ChunkStage
from vqa_prep.regions.detectors import Detector
from vqa_prep.regions.feed import extract_in_groups
from vqa_prep.regions.specs import DetectorSpec


@dataclass(frozen=True)
class LengthSettings:
    scale: int = 1


class LengthStage(ChunkStage[LengthSettings]):
    name = "lengths"
    settings_type = LengthSettings
    columns: ClassVar = {"length": pa.int32()}

    def compute(self, rows):
        lengths = pc.utf8_length(rows["question"])
        return pa.table({"length": pc.multiply(lengths, self.settings.scale)})


class MeanColour(Detector):
    def extract_shards(self, shards, dtype):
        return extract_in_groups(shards, self._describe, list, group_size=1, threads=1)

    def _describe(self, image, pixels):
        height, width, _ = pixels.shape
        box = np.float32([[0, 0, width, height]])
        return Regions(width, height, box, pixels.mean((0, 1))[None] / 255)

    def ran(self):
        return {"precision": "float64", "device": "cpu"}


def load(settings):
    return MeanColour()


MEAN = DetectorSpec("toy_prep")
