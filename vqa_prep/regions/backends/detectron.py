"""The `detectron2` detector: any Faster R-CNN of detectron2, with a C4 or an FPN head.

Resizing and the network are detectron2's. Boxes are chosen as butd chooses them, and are not
regressed, so each feature was pooled from exactly the box stored beside it.
"""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vqa_prep.core.devices import choose_device
from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.records import ImageInput, Regions
from vqa_prep.regions.backends.selection import select_boxes
from vqa_prep.regions.given import read_given_boxes
from vqa_prep.regions.labels import OBJECTS, read_labels
from vqa_prep.regions.runtime import devices
from vqa_prep.regions.runtime.agreement import Detection
from vqa_prep.regions.runtime.autocast import autocast
from vqa_prep.regions.runtime.compute_paths import REFERENCE, ComputePath
from vqa_prep.regions.runtime.neural import NeuralDetector
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.regions.weights.checkpoints import describe_misfit, read_tensors
from vqa_prep.regions.weights.detectron_config import read_config
from vqa_prep.regions.weights.weights import weight_files

# detectron2 0.6 uses corners of torch and setuptools that have since been deprecated.
warnings.filterwarnings("ignore", message=r"torch\.meshgrid|pkg_resources|`torch\.jit")

from detectron2.config import CfgNode, get_cfg  # noqa: E402
from detectron2.data import MetadataCatalog  # noqa: E402
from detectron2.data.detection_utils import convert_PIL_to_numpy  # noqa: E402
from detectron2.modeling import build_model  # noqa: E402
from detectron2.structures import Boxes  # noqa: E402

HEADS = ("Res5ROIHeads", "StandardROIHeads")
ROI_BATCH = 128  # bounds the memory of a C4 head
# Parts of a checkpoint that boxes and their features do not depend on.
_UNUSED = ("mask_head.", "keypoint_head.", "cell_anchors", "pixel_mean", "pixel_std", "_tracked")


@dataclass
class Prepared:
    """An image that is ready for the network, with its original size and any given boxes."""

    width: int
    height: int
    pixels: Tensor  # resized, [3, H, W], in the config's colour format
    given: np.ndarray | None


class DetectronDetector(NeuralDetector[Prepared, ComputePath]):
    """Runs a detectron2 R-CNN on one image at a time."""

    packages = ("detectron2",)
    fast_paths = ()  # `auto` is float32

    def __init__(
        self, model: Any, config: CfgNode, settings: RegionSettings, device: torch.device
    ) -> None:
        super().__init__(settings, device, devices.decode_threads(device))
        self.model, self.config = model, config
        self.object_names = _object_names(config, settings)
        self.given = read_given_boxes(settings.given_boxes) if settings.given_boxes else None
        self.start(lambda path: path)

    def prepare(self, image: ImageInput, pixels: np.ndarray, settings: RegionSettings) -> Prepared:
        height, width = pixels.shape[:2]
        short, long = self.config.INPUT.MIN_SIZE_TEST, self.config.INPUT.MAX_SIZE_TEST
        if self.settings.size:
            short, long = self.settings.size, long * self.settings.size / (short or long)
        scale = min(short / min(width, height), long / max(width, height)) if short else 1
        size = max(1, int(width * scale + 0.5)), max(1, int(height * scale + 0.5))
        resized = Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR)
        planes = convert_PIL_to_numpy(resized, self.config.INPUT.FORMAT).transpose(2, 0, 1)
        tensor = devices.staged(torch.from_numpy(planes.astype(np.float32, order="C")), self.device)
        given = self.given.of(image, width, height) if self.given else None
        return Prepared(width, height, tensor, given)

    def detect(
        self, path: ComputePath, group: list[Prepared], settings: RegionSettings
    ) -> list[Detection | BadRecord]:
        return [self._detect(path, image, settings.dtype) for image in group]

    def _detect(self, path: ComputePath, image: Prepared, dtype: str) -> Detection | BadRecord:
        batch = self.model.preprocess_image([{"image": image.pixels}])
        limits = torch.tensor([image.width, image.height] * 2, device=self.device)
        scales = torch.tensor(image.pixels.shape[:0:-1] * 2, device=self.device) / limits
        given = None if image.given is None else torch.tensor(image.given, device=self.device)

        with autocast(REFERENCE if path.precision == "mixed" else path, self.device):
            maps = self.model.backbone(batch.tensor)
            if given is None:
                rois = self.model.proposal_generator(batch, maps)[0][0].proposal_boxes.tensor
            else:
                rois = given * scales
        if not len(rois):
            for each in maps.values():  # detectron2 drops proposals that are NaN
                devices.require_finite(each)
            return BadRecord(
                f"the detector proposes no box in the {image.width}x{image.height} image"
            )
        with autocast(path, self.device):
            features = torch.cat([self._pool(maps, part) for part in rois.split(ROI_BATCH)])
        rois, features = rois.float(), features.float()
        devices.require_finite(features)
        predictor = self.model.roi_heads.box_predictor
        scores = predictor.cls_score(features).softmax(dim=1)[:, :-1]  # background is last
        boxes = torch.minimum(rois / scales, limits) if given is None else given
        if given is None:
            (keep,) = select_boxes([boxes], [scores], *self.settings.box_range, offset=0)
            boxes, features, scores = boxes[keep], features[keep], scores[keep]
        best, ids = scores.max(dim=1)
        regions = Regions(
            image.width,
            image.height,
            boxes.cpu().numpy(),
            devices.features_to_host(features, dtype),
            object_ids=ids.cpu().numpy(),
            object_scores=best.cpu().numpy(),
        )
        return Detection(regions)

    def _pool(self, maps: dict[str, Tensor], rois: Tensor) -> Tensor:
        """Return each RoI's feature, which is the input of the model's classifier."""
        heads = self.model.roi_heads
        inputs = [maps[name] for name in self.config.MODEL.ROI_HEADS.IN_FEATURES], [Boxes(rois)]
        if hasattr(heads, "res5"):
            return heads.res5(heads.pooler(*inputs)).mean(dim=(2, 3), dtype=torch.float32)
        return heads.box_head(heads.box_pooler(*inputs)).flatten(1)


def load(settings: RegionSettings) -> DetectronDetector:
    device = choose_device(settings.device)
    config = get_cfg()
    try:
        config.merge_from_other_cfg(CfgNode(read_config(str(settings.config))))
        _require_faster_rcnn(config)
        config.MODEL.DEVICE = str(device)
        config.MODEL.MASK_ON = config.MODEL.KEYPOINT_ON = False
        if settings.proposals:
            config.MODEL.RPN.POST_NMS_TOPK_TEST = settings.proposals
        model = build_model(config).eval()
    except (KeyError, ValueError, AssertionError) as error:
        raise VqaPrepError(f"{settings.config} cannot be used: {error}") from None
    _load_strictly(model, weight_files(settings)[0], str(settings.config))
    return DetectronDetector(model, config, settings, device)


def _require_faster_rcnn(config: CfgNode) -> None:
    model = config.MODEL
    found = model.META_ARCHITECTURE, model.PROPOSAL_GENERATOR.NAME, model.ROI_HEADS.NAME
    if found[:2] != ("GeneralizedRCNN", "RPN") or found[2] not in HEADS:
        raise ValueError(
            f"it describes {', '.join(found)}. Give a Faster or Mask R-CNN config: "
            f"GeneralizedRCNN, RPN, and {' or '.join(HEADS)}."
        )


def _load_strictly(model: Any, path: Path, config_name: str) -> None:
    """Copy a checkpoint into the model, or raise if any tensor does not fit.

    detectron2's own loader only logs a mismatch, and leaves those layers random.
    """
    state, expected = (
        {key: value for key, value in each.items() if not any(part in key for part in _UNUSED)}
        for each in (read_tensors(path), model.state_dict())
    )
    if misfit := describe_misfit(state, {key: tuple(t.shape) for key, t in expected.items()}):
        raise VqaPrepError(
            f"{path} does not fit {config_name}: {misfit}. "
            "Give the config that the checkpoint was trained with."
        )
    # Not load_state_dict: without torch's version metadata, it would treat norms as outdated.
    for key, tensor in expected.items():
        tensor.copy_(state[key])


def _object_names(config: CfgNode, settings: RegionSettings) -> list[str] | None:
    """Return the class names from `--labels`, or else those of the model's training set."""
    count = config.MODEL.ROI_HEADS.NUM_CLASSES
    names, _ = read_labels(settings)
    if names is not None and len(names) != count:
        raise VqaPrepError(
            f"{settings.labels}/{OBJECTS} has {len(names)} lines for the model's {count} classes."
        )
    if not names and config.DATASETS.TRAIN:
        names = MetadataCatalog.get(config.DATASETS.TRAIN[0]).get("thing_classes")
    return list(names) if names and len(names) == count else None
