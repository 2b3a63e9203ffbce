"""The `butd` detector: images in, the chosen boxes with their features and labels out."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from vqa_prep.core.devices import choose_device
from vqa_prep.core.errors import BadRecord
from vqa_prep.core.records import ImageInput, Regions
from vqa_prep.images.decode import decode_image
from vqa_prep.regions.backends.butd import memory, proposals
from vqa_prep.regions.backends.butd.architecture import GRID_BLOCK
from vqa_prep.regions.backends.butd.cat_check import require_cat
from vqa_prep.regions.backends.butd.network import Network, Scan
from vqa_prep.regions.backends.butd.resize import SHORT_SIDE, network_input
from vqa_prep.regions.backends.butd.weights import Weights, load_weights
from vqa_prep.regions.backends.selection import select_boxes, surviving_confidences
from vqa_prep.regions.given import read_given_boxes
from vqa_prep.regions.labels import BUTD_OBJECTS, read_labels
from vqa_prep.regions.runtime import agreement, devices
from vqa_prep.regions.runtime.agreement import Detection, Verdict
from vqa_prep.regions.runtime.compute_paths import FUSED, PLAIN_MIXED, REFERENCE
from vqa_prep.regions.runtime.neural import NeuralDetector
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.regions.weights.weights import are_default, weight_files
from vqa_prep.store.label_names import butd_names

# The settings for checks on the package's cat photograph, which must not depend on the user's size
# or boxes.
TRIAL_SETTINGS = RegionSettings(dtype="float32")


@dataclass
class Prepared:
    """A decoded image, resized for the network."""

    width: int
    height: int
    pixels: Tensor  # resized, [H, W, 3]
    scale: float
    given: np.ndarray | None  # the user's own boxes


@dataclass
class Proposals:
    """An image's proposals, best first."""

    boxes: np.ndarray  # [R, 4] in the image's pixels
    scores: np.ndarray  # [R]


def batch_sizes(device: torch.device, side: int) -> tuple[int, int]:
    """Return two batch sizes: images for the backbone, and 7x7 grids (four to a RoI) for res5."""
    if device.type == "cpu":  # one image keeps a CPU busy, and this chunk keeps it under 2 GB
        return 1, 400
    gigabytes = torch.cuda.get_device_properties(device).total_memory / 1e9
    images = next((count for count in (16, 8, 4) if gigabytes >= 2.5 * count), 2)
    return max(images * SHORT_SIDE**2 // max(side, SHORT_SIDE) ** 2, 1), 512 * images


class ButdDetector(NeuralDetector[Prepared, Network]):
    """Anderson's bottom-up Faster R-CNN."""

    packages = ("torchvision",)
    fast_paths = (FUSED, PLAIN_MIXED)
    batch_sizes = ("group_size", "chunk_size")

    def __init__(self, weights: Weights, settings: RegionSettings, device: torch.device) -> None:
        group_size, self.chunk_size = batch_sizes(device, settings.side)
        super().__init__(settings, device, group_size)
        self.trial_settings = TRIAL_SETTINGS
        self.object_names, attribute_names = read_labels(settings)
        # The shipped names are no part of a folder's identity: the weights decide them.
        if not settings.labels and len(weights.layers["classes"].bias) == 1 + BUTD_OBJECTS:
            self.object_names, attribute_names = butd_names()
        self.attribute_names = attribute_names if "attributes" in weights.layers else None
        self.given = read_given_boxes(settings.given_boxes) if settings.given_boxes else None
        # For benchmarks: a count of the boxes scored, and a hook round each named step.
        self.proposals_scored = 0
        self.step: Callable[[str], AbstractContextManager[Any]] = nullcontext
        memory.limit_kernel_caches()
        self.start(partial(Network, weights, device, self.streams))

    def ran(self) -> dict[str, Any]:
        ran = super().ran() | {"opencv": cv2.__version__}
        if ran["kernels"] == "triton":
            import triton

            ran["triton"] = triton.__version__
        return ran

    def propose(self, image: ImageInput) -> Proposals:
        """Return the boxes that `extract` would choose among."""
        devices.use_exact_arithmetic()
        prepared = self.prepare(image, decode_image(image.read()), self.settings)

        def run(network: Network) -> Proposals:
            limit = self.settings.proposals or proposals.AFTER_NMS
            scan = network.scan([prepared.pixels])
            ((rois, logits),) = network.propose(scan, [prepared.scale], limit)
            return Proposals((rois / prepared.scale).cpu().numpy(), logits.sigmoid().cpu().numpy())

        try:
            return self.within_memory(partial(run, self.networks[self.paths[0]]))
        except devices.NotFinite:
            return self.within_memory(partial(run, self.networks[REFERENCE]))

    def prepare(self, image: ImageInput, pixels: np.ndarray, settings: RegionSettings) -> Prepared:
        height, width = pixels.shape[:2]
        given = self.given.of(image, width, height) if self.given and settings.given_boxes else None
        resized, scale = network_input(pixels, settings.side)
        tensor = devices.staged(torch.from_numpy(resized), self.device)
        return Prepared(width, height, tensor, scale, given)

    def use_less_memory(self) -> bool:
        could_shrink = self.chunk_size > GRID_BLOCK
        self.chunk_size = max(self.chunk_size // 2, GRID_BLOCK)
        return super().use_less_memory() or could_shrink

    def judge_photograph(self, image: Prepared, found: Detection, expected: Detection) -> Verdict:
        return agreement.judge_rows(found.regions, expected)

    def judge_features(self, image: Prepared, found: Detection) -> Verdict:
        # Boxes are not compared: on a flat image, near-ties choose them.
        def reference_features() -> np.ndarray:
            network = self.networks[REFERENCE]
            scan = network.scan([image.pixels])
            grids = network.locate(scan, [devices.to_device(found.kept, self.device)])
            return network.describe(scan, grids, self.chunk_size).mean(dim=1).cpu().numpy()

        expected = self.within_memory(reference_features)
        return agreement.judge_each_feature(found.regions.features, expected)

    def detect(
        self, network: Network, group: list[Prepared], settings: RegionSettings
    ) -> list[Detection | BadRecord]:
        if self.device.type == "cpu":
            memory.return_freed_memory()
        with self.step("backbone"):
            scan = network.scan([image.pixels for image in group])
        with self.step("proposals"):
            rois, boxes = self._find_boxes(network, scan, group, settings)
        self.proposals_scored += sum(map(len, rois))
        if not any(map(len, rois)):
            return [_no_proposals(image) for image in group]
        with self.step("res5"):
            grids = network.locate(scan, rois)
            if settings.cascade:
                best, features = self._cascade(network, scan, grids, boxes, settings.cascade)
                rois, boxes = _take(rois, best), _take(boxes, best)
            else:
                features = network.describe(scan, grids, self.chunk_size).mean(dim=1)
        with self.step("selection"):
            return _choose(network, group, rois, boxes, features, settings)

    def _find_boxes(
        self, network: Network, scan: Scan, group: list[Prepared], settings: RegionSettings
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return each image's boxes twice: in resized pixels (RoIs), and in its own."""
        scales = [image.scale for image in group]
        if settings.given_boxes:
            boxes = [devices.to_device(image.given, self.device) for image in group]
            sizes = devices.to_device(scan.sizes, self.device)
            rois = [
                proposals.clip_boxes(each * scale, size)
                for each, scale, size in zip(boxes, scales, sizes, strict=True)
            ]
            return rois, boxes
        limit = settings.proposals or proposals.AFTER_NMS
        rois = [each for each, _ in network.propose(scan, scales, limit)]
        return rois, [each / scale for each, scale in zip(rois, scales, strict=True)]

    def _cascade(
        self, network: Network, scan: Scan, grids: Tensor, boxes: list[Tensor], count: int
    ) -> tuple[list[Tensor], Tensor]:
        """Return the rows of each image's `count` most promising RoIs, and their full features.

        To save work, every RoI is first scored from only one of its four 7x7 grids.
        """
        first = network.describe(scan, grids[:, :1], self.chunk_size)
        scores = network.classify(first[:, 0])[:, 1:].split([len(each) for each in boxes])
        best = [
            confidence.argsort(descending=True, stable=True)[:count].sort().values
            for confidence in surviving_confidences(boxes, list(scores), count)
        ]
        rows = _joined_rows(best, boxes)
        rest = network.describe(scan, grids[rows, 1:], self.chunk_size)
        return best, torch.cat([first[rows], rest], dim=1).mean(dim=1)


def _choose(
    network: Network,
    group: list[Prepared],
    rois: list[Tensor],
    boxes: list[Tensor],
    features: Tensor,
    settings: RegionSettings,
) -> list[Detection | BadRecord]:
    """Select each image's boxes, label them, and bring them to the host."""
    probabilities = network.classify(features)
    if settings.given_boxes:
        kept = [torch.arange(len(each), device=features.device) for each in boxes]
    else:
        scores = probabilities[:, 1:].split([len(each) for each in boxes])
        kept = select_boxes(boxes, list(scores), *settings.box_range)
    rows = _joined_rows(kept, boxes)
    features, margins = features[rows], {}
    fields = {"boxes": torch.cat(boxes)[rows]}
    for label, shares in network.label(features, probabilities[rows]).items():
        fields[f"{label}_scores"], fields[f"{label}_ids"] = shares.max(dim=1)
        margins[label] = -shares.topk(2).values.diff()[:, 0].cpu().numpy()
    arrays = {name: values.cpu().numpy() for name, values in fields.items()}
    arrays["features"] = devices.features_to_host(features, settings.dtype)
    kept_rois = torch.cat(rois)[rows].cpu().numpy()

    def detection(image: Prepared, own: slice) -> Detection:
        regions = Regions(image.width, image.height, **{k: v[own] for k, v in arrays.items()})
        return Detection(regions, kept_rois[own], {k: v[own] for k, v in margins.items()})

    ends = np.cumsum([len(keep) for keep in kept])
    return [
        detection(image, slice(end - len(keep), end)) if len(keep) else _no_proposals(image)
        for image, keep, end in zip(group, kept, ends, strict=True)
    ]


def _take(boxes: list[Tensor], kept: list[Tensor]) -> list[Tensor]:
    return [each[keep] for each, keep in zip(boxes, kept, strict=True)]


def _joined_rows(kept: list[Tensor], boxes: list[Tensor]) -> Tensor:
    """Turn indexes into each image's boxes into indexes into all images' boxes, concatenated."""
    starts = np.cumsum([0, *map(len, boxes)]).tolist()
    return torch.cat([keep + start for keep, start in zip(kept, starts, strict=False)])


def _no_proposals(image: Prepared) -> BadRecord:
    return BadRecord(
        f"the {image.width}x{image.height} image has no proposal of at least "
        f"{proposals.MIN_SIDE} pixels a side; enlarge it, or use --given-boxes or --detector grid"
    )


def load(settings: RegionSettings) -> ButdDetector:
    device = choose_device(settings.device)
    checkpoint = weight_files(settings)[0]
    detector = ButdDetector(load_weights(checkpoint), settings, device)
    if are_default(settings):
        require_cat(detector, checkpoint)
    return detector
