"""The `pixels` detector: each cell's raw pixels, for a model that learns its own small CNN."""

from collections.abc import Generator, Iterable
from typing import Any

import numpy as np
import PIL
from PIL import Image

from vqa_prep.core.boxes import grid_boxes
from vqa_prep.core.devices import given_cores
from vqa_prep.core.errors import BadRecord
from vqa_prep.core.records import ImageInput, Regions
from vqa_prep.regions.detectors import Detector
from vqa_prep.regions.feed import extract_in_groups
from vqa_prep.regions.settings import RegionSettings


class PixelDetector(Detector):
    """Cuts an image into square cells, row by row.

    A feature is the cell's RGB in 0..1, flattened from [h, w, 3].
    """

    def __init__(self, size: int, cells: int) -> None:
        self.size, self.cells = size, cells

    def extract_shards(
        self, shards: Iterable[Iterable[ImageInput]], dtype: str
    ) -> Generator[Regions | BadRecord, None, None]:
        threads = min(given_cores(), 8)
        return extract_in_groups(shards, self._cut, list, group_size=8, threads=threads)

    def ran(self) -> dict[str, Any]:
        return {"precision": "float32", "device": "cpu", "pillow": PIL.__version__}

    def _cut(self, _: ImageInput, pixels: np.ndarray) -> Regions:
        height, width = pixels.shape[:2]
        if (height, width) != (self.size, self.size):
            image = Image.fromarray(pixels)
            pixels = np.asarray(image.resize((self.size, self.size), Image.Resampling.BILINEAR))
        cells, side = self.cells, self.size // self.cells
        patches = pixels.reshape(cells, side, cells, side, 3).swapaxes(1, 2)
        features = patches.reshape(cells * cells, -1).astype(np.float32) / 255
        return Regions(width, height, grid_boxes(width, height, cells, cells), features)


def load(settings: RegionSettings) -> PixelDetector:
    return PixelDetector(settings.side, settings.cells)
