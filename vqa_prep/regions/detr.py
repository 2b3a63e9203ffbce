"""The `detr` detector: DETR's object queries as regions, with COCO's object names."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor
from torchvision.ops import box_convert

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.records import ImageInput, Regions
from vqa_prep.regions import devices
from vqa_prep.regions.feed import extract_in_groups
from vqa_prep.regions.selection import choose_boxes
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.regions.weights import weight_files, weights_source

Prepared = tuple[int, int, Tensor]  # width, height, resized uint8 [H, W, 3]
LONG_SIDE = 1333 / 800  # the longest side allowed, as a multiple of the short one


class DetrDetector:
    """A feature is the decoder's last state. Images run alone, since padding would change it."""

    attribute_names: list[str] | None = None

    def __init__(
        self, model: Any, statistics: dict[str, Any], settings: RegionSettings, device: torch.device
    ) -> None:
        self.settings, self.device = settings, device
        self.model = model.eval().to(device, memory_format=torch.channels_last)
        self.mean = 255 * torch.tensor(statistics["image_mean"], device=device)
        self.std = 255 * torch.tensor(statistics["image_std"], device=device)
        names = model.config.id2label
        self.object_names: list[str] | None = [names[index] for index in range(len(names))]

    def extract(self, images: Iterable[ImageInput]) -> Iterator[Regions | BadRecord]:
        threads = devices.decode_threads(self.device)
        return extract_in_groups(
            images, self._resize, lambda group: [self._detect(*x) for x in group], threads, threads
        )

    def ran(self) -> dict[str, Any]:
        return devices.describe_run(self.settings, self.device, "transformers")

    def _resize(self, _: ImageInput, pixels: np.ndarray) -> Prepared:
        height, width = pixels.shape[:2]
        scale = self.settings.side / max(min(height, width), max(height, width) / LONG_SIDE)
        size = max(1, round(width * scale)), max(1, round(height * scale))
        resized = np.array(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))
        return width, height, devices.staged(torch.from_numpy(resized), self.device)

    @torch.inference_mode()
    def _detect(self, width: int, height: int, pixels: Tensor) -> Regions:
        batch = (pixels.to(self.device, non_blocking=True)[None] - self.mean) / self.std

        def run() -> tuple[Tensor, ...]:
            output = self.model(pixel_values=batch.permute(0, 3, 1, 2))
            states = output.last_hidden_state[0]
            with torch.autocast(self.device.type, enabled=False):  # boxes and scores stay float32
                logits = self.model.class_labels_classifier(states.float())
                return states, logits, self.model.bbox_predictor(states.float()).sigmoid()

        states, logits, centred = devices.with_precision(run, self.settings, self.device)
        scores, ids = logits.softmax(-1)[:, :-1].max(-1)  # the last class is "no object"
        keep = choose_boxes(scores, *self.settings.box_range)
        boxes = box_convert(centred[keep], "cxcywh", "xyxy").clamp(0, 1).cpu().numpy()
        return Regions(
            width,
            height,
            boxes * np.array([width, height, width, height], np.float32),
            states[keep].cpu().numpy(),
            object_ids=ids[keep].cpu().numpy(),
            object_scores=scores[keep].cpu().numpy(),
        )


def load(settings: RegionSettings) -> DetrDetector:
    device = devices.choose_device(settings.device)
    config, preprocessor, _ = weight_files(settings)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        if (kind := json.loads(config.read_bytes())["model_type"]) != "detr":
            raise ValueError(f"its model_type is {kind}")
        model, report = transformers.DetrForObjectDetection.from_pretrained(
            config.parent, local_files_only=True, use_safetensors=True, output_loading_info=True
        )
        if report["missing_keys"]:  # transformers would fill them with random numbers
            raise ValueError(f"it lacks {min(report['missing_keys'])}")
        return DetrDetector(model, json.loads(preprocessor.read_bytes()), settings, device)
    except (KeyError, ValueError, OSError, SafetensorError) as error:
        raise VqaPrepError(
            f"{weights_source(settings)} does not load as a DETR model ({error!r:.200}). "
            "Name one as --weights, such as facebook/detr-resnet-50."
        ) from None
