"""The `open-vocab` detector: regions whose features can be compared with any word.

Region 0 is the whole image. The others are OWL-ViT's boxes or, without it, the cells of a grid.
SigLIP describes each by pooling the patches inside it. text_encoder.py explains a feature's parts.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_convert

from vqa_prep.core.boxes import grid_boxes
from vqa_prep.core.devices import choose_device
from vqa_prep.core.records import ImageInput, Regions
from vqa_prep.regions.backends.encoders import Tower, in_pixels
from vqa_prep.regions.backends.selection import overlaps
from vqa_prep.regions.backends.text_encoder import ImageTextModel, load_models
from vqa_prep.regions.runtime import devices
from vqa_prep.regions.runtime.agreement import Detection, Verdict, judge_features
from vqa_prep.regions.runtime.compute_paths import REFERENCE, ComputePath
from vqa_prep.regions.runtime.neural import NeuralDetector
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.regions.weights.pretrained import loading

Prepared = tuple[int, int, dict[str, Tensor]]  # width, height, and the image for each model
BOXES, CELLS = 35, 7
NMS_IOU = 0.6
_NO_BOX = -1  # pads an image's rows; it indexes the last box, whose values are then dropped
# The words against which boxes are ranked, since OWL-ViT can score a box only against words. The
# list is fixed, so that boxes do not depend on the questions. It is broad, so that most objects
# resemble something in it.
THINGS = """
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
    """Finds boxes with OWL-ViT, and describes each with SigLIP, OWL-ViT or both."""

    packages = ("transformers",)

    def __init__(
        self, models: dict[str, ImageTextModel], settings: RegionSettings, device: torch.device
    ) -> None:
        super().__init__(settings, device, 2 if device.type == "cpu" else 16)
        self.models = {kind: each.model for kind, each in models.items()}
        if "owlvit" in models:
            with self._without_autocast():
                self.things = models["owlvit"].encode(THINGS.split()).to(device)
            # In transformers 4 this is a plain attribute, which moving the model leaves behind.
            self.models["owlvit"].box_bias = self.models["owlvit"].box_bias.to(device)
        self.towers = {}
        for kind, each in models.items():
            each.towers.text_model = None  # it would only take up the GPU's memory
            with loading(str(each.folder)):
                self.towers[kind] = Tower(each.towers.vision_model, each.folder)
            each.model.to(device)
            self.towers[kind].place(device, settings.precision)
        self.whole_image = torch.tensor([[0.0, 0, 1, 1]], device=device)
        self.cells = torch.from_numpy(grid_boxes(1, 1, CELLS, CELLS)).to(device)
        if "siglip" in models:
            self.patches = torch.from_numpy(self.towers["siglip"].cell_boxes()).to(device)
        self.start(lambda path: path)

    def prepare(self, image: ImageInput, pixels: np.ndarray, settings: RegionSettings) -> Prepared:
        resized = {kind: tower.prepare(pixels) for kind, tower in self.towers.items()}
        return pixels.shape[1], pixels.shape[0], resized

    def detect(
        self, path: ComputePath, group: list[Prepared], settings: RegionSettings
    ) -> list[Detection]:
        boxes, features, kept = self._describe(self._states(path, group))
        values = devices.features_to_host(features, settings.dtype)
        fractions, kept_rows = boxes.cpu().numpy(), kept.cpu().numpy()
        detections = []
        for number, (width, height, _) in enumerate(group):
            count = 1 + np.count_nonzero(kept_rows[number] != _NO_BOX)
            corners = in_pixels(fractions[number, :count], width, height)
            regions = Regions(width, height, corners, values[number, :count])
            detections.append(Detection(regions, kept_rows[number, : count - 1]))
        return detections

    def judge_features(self, image: Prepared, found: Detection) -> Verdict:
        def expected() -> np.ndarray:
            kept = devices.to_device(found.kept, self.device)[None]
            return self._describe(self._states(REFERENCE, [image]), kept)[1][0].cpu().numpy()

        return judge_features(found.regions.features, self.within_memory(expected))

    def _states(self, path: ComputePath, group: list[Prepared]) -> dict[str, Tensor]:
        """Return each image tower's last hidden state [B, tokens, D]."""
        states = {
            kind: tower.states(path, [resized[kind] for *_, resized in group])
            for kind, tower in self.towers.items()
        }
        for each in states.values():
            devices.require_finite(each)
        return states

    def _describe(
        self, states: dict[str, Tensor], kept: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Run the heads on a whole group, without waiting for the device.

        Return the regions' boxes [B, 1 + K, 4] as fractions, their features [B, 1 + K, D], and
        which of the candidate boxes were `kept` [B, K]. An image with fewer ends in _NO_BOX.
        """
        images, parts = len(next(iter(states.values()))), []
        if "owlvit" in states:
            boxes, features = _every_box(self.models["owlvit"], states["owlvit"])
            likeness = (features @ self.things.T).logsumexp(2)
            kept = best_distinct(boxes, likeness) if kept is None else kept
            chosen = torch.arange(images, device=self.device)[:, None], kept
            shares = likeness[chosen].masked_fill(kept == _NO_BOX, -torch.inf).softmax(1)
            boxes, features = boxes[chosen], features[chosen]
            parts.append(torch.cat([shares[:, None] @ features, features], 1))
        else:
            boxes = self.cells.expand(images, -1, -1)
            kept = torch.arange(len(self.cells), device=self.device).expand(images, -1)
        boxes = torch.cat([self.whole_image.expand(images, -1, -1), boxes], 1)
        if "siglip" in states:
            areas = _overlap_areas(self.patches, boxes)
            parts.insert(0, _pool(self.models["siglip"], states["siglip"], areas))
        return boxes, torch.cat(parts, 2), kept


def _every_box(model: Any, states: Tensor) -> tuple[Tensor, Tensor]:
    """Return the box and the feature that OWL-ViT predicts for each patch.

    The feature includes the scale and shift that OWL-ViT applies to that patch's logits.
    """
    states = model.owlvit.vision_model.post_layernorm(states)
    patches, head = model.layer_norm(states[:, 1:] * states[:, :1]), model.class_head
    centred = (model.box_head(patches) + model.box_bias).sigmoid()
    embedded = functional.normalize(head.dense0(patches), dim=2)
    features = torch.cat([embedded, head.logit_shift(patches)], 2)
    scale = functional.elu(head.logit_scale(patches)) + 1
    return box_convert(centred, "cxcywh", "xyxy").clamp(0, 1), features * scale


def best_distinct(boxes: Tensor, scores: Tensor) -> Tensor:
    """Return the rows [B, BOXES] that greedy NMS keeps of boxes [B, N, 4], best first.

    torchvision's NMS would wait for the device once for each image.
    """
    suppresses = overlaps(boxes, offset=0) > NMS_IOU
    suppresses |= torch.eye(boxes.shape[1], dtype=torch.bool, device=boxes.device)
    image, steps = torch.arange(len(boxes), device=boxes.device), []
    for _ in range(BOXES):
        steps.append(scores.max(dim=1))
        scores = scores.masked_fill(suppresses[image, steps[-1].indices], -torch.inf)
    best, rows = (torch.stack(each, 1) for each in zip(*steps, strict=True))
    return rows.masked_fill(best == -torch.inf, _NO_BOX)


def _overlap_areas(cells: Tensor, boxes: Tensor) -> Tensor:
    """Return the area [B, K, N] that each of boxes [B, K, 4] shares with each of cells [N, 4]."""
    low = torch.maximum(boxes[..., None, :2], cells[:, :2])
    return (torch.minimum(boxes[..., None, 2:], cells[:, 2:]) - low).clamp(min=0).prod(-1)


def _pool(model: Any, states: Tensor, areas: Tensor) -> Tensor:
    """Apply SigLIP's own pooling, with each patch weighted by its area in the region.

    For the whole image the weights are equal, which gives SigLIP's own image vector.
    """
    head, regions = model.vision_model.head, areas.shape[:2]
    mask = areas.clamp(min=1e-12).log().repeat_interleave(head.attention.num_heads, dim=0)
    pooled, _ = head.attention(head.probe.expand(*regions, -1), states, states, attn_mask=mask)
    vectors = functional.normalize(pooled + head.mlp(head.layernorm(pooled)), dim=2)
    return torch.cat([vectors * model.logit_scale.exp(), model.logit_bias.expand(*regions, 1)], 2)


def load(settings: RegionSettings) -> OpenVocabDetector:
    device = choose_device(settings.device)
    return OpenVocabDetector(load_models(settings), settings, device)
