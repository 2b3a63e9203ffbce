"""HieCoAtt's and DFAF's blocks against slow loops from the equations, on unpadded input."""

import math
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from tests.models.tiny import alone, shape_of, tiny_batch, tiny_model, tiny_settings
from vqa_prep.models import dfaf, hiecoatt

T, N, D = 3, 4, 8


@pytest.fixture
def inputs():
    """Words and regions with two padded slots each, and their masks."""
    torch.manual_seed(0)
    masks = (torch.arange(real + 2)[None] < real for real in (T, N))
    return torch.randn(1, T + 2, D), torch.randn(1, N + 2, D), *masks


def softmax(scores):
    powers = [score.exp() for score in scores]
    return [power / sum(powers) for power in powers]


def mix(weights, vectors):
    return sum(weight * vector for weight, vector in zip(weights, vectors, strict=True))


def mean(vectors):
    return sum(vectors) / len(vectors)


def slow_parallel(block, Q, V):
    W, (b,) = block.affinity.weight, block.affinity_bias.weight
    C = [[torch.tanh(q @ (v @ W + b)) for v in V] for q in Q]  # as the authors' code has it
    words, regions = [block.words(q) for q in Q], [block.regions(v) for v in V]
    H_q = [torch.tanh(words[t] + mix(C[t], regions)) for t in range(len(Q))]
    H_v = [torch.tanh(regions[n] + mix([row[n] for row in C], words)) for n in range(len(V))]
    return softmax(map(block.word_score, H_q)), softmax(map(block.region_score, H_v))


def slow_alternating(block, Q, V):
    def attend(step, X, guide):
        return softmax(step.score(torch.tanh(step.items(x) + guide)) for x in X)

    s = mix(attend(block.summary, Q, 0), Q)
    a_v = attend(block.regions, V, block.regions.guide(s))
    return attend(block.words, Q, block.words.guide(mix(a_v, V))), a_v


def slow_phrases(block, words):
    def word(t):
        return words[t] if 0 <= t < len(words) else torch.zeros(D)

    def convolve(conv, window):
        return conv.bias + sum(conv.weight[:, :, k] @ word(t) for k, t in enumerate(window))

    one, two, three = block.grams
    return [
        convolve(one, [t])
        .maximum(convolve(two, [t - 1, t]))
        .maximum(convolve(three, [t - 1, t, t + 1]))
        .tanh()
        for t in range(len(words))
    ]


@pytest.mark.parametrize(
    ("kind", "slow"),
    [
        (hiecoatt.ParallelCoAttention, slow_parallel),
        (hiecoatt.AlternatingCoAttention, slow_alternating),
    ],
)
def test_coattention(inputs, kind, slow):
    block = kind(D, dropout=0.0)
    expected = slow(block, inputs[0][0, :T], inputs[1][0, :N])
    for found, weights in zip(block(*inputs), expected, strict=True):
        assert_close(found[0], torch.cat([*weights, torch.zeros(2)]))


def test_hiecoatt_from_tokens_to_logits():
    model, batch = tiny_model("hiecoatt"), alone(tiny_batch(), 0)
    V = [model.project(features).tanh() for features in batch.features[0]]
    words = [model.words.vectors.weight[token].tanh() for token in batch.tokens[0]]
    phrases = slow_phrases(model.phrases, words)
    question = model.lstms[1](model.lstms[0](torch.stack(phrases))[0])[0]
    sums = []
    for block, Q in zip(model.coattention, (words, phrases, question), strict=True):
        a_q, a_v = slow_alternating(block, Q, V)
        sums.append(mix(a_q, Q) + mix(a_v, V))
    h_w = model.encode[0](sums[0]).tanh()
    h_p = model.encode[1](torch.cat([sums[1], h_w])).tanh()
    h_s = model.encode[2](torch.cat([sums[2], h_p])).tanh()
    assert_close(model(batch)[0], model.answer(h_s))


def slow_attention(query, keys, values, heads=2):
    parts = []
    for head in range(heads):
        part = slice(head * D // heads, (head + 1) * D // heads)
        weights = softmax(query[part] @ key[part] / math.sqrt(D / heads) for key in keys)
        parts.append(mix(weights, [value[part] for value in values]))
    return torch.cat(parts)


def slow_inter(flow, X, other):
    keys, values = zip(*(flow.key_value(y).split(D) for y in other), strict=True)
    gathered = (torch.cat([x, slow_attention(flow.query(x), keys, values)]) for x in X)
    return torch.stack([flow.output(x) for x in gathered])


def slow_intra(flow, X, other, dynamic):
    gain = 1 + torch.sigmoid(flow.gate(mean(other))) if dynamic else 1
    queries, keys, values = zip(*(flow.query_key_value(x).split(D) for x in X), strict=True)
    updates = (slow_attention(gain * q, [gain * k for k in keys], values) for q in queries)
    return torch.stack([flow.output(x + update) for x, update in zip(X, updates, strict=True)])


@pytest.mark.parametrize("inter", ["words_first", "regions_first", "parallel", "none"])
@pytest.mark.parametrize("intra", ["dynamic", "naive", "none"])
def test_dfaf_block(inputs, inter, intra):
    block = dfaf.Block(tiny_settings("dfaf", inter=inter, intra=intra)).eval()
    words, regions, m_q, m_v = inputs
    E, R = words[0, :T], regions[0, :N]
    if inter == "words_first":
        E = E + slow_inter(block.to_words, E, R)
        R = R + slow_inter(block.to_regions, R, E)
    if inter == "regions_first":
        R = R + slow_inter(block.to_regions, R, E)
        E = E + slow_inter(block.to_words, E, R)
    if inter == "parallel":
        R, E = R + slow_inter(block.to_regions, R, E), E + slow_inter(block.to_words, E, R)
    if intra != "none":
        R, E = (
            R + slow_intra(block.within_regions, R, E, intra == "dynamic"),
            E + slow_intra(block.within_words, E, R, intra == "dynamic"),
        )
    found_regions, found_words, _ = block(regions, words, m_v, m_q)
    assert_close(found_regions[0, :N], R)
    assert_close(found_words[0, :T], E)


@pytest.mark.parametrize("intra", ["dynamic", "naive"])
def test_the_question_steers_region_weights_only_through_the_gates(inputs, intra):
    block = dfaf.Block(tiny_settings("dfaf", inter="none", intra=intra)).eval()
    E, R, m_q, m_v = inputs
    first, second = (block(R, words, m_v, m_q)[2]["regions to regions"] for words in (E, -E))
    assert torch.equal(first, second) == (intra == "naive")


@pytest.mark.parametrize("revision", [1, 2])
def test_only_new_hiecoatt_runs_have_the_bias_and_drop_the_lstms_output(revision):
    settings = tiny_settings("hiecoatt", coattention="parallel")
    model = hiecoatt.HieCoAtt(settings, replace(shape_of("detected"), revision=revision))
    seen = []
    model.coattention[2].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model.train()(tiny_batch())
    dropped = float((seen[0] == 0).float().mean())
    assert dropped == pytest.approx(0.5 if revision == 2 else 0, abs=0.15)
    assert any("affinity_bias" in name for name in model.state_dict()) == (revision == 2)
