"""Layers that start from the text vectors of a folder made by the `open-vocab` detector.

In such a folder, a region's feature times a word's vector is a logit of how well they match. Region
0 is the whole image. A feature has SigLIP's part, OWL-ViT's, or both in that order.

NMN's `classify` works for any word before any training. Its parameters are offsets from that
behaviour, so weight decay pulls them back to it. NMN's other modules are in calibrated.py.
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
SHARPNESS = 2.5  # divides the logits of `is` and `count`, before their weight is learned
KINSHIP = 5.0  # how much classify[color] favours answers that are like the word "color"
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
