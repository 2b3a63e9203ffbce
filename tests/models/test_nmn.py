"""NMN against a slow interpreter written from the equations, and answer logic by hand."""

import math
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from tests.models.tiny import ANSWERS, alone, tiny_batch, tiny_model
from vqa_prep.core.errors import UsageError
from vqa_prep.core.query import parse_layout, parse_query, to_layout
from vqa_prep.models.answer_logic import AnswerLogic
from vqa_prep.models.nmn_modules import geometry

YES, NO = ANSWERS.index("yes"), ANSWERS.index("no")


def affine(layer, row, x):
    return x @ layer.weight[row] + layer.bias[row, 0]


def mlp(layers, row, x):
    return affine(layers.second, row, affine(layers.first, row, x).relu())


def slow_geometry(first, second):
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = first.tolist(), second.tolist()
    aw, ah, bw, bh = ax2 - ax1, ay2 - ay1, bx2 - bx1, by2 - by1
    dx, dy = (ax1 + ax2 - bx1 - bx2) / 2, (ay1 + ay2 - by1 - by2) / 2
    shared = max(min(ax2, bx2) - max(ax1, bx1), 0) * max(min(ay2, by2) - max(ay1, by1), 0)
    iou = shared / (aw * ah + bw * bh - shared)
    return torch.tensor([dx, dy, dx / bw, dy / bh, math.log(aw / bw), math.log(ah / bh), iou])


def slow_fixed(network, node, V, boxes, inputs):
    row, a, b = network.ids.get(node.instance, 0), *[*inputs, None, None][:2]
    if node.type == "combine":
        return {"or": a + b - a * b, "except": a * (1 - b)}.get(node.name, a * b)
    module = network.types[node.type]
    if node.type == "attend":
        return torch.cat([affine(module.score, row, v).sigmoid() for v in V])
    if node.instance == "re-attend[not]":
        return 1 - a
    if node.type == "re-attend":
        K = [
            [mlp(module.relation, row, slow_geometry(i, j)).sigmoid() for j in boxes] for i in boxes
        ]
        return torch.cat([1 - math.prod(1 - k * a[j] for j, k in enumerate(ks)) for ks in K])
    if node.type == "classify":
        average = sum(a[i] * v for i, v in enumerate(V)) / (a.sum() + 1e-6)
        return module.shared(affine(module.own, row, average))
    logits = mlp(module.layers, row, torch.stack([a.sum(), a.max(), a.mean()]))
    return logits + (node.name == "is") * a.sum() * torch.eye(len(ANSWERS))[YES]


def slow_learned(network, node, V, boxes, inputs):
    row, module = network.ids.get(node.instance, 0), network.types[node.type]
    if node.type == "attend":
        return torch.cat([affine(module.score, row, v) for v in V])
    if node.type == "re-attend":
        return mlp(module.layers, row, inputs[0]).relu()
    if node.type == "combine":
        (u1, u2), u0 = module.mix.weight[row], module.mix.bias[row, 0]
        return (u1 * inputs[0] + u2 * inputs[1] + u0).relu()
    if node.type == "classify":
        average = sum(weight * v for weight, v in zip(inputs[0].softmax(0), V, strict=True))
        return module.shared(affine(module.own, row, average))
    return mlp(module.layers, row, inputs[0])


@pytest.mark.parametrize(
    ("regions", "modules", "slow"),
    [("detected", "fixed", slow_fixed), ("grid", "learned", slow_learned)],
)
def test_batched_modules_equal_the_equations(regions, modules, slow):
    model, batch = tiny_model("nmn", regions, modules=modules, use="modules"), tiny_batch(regions)
    for parameter in model.parameters():  # so that no symmetry of the first weights hides a fault
        parameter.data += torch.randn_like(parameter) / 5

    def interpret(node, V, boxes):
        inputs = [interpret(child, V, boxes) for child in node.children]
        if node.instance != "logic[not]":
            return slow(model.network, node, V, boxes, inputs)
        return inputs[0][[{YES: NO, NO: YES}.get(label, label) for label in range(len(ANSWERS))]]

    logits = model(batch)
    for row in range(6):
        one = alone(batch, row)
        V = model.project(one.features[0]).relu()
        assert_close(logits[row], interpret(parse_layout(one.layouts[0]), V, one.boxes[0]))


def test_fusion_is_the_geometric_mean_of_the_halves():
    model, batch = tiny_model("nmn"), alone(tiny_batch(), 2)
    state = model.reader.lstm(model.reader.words.vectors(batch.tokens))[1][0][0]
    product = (
        model.run_layouts(batch)[0].softmax(1) * model.reader.answer(state).softmax(1)
    ).sqrt()
    assert_close(model(batch).softmax(1), product / product.sum())


def test_rare_and_unseen_instances_share_one_entry():
    model, batch = tiny_model("nmn"), alone(tiny_batch(), 0)
    zebra, okapi, cat = (
        model(replace(batch, layouts=(f"classify[color](attend[{word}])",)))
        for word in ("zebra", "okapi", "cat")
    )
    assert torch.equal(zebra, okapi) and not torch.equal(zebra, cat)


def test_boxes_without_area_have_finite_geometry():
    assert geometry(torch.tensor([[[0.5, 0.5, 0.5, 0.5], [0, 0, 1, 1]]])).isfinite().all()


@pytest.mark.parametrize(
    ("query", "chance"),
    [
        ("is(a) and is(b)", 0.75 * 0.2),
        ("is(a) or is(b)", 1 - 0.25 * 0.8),
        ("count(a) == 3", 0.25),  # of the numbers: 0 has 0.25, 2 has 0.5 and three has 0.25
        ("count(a) < 3", 0.75),
        ("count(a) != 2", 0.5),
        ("count(a) > 7", 0.0),
    ],
)
def test_answer_logic_combines_probabilities(query, chance):
    first = torch.tensor([[0.2, 0.1, 0.2, 0.3, 0.1, 0.1]]).log()
    second = torch.tensor([[0.1, 0.4, 0.2, 0.1, 0.1, 0.1]]).log()
    node = to_layout(parse_query(query))
    found = AnswerLogic(ANSWERS)(node, *[first, second][: 1 + (node.type == "logic")]).softmax(1)
    assert found[0, [YES, NO]].tolist() == pytest.approx([chance, 1 - chance], abs=1e-6)


def test_not_swaps_true_and_false_too():
    logic = AnswerLogic(["false", "red", "true"])
    swapped = logic(to_layout(parse_query("not(is(a))")), torch.tensor([[1.0, 2.0, 3.0]]))
    assert swapped.tolist() == [[3.0, 2.0, 1.0]]


@pytest.mark.parametrize(
    ("query", "reason"), [("is(a) or is(b)", "lack yes and no"), ("count(a) > 1", "is a number")]
)
def test_logic_that_the_answers_cannot_express_is_refused(query, reason):
    logic, node = AnswerLogic(["red", "blue"]), to_layout(parse_query(query))
    with pytest.raises(UsageError, match=reason):
        logic.only_yes_or_no(logic(node, *torch.zeros(1 + (node.type == "logic"), 1, 2)))
