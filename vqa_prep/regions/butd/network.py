"""The network's steps, each over a group of images: scan, propose, describe, classify, label."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from vqa_prep.regions.butd import proposals
from vqa_prep.regions.butd.backbone import Backbone
from vqa_prep.regions.butd.chunks import ChunkedRes5
from vqa_prep.regions.butd.conv import as_rows
from vqa_prep.regions.butd.graphs import GraphCache
from vqa_prep.regions.butd.pooling import roi_grids
from vqa_prep.regions.butd.res5 import DenseRes5, WinogradRes5
from vqa_prep.regions.butd.weights import Weights

# In grids, four to a RoI. Larger chunks share more windows; these keep a CPU worker under 2 GB,
# and a GPU's float32 chunk under 3 GB.
CHUNK_SIZES = {"cpu": 600, "cuda": 2048}
_HEADS = ("classes", "embedding", "attribute_hidden", "attributes")


@dataclass
class Scan:
    """What the backbone makes of one image."""

    res4: Tensor  # [1, 1024, rows, columns]
    candidates: Tensor  # [at most 6000, 4] in resized pixels, best first
    logits: Tensor  # of the candidates
    finite: Tensor  # false after an overflow


class Network:
    """With a half `dtype`, it keeps float32 weights too, for whatever overflows."""

    def __init__(self, weights: Weights, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.halved = device, dtype != torch.float32
        self.anchor_sizes = proposals.anchor_sizes().to(device)
        self.backbone = Backbone(weights, device, torch.float32)
        usual = Backbone(weights, device, dtype) if self.halved else self.backbone
        self._usual_scan = GraphCache(partial(self._scan, usual))
        self.overflows = 0
        on_cpu = device.type == "cpu"
        self.res5 = ChunkedRes5(
            WinogradRes5(weights) if on_cpu else DenseRes5(weights, device, torch.float32),
            DenseRes5(weights, device, dtype) if self.halved else None,
            CHUNK_SIZES[device.type],
        )
        self.heads = {n: [part.to(device) for part in weights[n]] for n in _HEADS if n in weights}

    def scan(self, images: list[Tensor], scales: list[float]) -> list[Scan]:
        """Run the backbone on resized images [H, W, 3]. The device gets all before any wait."""
        inputs = [
            (
                image.to(self.device, non_blocking=True),
                torch.full((), proposals.MIN_SIDE * scale, device=self.device),
            )
            for image, scale in zip(images, scales, strict=True)
        ]
        scans = [Scan(*self._usual_scan(*each)) for each in inputs]
        if self.halved:
            for index, finite in enumerate(torch.stack([scan.finite for scan in scans]).tolist()):
                if not finite:
                    scans[index] = Scan(*self._scan(self.backbone, *inputs[index]))
                    self.overflows += 1
        return scans

    def _scan(self, backbone: Backbone, image: Tensor, min_side: Tensor) -> tuple[Tensor, ...]:
        res4 = backbone.res4(image)
        outputs = backbone.rpn(res4)
        boxes = proposals.decode_boxes(outputs[..., 1:], self.anchor_sizes)
        boxes = proposals.clip_boxes(boxes, width=image.shape[1], height=image.shape[0])
        best = proposals.best_candidates(boxes, outputs[..., 0].flatten(), min_side)
        return res4, *best, outputs.isfinite().all() & res4.isfinite().all()

    def propose(self, scan: Scan, limit: int) -> tuple[Tensor, Tensor]:
        """Return an image's RoIs [R, 4] in resized pixels, best first, and their scores."""
        keep = proposals.suppress(scan.candidates, scan.logits, limit)
        return scan.candidates[keep], scan.logits[keep].sigmoid()

    def locate(self, scans: list[Scan], rois: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return what `res5` takes: all the images' cells, and all their RoIs' grids [R, 4, 49]."""
        maps = []
        first_cell = 0
        for scan, each in zip(scans, rois, strict=True):
            rows, columns = scan.res4.shape[2:]
            maps.append(torch.tensor([first_cell, rows, columns]).expand(len(each), 3))
            first_cell += rows * columns
        cells = torch.cat([as_rows(scan.res4) for scan in scans])
        return cells, roi_grids(torch.cat(rois), torch.cat(maps).to(self.device))

    def classify(self, features: Tensor) -> Tensor:
        """Return probabilities [R, 1601], background first."""
        return functional.linear(features, *self.heads["classes"]).softmax(dim=1)

    def label(self, features: Tensor, probabilities: Tensor) -> dict[str, Tensor]:
        """Return the label fields of `Regions`. Scores are shares of the full softmax."""
        scores, ids = probabilities[:, 1:].max(dim=1)
        labels = {"object_ids": ids, "object_scores": scores}
        if "attributes" in self.heads:
            embedded = self.heads["embedding"][0][probabilities.argmax(dim=1)]  # or background's
            joined = torch.cat([features, embedded], dim=1)
            hidden = functional.linear(joined, *self.heads["attribute_hidden"]).relu_()
            attributes = functional.linear(hidden, *self.heads["attributes"]).softmax(dim=1)
            labels["attribute_scores"], labels["attribute_ids"] = attributes[:, 1:].max(dim=1)
        return labels
