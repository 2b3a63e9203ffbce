"""The `attend`, `and` and `measure` of grounded NMN before revision 3, which only its runs use."""

# Stored by an earlier release: new runs have the modules of calibrated.py.

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa_prep.models.answer_logic import AnswerLogic
from vqa_prep.models.grounded import FAR, SHARPNESS
from vqa_prep.models.inputs import DataShape
from vqa_prep.models.nmn_modules import Scene

FAINT = 0.03  # at this attention, a thing is as likely absent as present
# Measure's initial weights for the evidence that a further box is one more object: its attention
# relative to the best box's, its attention itself, and a constant.
FURTHER = (1.0, 1.7, -0.75)


def modules_for(shape: DataShape, answers: Sequence[str]) -> dict[str, nn.Module]:
    """Return the modules by the names under which a checkpoint holds them."""
    return {"attend": Attend(shape), "combine[and]": And(), "measure": Measure(answers)}


class Attend(nn.Module):
    """Attends to each box by the encoders' logit for the word. Region 0 gets no attention."""

    def __init__(self, shape: DataShape) -> None:
        super().__init__()
        self.image_part = shape.image_part
        self.start = [0.0, 1.0] if shape.box_part else [0.5, 0.0]  # initial gains: SigLIP, OWL-ViT
        self.gains = nn.Parameter(torch.zeros(2))

    def forward(self, ids: Tensor, scene: Scene) -> Tensor:
        words, gains = scene.words, self.gains + self.gains.new_tensor(self.start)
        part = torch.arange(words.shape[1], device=words.device) >= self.image_part
        logits = (scene.V @ (words * gains[part.long()])[..., None]).squeeze(2)
        return F.pad(logits[:, 1:].sigmoid(), (1, 0))


class And(nn.Module):
    """Intersects two attentions, keeping the stronger where the weaker is near its own peak.

    Adjectives and verbs score far below nouns, so a plain product would find no red car anywhere.
    """

    def forward(self, ids: Tensor, scene: Scene, a: Tensor, b: Tensor) -> Tensor:
        a_leads = a.amax(1, keepdim=True) >= b.amax(1, keepdim=True)
        strong, weak = a.where(a_leads, b), b.where(a_leads, a)
        return strong * (weak / (weak.amax(1, keepdim=True) + FAINT) + 1e-8).sqrt()


class Measure(nn.Module):
    """A module that turns an attention over boxes into a count, or into yes or no.

    It ranks the boxes by attention, and weighs the evidence that each is one more object. The logit
    of a count n sums that evidence over the first n boxes. The logit of yes is the first box's
    evidence.
    """

    numbers: Tensor  # [A]: the count that each answer stands for, or -1
    yes_no: Tensor  # [A]: 1 for yes and 0 for no, or -1

    def __init__(self, answers: Sequence[str]) -> None:
        super().__init__()
        logic = AnswerLogic(answers)
        numbers = torch.tensor([logic.counts.get(label, -1) for label in range(len(answers))])
        yes_no = torch.full((len(answers),), -1)
        yes_no[logic.yes_no] = torch.tensor([1, 0])
        self.register_buffer("numbers", numbers, persistent=False)
        self.register_buffer("yes_no", yes_no, persistent=False)
        self.weights = nn.Parameter(torch.zeros(len(FURTHER)))

    def forward(self, ids: Tensor, scene: Scene, a: Tensor) -> Tensor:
        # A box that lies within a better one, or round it, shows the same object and is dropped.
        nested = _nesting(scene.boxes) * (a[:, None] > a[:, :, None])
        a = a * (1 - nested[:, :, 1:].amax(2) ** 10)
        ranked = F.pad(a[:, 1:], (0, 1)).sort(1, descending=True).values
        best, others = ranked[:, :1] + 1e-5, ranked[:, 1:]
        signs = torch.stack([others / best, others, torch.ones_like(others)], 2)
        further = signs @ (self.weights + a.new_tensor(FURTHER))
        totals = F.pad(torch.cat([(best / FAINT).log(), further], 1).cumsum(1), (1, 0))
        counting = torch.tensor([name == "count" for name in scene.names], device=a.device)
        places = torch.where(counting[:, None], self.numbers, self.yes_no)  # [n, A]
        logits = totals.gather(1, places.clamp(0, a.shape[1])).masked_fill(places < 0, -torch.inf)
        return SHARPNESS * (logits - logits.amax(1, keepdim=True)).clamp(min=-FAR)


def _nesting(boxes: Tensor) -> Tensor:
    """Return [n, N, N]: for each pair of boxes [n, N, 4], their overlap over the smaller area."""
    i, j = boxes[:, :, None], boxes[:, None]
    shared = (i[..., 2:].minimum(j[..., 2:]) - i[..., :2].maximum(j[..., :2])).clamp(min=0).prod(3)
    area = shared.diagonal(0, 1, 2).clamp(min=1e-6)
    return shared / area[:, None].minimum(area[:, :, None])
