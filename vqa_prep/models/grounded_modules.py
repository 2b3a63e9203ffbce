"""NMN's modules on an `open-vocab` folder. Each works for any word before any training.

What they learn is mostly shared by all words, so that a word that training never saw gains too.
Parameters are offsets from a working start, to which weight decay pulls them back.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa_prep.models.answer_logic import AnswerLogic
from vqa_prep.models.grounded import FAR, QUICKER, MatchAnswers, WordHints, directions
from vqa_prep.models.inputs import Batch, DataShape
from vqa_prep.models.nmn_modules import Scene
from vqa_prep.models.programs import program_of

MOST = 10  # every count up to this can be answered
LSTM_SHARE = 0.3  # at full strength, it learns a small training set by heart
FAINT = 0.03  # at this attention, a thing is as likely absent as present
KINSHIP = 5.0  # how much classify[color] favours answers that are like the word "color"
# The first weights of a further box's attention relative to the best one's, of its own, and of 1.
FURTHER = (1.0, 1.7, -0.95)


def with_logic_answers(answers: Sequence[str]) -> tuple[str, ...]:
    """Add the yes, no and small numbers that the data lacks, for hand-written queries."""
    logic = AnswerLogic(answers)
    numbers = [str(n) for n in range(MOST + 1) if n not in logic.counts.values()]
    return (*answers, *numbers, *(() if logic.yes_no else ("yes", "no")))


class Attend(nn.Module):
    """The encoders' own logits for the word. The whole image is no place to attend to."""

    def __init__(self, shape: DataShape) -> None:
        super().__init__()
        self.image_part = shape.image_part
        self.start = [0.0, 1.0] if shape.box_part else [0.5, 0.0]  # of the two parts' gains
        self.gains = nn.Parameter(torch.zeros(2))

    def forward(self, ids: Tensor, scene: Scene) -> Tensor:
        words, gains = scene.words, self.gains + self.gains.new_tensor(self.start)
        part = torch.arange(words.shape[1], device=words.device) >= self.image_part
        logits = (scene.V @ (words * gains[part.long()])[..., None]).squeeze(2)
        return F.pad(logits[:, 1:].sigmoid(), (1, 0))


class And(nn.Module):
    """The stronger attention, narrowed by the weaker one's shape.

    Adjectives and verbs score far below nouns, so a plain product would find no red car anywhere.
    """

    def forward(self, ids: Tensor, scene: Scene, a: Tensor, b: Tensor) -> Tensor:
        a_leads = a.amax(1, keepdim=True) >= b.amax(1, keepdim=True)
        strong, weak = a.where(a_leads, b), b.where(a_leads, a)
        return strong * (weak / (weak.amax(1, keepdim=True) + FAINT) + 1e-8).sqrt()


class Classify(nn.Module):
    """Matches the attended regions with each answer. Its word says what kind of answer is meant."""

    def __init__(self, instances: int, width: int, shape: DataShape, answers: int) -> None:
        super().__init__()
        self.extra = answers - len(shape.answers)
        self.own = nn.Parameter(torch.randn(instances, width) / width**0.5)
        self.from_word = nn.Linear(shape.feature_width, width)
        self.prior = nn.Parameter(torch.zeros(instances, len(shape.answers)))
        self.match = MatchAnswers(width, shape)

    def forward(self, ids: Tensor, scene: Scene, a: Tensor) -> Tensor:
        space = self.match.space
        word = directions(scene.words, space.vectors.mean(0), space.parts)
        state = self.own[ids] + self.from_word(word)
        # Squared, so that many faint boxes do not outweigh the one that fits.
        relative = a / (a.amax(1, keepdim=True) + 1e-12)
        logits = self.match(state, scene.V, scene.mask, relative**2)
        logits = logits + KINSHIP * word @ space.directions.T + QUICKER * self.prior[ids]
        return F.pad(logits, (0, self.extra), value=-FAR)


class Measure(nn.Module):
    """Weighs, for each k, whether the k-th most attended box is one more of the thing.

    A count's logit is the sum of that evidence up to it, and yes is the evidence for a first.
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
        ranked = F.pad(a[:, 1:], (0, 1)).sort(1, descending=True).values
        best, others = ranked[:, :1] + 1e-5, ranked[:, 1:]
        signs = torch.stack([others / best, others, torch.ones_like(others)], 2)
        further = signs @ (self.weights + a.new_tensor(FURTHER))
        totals = F.pad(torch.cat([(best / FAINT).log(), further], 1).cumsum(1), (1, 0))
        counting = torch.tensor([name == "count" for name in scene.names], device=a.device)
        places = torch.where(counting[:, None], self.numbers, self.yes_no)  # [n, A]
        logits = totals.gather(1, places.clamp(0, a.shape[1])).masked_fill(places < 0, -torch.inf)
        return (logits - logits.amax(1, keepdim=True)).clamp(min=-FAR)


class Mix(nn.Module):
    """The modules' evidence, added to the question's prior. Each kind of root earns its own trust.

    So a dataset whose yes/no questions are too subtle for them leaves `measure[is]` as it was.
    """

    def __init__(self, width: int, shape: DataShape) -> None:
        super().__init__()
        self.hints, self.trust = WordHints(width, shape), nn.Parameter(torch.zeros(3))

    def forward(self, batch: Batch, z_modules: Tensor, h: Tensor, z_lstm: Tensor) -> Tensor:
        roots = [program_of(layout)[-1].node for layout in batch.layouts]
        kinds = [0 if root.type == "classify" else 1 + (root.name == "count") for root in roots]
        # Answer logic rules answers out for good, but a layout may have misread its question.
        evidence = (z_modules - z_modules.amax(1, keepdim=True)).clamp(min=-2 * FAR)
        trust = (QUICKER * self.trust[kinds, None]).exp()
        return trust * evidence + LSTM_SHARE * z_lstm + self.hints(h, batch.tokens)
