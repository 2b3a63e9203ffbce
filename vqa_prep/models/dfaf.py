"""Dynamic fusion with intra- and inter-modality attention flow (Gao et al., arXiv 1812.05252).

R is [B, N, d] for N regions and E is [B, T, d] for T words. Masks are true where real.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from vqa_prep.models.grounded import GroundedAnswers
from vqa_prep.models.inputs import Batch, DataShape, Trace
from vqa_prep.models.layers import RegionInput, Words, masked_mean, masked_softmax, recur
from vqa_prep.models.settings import DfafSettings


def linear(inputs: int, outputs: int, dropout: float) -> nn.Module:
    """Return a weight-normalised linear layer with dropout before it."""
    return nn.Sequential(nn.Dropout(dropout), weight_norm(nn.Linear(inputs, outputs)))


def attention(Q: Tensor, K: Tensor, V: Tensor, mask: Tensor, heads: int) -> tuple[Tensor, Tensor]:
    """Return the attended values [B, queries, d] and the weights [B, heads, queries, keys]."""
    Q, K, V = (X.unflatten(-1, (heads, -1)).transpose(1, 2) for X in (Q, K, V))
    weights = masked_softmax(Q @ K.mT / math.sqrt(Q.shape[-1]), mask[:, None, None])
    return (weights @ V).transpose(1, 2).flatten(2), weights


class InterFlow(nn.Module):
    """One direction of the inter-modality flow (InterMAF): X attends to the other modality."""

    def __init__(self, settings: DfafSettings) -> None:
        super().__init__()
        d, self.heads = settings.width, settings.heads
        self.query = linear(d, d, settings.dropout)
        self.key_value = linear(d, 2 * d, settings.dropout)
        self.output = linear(2 * d, d, settings.dropout)

    def forward(self, X: Tensor, other: Tensor, other_mask: Tensor) -> tuple[Tensor, Tensor]:
        K, V = self.key_value(other).chunk(2, -1)
        update, weights = attention(self.query(X), K, V, other_mask, self.heads)
        return self.output(torch.cat([X, update], -1)), weights


class IntraFlow(nn.Module):
    """The intra-modality flow (IntraMAF), in which X attends to itself.

    Its dynamic form (DyIntraMAF) gates the queries and keys by the other modality's mean.
    """

    def __init__(self, settings: DfafSettings) -> None:
        super().__init__()
        d, self.heads = settings.width, settings.heads
        self.query_key_value = linear(d, 3 * d, settings.dropout)
        self.gate = linear(d, d, settings.dropout) if settings.intra == "dynamic" else None
        self.output = linear(d, d, settings.dropout)

    def forward(self, X: Tensor, mask: Tensor, other_mean: Tensor) -> tuple[Tensor, Tensor]:
        Q, K, V = self.query_key_value(X).chunk(3, -1)
        if self.gate is not None:
            gain = 1 + self.gate(other_mean).sigmoid()[:, None]
            Q, K = gain * Q, gain * K
        update, weights = attention(Q, K, V, mask, self.heads)
        return self.output(X + update), weights


class Block(nn.Module):
    """One block of the model: InterMAF, then IntraMAF, with a residual round each flow."""

    def __init__(self, settings: DfafSettings) -> None:
        super().__init__()
        self.inter, self.intra = settings.inter, settings.intra
        if self.inter != "none":
            self.to_words, self.to_regions = InterFlow(settings), InterFlow(settings)
        if self.intra != "none":
            self.within_words, self.within_regions = IntraFlow(settings), IntraFlow(settings)

    def forward(
        self, R: Tensor, E: Tensor, m_v: Tensor, m_q: Tensor
    ) -> tuple[Tensor, Tensor, Trace]:
        flows: Trace = {}
        if self.inter == "regions_first":
            dR, flows["regions to words"] = self.to_regions(R, E, m_q)
            dE, flows["words to regions"] = self.to_words(E, R + dR, m_v)
            R, E = R + dR, E + dE
        elif self.inter != "none":
            dE, flows["words to regions"] = self.to_words(E, R, m_v)
            seen = E if self.inter == "parallel" else E + dE
            dR, flows["regions to words"] = self.to_regions(R, seen, m_q)
            R, E = R + dR, E + dE
        if self.intra != "none":
            dR, flows["regions to regions"] = self.within_regions(R, m_v, masked_mean(E, m_q))
            dE, flows["words to words"] = self.within_words(E, m_q, masked_mean(R, m_v))
            R, E = R + dR, E + dE
        return R, E, flows


class Dfaf(nn.Module):
    """The whole model: stacked blocks over regions and words, then a classifier on their means."""

    def __init__(self, settings: DfafSettings, shape: DataShape) -> None:
        super().__init__()
        d, self.fusion = settings.width, settings.fusion
        self.regions = RegionInput(shape, settings.stem_width)
        self.project_regions = linear(self.regions.width, d, settings.dropout)
        self.words = Words(shape.words, settings.word_width)
        self.gru = nn.GRU(settings.word_width, settings.gru_width, batch_first=True)
        self.project_words = linear(settings.gru_width, d, settings.dropout)
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.blocks))
        fused = 2 * d if self.fusion == "concat" else d
        self.classifier = nn.Sequential(
            linear(fused, settings.answer_width, settings.classifier_dropout),
            nn.ReLU(),
            linear(settings.answer_width, len(shape.answers), settings.output_dropout),
        )
        self.grounded = GroundedAnswers(fused, shape) if settings.grounded else None

    def forward(self, batch: Batch, trace: Trace | None = None) -> Tensor:
        features, _, m_v = self.regions(batch)
        vectors, m_q = self.words(batch.tokens)
        R, E = self.project_regions(features), self.project_words(recur(self.gru, vectors))

        for number, block in enumerate(self.blocks, 1):
            R, E, flows = block(R, E, m_v, m_q)
            if trace is not None:
                for flow, weights in flows.items():
                    # What each key receives, averaged over the heads and the real queries.
                    queries, keys = flow.split(" to ")
                    received = masked_mean(weights.mean(1), m_q if queries == "words" else m_v)
                    kind = "intra" if queries == keys else "inter"
                    trace[f"block {number}, {kind}/{keys}"] = received

        r, e = masked_mean(R, m_v), masked_mean(E, m_q)
        if self.fusion == "concat":
            h = torch.cat([r, e], -1)
        else:
            h = r * e if self.fusion == "product" else r + e
        if self.grounded is None:
            return self.classifier(h)
        looked = flows.get("words to regions")  # in the last block
        a = m_v if looked is None else masked_mean(looked.mean(1), m_q)
        return self.classifier(h) + self.grounded(h, batch, a)
