"""Comparing two roots: the sums by hand, in a batch, and learning through them."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from tests.models.tiny import ANSWERS, alone, tiny_batch, tiny_model, tiny_settings
from vqa_prep import lay_out
from vqa_prep.core.boxes import grid_boxes
from vqa_prep.core.query import parse_query, to_layout
from vqa_prep.layouts.lay_out import count_modules
from vqa_prep.models.answer_logic import AnswerLogic
from vqa_prep.models.inputs import Batch, DataShape
from vqa_prep.models.nmn import Nmn

YES, NO = ANSWERS.index("yes"), ANSWERS.index("no")


# Among the numbers, the first root gives 2, 3 and 0 the chances 1/2, 1/4 and 1/4, and the second
# 1/5, 1/5 and 3/5.
@pytest.mark.parametrize(
    ("query", "chance"),
    [
        ("count(a) == count(b)", 0.1 + 0.05 + 0.15),
        ("count(a) != count(b)", 0.7),
        ("count(a) > count(b)", 0.5 * 0.6 + 0.25 * 0.8),
        ("count(a) <= count(b)", 0.5),
        ("count(a) < count(b)", 0.5 * 0.2 + 0.25 * 0.4),
        ("color(a) == color(b)", 0.08 + 0.005 + 0.02 + 0.015 + 0.01 + 0.03),
        ("color(a) != color(b)", 0.84),
    ],
)
def test_the_chance_that_two_answers_compare(query, chance):
    first = torch.tensor([[0.2, 0.1, 0.2, 0.3, 0.1, 0.1]]).log()
    second = torch.tensor([[0.4, 0.05, 0.1, 0.05, 0.1, 0.3]]).log()
    found = AnswerLogic(ANSWERS)(to_layout(parse_query(query)), first, second).softmax(1)
    assert found[0, [YES, NO]].tolist() == pytest.approx([chance, 1 - chance], abs=1e-6)


def test_the_kinds_of_comparison_share_a_batch():
    queries = [
        "count(cat) == count(dog)",
        "color(cat) == color(dog)",
        "count(cat) == 2",
        "count(cat) == 3",
        "not color(dog) != where(cat)",
        "is(cat) and count(dog) > count(cat)",
        "color(cat)",
    ]
    layouts = tuple(str(to_layout(parse_query(query))) for query in queries)
    model, batch = tiny_model("nmn"), replace(tiny_batch(), layouts=layouts)
    assert_close(model(batch), torch.cat([model(alone(batch, row)) for row in range(7)]))


@pytest.mark.parametrize(
    "query", ["color(a) == color(b)", "count(a) > count(b)", "is(a) and is(b)"]
)
def test_a_dataset_without_yes_and_no_still_trains(query):
    logits = AnswerLogic(["red", "blue"])(to_layout(parse_query(query)), *torch.randn(2, 1, 2))
    assert logits.tolist() == [[0, 0]]


QUESTIONS = (
    "What color is the car?",
    "Is the car the same color as the train?",
    "Are there more cats than dogs?",
)


def scenes(layouts, count):
    """Ask the questions in turn of scenes with a car, a train, and up to four cats and dogs."""
    kinds = torch.cat([torch.tensor([[0, 1]]).expand(count, 2), torch.randint(2, 5, (count, 4))], 1)
    colors, rows = torch.randint(2, (count, 6)), torch.arange(count)
    features = torch.cat([torch.eye(5)[kinds], torch.eye(2)[colors]], 2)
    same, more = colors[:, 0] == colors[:, 1], (kinds == 2).sum(1) > (kinds == 3).sum(1)
    truths = torch.stack([2 + colors[:, 0], same, more])[rows % 3, rows]
    boxes = torch.from_numpy(grid_boxes(1, 1, 2, 3)).expand(count, 6, 4)
    tokens, mask = torch.ones(count, 1).long(), torch.ones(count, 6).bool()
    return Batch(tokens, features, boxes, mask, layouts * (count // 3)), truths


def test_modules_learn_through_a_comparison():
    """Only comparisons name the train, the cats and the dogs, and no answer is a number."""
    torch.manual_seed(0)
    layouts = tuple(result.layout for result in lay_out(QUESTIONS))
    answers = ("no", "yes", "red", "blue", "big")
    shape = DataShape(2, answers, 7, 0, False, tuple(count_modules(layouts)))
    model = Nmn(tiny_settings("nmn", use="modules", width=32, dropout=0.0), shape)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(300):
        batch, truths = scenes(layouts, 96)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(batch), truths).backward()
        optimizer.step()
    batch, truths = scenes(layouts, 900)
    assert (model(batch).argmax(1) == truths).view(-1, 3).float().mean(0).min() > 0.95
