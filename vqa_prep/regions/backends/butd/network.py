"""Run the network's steps on a batch of images: backbone, proposals, features and labels."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from vqa_prep.regions.backends.butd import architecture, proposals
from vqa_prep.regions.backends.butd.architecture import BACKBONE, RES5, Layers, Shape
from vqa_prep.regions.backends.butd.cpu_layers import CpuLayers
from vqa_prep.regions.backends.butd.pooling import roi_grids
from vqa_prep.regions.backends.butd.tables import first_rows
from vqa_prep.regions.backends.butd.torch_layers import TorchLayers
from vqa_prep.regions.backends.butd.weights import Weights
from vqa_prep.regions.runtime.compute_paths import FUSED, REFERENCE, ComputePath
from vqa_prep.regions.runtime.cuda_streams import Streams
from vqa_prep.regions.runtime.devices import require_finite, to_device

_HEADS = ("classes", "embedding", "attribute_hidden", "attributes")


@dataclass
class Scan:
    """The backbone's output for a group of images. Its rows are res4's cells, image after image."""

    cells: Tensor  # [N, 1024]
    outputs: Tensor  # [N, 12, 5]: each anchor's logit, dx, dy, dw and dh
    shapes: list[Shape]  # of each image's map
    sizes: list[Shape]  # of each resized image


def build_layers(
    weights: Weights, device: torch.device, path: ComputePath
) -> tuple[Layers[Any], Layers[Any]]:
    """Return two sets of layers: one for the backbone, and one for ResNet's last stage, res5.

    Rounding in the backbone moves RoIs by whole cells, and rounding in res5 does not. So the
    precision `mixed` keeps float32's accuracy in the backbone, and runs res5 in float16.
    """
    backbone, res5 = weights.starting_with(BACKBONE), weights.starting_with(RES5)
    if path == FUSED:
        from vqa_prep.regions.backends.butd.triton_layers import TritonLayers

        return TritonLayers(backbone, device, split=True), TritonLayers(res5, device, split=False)
    if (device.type, path) == ("cpu", REFERENCE):
        both = CpuLayers(backbone | res5)
        return both, both
    precisions = ("float32", "float16") if path.precision == "mixed" else (path.precision,) * 2
    first, second = (getattr(torch, name) for name in precisions)
    return TorchLayers(backbone, device, first), TorchLayers(res5, device, second)


class Network:
    """The detector's network on one device, with one choice of kernels and precision."""

    def __init__(
        self, weights: Weights, device: torch.device, streams: Streams, path: ComputePath
    ) -> None:
        self.device, self.streams = device, streams
        self.backbone, self.res5 = build_layers(weights, device, path)
        self.anchors = weights.anchors.to(device)
        self.heads = {
            name: [part.to(device) for part in layer]
            for name, layer in weights.starting_with(_HEADS).items()
        }

    def scan(self, images: list[Tensor]) -> Scan:
        """Run the backbone on resized images [H, W, 3]."""
        layers, cells, outputs, shapes = self.backbone, [], [], []
        for batch in layers.load(images):
            maps = architecture.res4(layers, batch)
            cells.append(layers.rows(maps))
            outputs.append(layers.rows(architecture.rpn(layers, maps)))
            shapes += layers.shapes(maps)
        sizes = [(image.shape[0], image.shape[1]) for image in images]
        return Scan(torch.cat(cells), torch.cat(outputs).view(-1, 12, 5), shapes, sizes)

    def propose(self, scan: Scan, scales: list[float], limit: int) -> list[tuple[Tensor, Tensor]]:
        """Return each image's RoIs [R, 4] in resized pixels, best first, and their logits."""
        require_finite(scan.outputs)  # a box of NaN would pool from outside the map
        boxes, logits = proposals.candidates(
            scan.outputs, self.anchors, scan.shapes, scan.sizes, scales
        )
        kept = self.backbone.suppress(boxes, logits, limit)
        return [(boxes[image][keep], logits[image][keep]) for image, keep in enumerate(kept)]

    def locate(self, scan: Scan, rois: list[Tensor]) -> Tensor:
        """Return the four 7x7 grids of pooling windows [R, 4, 49] of all the images' RoIs."""
        firsts, counts = first_rows(scan.shapes), [len(each) for each in rois]
        maps = [(first, *shape) for first, shape in zip(firsts, scan.shapes, strict=True)]
        each_roi = torch.tensor(maps).repeat_interleave(torch.tensor(counts), dim=0)
        return roi_grids(torch.cat(rois), to_device(each_roi.numpy(), self.device))

    def describe(self, scan: Scan, grids: Tensor, chunk_size: int) -> Tensor:
        """Return res5's features [..., 2048] of grids [..., 49], `chunk_size` grids at a time."""
        # Grids repeat where RoIs round to the same cells, and within a RoI 7 cells across.
        distinct, inverse = grids.flatten(0, -2).unique(dim=0, return_inverse=True)
        multiple = self.res5.grid_multiple
        padded = torch.cat([distinct, distinct[-1:].expand(-len(distinct) % multiple, -1)])
        blocks = padded.unflatten(0, (-1, multiple))
        # Each `unique` waits for the device, so all come before the long kernels are queued.
        chunks = [
            chunk.flatten(0, 1).unique(return_inverse=True)
            for chunk in blocks.tensor_split(-(-len(blocks) // max(chunk_size // multiple, 1)))
        ]
        features = scan.cells.new_empty(len(padded), self.heads["classes"][0].shape[1])
        parts = features.split([len(places) for _, places in chunks])
        with self.streams.bulk():
            for part, (windows, places) in zip(parts, chunks, strict=True):
                part.copy_(architecture.res5(self.res5, scan.cells, windows, places))
        require_finite(features)
        return features[inverse.view(grids.shape[:-1])]

    def classify(self, features: Tensor) -> Tensor:
        """Return probabilities [R, 1601], background first."""
        return functional.linear(features, *self.heads["classes"]).softmax(dim=1)

    def label(self, features: Tensor, probabilities: Tensor) -> dict[str, Tensor]:
        """Return the "object" and "attribute" scores [R, C], as shares of the full softmax."""
        scores = {"object": probabilities[:, 1:]}
        if "attributes" in self.heads:
            embedded = self.heads["embedding"][0][probabilities.argmax(dim=1)]  # or background's
            joined = torch.cat([features, embedded], dim=1)
            hidden = functional.linear(joined, *self.heads["attribute_hidden"]).relu_()
            attributes = functional.linear(hidden, *self.heads["attributes"]).softmax(dim=1)
            scores["attribute"] = attributes[:, 1:]
        return scores
