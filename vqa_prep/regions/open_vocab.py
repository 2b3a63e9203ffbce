"""The `open-vocab` detector: regions whose features can be compared with any word.

Region 0 is the whole image. The others are OWL-ViT's boxes or, without it, the cells of a grid.
SigLIP describes each by pooling the patches inside it. text_encoder.py explains a feature's parts.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_convert, nms

from vqa_prep.core.boxes import grid_boxes
from vqa_prep.core.devices import choose_device
from vqa_prep.core.records import ImageInput, Regions
from vqa_prep.regions import devices
from vqa_prep.regions.agreement import Detection, Verdict, judge_features
from vqa_prep.regions.encoders import Tower, in_pixels
from vqa_prep.regions.neural import NeuralDetector
from vqa_prep.regions.paths import REFERENCE, ComputePath
from vqa_prep.regions.pretrained import loading
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.regions.text_encoder import ImageTextModel, load_models

Prepared = tuple[int, int, dict[str, Tensor]]  # width, height, and the image for each model
BOXES, CELLS = 35, 7
NMS_IOU = 0.6
# OWL-ViT scores a box only against words. This list is fixed, so that no question moves a box,
# and broad, so that what it does not name still resembles something that it does.
_THINGS = """
    object person man woman child face hand hair animal bird fish insect dog cat horse cow sheep
    bear vehicle car truck bus train bicycle motorcycle airplane boat wheel building house tower
    bridge door window roof wall floor fence pole sign light clock flag road sky cloud water
    mountain rock grass tree plant flower furniture table chair bench bed sofa shelf cabinet pillow
    curtain towel mirror lamp picture book paper text screen computer keyboard phone device machine
    appliance sink toilet tool knife fork container box bag bottle cup bowl plate pot food fruit
    vegetable bread meat cake drink clothing shirt trousers hat shoe glasses umbrella toy ball
    board racket stick
"""


class OpenVocabDetector(NeuralDetector[Prepared, ComputePath]):
    packages = ("transformers",)

    def __init__(
        self, models: dict[str, ImageTextModel], settings: RegionSettings, device: torch.device
    ) -> None:
        super().__init__(settings, device, 2 if device.type == "cpu" else 16)
        self.models = {kind: each.model for kind, each in models.items()}
        if "owlvit" in models:
            with self._without_autocast():
                self.things = models["owlvit"].encode(_THINGS.split()).to(device)
        self.towers = {}
        for kind, each in models.items():
            each.towers.text_model = None  # it would only take up the GPU's memory
            with loading(str(each.folder)):
                self.towers[kind] = Tower(each.towers.vision_model, each.folder)
            each.model.to(device)
            self.towers[kind].place(device, settings.precision)
        self.start(lambda path: path)

    def prepare(self, image: ImageInput, pixels: np.ndarray, settings: RegionSettings) -> Prepared:
        resized = {kind: tower.prepare(pixels) for kind, tower in self.towers.items()}
        return pixels.shape[1], pixels.shape[0], resized

    def detect(
        self, path: ComputePath, group: list[Prepared], settings: RegionSettings
    ) -> list[Detection]:
        detections = []
        for (width, height, _), states in zip(group, self._states(path, group), strict=True):
            boxes, features, kept = self._describe(states)
            corners = in_pixels(boxes.cpu().numpy(), width, height)
            values = devices.features_to_host(features, settings.dtype)
            detections.append(Detection(Regions(width, height, corners, values), kept))
        return detections

    def judge_features(self, image: Prepared, found: Detection) -> Verdict:
        def expected() -> np.ndarray:
            return self._describe(self._states(REFERENCE, [image])[0], found.kept)[1].cpu().numpy()

        return judge_features(
            found.regions.features, self.within_memory(expected), each_region=False
        )

    def _states(self, path: ComputePath, group: list[Prepared]) -> list[dict[str, Tensor]]:
        states = {
            kind: tower.states(path, [resized[kind] for *_, resized in group])
            for kind, tower in self.towers.items()
        }
        for each in states.values():
            devices.require_finite(each)
        return [{kind: each[i] for kind, each in states.items()} for i in range(len(group))]

    def _describe(
        self, states: dict[str, Tensor], kept: np.ndarray | None = None
    ) -> tuple[Tensor, Tensor, np.ndarray | None]:
        """Return an image's boxes as fractions, their features, and their rows in OWL-ViT."""
        parts = []
        if "owlvit" in states:
            boxes, features = _every_box(self.models["owlvit"], states["owlvit"])
            likeness = (features @ self.things.T).logsumexp(1)
            kept = _best_distinct(boxes, likeness) if kept is None else kept
            whole = likeness[kept].softmax(0) @ features[kept]
            boxes, parts = boxes[kept], [torch.cat([whole[None], features[kept]])]
        else:
            boxes = torch.from_numpy(grid_boxes(1, 1, CELLS, CELLS)).to(self.device)
        boxes = torch.cat([boxes.new_tensor([[0, 0, 1, 1]]), boxes])
        if "siglip" in states:
            cells = torch.from_numpy(self.towers["siglip"].cell_boxes()).to(self.device)
            parts.insert(0, _pool(self.models["siglip"], states["siglip"], _inside(cells, boxes)))
        return boxes, torch.cat(parts, 1), kept


def _every_box(model: Any, states: Tensor) -> tuple[Tensor, Tensor]:
    """OWL-ViT's heads, with each box's scale and shift folded into its feature."""
    states = model.owlvit.vision_model.post_layernorm(states)
    patches, head = model.layer_norm(states[1:] * states[:1]), model.class_head
    centred = (model.box_head(patches) + model.box_bias).sigmoid()
    features = torch.cat([functional.normalize(head.dense0(patches)), head.logit_shift(patches)], 1)
    scale = functional.elu(head.logit_scale(patches)) + 1
    return box_convert(centred, "cxcywh", "xyxy").clamp(0, 1), features * scale


def _best_distinct(boxes: Tensor, scores: Tensor) -> np.ndarray:
    return nms(boxes, scores, NMS_IOU)[:BOXES].cpu().numpy()


def _inside(cells: Tensor, boxes: Tensor) -> Tensor:
    """Return the area [boxes, cells] that each box shares with each cell."""
    low = torch.maximum(boxes[:, None, :2], cells[:, :2])
    return (torch.minimum(boxes[:, None, 2:], cells[:, 2:]) - low).clamp(min=0).prod(-1)


def _pool(model: Any, states: Tensor, areas: Tensor) -> Tensor:
    """SigLIP's own pooling, with each patch weighted by its area in the region.

    For the whole image the weights are equal, which gives SigLIP's own image vector.
    """
    head = model.vision_model.head
    probes = head.probe.expand(1, len(areas), -1)
    mask = areas.clamp(min=1e-12).log()
    pooled = head.attention(probes, states[None], states[None], attn_mask=mask)[0][0]
    vectors = functional.normalize(pooled + head.mlp(head.layernorm(pooled)))
    return torch.cat([vectors * model.logit_scale.exp(), model.logit_bias.expand(len(areas), 1)], 1)


def load(settings: RegionSettings) -> OpenVocabDetector:
    device = choose_device(settings.device)
    return OpenVocabDetector(load_models(settings), settings, device)
