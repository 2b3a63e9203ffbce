"""The modules that answer yes/no and counting queries untrained, for `search` and grounded NMN.

They read an open-vocab folder's features. An attention [n, N] holds each region's probability of
being what is asked for. Region 0, the whole image, is never an answer. The modules have no
parameters, so training does not undo their calibration.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa_prep.grounding.fit import Fit
from vqa_prep.models.answer_logic import NEVER, AnswerLogic
from vqa_prep.models.grounded import directions

# A box's score for a word is each encoder's logit, less a share of its mean logit for the rivals,
# times a gain. The first number of each pair is SigLIP's, and the second OWL-ViT's.
_GAINS, _RIVALS_SHARE = (0.2, 1.0), (1.0, 0.3)
_ALIKE = 0.7  # a rival whose cosine with the word is above this is its plural or synonym
_NESTED = 0.7  # two boxes show one object if they share this much of the smaller one
_ANCHORS = 6  # a relation is tested against this many of its argument's likeliest boxes
_TINY = 1e-12
# Without a fit, these stand in: the gains of OWL-ViT or else SigLIP, a bias, and `Fit.further`.
_PLAIN_GAINS, _PLAIN_BIAS, _PLAIN_FURTHER = ((0.0, 1.0), (0.5, 0.0)), 2.0, (0.6, 1.0)


class Words(NamedTuple):
    """What `Attend` knows of n words before it sees a picture."""

    vectors: Tensor  # [n, D]
    is_colour: bool
    probes: Tensor  # [n, D], in float16 like the stored features; their products are the scores
    left_out: Tensor  # [n, R]: -inf for a rival that means the same as the word, and otherwise 0
    # [n, 3]: how general the word is, how like "person", and 1. OWL-ViT underrates both kinds.
    traits: Tensor


class Attend(nn.Module):
    """Gives each box its probability of showing a word's thing, or of having a word's colour.

    The caller multiplies the features with the words' probes, because NMN has a word for each
    picture, and `search` one word for many.
    """

    usual: Tensor  # [2, D]: what is subtracted from a thing's vector, and from a colour's
    gains: Tensor  # [2, D]: what each is then multiplied by
    rivals: Tensor  # [D, R]
    centre: Tensor  # [D]: the mean rival
    rival_directions: Tensor  # [R, D]: what sets each rival apart from the others

    def __init__(self, fit: Fit | None, image_part: int, box_part: int) -> None:
        super().__init__()
        self.fit, self.parts = fit, [image_part, box_part]

        def by_part(pair: Sequence[float]) -> Tensor:
            return torch.tensor(pair).repeat_interleave(torch.tensor(self.parts))

        if fit is None:
            usual = torch.zeros(2, sum(self.parts))
            gains = by_part(_PLAIN_GAINS[not box_part]).repeat(2, 1)
            buffers = {"usual": usual, "gains": gains}
        else:
            rivals, colours = (
                torch.from_numpy(np.stack([fit.vectors[word] for word in words]))
                for words in (fit.rivals, fit.colours)
            )
            self.person, centre = fit.rivals.index("person"), rivals.mean(0)
            buffers = {
                "usual": torch.stack([centre * by_part(_RIVALS_SHARE), colours.mean(0)]),
                "gains": torch.stack([by_part(_GAINS), by_part(fit.colour[:2])]),
                "rivals": rivals.T.contiguous(),
                "centre": centre,
                "rival_directions": directions(rivals, centre, self.parts),
            }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def prepare(self, vectors: Tensor, is_colour: bool) -> Words:
        """Return what `forward` needs of words with these text vectors [n, D]."""
        probes = ((vectors - self.usual[int(is_colour)]) * self.gains[int(is_colour)]).half()
        if self.fit is None or is_colour:
            return Words(vectors, is_colour, probes, vectors[:, :0], vectors[:, :0])
        likeness = directions(vectors, self.centre, self.parts) @ self.rival_directions.T
        left_out = torch.zeros_like(likeness).masked_fill(likeness > _ALIKE, -torch.inf)
        box = slice(self.parts[0], -1)
        generality = F.cosine_similarity(vectors[:, box], self.centre[None, box])
        traits = [generality, likeness[:, self.person].relu() ** 2, torch.ones_like(generality)]
        return Words(vectors, is_colour, probes, left_out, torch.stack(traits, 1))

    def forward(self, words: Words, scores: Tensor, V: Tensor, mask: Tensor) -> Tensor:
        """Return the attention, given the scores [n, N] and the features V [n, N, D].

        `words` has a word for each picture, or one for all. A thing's best box gets the probability
        that the picture has the thing, and each other box a share of that.
        """
        # Scores are rounded alike whatever their type, so that the same box is the best.
        scores = scores.half().float().where(mask, NEVER)[:, 1:]
        if self.fit and words.is_colour:
            return F.pad((scores + self.fit.colour[2]).sigmoid(), (1, 0))
        top, best = scores.max(1)
        if self.fit:
            logits = self.evidence(words, V, best + 1) @ scores.new_tensor(self.fit.presence)
        else:
            logits = top + _PLAIN_BIAS
        return F.pad(logits.sigmoid()[:, None] * (scores - top[:, None]).exp(), (1, 0))

    def evidence(self, words: Words, V: Tensor, best: Tensor) -> Tensor:
        """Return the numbers [n, 7] that tell whether region `best` shows the word's thing.

        They are OWL-ViT's logit for the box; the word's lead there over all its rivals, by OWL-ViT
        and by SigLIP; SigLIP's lead over the mean rival for the whole image; and the word's traits.
        """
        image, box = slice(self.parts[0]), slice(self.parts[0], None)
        rows = best + V.shape[1] * torch.arange(len(V), device=V.device)
        found = V.flatten(0, 1).index_select(0, rows).float()
        logits, leads = [], []
        for part in (box, image):
            logits.append(torch.linalg.vecdot(found[:, part], words.vectors[:, part]))
            rivals = torch.addmm(words.left_out, found[:, part], self.rivals[part])
            leads.append(logits[-1] - rivals.logsumexp(1))
        whole = torch.linalg.vecdot(V[:, 0, image].float(), (words.vectors - self.centre)[:, image])
        seen = torch.stack([logits[0], *leads, whole], 1)
        return torch.cat([seen, words.traits.expand(len(V), -1)], 1)


class Measure(nn.Module):
    """Turns an attention into log-probabilities of the answers: yes and no, or the counts."""

    steps: Tensor  # [2, A]: for each answer that is a count, that count and the next one listed
    shares: Tensor  # [A]: 0 unless the answer is a count, and 0.5 if both "2" and "two" are listed

    def __init__(self, fit: Fit | None, answers: Sequence[str]) -> None:
        super().__init__()
        self.further = fit.further if fit else _PLAIN_FURTHER
        self.logic = AnswerLogic(answers)
        counts = list(self.logic.counts.values())
        steps, shares = torch.zeros(2, len(answers), dtype=torch.int64), torch.zeros(len(answers))
        for label, count in self.logic.counts.items():
            steps[0, label] = count
            steps[1, label] = min((c for c in counts if c > count), default=2**62)
            shares[label] = 1 / counts.count(count)
        self.register_buffer("steps", steps, persistent=False)
        self.register_buffer("shares", shares, persistent=False)

    def forward(self, name: str, a: Tensor, boxes: Tensor) -> Tensor:
        """Return the logits [n, A] of `is` or of `count`."""
        if name != "count":
            return self.yes_or_no(a[:, 1:].amax(1))
        at_least = F.pad(F.pad(self.objects(a, boxes)[0], (1, 0), value=1.0), (0, 1))
        # A count that no answer names goes to the next lower one that some answer does.
        own, following = self.steps.clamp(max=at_least.shape[1] - 1)
        chances = (at_least[:, own] - at_least[:, following]) * self.shares
        return chances.clamp(min=_TINY).log().masked_fill(self.shares == 0, NEVER)

    def yes_or_no(self, chance: Tensor) -> Tensor:
        """Return the logits [n, A] that give yes this chance [n], and no the rest."""
        return self.logic.logits(chance, chance.new_empty(len(chance), len(self.shares)))

    def objects(self, a: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the probabilities [n, N - 1] of at least 1, 2... objects, and their regions."""
        ranked, regions = distinct(a, boxes)
        first, (weight, bias) = ranked[:, :1], self.further
        further = (weight * log_shares(ranked) + bias).sigmoid()
        # A second object is never as likely as the first.
        further = further * (0.95 * first / (further[:, :1] + _TINY)).clamp(max=1)
        return torch.cat([first, further], 1), regions


def distinct(a: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the boxes' attentions [n, N - 1], the highest first, and their regions.

    A box that lies within a better one, or round it, shows the same object and gets 0.
    """
    a, i, j = a[:, 1:], _Boxes(boxes[:, 1:, None]), _Boxes(boxes[:, None, 1:])
    rival = (i.shared(j) > _NESTED * i.area.minimum(j.area)) * a.detach()[:, None]
    ranked, order = (a * (a >= rival.amax(2))).sort(1, descending=True)
    return ranked, order + 1


def log_shares(ranked: Tensor) -> Tensor:
    """Return the log of each further box's attention, as a share of the first box's."""
    return (ranked[:, 1:] / (ranked[:, :1] + _TINY**2)).clamp(min=_TINY).log()


class _Boxes:
    """Boxes [..., 4] by their edges. Two sets that broadcast are compared pair by pair."""

    def __init__(self, boxes: Tensor) -> None:
        self.left, self.top, self.right, self.bottom = boxes.movedim(-1, 0).contiguous()
        self.width = (self.right - self.left).clamp(min=1e-3)
        self.height = (self.bottom - self.top).clamp(min=1e-3)
        self.area = self.width * self.height

    def overlap(self, other: "_Boxes") -> tuple[Tensor, Tensor]:
        """Return the width and the height that two boxes share. A gap counts as negative."""
        return (
            self.right.minimum(other.right).sub_(self.left.maximum(other.left)),
            self.bottom.minimum(other.bottom).sub_(self.top.maximum(other.top)),
        )

    def shared(self, other: "_Boxes") -> Tensor:
        width, height = self.overlap(other)
        return width.relu_().mul_(height.relu_())


def _over(value: Tensor, limit: float, softness: float = 0.1) -> Tensor:
    """Return how surely a value is over a limit, from 0 to 1."""
    return ((value - limit) / softness).sigmoid()


def _left_of(i: _Boxes, j: _Boxes) -> Tensor:
    # The ratio is 0 for boxes with one centre, and 1 for boxes that just touch.
    return _over((j.left + j.right - i.left - i.right) / (i.width + j.width), 0.5)


def _above(i: _Boxes, j: _Boxes) -> Tensor:
    return _over((j.top + j.bottom - i.top - i.bottom) / (i.height + j.height), 0.5)


def _in(i: _Boxes, j: _Boxes) -> Tensor:
    return _over(i.shared(j) / i.area, 0.7, 0.05) * _over(j.area / i.area, 1.2)


def _on(i: _Boxes, j: _Boxes) -> Tensor:
    """Return how surely box i stands over box j, with its foot at j's top or within j."""
    foot = (i.bottom - j.top) / j.height
    is_over = _over(i.overlap(j)[0] / i.width, 0.5)
    return is_over * _over(foot, -0.15, 0.04) * _over(-foot, -1.0, 0.04)


def _next_to(i: _Boxes, j: _Boxes) -> Tensor:
    """Return how surely two boxes are less than their mean size apart, and are not nested."""
    gap = -torch.minimum(*i.overlap(j)) / ((i.area.sqrt() + j.area.sqrt()) / 2)
    return _over(-gap, -0.7, 0.15) * _over(-i.shared(j) / i.area.minimum(j.area), -_NESTED)


RELATIONS: dict[str, Callable[[_Boxes, _Boxes], Tensor]] = {
    "left-of": _left_of,
    "right-of": lambda i, j: _left_of(j, i),
    "above": _above,
    "below": lambda i, j: _above(j, i),
    "on": _on,
    "in": _in,
    "next-to": _next_to,
}


def relate(name: str, a: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Attend to each box that stands in a relation to another, attended box.

    Return the attention, and for each box the region [n, N] to which it is so related.
    """
    strengths, anchors = a[:, 1:].topk(min(_ANCHORS, a.shape[1] - 1))
    anchors = anchors[..., None] + 1  # [n, K, 1]
    theirs = boxes.gather(1, anchors.expand(-1, -1, 4))
    holds = RELATIONS[name](_Boxes(boxes[:, None]), _Boxes(theirs[:, :, None]))  # [n, K, N]
    attention, which = (holds.scatter(2, anchors, 0.0) * strengths[..., None]).max(1)
    return attention, anchors[..., 0].gather(1, which)
