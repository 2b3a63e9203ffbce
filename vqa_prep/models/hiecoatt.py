"""Hierarchical question-image co-attention (Lu et al., NeurIPS 2016, arXiv 1606.00061).

Q is [B, T, d] for T tokens and V is [B, N, d] for N regions. Masks are true where real.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa_prep.models.grounded import GroundedAnswers
from vqa_prep.models.inputs import Batch, DataShape, Trace
from vqa_prep.models.layers import RegionInput, Words, masked_softmax, recur
from vqa_prep.models.settings import HieCoAttSettings

LEVELS = ("word", "phrase", "question")


def weighted_sum(weights: Tensor, values: Tensor) -> Tensor:
    """Return the sum [B, d] of values [B, N, d] under weights [B, N]."""
    return (weights[:, None] @ values).squeeze(1)


class PhraseLevel(nn.Module):
    """The channel-wise maximum of convolutions over {t}, {t-1, t} and {t-1, t, t+1}."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.grams = nn.ModuleList(nn.Conv1d(width, width, size) for size in (1, 2, 3))

    def forward(self, words: Tensor) -> Tensor:
        channels = words.transpose(1, 2)
        paddings = ((0, 0), (1, 0), (1, 1))
        grams = [conv(F.pad(channels, pad)) for conv, pad in zip(self.grams, paddings, strict=True)]
        return torch.stack(grams).amax(0).tanh().transpose(1, 2)


class ParallelCoAttention(nn.Module):
    """Attend to words and regions at once, through the affinity of each pair."""

    def __init__(self, width: int, dropout: float, bias: bool = True) -> None:
        super().__init__()
        self.affinity = nn.Linear(width, width, bias=False)
        # The authors' affinity is Q (V W + b)^T: each word adds its product with b.
        self.affinity_bias = nn.Linear(width, 1, bias=False) if bias else None
        self.words, self.regions = nn.Linear(width, width), nn.Linear(width, width)
        self.word_score = nn.Linear(width, 1, bias=False)
        self.region_score = nn.Linear(width, 1, bias=False)
        self.drop = nn.Dropout(dropout)

    def forward(self, Q: Tensor, V: Tensor, m_q: Tensor, m_v: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weights of the words [B, T] and of the regions [B, N]."""
        C = self.affinity(Q) @ V.mT  # [B, T, N]
        if self.affinity_bias is not None:
            C = C + self.affinity_bias(Q)
        # Unlike the authors' code we mask C, or padding would leak in through it.
        C = C.tanh() * (m_q[:, :, None] & m_v[:, None])
        words, regions = self.words(Q), self.regions(V)
        H_q = (words + C @ regions).tanh()
        H_v = (regions + C.mT @ words).tanh()
        return (
            masked_softmax(self.word_score(self.drop(H_q)).squeeze(-1), m_q),
            masked_softmax(self.region_score(self.drop(H_v)).squeeze(-1), m_v),
        )


class GuidedAttention(nn.Module):
    """Computes attention weights over the items X, optionally guided by a vector."""

    def __init__(self, width: int, dropout: float, guided: bool = True) -> None:
        super().__init__()
        self.items = nn.Linear(width, width)
        self.guide = nn.Linear(width, width, bias=False) if guided else None
        self.score = nn.Linear(width, 1, bias=False)
        self.drop = nn.Dropout(dropout)

    def forward(self, X: Tensor, mask: Tensor, guide: Tensor | None = None) -> Tensor:
        H = self.items(X)
        if self.guide is not None:
            H = H + self.guide(guide)[:, None]
        return masked_softmax(self.score(self.drop(H.tanh())).squeeze(-1), mask)


class AlternatingCoAttention(nn.Module):
    """Summarise the question, attend to the image by that, then to the question by the image."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.summary = GuidedAttention(width, dropout, guided=False)
        self.regions = GuidedAttention(width, dropout)
        self.words = GuidedAttention(width, dropout)

    def forward(self, Q: Tensor, V: Tensor, m_q: Tensor, m_v: Tensor) -> tuple[Tensor, Tensor]:
        s = weighted_sum(self.summary(Q, m_q), Q)
        a_v = self.regions(V, m_v, s)
        return self.words(Q, m_q, weighted_sum(a_v, V)), a_v


class HieCoAtt(nn.Module):
    """The whole model: co-attention at the word, phrase and question levels, then a classifier."""

    def __init__(self, settings: HieCoAttSettings, shape: DataShape) -> None:
        super().__init__()
        d = settings.width
        self.drop = nn.Dropout(settings.dropout)
        self.regions = RegionInput(shape, settings.stem_width)
        self.project = nn.Linear(self.regions.width, d)
        self.words = Words(shape.words, d)
        self.phrases = PhraseLevel(d)
        # Each layer is its own LSTM, because cuDNN's dropout between layers cannot resume exactly.
        self.lstms = nn.ModuleList(
            nn.LSTM(d, d, batch_first=True) for _ in range(settings.lstm_layers)
        )
        # Stored by an earlier release: a run of revision 1 lacks this dropout and the affinity
        # bias.
        self.drop_last = self.drop if shape.revision > 1 else nn.Identity()
        self.coattention = nn.ModuleList(
            ParallelCoAttention(d, settings.dropout, bias=shape.revision > 1)
            if settings.coattention == "parallel"
            else AlternatingCoAttention(d, settings.dropout)
            for _ in LEVELS
        )
        self.encode = nn.ModuleList(
            [nn.Linear(d, d), nn.Linear(2 * d, d), nn.Linear(2 * d, settings.answer_width)]
        )
        self.answer = nn.Linear(settings.answer_width, len(shape.answers))
        self.grounded = GroundedAnswers(settings.answer_width, shape) if settings.grounded else None

    def forward(self, batch: Batch, trace: Trace | None = None) -> Tensor:
        features, _, m_v = self.regions(batch)
        V = self.drop(self.project(features).tanh())

        vectors, m_q = self.words(batch.tokens)
        Q_word = self.drop(vectors.tanh()) * m_q[..., None]
        Q_phrase = Q_question = self.drop(self.phrases(Q_word))
        for layer, lstm in enumerate(self.lstms):
            Q_question = recur(lstm, self.drop(Q_question) if layer else Q_question)

        below: list[Tensor] = []  # each level's answer features feed the next
        for level, Q in enumerate((Q_word, Q_phrase, self.drop_last(Q_question))):
            a_q, a_v = self.coattention[level](Q, V, m_q, m_v)
            attended = weighted_sum(a_q, Q) + weighted_sum(a_v, V)
            below = [self.encode[level](self.drop(torch.cat([attended, *below], -1))).tanh()]
            if trace is not None:
                trace[f"{LEVELS[level]} level/words"] = a_q
                trace[f"{LEVELS[level]} level/regions"] = a_v
        h = self.drop(below[0])
        return self.answer(h) + self.grounded(h, batch, a_v) if self.grounded else self.answer(h)
