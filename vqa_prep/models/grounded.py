"""Layers that start from the text vectors of a folder made by the `open-vocab` detector.

In such a folder, a region's feature times a word's vector is a logit of how well they match. Region
0 is the whole image. A feature has SigLIP's part, OWL-ViT's, or both in that order.

NMN's modules, in the second half of this file, work for any word before any training. Their
parameters are offsets from that untrained behaviour, so weight decay pulls them back to it.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa_prep.models.answer_logic import AnswerLogic
from vqa_prep.models.inputs import Batch, DataShape
from vqa_prep.models.layers import Regions
from vqa_prep.models.nmn_modules import Scene
from vqa_prep.models.programs import program_of
from vqa_prep.text.tokens import PAD_ID

FAR = 15.0  # a logit this far below zero is a certain no
_AXES = 64  # how many principal axes of the answers' vectors WordHints uses
_GAIN = 1.3  # the initial sum of the weights of AnswerSpace's views
_NAMED = 3.0  # the initial penalty of an answer that the question names
QUICKER = 4.0  # multiplies tables of logits, which start at zero and must move far
MOST = 10  # every count up to this can be answered
LSTM_SHARE = 0.3  # the weight of the LSTM's logits; at 1, it memorises a small training set
SHARPNESS = 2.5  # scales Measure's logits, so that many unlikely counts do not outweigh a clear 1
FAINT = 0.03  # at this attention, a thing is as likely absent as present
KINSHIP = 5.0  # how much classify[color] favours answers that are like the word "color"
# Measure's initial weights for the evidence that a further box is one more object: its attention
# relative to the best box's, its attention itself, and a constant.
FURTHER = (1.0, 1.7, -0.75)
PRESENT = -7.3  # a word whose best SigLIP logit is above this is evidence for yes


def unstandardized_regions(batch: Batch) -> Regions:
    """Return the regions with their features as stored, in float32, and zeros for padding.

    Standardised features could no longer be multiplied with the text vectors.
    """
    padding = ~batch.region_mask
    features = batch.features.to(torch.float32, copy=True)
    features[padding] = 0
    return Regions(features, batch.boxes.masked_fill(padding[..., None], 0), batch.region_mask)


def directions(vectors: Tensor, centre: Tensor, parts: list[int]) -> Tensor:
    """Subtract `centre` from text vectors and normalise them, weighting the encoders equally."""
    each = [F.normalize(part) for part in (vectors - centre).split(parts, 1)]
    return torch.cat(each, 1) / len(parts) ** 0.5


class AnswerSpace(nn.Module):
    """Holds the answers' text vectors, and scores how well each answer matches an image."""

    vectors: Tensor  # [A, D]
    directions: Tensor  # [A, D]: what sets each answer apart from the others
    usual: Tensor  # [views, A]: the matches of an average training image

    def __init__(self, shape: DataShape) -> None:
        super().__init__()
        self.parts = [width for width in (shape.image_part, shape.box_part) if width]
        self.views, answers = 3 * len(self.parts), len(shape.answers)
        self.register_buffer("vectors", torch.zeros(answers, shape.feature_width))
        self.register_buffer("directions", torch.zeros_like(self.vectors))
        self.register_buffer("usual", torch.zeros(self.views, answers))

    def fit(self, vectors: Tensor, V: Tensor, mask: Tensor) -> None:
        """Store the answers' vectors, and their mean matches on sampled training images V."""
        self.vectors.copy_(vectors)
        self.directions.copy_(directions(vectors, vectors.mean(0), self.parts))
        self.usual.zero_().copy_(self(V, mask, mask.float()).mean(0))

    def forward(self, V: Tensor, mask: Tensor, a: Tensor) -> Tensor:
        """Return each answer's matches [n, views, A], relative to an average training image.

        Each encoder gives three views: the whole image, the mean under attention `a`, and the best
        region.
        """
        weights = (a / (a.sum(1, keepdim=True) + 1e-6))[:, None]
        views = []
        for part, T in zip(V.split(self.parts, 2), self.vectors.split(self.parts, 1), strict=True):
            logits = part @ T.T  # [n, N, A]
            best = logits.masked_fill(~mask[..., None], -FAR).amax(1)
            views += [logits[:, 0], (weights @ logits)[:, 0], best]
        matches = torch.stack(views, 1) - self.usual
        return matches - matches.mean(2, keepdim=True)


class MatchAnswers(nn.Module):
    """An answer layer that sums AnswerSpace's match scores, weighted by the model's state `h`."""

    def __init__(self, width: int, shape: DataShape) -> None:
        super().__init__()
        self.space = AnswerSpace(shape)
        self.gains = _zeroed(nn.Linear(width, self.space.views))
        self.usual_gains = nn.Parameter(torch.zeros(self.space.views))

    def forward(self, h: Tensor, V: Tensor, mask: Tensor, a: Tensor) -> Tensor:
        with torch.autocast(h.device.type, enabled=False):
            h, matches = h.float(), self.space(V, mask, a.float())
            gains = self.gains(h) + _GAIN / self.space.views
            return (gains[:, None] @ matches)[:, 0] + self.usual_gains @ self.space.usual


class WordHints(nn.Module):
    """Scores the answers from the question's words alone, whatever their order.

    Each word learns to favour some kinds of answer, along the main axes of the answers' text
    vectors: "parked" then favours vehicles that it was never seen with. And an answer that the
    question itself names is shifted: "what is on the table" is not answered by "table".
    """

    axes: Tensor  # [A, _AXES]
    word_stems: Tensor
    answer_stems: Tensor

    def __init__(self, width: int, shape: DataShape) -> None:
        super().__init__()
        self.parts = [width for width in (shape.image_part, shape.box_part) if width]
        self.favours = nn.Embedding(shape.words, _AXES, padding_idx=PAD_ID)
        self.prior = nn.Parameter(torch.zeros(len(shape.answers)))
        self.shift = _zeroed(nn.Linear(width, 1))
        nn.init.zeros_(self.favours.weight)
        self.register_buffer("axes", torch.zeros(len(shape.answers), _AXES))
        self.register_buffer("word_stems", torch.zeros(shape.words, dtype=torch.int64))
        self.register_buffer("answer_stems", torch.full((len(shape.answers),), -1))

    def fit(self, words: Sequence[str], answers: Sequence[str], vectors: Tensor) -> None:
        """Compute the answer vectors' principal axes, and note which words name which answers."""
        U, S, _ = torch.linalg.svd(directions(vectors, vectors.mean(0), self.parts), False)
        self.axes[:, : len(S)] = (U * S)[:, :_AXES]
        # All numbers share one point on the axes, and so do yes and no. A word can then favour that
        # kind of answer, but only the image chooses within it.
        logic = AnswerLogic(answers)
        for alike in filter(None, (list(logic.counts), logic.yes_no)):
            self.axes[alike] = self.axes[alike].mean(0)
        ids = {word.removesuffix("s"): number for number, word in enumerate(words)}
        self.word_stems.copy_(torch.tensor([ids[word.removesuffix("s")] for word in words]))
        self.answer_stems.copy_(torch.tensor([ids.get(a.removesuffix("s"), -1) for a in answers]))

    def forward(self, h: Tensor, tokens: Tensor) -> Tensor:
        named = (self.word_stems[tokens, None] == self.answer_stems).any(1)
        favoured = self.prior + self.favours(tokens).sum(1) @ self.axes.T
        return QUICKER * favoured + (self.shift(h) - _NAMED) * named


class GroundedAnswers(nn.Module):
    """The logits that HieCoAtt and DFAF add to their own, given their attention `a` [B, N]."""

    def __init__(self, width: int, shape: DataShape) -> None:
        super().__init__()
        self.match, self.hints = MatchAnswers(width, shape), WordHints(width, shape)

    def forward(self, h: Tensor, batch: Batch, a: Tensor) -> Tensor:
        V, _, mask = unstandardized_regions(batch)
        return self.match(h, V, mask, a) + self.hints(h, batch.tokens)


def _zeroed(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def answers_of(answers: Sequence[str]) -> tuple[str, ...]:
    """Return the answers plus any of yes, no and 0 to 10 that they lack, for written queries."""
    logic = AnswerLogic(answers)
    numbers = [str(n) for n in range(MOST + 1) if n not in logic.counts.values()]
    return (*answers, *numbers, *(() if logic.yes_no else ("yes", "no")))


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


class Classify(nn.Module):
    """Matches the attended regions with each answer, favouring the kind that its word names."""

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


class Mix(nn.Module):
    """Adds the modules' logits to those that come from the question alone.

    The modules get a learned weight, `trust`, for each kind of question: classify, yes/no and
    count. A yes/no question's verbs and adjectives seldom have a box, so yes also gains SigLIP's
    logit for the layout's least visible word.
    """

    def __init__(self, width: int, shape: DataShape) -> None:
        super().__init__()
        self.hints, self.trust = WordHints(width, shape), nn.Parameter(torch.zeros(4))
        self.part, self.yes = shape.image_part, AnswerLogic(shape.answers).yes_no[:1]

    def forward(self, batch: Batch, z_modules: Tensor, h: Tensor, z_lstm: Tensor) -> Tensor:
        roots = [program_of(layout)[-1].node for layout in batch.layouts]
        kinds = [0 if root.type == "classify" else 1 + (root.name == "count") for root in roots]
        z = z_modules / z_modules.new_tensor([1, SHARPNESS, SHARPNESS])[kinds, None]
        evidence = (z - z.amax(1, keepdim=True)).clamp(min=-2 * FAR)  # a layout may be wrong
        trust = (QUICKER * self.trust[kinds, None]).exp()
        presence = torch.zeros_like(z)
        for n in (n for n, root in enumerate(roots) if root.name == "is" and self.part):
            words = [batch.text_vectors[m.name] for m in roots[n].walk() if m.type == "attend"]
            V = batch.features[n, batch.region_mask[n], : self.part].float()
            logits = V @ torch.stack(words).to(V.device)[:, : self.part].T  # [N, words]
            presence[n, self.yes] = logits.amax(0).min().float() - PRESENT
        prior = LSTM_SHARE * z_lstm + self.hints(h, batch.tokens)
        return trust * evidence + (0.1 + self.trust[3]) * presence + prior
