"""The `detr` detector: DETR's object queries as regions, with COCO's object names."""

import json
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor
from torchvision.ops import box_convert

from vqa_prep.core.devices import choose_device
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.records import ImageInput, Regions
from vqa_prep.regions.backends.selection import choose_boxes
from vqa_prep.regions.runtime import devices
from vqa_prep.regions.runtime.agreement import Detection, Verdict, judge_features
from vqa_prep.regions.runtime.autocast import autocast, keep_first_layers_exact
from vqa_prep.regions.runtime.compute_paths import REFERENCE, ComputePath
from vqa_prep.regions.runtime.neural import NeuralDetector
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.regions.weights.pretrained import load_pretrained
from vqa_prep.regions.weights.weights import weight_files, weights_source

Prepared = tuple[int, int, Tensor]  # width, height, resized uint8 [H, W, 3]
LONG_SIDE = 1333 / 800  # the longest side allowed, as a multiple of the short one


class DetrDetector(NeuralDetector[Prepared, ComputePath]):
    """Keeps DETR's most confident queries, each with the decoder's last state as its feature.

    Images run one at a time, since padding them to one size would change the features.
    """

    packages = ("transformers",)

    def __init__(
        self, model: Any, statistics: dict[str, Any], settings: RegionSettings, device: torch.device
    ) -> None:
        super().__init__(settings, device, devices.decode_threads(device))
        self.model = model.eval().to(device, memory_format=torch.channels_last)
        keep_first_layers_exact(self.model, settings.precision)
        self.mean = 255 * torch.tensor(statistics["image_mean"], device=device)
        self.std = 255 * torch.tensor(statistics["image_std"], device=device)
        names = model.config.id2label
        self.object_names = [names[index] for index in range(len(names))]
        self.start(lambda path: path)

    def prepare(self, image: ImageInput, pixels: np.ndarray, settings: RegionSettings) -> Prepared:
        height, width = pixels.shape[:2]
        scale = settings.side / max(min(height, width), max(height, width) / LONG_SIDE)
        size = max(1, round(width * scale)), max(1, round(height * scale))
        resized = np.array(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))
        return width, height, devices.staged(torch.from_numpy(resized), self.device)

    def detect(
        self, path: ComputePath, group: list[Prepared], settings: RegionSettings
    ) -> list[Detection]:
        states = [self._states(path, pixels) for *_, pixels in group]  # all queued before any wait
        return [self._choose(*each, settings) for each in zip(group, states, strict=True)]

    def judge_features(self, image: Prepared, found: Detection) -> Verdict:
        states = self.within_memory(lambda: self._states(REFERENCE, image[2]).cpu().numpy())
        return judge_features(found.regions.features, states[found.kept])

    def _states(self, path: ComputePath, pixels: Tensor) -> Tensor:
        """Return every query's last state [100, 256], in float32."""
        batch = (pixels.to(self.device, non_blocking=True)[None] - self.mean) / self.std
        with autocast(path, self.device):
            output = self.model.model(pixel_values=batch.permute(0, 3, 1, 2))
        return output.last_hidden_state[0].float()

    def _choose(self, image: Prepared, states: Tensor, settings: RegionSettings) -> Detection:
        """Return the regions of an image's most confident queries."""
        width, height, _ = image
        devices.require_finite(states)
        shares = self.model.class_labels_classifier(states).softmax(-1)
        scores, ids = shares[:, :-1].max(-1)  # the last class is "no object"
        keep = choose_boxes(scores, *settings.box_range)
        centred = self.model.bbox_predictor(states).sigmoid()[keep]
        boxes = box_convert(centred, "cxcywh", "xyxy").clamp(0, 1).cpu().numpy()
        regions = Regions(
            width,
            height,
            boxes * np.array([width, height, width, height], np.float32),
            devices.features_to_host(states[keep], settings.dtype),
            object_ids=ids[keep].cpu().numpy(),
            object_scores=scores[keep].cpu().numpy(),
        )
        return Detection(regions, keep.cpu().numpy())


def load(settings: RegionSettings) -> DetrDetector:
    device = choose_device(settings.device)
    config, preprocessor, _ = weight_files(settings)
    try:
        model = load_pretrained(transformers.DetrForObjectDetection, config.parent)
        return DetrDetector(model, json.loads(preprocessor.read_bytes()), settings, device)
    except (KeyError, ValueError, OSError, SafetensorError) as error:
        raise VqaPrepError(
            f"{weights_source(settings)} does not load as a DETR model ({error!r:.200}). "
            "Name one as --weights, such as facebook/detr-resnet-50."
        ) from None
