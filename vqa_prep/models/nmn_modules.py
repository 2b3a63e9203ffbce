"""The modules of a neural module network, in two families.

The `learned` family is the paper's. It needs a fixed grid, and its attentions are unbounded. The
`fixed` family takes any set of boxes. Its attentions lie in 0..1; `and`, `or`, `except` and `not`
have no weights; and relations are learned from the boxes' geometry.

Each module runs n nodes at once. `ids` [n] picks each node's instance, `scene` holds its image, and
an attention is [n, N].
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from vqa_prep.models.layers import Regions, masked_softmax


@dataclass(frozen=True)
class Scene:
    """The inputs of n module nodes that run together: each node's image and word.

    A tensor is gathered only when it is read.
    """

    regions: Regions
    questions: Tensor  # [n] rows of `regions`
    names: Sequence[str] = ()  # each node's word
    text_vectors: Mapping[str, Tensor] = field(default_factory=dict)

    @property
    def words(self) -> Tensor:
        """The text vector of each node's word, [n, D]."""
        vectors = torch.stack([self.text_vectors[name] for name in self.names])
        return vectors.to(self.questions.device)

    @property
    def V(self) -> Tensor:
        """The features of each node's image, [n, N, D]."""
        return self.regions.features.index_select(0, self.questions)

    @property
    def boxes(self) -> Tensor:
        return self.regions.boxes[self.questions]

    @property
    def mask(self) -> Tensor:
        return self.regions.mask[self.questions]


class InstanceLinear(nn.Module):
    """An affine layer with a set of weights for each id: [n, ..., in] -> [n, ..., out]."""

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
    """Two InstanceLinear layers with a ReLU between them."""

    def __init__(
        self, instances: int, inputs: int, hidden: int, outputs: int, bias: float | None = None
    ) -> None:
        super().__init__()
        self.first = InstanceLinear(instances, inputs, hidden)
        self.second = InstanceLinear(instances, hidden, outputs, bias)

    def forward(self, ids: Tensor, x: Tensor) -> Tensor:
        return self.second(ids, self.first(ids, x).relu())


class Attend(nn.Module):
    """Scores each region by a linear layer: a 1x1 convolution, with a sigmoid if `bounded`."""

    def __init__(self, instances: int, width: int, bounded: bool) -> None:
        super().__init__()
        self.bounded = bounded
        self.score = InstanceLinear(instances, width, 1, bias=-2.0 if bounded else 0.25)

    def forward(self, ids: Tensor, scene: Scene) -> Tensor:
        scores = self.score(ids, scene.V).squeeze(-1)
        return scores.sigmoid() if self.bounded else scores


class Classify(nn.Module):
    """Averages the features under the attention, and maps the result to answer logits.

    A full matrix for each word, as in classify[color], would hold millions of numbers. So each word
    has a small layer of its own, and all share the output layer.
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


# The `learned` family: the paper's modules. From random weights they stay near chance on SHAPES, so
# each is initialised to do roughly its job.


class DenseReAttend(nn.Module):
    """Maps an attention over the grid to another, by an MLP.

    Starts by giving each cell a hidden unit, and spreading their sum evenly over the cells.
    """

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
    """Combines two attentions cell by cell, by a linear layer and a ReLU.

    It starts as a soft `and`: only a cell that both attend to clears the threshold.
    """

    def __init__(self, instances: int) -> None:
        super().__init__()
        self.mix = InstanceLinear(instances, 2, 1, bias=-0.5)
        nn.init.ones_(self.mix.weight)

    def forward(self, ids: Tensor, scene: Scene, a: Tensor, b: Tensor) -> Tensor:
        return self.mix(ids, torch.stack([a, b], -1)).squeeze(-1).relu()


class DenseMeasure(nn.Module):
    """Maps an attention over the grid to answer logits, by an MLP.

    It starts by weighing all cells alike, and taking more attention to mean yes.
    """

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


# The `fixed` family: the modules for any set of boxes.

FIXED_LOGIC: dict[str, Callable[..., Tensor]] = {
    "combine[and]": lambda a, b: a * b,
    "combine[or]": lambda a, b: a + b - a * b,
    "combine[except]": lambda a, b: a * (1 - b),
    "re-attend[not]": lambda a: 1 - a,
}


def geometry(boxes: Tensor) -> Tensor:
    """Describe each pair of boxes [n, N, 4] by 7 numbers, and return [n, N, N, 7].

    They are box i's offset from box j, that offset in units of j's size, the log ratio of their
    sizes (each for x and y), and their IoU.
    """
    centre = (boxes[..., :2] + boxes[..., 2:]) / 2
    size = (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-3)
    size_i, size_j = size[:, :, None], size[:, None]
    offset = centre[:, :, None] - centre[:, None]
    overlap = ((size_i + size_j) / 2 - offset.abs()).clamp(min=0).minimum(size_i.minimum(size_j))
    shared = overlap.prod(-1, keepdim=True)
    union = size_i.prod(-1, keepdim=True) + size_j.prod(-1, keepdim=True) - shared
    return torch.cat([offset, offset / size_j, (size_i / size_j).log(), shared / union], -1)


class GeometricReAttend(nn.Module):
    """Attends to each region that stands in a learned relation to an attended region."""

    def __init__(self, instances: int, hidden: int) -> None:
        super().__init__()
        self.relation = InstanceMlp(instances, 7, hidden, 1, bias=-2.0)

    def forward(self, ids: Tensor, scene: Scene, a: Tensor) -> Tensor:
        K = self.relation(ids, geometry(scene.boxes)).squeeze(-1).sigmoid()  # [n, N, N]
        return 1 - (1 - K * a[:, None]).prod(-1)


class MassMeasure(nn.Module):
    """Maps an attention's sum, maximum and mean to answer logits.

    In measure[is], the sum is also added to the logit of yes.
    """

    yes: Tensor

    def __init__(self, instances: int, hidden: int, answers: int) -> None:
        super().__init__()
        self.layers = InstanceMlp(instances, 3, hidden, answers)
        self.register_buffer("yes", torch.zeros(instances, answers), persistent=False)

    def forward(self, ids: Tensor, scene: Scene, a: Tensor) -> Tensor:
        total = a.sum(1)
        summary = torch.stack([total, a.amax(1), total / scene.mask.sum(1).clamp(min=1)], 1)
        return self.layers(ids, summary) + total[:, None] * self.yes[ids]
