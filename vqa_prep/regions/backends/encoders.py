"""The `grid` detector on one of transformers' image encoders: a region for each patch."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor

from vqa_prep.core.boxes import grid_boxes
from vqa_prep.core.records import ImageInput, Regions
from vqa_prep.regions.runtime import devices
from vqa_prep.regions.runtime.agreement import Detection
from vqa_prep.regions.runtime.autocast import autocast, keep_first_layers_exact
from vqa_prep.regions.runtime.compute_paths import ComputePath
from vqa_prep.regions.runtime.neural import NeuralDetector
from vqa_prep.regions.runtime.onednn_linear import pack_linears
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.regions.weights.encoder_files import IMAGE_TOWERS, tower_type
from vqa_prep.regions.weights.pretrained import load_helper, load_pretrained, loading
from vqa_prep.regions.weights.weights import weight_files, weights_source

Prepared = tuple[int, int, Tensor]  # width, height, normalised [3, side, side]


class Tower:
    """An image encoder with its own preprocessing, except that every image is first made square.

    A centre crop would cut the ends off a wide image. This way it only trims the same thin border
    from all four sides. With a `size`, nothing is cropped.
    """

    def __init__(self, model: Any, folder: Path, size: int | None = None) -> None:
        self.model, self.processor = model, load_helper(transformers.AutoImageProcessor, folder)
        own = self.processor.size
        self.resized = size or own.get("shortest_edge") or own["height"]
        self.crops = not size and bool(getattr(self.processor, "do_center_crop", False))
        self.side = self.processor.crop_size["height"] if self.crops else self.resized
        self.cells = self.side // model.config.patch_size  # along one side
        other_size = self.side != model.config.image_size
        self.options = {"interpolate_pos_encoding": True} if other_size else {}

    def place(self, device: torch.device, precision: str, plain_share: float = 0.0) -> None:
        """Move the model to the device, and set its layers up for that device and precision."""
        self.device = device
        keep_first_layers_exact(self.model.to(device), precision)
        pack_linears(self.model, device, plain_share)

    def prepare(self, pixels: np.ndarray) -> Tensor:
        square = {"height": self.resized, "width": self.resized}
        output = self.processor(
            Image.fromarray(pixels),
            size=square,
            do_resize=True,
            do_center_crop=self.crops,
            return_tensors="pt",
        )
        return devices.staged(output["pixel_values"][0], self.device)

    def states(self, path: ComputePath, images: list[Tensor]) -> Tensor:
        """Return the last hidden state [B, tokens, D], in float32. The patches come last."""
        batch = torch.stack([image.to(self.device, non_blocking=True) for image in images])
        with autocast(path, self.device):
            return self.model(pixel_values=batch, **self.options).last_hidden_state.float()

    def cell_boxes(self) -> np.ndarray:
        """Return where each patch lies, as fractions of the whole image."""
        covered = self.cells * self.model.config.patch_size
        border = (self.resized - self.side) // 2
        return (grid_boxes(covered, covered, self.cells, self.cells) + border) / self.resized


class EncoderGrid(NeuralDetector[Prepared, ComputePath]):
    """Gives a region for each patch of a transformers image encoder."""

    packages = ("transformers",)

    def __init__(self, tower: Tower, settings: RegionSettings, device: torch.device) -> None:
        tokens = 1024 * (1 if device.type == "cpu" else 16)  # a CPU's batch must fit its cache
        super().__init__(settings, device, min(max(tokens // tower.cells**2, 1), 256))
        self.tower = tower
        # Later layers magnify the rounding of early ones, so the first half is not sped up.
        tower.place(device, settings.precision, plain_share=0.5)
        self.start(lambda path: path)

    def prepare(self, image: ImageInput, pixels: np.ndarray, settings: RegionSettings) -> Prepared:
        return pixels.shape[1], pixels.shape[0], self.tower.prepare(pixels)

    def detect(
        self, path: ComputePath, group: list[Prepared], settings: RegionSettings
    ) -> list[Detection]:
        boxes = self.tower.cell_boxes()
        states = self.tower.states(path, [pixels for *_, pixels in group])
        features = devices.features_to_host(states[:, -len(boxes) :].contiguous(), settings.dtype)
        return [
            Detection(Regions(width, height, in_pixels(boxes, width, height), cells))
            for (width, height, _), cells in zip(group, features, strict=True)
        ]


def in_pixels(fractions: np.ndarray, width: int, height: int) -> np.ndarray:
    """Convert boxes from fractions of the image to pixels."""
    return fractions.clip(0, 1) * np.array([width, height, width, height], np.float32)


def load_grid(settings: RegionSettings, device: torch.device) -> EncoderGrid:
    """Load the grid detector for one of transformers' image encoders."""
    source, folder = weights_source(settings), weight_files(settings)[0].parent
    kind = tower_type(source)
    # ViT classifier checkpoints have no pooler weights, so do not build that layer.
    options = {"add_pooling_layer": False} if kind == "vit" else {}
    with loading(source):
        model = load_pretrained(getattr(transformers, IMAGE_TOWERS[kind]), folder, **options)
        tower = Tower(model, folder, settings.size)
    return EncoderGrid(tower, settings, device)
