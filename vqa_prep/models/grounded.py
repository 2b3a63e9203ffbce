"""Layers for an `open-vocab` folder, where a region's feature times a word's vector is a logit.

Region 0 is the whole image. A feature has SigLIP's part, OWL-ViT's, or both in that order.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa_prep.models.answer_logic import AnswerLogic
from vqa_prep.models.inputs import Batch, DataShape
from vqa_prep.models.layers import Regions
from vqa_prep.text.tokens import PAD_ID

FAR = 15.0  # a logit this far below zero is a certain no
_AXES = 64  # of the answers' vectors, along which a word can favour answers
_GAIN = 1.3  # what the views' first weights sum to
_NAMED = 3.0  # the first penalty of an answer that the question names
QUICKER = 4.0  # a table of logits has far to go from zero, so its steps are made this much longer


def plain_regions(batch: Batch) -> Regions:
    """The features as they are stored: standardising would take them out of the words' space."""
    padding = ~batch.region_mask
    features = batch.features.to(torch.float32, copy=True)
    features[padding] = 0
    return Regions(features, batch.boxes.masked_fill(padding[..., None], 0), batch.region_mask)


def directions(vectors: Tensor, centre: Tensor, parts: list[int]) -> Tensor:
    """Unit vectors of what sets texts apart, in which each encoder counts alike."""
    each = [F.normalize(part) for part in (vectors - centre).split(parts, 1)]
    return torch.cat(each, 1) / len(parts) ** 0.5


class AnswerSpace(nn.Module):
    """The answers' text vectors, and how well each answer matches an image."""

    vectors: Tensor  # [A, D]
    directions: Tensor  # [A, D]: what sets each answer apart from the others
    usual: Tensor  # [views, A]: the matches of an average training image

    def __init__(self, shape: DataShape) -> None:
        super().__init__()
        self.parts = [width for width in (shape.image_part, shape.box_part) if width]
        self.views = 3 * len(self.parts)
        answers = len(shape.answers)
        self.register_buffer("vectors", torch.zeros(answers, shape.feature_width))
        self.register_buffer("directions", torch.zeros_like(self.vectors))
        self.register_buffer("usual", torch.zeros(self.views, answers))

    def fit(self, vectors: Tensor, V: Tensor, mask: Tensor) -> None:
        """V and `mask` are a sample of the training images."""
        self.vectors.copy_(vectors)
        self.directions.copy_(directions(vectors, vectors.mean(0), self.parts))
        self.usual.zero_().copy_(self(V, mask, mask.float()).mean(0))

    def forward(self, V: Tensor, mask: Tensor, a: Tensor) -> Tensor:
        """Return [n, views, A]: for each part, the whole image, attended mean and best region."""
        weights = (a / (a.sum(1, keepdim=True) + 1e-6))[:, None]
        views = []
        for part, T in zip(V.split(self.parts, 2), self.vectors.split(self.parts, 1), strict=True):
            logits = part @ T.T  # [n, N, A]
            best = logits.masked_fill(~mask[..., None], -FAR).amax(1)
            views += [logits[:, 0], (weights @ logits)[:, 0], best]
        matches = torch.stack(views, 1) - self.usual
        return matches - matches.mean(2, keepdim=True)


class MatchAnswers(nn.Module):
    """An answer layer that starts from the text vectors. A state `h` says which matches count."""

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
    """What a question's words say about its answer, whatever their order.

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
        U, S, _ = torch.linalg.svd(directions(vectors, vectors.mean(0), self.parts), False)
        self.axes[:, : len(S)] = (U * S)[:, :_AXES]
        # A word may call for a number, or for yes or no, but which one is for the image to say.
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
    """What HieCoAtt and DFAF add to their own answer layer, given their attention `a` [B, N]."""

    def __init__(self, width: int, shape: DataShape) -> None:
        super().__init__()
        self.match, self.hints = MatchAnswers(width, shape), WordHints(width, shape)

    def forward(self, h: Tensor, batch: Batch, a: Tensor) -> Tensor:
        V, _, mask = plain_regions(batch)
        return self.match(h, V, mask, a) + self.hints(h, batch.tokens)


def _zeroed(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
