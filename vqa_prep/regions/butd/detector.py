"""The `butd` detector: images in, the chosen boxes with their features and labels out."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from vqa_prep.core.decode import decode_image
from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.records import ImageInput, Regions
from vqa_prep.regions import devices
from vqa_prep.regions.butd import memory, proposals
from vqa_prep.regions.butd.network import Network
from vqa_prep.regions.butd.resize import network_input
from vqa_prep.regions.butd.weights import Weights, load_weights
from vqa_prep.regions.feed import extract_in_groups
from vqa_prep.regions.given import read_given_boxes
from vqa_prep.regions.labels import read_labels
from vqa_prep.regions.selection import select_boxes, surviving_confidences
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.regions.weights import weight_files

# Images that share res5's chunks. One image alone keeps a CPU busy.
GROUP_SIZES = {"cpu": 1, "cuda": 12}


@dataclass
class Prepared:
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


class ButdDetector:
    def __init__(self, weights: Weights, settings: RegionSettings, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.object_names, attribute_names = read_labels(settings)
        self.attribute_names = attribute_names if "attributes" in weights else None
        self.given = read_given_boxes(settings.given_boxes) if settings.given_boxes else None
        memory.limit_kernel_caches()
        self.network = Network(weights, device, getattr(torch, settings.arithmetic))
        self.group_size = GROUP_SIZES[device.type]
        self.proposal_limit = settings.proposals or proposals.AFTER_NMS
        # For benchmarks: a count of the boxes scored, and a hook round each named step.
        self.proposals_scored = 0
        self.step: Callable[[str], AbstractContextManager[Any]] = nullcontext

    def extract(self, images: Iterable[ImageInput]) -> Iterator[Regions | BadRecord]:
        threads = devices.decode_threads(self.device)
        return extract_in_groups(images, self.prepare, self._compute, self.group_size, threads)

    def ran(self) -> dict[str, Any]:
        ran = devices.describe_run(self.settings, self.device, "torchvision")
        if self.network.overflows or self.network.res5.overflows:
            ran["overflows_redone_in"] = "float32"
        return ran | {"opencv": cv2.__version__}

    @torch.inference_mode()
    def propose(self, image: ImageInput) -> Proposals:
        """Return the boxes that `extract` would choose among."""
        prepared = self.prepare(image, decode_image(image.read()))
        (scan,) = self.network.scan([prepared.pixels], [prepared.scale])
        rois, scores = self.network.propose(scan, self.proposal_limit)
        return Proposals((rois / prepared.scale).cpu().numpy(), scores.cpu().numpy())

    def prepare(self, image: ImageInput, pixels: np.ndarray) -> Prepared:
        height, width = pixels.shape[:2]
        given = self.given.of(image, width, height) if self.given else None
        resized, scale = network_input(pixels, self.settings.side)
        tensor = devices.staged(torch.from_numpy(resized), self.device)
        return Prepared(width, height, tensor, scale, given)

    @torch.inference_mode()
    def _compute(self, group: list[Prepared]) -> list[Regions | BadRecord]:
        if self.device.type == "cpu":
            memory.return_freed_memory()
        try:
            return self._detect(group)
        except torch.OutOfMemoryError:
            if len(group) == 1:
                raise VqaPrepError(
                    "The GPU has no memory left for even one image. "
                    "Stop other programs that use it, or run one worker a GPU."
                ) from None
        # Outside the handler, whose traceback still holds the failed attempt's tensors.
        half = self.group_size = len(group) // 2
        return self._compute(group[:half]) + self._compute(group[half:])

    def _detect(self, group: list[Prepared]) -> list[Regions | BadRecord]:
        network = self.network
        with self.step("backbone"):
            scans = network.scan([image.pixels for image in group], [x.scale for x in group])
        with self.step("proposals"):
            if self.given:
                boxes = [torch.tensor(image.given, device=self.device) for image in group]
                rois = [
                    proposals.clip_boxes(each * image.scale, *image.pixels.shape[1::-1])
                    for each, image in zip(boxes, group, strict=True)
                ]
            else:
                rois = [network.propose(scan, self.proposal_limit)[0] for scan in scans]
                boxes = [each / image.scale for each, image in zip(rois, group, strict=True)]
        self.proposals_scored += sum(map(len, rois))
        if not any(map(len, rois)):
            return [_no_proposals(image) for image in group]
        with self.step("res5"):
            cells, grids = network.locate(scans, rois)
            if self.settings.cascade:
                boxes, features = self._cascade(cells, grids, boxes, self.settings.cascade)
            else:
                features = network.res5(cells, grids).mean(dim=1)
        with self.step("selection"):
            return self._choose(group, boxes, features)

    def _cascade(
        self, cells: Tensor, grids: Tensor, boxes: list[Tensor], count: int
    ) -> tuple[list[Tensor], Tensor]:
        """Score every RoI on one of its four grids, and finish each image's best `count`."""
        first = self.network.res5(cells, grids[:, :1])
        scores = self.network.classify(first[:, 0])[:, 1:].split([len(each) for each in boxes])
        best = [
            confidence.argsort(descending=True, stable=True)[:count].sort().values
            for confidence in surviving_confidences(boxes, list(scores), count)
        ]
        rows = _joined_rows(best, boxes)
        features = torch.cat([first[rows], self.network.res5(cells, grids[rows, 1:])], dim=1)
        return [each[keep] for each, keep in zip(boxes, best, strict=True)], features.mean(dim=1)

    def _choose(
        self, group: list[Prepared], boxes: list[Tensor], features: Tensor
    ) -> list[Regions | BadRecord]:
        probabilities = self.network.classify(features)
        if self.given:
            kept = [torch.arange(len(each), device=self.device) for each in boxes]
        else:
            scores = probabilities[:, 1:].split([len(each) for each in boxes])
            kept = select_boxes(boxes, list(scores), *self.settings.box_range)
        rows = _joined_rows(kept, boxes)
        fields = {"boxes": torch.cat(boxes)[rows], "features": features[rows]}
        fields |= self.network.label(fields["features"], probabilities[rows])
        ends = np.cumsum([len(keep) for keep in kept])[:-1]
        parts = {name: np.split(values.cpu().numpy(), ends) for name, values in fields.items()}
        return [
            Regions(image.width, image.height, **{name: parts[name][index] for name in parts})
            if len(kept[index])
            else _no_proposals(image)
            for index, image in enumerate(group)
        ]


def _joined_rows(kept: list[Tensor], boxes: list[Tensor]) -> Tensor:
    """Turn rows of each image's boxes into rows of all the boxes, end to end."""
    starts = np.cumsum([0, *map(len, boxes)]).tolist()
    return torch.cat([keep + start for keep, start in zip(kept, starts, strict=False)])


def _no_proposals(image: Prepared) -> BadRecord:
    return BadRecord(
        f"the {image.width}x{image.height} image has no proposal of at least "
        f"{proposals.MIN_SIDE} pixels a side; enlarge it, or use --given-boxes or --detector grid"
    )


def load(settings: RegionSettings) -> ButdDetector:
    device = devices.choose_device(settings.device)
    return ButdDetector(load_weights(weight_files(settings)[0]), settings, device)
