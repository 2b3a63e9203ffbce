"""The modules of a neural module network, in two families.

`learned` is the paper's, for a fixed grid: an attention is N numbers of any size. `fixed` suits
any set of boxes: an attention lies in 0..1, and, or, except and not are fixed logic, and relations
are learned from the boxes' geometry.

Each module runs n nodes at once. `ids` [n] picks each node's instance, `scene` holds its image,
and an attention is [n, N].
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from vqa_prep.models.layers import Regions, masked_softmax


@dataclass(frozen=True)
class Scene:
    """The image of each node. Only what a module asks for is gathered."""

    regions: Regions
    questions: Tensor  # [n] rows of `regions`
    names: Sequence[str] = ()  # each node's word
    text_vectors: Mapping[str, Tensor] = field(default_factory=dict)

    @property
    def words(self) -> Tensor:
        vectors = torch.stack([self.text_vectors[name] for name in self.names])
        return vectors.to(self.questions.device)

    @property
    def V(self) -> Tensor:
        return self.regions.features.index_select(0, self.questions)

    @property
    def boxes(self) -> Tensor:
        return self.regions.boxes[self.questions]

    @property
    def mask(self) -> Tensor:
        return self.regions.mask[self.questions]


class InstanceLinear(nn.Module):
    """An affine layer with its own weights for each instance: [n, ..., in] -> [n, ..., out]."""

    def __init__(
        self, instances: int, inputs: int, outputs: int, bias: float | None = None
    ) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(instances, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(instances, 1, outputs).uniform_(-bound, bound))
        if bias is not None:
            nn.init.constant_(self.bias, bias)

    def forward(self, ids: Tensor, x: Tensor) -> Tensor:
        weight, bias = self.weight.index_select(0, ids), self.bias.index_select(0, ids)
        rows = x.reshape(len(ids), -1, x.shape[-1])
        return torch.baddbmm(bias, rows, weight).view(*x.shape[:-1], -1)


class InstanceMlp(nn.Module):
    def __init__(
        self, instances: int, inputs: int, hidden: int, outputs: int, bias: float | None = None
    ) -> None:
        super().__init__()
        self.first = InstanceLinear(instances, inputs, hidden)
        self.second = InstanceLinear(instances, hidden, outputs, bias)

    def forward(self, ids: Tensor, x: Tensor) -> Tensor:
        return self.second(ids, self.first(ids, x).relu())


class Attend(nn.Module):
    """A 1x1 convolution."""

    def __init__(self, instances: int, width: int, bounded: bool) -> None:
        super().__init__()
        self.bounded = bounded
        self.score = InstanceLinear(instances, width, 1, bias=-2.0 if bounded else 0.25)

    def forward(self, ids: Tensor, scene: Scene) -> Tensor:
        scores = self.score(ids, scene.V).squeeze(-1)
        return scores.sigmoid() if self.bounded else scores


class Classify(nn.Module):
    """Average the features under the attention, and name them.

    A full matrix for each instance would hold millions of numbers, so a shared output layer
    follows a small one of the instance's own.
    """

    def __init__(
        self, instances: int, width: int, hidden: int, answers: int, bounded: bool
    ) -> None:
        super().__init__()
        self.bounded = bounded
        self.own = InstanceLinear(instances, width, hidden)
        self.shared = nn.Linear(hidden, answers)

    def forward(self, ids: Tensor, scene: Scene, a: Tensor) -> Tensor:
        if self.bounded:
            weights = a / (a.sum(1, keepdim=True) + 1e-6)
        else:
            weights = masked_softmax(a, scene.mask)
        return self.shared(self.own(ids, (weights[:, None] @ scene.V).squeeze(1)))


# The paper's modules. From random weights they stay near chance on SHAPES, so each starts as a
# rough form of its job, from which it is free to move.


class DenseReAttend(nn.Module):
    """Starts by giving each cell a hidden unit, and spreading their sum evenly over the cells."""

    def __init__(self, instances: int, cells: int, hidden: int) -> None:
        super().__init__()
        self.layers = InstanceMlp(instances, cells, hidden, cells, bias=0.1)
        distinct = min(cells, hidden)
        reads = torch.arange(cells)[:, None] % distinct == torch.arange(hidden) % distinct
        self.layers.first.weight.data[:] = reads / reads.sum(0)
        nn.init.zeros_(self.layers.first.bias)
        nn.init.constant_(self.layers.second.weight, 0.64 / hidden)

    def forward(self, ids: Tensor, scene: Scene, a: Tensor) -> Tensor:
        return self.layers(ids, a).relu()


class DenseCombine(nn.Module):
    """Starts as a soft `and`: only what both attend to clears the threshold."""

    def __init__(self, instances: int) -> None:
        super().__init__()
        self.mix = InstanceLinear(instances, 2, 1, bias=-0.5)
        nn.init.ones_(self.mix.weight)

    def forward(self, ids: Tensor, scene: Scene, a: Tensor, b: Tensor) -> Tensor:
        return self.mix(ids, torch.stack([a, b], -1)).squeeze(-1).relu()


class DenseMeasure(nn.Module):
    """Starts by weighing all cells alike, and taking more attention to mean yes."""

    def __init__(
        self, instances: int, cells: int, hidden: int, answers: int, yes_no: list[int]
    ) -> None:
        super().__init__()
        self.layers = InstanceMlp(instances, cells, hidden, answers)
        self.layers.first.weight.data[:] = torch.rand(instances, 1, hidden) * 1.5 / cells**0.5
        self.layers.first.bias.data *= 0.3
        output = self.layers.second.weight.data
        for label, sign in zip(yes_no, (1, -1), strict=False):
            output[..., label] = sign * output[..., label].abs()

    def forward(self, ids: Tensor, scene: Scene, a: Tensor) -> Tensor:
        return self.layers(ids, a)


# The modules for any set of boxes

FIXED_LOGIC: dict[str, Callable[..., Tensor]] = {
    "combine[and]": lambda a, b: a * b,
    "combine[or]": lambda a, b: a + b - a * b,
    "combine[except]": lambda a, b: a * (1 - b),
    "re-attend[not]": lambda a: 1 - a,
}


def geometry(boxes: Tensor) -> Tensor:
    """[n, N, 4] -> [n, N, N, 7]: box i's offset, relative offset, log size and IoU to box j."""
    centre = (boxes[..., :2] + boxes[..., 2:]) / 2
    size = (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-3)
    size_i, size_j = size[:, :, None], size[:, None]
    offset = centre[:, :, None] - centre[:, None]
    overlap = ((size_i + size_j) / 2 - offset.abs()).clamp(min=0).minimum(size_i.minimum(size_j))
    shared = overlap.prod(-1, keepdim=True)
    union = size_i.prod(-1, keepdim=True) + size_j.prod(-1, keepdim=True) - shared
    return torch.cat([offset, offset / size_j, (size_i / size_j).log(), shared / union], -1)


class GeometricReAttend(nn.Module):
    """Region i is attended if it stands in the relation to any attended region j."""

    def __init__(self, instances: int, hidden: int) -> None:
        super().__init__()
        self.relation = InstanceMlp(instances, 7, hidden, 1, bias=-2.0)

    def forward(self, ids: Tensor, scene: Scene, a: Tensor) -> Tensor:
        K = self.relation(ids, geometry(scene.boxes)).squeeze(-1).sigmoid()  # [n, N, N]
        return 1 - (1 - K * a[:, None]).prod(-1)


class MassMeasure(nn.Module):
    """Reads only how much attention there is. In measure[is], more of it means yes."""

    yes: Tensor

    def __init__(self, instances: int, hidden: int, answers: int) -> None:
        super().__init__()
        self.layers = InstanceMlp(instances, 3, hidden, answers)
        self.register_buffer("yes", torch.zeros(instances, answers), persistent=False)

    def forward(self, ids: Tensor, scene: Scene, a: Tensor) -> Tensor:
        total = a.sum(1)
        summary = torch.stack([total, a.amax(1), total / scene.mask.sum(1).clamp(min=1)], 1)
        return self.layers(ids, summary) + total[:, None] * self.yes[ids]
