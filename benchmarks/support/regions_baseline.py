"""The baseline of benchmarks/regions.py: the same network as one would first write it.

Its layers are stock detectron2 parts or, without detectron2, plain torch ones, in float32.
Where Caffe's rules differ from detectron2's, they are written out here. Nothing is slowed: there
is no unused box regression, attributes run on kept boxes only, class NMS is batched, and images
are decoded ahead in threads.
"""

from contextlib import nullcontext

import torch
from torch import nn
from torch.nn import functional
from torchvision.ops import FrozenBatchNorm2d, batched_nms, nms, roi_pool

from vqa_prep.core.records import Regions
from vqa_prep.regions.backends.butd.resize import network_input
from vqa_prep.regions.detectors import Detector
from vqa_prep.regions.feed import extract_in_groups
from vqa_prep.regions.runtime import devices

PLUS_ONE = (0, 0, 1, 1)  # turns torchvision's sides into Caffe's


class PlainConv(nn.Conv2d):
    def __init__(self, inputs, outputs, size, **options):
        super().__init__(inputs, outputs, size, bias=False, **options)
        self.norm = FrozenBatchNorm2d(outputs)

    def forward(self, x):
        norm = self.norm
        statistics = norm.running_mean, norm.running_var, norm.weight, norm.bias
        return functional.batch_norm(super().forward(x), *statistics)


class PlainBlock(nn.Module):
    def __init__(self, inputs, width, stride, dilation):
        super().__init__()
        outputs = 4 * width
        self.shortcut = PlainConv(inputs, outputs, 1, stride=stride) if inputs != outputs else None
        self.conv1 = PlainConv(inputs, width, 1, stride=stride)
        self.conv2 = PlainConv(width, width, 3, padding=dilation, dilation=dilation)
        self.conv3 = PlainConv(width, outputs, 1)

    def forward(self, x):
        out = self.conv3(self.conv2(self.conv1(x).relu_()).relu_())
        return out.add_(self.shortcut(x) if self.shortcut else x).relu_()


def plain_parts():
    def pool(res4, rois):
        return roi_pool(res4, [rois], 14, 1 / 16)

    return nn.ModuleDict({"conv1": PlainConv(3, 64, 7, stride=2, padding=3)}), PlainBlock, pool


def detectron2_parts():
    from detectron2.modeling.backbone.resnet import BasicStem, BottleneckBlock
    from detectron2.modeling.poolers import ROIPooler
    from detectron2.structures import Boxes

    def block(inputs, width, stride, dilation):
        return BottleneckBlock(
            inputs,
            4 * width,
            bottleneck_channels=width,
            stride=stride,
            dilation=dilation,
            norm="FrozenBN",
            stride_in_1x1=True,
        )

    pooler = ROIPooler(14, [1 / 16], 0, "ROIPool")
    return BasicStem(norm="FrozenBN"), block, lambda res4, rois: pooler([res4], [Boxes(rois)])


class Baseline(nn.Module, Detector):
    """The plain network. It loads a checkpoint in MILVLG's layout, and keeps 36 boxes."""

    def __init__(self, parts, checkpoint, device):
        super().__init__()
        stem, block, self.pool = parts

        def stage(count, inputs, width, stride, dilation=1):
            rest = (block(4 * width, width, 1, dilation) for _ in range(count - 1))
            return nn.Sequential(block(inputs, width, stride, dilation), *rest)

        def group(**modules):
            return nn.ModuleDict(modules)

        self.backbone = group(
            stem=stem,
            res2=stage(3, 64, 64, 1),
            res3=stage(4, 256, 128, 2),
            res4=stage(23, 512, 256, 2),
        )
        rpn = group(
            conv=nn.Conv2d(1024, 512, 3, padding=1),
            objectness_logits=nn.Conv2d(512, 24, 1),
            anchor_deltas=nn.Conv2d(512, 48, 1),
        )
        predictor = group(
            cls_score=nn.Linear(2048, 1601),
            cls_embed=nn.Embedding(1601, 256),
            attr_linear1=nn.Linear(2304, 512),
            attr_linear2=nn.Linear(512, 401),
        )
        self.proposal_generator = group(rpn_head=rpn)
        self.roi_heads = group(res5=stage(3, 1024, 512, 1, dilation=2), box_predictor=predictor)
        state = torch.load(checkpoint, weights_only=True)["model"]
        for key, tensor in self.state_dict().items():
            tensor.copy_(state[key])
        self.anchors = state["proposal_generator.anchor_generator.cell_anchors.0"].to(device)
        self.device, self.proposals_scored, self.step = device, 0, nullcontext
        self.group_size = devices.decode_threads(device)
        self.eval().to(device)
        devices.use_exact_arithmetic()

    def ran(self):
        return {"kernels": "torch", "precision": "float32", "device": self.device.type}

    def extract_shards(self, shards, dtype):
        def prepare(_, pixels):
            resized, scale = network_input(pixels)
            planes = torch.from_numpy(resized).permute(2, 0, 1).contiguous()
            return pixels.shape[1], pixels.shape[0], devices.staged(planes, self.device), scale

        threads = self.group_size
        return extract_in_groups(
            shards, prepare, lambda group: [self.detect(*x) for x in group], threads, threads
        )

    @torch.inference_mode()
    def detect(self, width, height, image, scale):
        backbone, head = self.backbone, self.roi_heads.box_predictor
        with self.step("backbone"):
            x = backbone.stem.conv1(image.to(self.device, non_blocking=True)[None]).relu_()
            x = functional.max_pool2d(x, 3, 2, ceil_mode=True)
            res4 = backbone.res4(backbone.res3(backbone.res2(x)))
            hidden = self.proposal_generator.rpn_head.conv(res4).relu_()
        with self.step("proposals"):
            rois = self.propose(hidden, *image.shape[1:], scale)
            self.proposals_scored += len(rois)
        with self.step("res5"):
            features = self.roi_heads.res5(self.pool(res4, rois)).mean(dim=(2, 3))
        with self.step("selection"):
            boxes, probabilities = rois / scale, head.cls_score(features).softmax(dim=1)
            keep = select(boxes, probabilities[:, 1:])
            boxes, features, probabilities = boxes[keep], features[keep], probabilities[keep]
            joined = torch.cat([features, head.cls_embed(probabilities.argmax(dim=1))], dim=1)
            attributes = head.attr_linear2(head.attr_linear1(joined).relu_()).softmax(dim=1)
            objects, attributes = probabilities[:, 1:].max(dim=1), attributes[:, 1:].max(dim=1)
            arrays = boxes, features, *objects[::-1], *attributes[::-1]
            return Regions(width, height, *(array.cpu().numpy() for array in arrays))

    def propose(self, hidden, height, width, scale):
        rpn = self.proposal_generator.rpn_head
        rows, columns = hidden.shape[2:]
        pairs = rpn.objectness_logits(hidden).view(2, 12, rows, columns)
        scores = pairs.softmax(dim=0)[1].permute(1, 2, 0).flatten()
        deltas = rpn.anchor_deltas(hidden)[0].permute(1, 2, 0).reshape(-1, 4)
        steps = (16 * torch.arange(count, device=self.device) for count in (rows, columns))
        y, x = torch.meshgrid(*steps, indexing="ij")
        anchors = (torch.stack([x, y, x, y], dim=-1)[:, :, None] + self.anchors).view(-1, 4)
        sizes = anchors[:, 2:] - anchors[:, :2] + 1
        centres = anchors[:, :2] + sizes / 2 + deltas[:, :2] * sizes
        halves = deltas[:, 2:].exp() * sizes / 2
        boxes = torch.cat([centres - halves, centres + halves], dim=1).clamp(min=0)
        boxes = torch.minimum(boxes, boxes.new_tensor([width - 1, height - 1] * 2))
        large = (boxes[:, 2:] - boxes[:, :2] + 1 >= 16 * scale).all(dim=1)
        scores, best = scores[large].topk(min(6000, int(large.sum())))
        boxes = boxes[large][best]
        return boxes[nms(boxes + boxes.new_tensor(PLUS_ONE), scores, 0.7)[:300]]


def select(boxes, scores, count=36):
    """Choose boxes by per-class NMS. Low scores join only when too few boxes are left."""
    inclusive = (boxes + boxes.new_tensor(PLUS_ONE)).double()
    for floor in (0.2, 0.05, 0.01, 0.001, 0.0):
        rows, classes = (scores >= floor).nonzero().T
        candidates = scores[rows, classes]
        kept = batched_nms(inclusive[rows], candidates.double(), classes, 0.3)
        confidence = scores.new_zeros(len(boxes))
        confidence.scatter_reduce_(0, rows[kept], candidates[kept], "amax")
        if confidence.count_nonzero() >= count:
            break
    return confidence.argsort(descending=True, stable=True)[:count]
