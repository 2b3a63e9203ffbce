"""The calibrated modules on scenes whose answers are worked by hand."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from vqa_prep.core.query import parse_query, to_layout
from vqa_prep.grounding.fit import LATEST, load_fit
from vqa_prep.models.calibrated import Attend, Measure
from vqa_prep.retrieval.blocks import padded
from vqa_prep.retrieval.scoring import Scorer

# Each word is an axis of the features. A box that shows it has the logit 4, and any other -20.
WORDS = ["cat", "table", "lamp", "sheep", "red", "zebra"]
SCENE = [
    ([0, 0, 1, 1], ""),
    ([0.1, 0.3, 0.3, 0.52], "cat"),
    ([0.1, 0.3, 0.2, 0.4], "cat"),  # its head
    ([0.05, 0.5, 0.6, 0.9], "table"),
    ([0.32, 0.3, 0.4, 0.5], "lamp red"),
    ([0.8, 0.0, 0.9, 0.1], "sheep"),
    ([0.9, 0.1, 1.0, 0.2], "sheep"),
    ([0.3, 0.6, 0.4, 0.7], "sheep"),
]


def regions_of(*scenes):
    rows = [row for scene in scenes for row in scene]
    features = [[4 if w in shown.split() else -20 for w in WORDS] for _, shown in rows]
    boxes = np.array([box for box, _ in rows], np.float32)
    sizes = (boxes[:, 2:] - boxes[:, :2]).prod(1, keepdims=True)  # a whole cat beats its head
    return padded(np.float32(features) + sizes, boxes, np.array([*map(len, scenes)]))


def scorer(query):
    def vectors_of(words):
        return [np.eye(len(WORDS), dtype=np.float32)[WORDS.index(word)] for word in words]

    stage = {"identity": {"owlvit_width": len(WORDS)}, "max_regions": 36}
    return Scorer(to_layout(parse_query(query)), vectors_of, None, stage)


def chances(query, *scenes, days=None):
    days = np.array(days or [None] * len(scenes), "datetime64[D]")
    return scorer(query)(regions_of(*scenes), days).tolist()


@pytest.mark.parametrize(
    ("true", "false"),
    [
        ("IS(cat)", "IS(zebra)"),
        ("IS(cat) AND NOT IS(zebra)", "IS(cat) AND NOT IS(lamp)"),
        ("IS(zebra) OR IS(cat)", "IS(cat AND lamp)"),
        ("IS(red AND lamp)", "IS(red AND cat)"),
        ("IS(cat AND NOT red)", "IS(lamp AND NOT red)"),
        ("COUNT(sheep) > 1", "COUNT(cat) > 1"),
        ("COUNT(sheep) == 3", "COUNT(sheep) > 3"),
        ("COUNT(zebra) == 0", "COUNT(sheep) > 100"),
        ("COUNT(sheep) > COUNT(cat)", "COUNT(cat) > COUNT(lamp)"),
        ("IS(cat AND left-of(lamp))", "IS(cat AND right-of(lamp))"),
        ("IS(table AND below(cat))", "IS(table AND above(cat))"),
        ("IS(cat AND on(table))", "IS(table AND on(cat))"),
        ("IS(sheep AND in(table))", "IS(table AND in(sheep))"),
        ("IS(cat AND next-to(lamp))", "IS(lamp AND next-to(lamp))"),
        ("IS(sheep AND next-to(sheep))", "IS(cat AND next-to(red AND sheep))"),
    ],
)
def test_a_scene_is_answered(true, false):
    assert chances(true, SCENE)[0] > 0.5 > chances(false, SCENE)[0]


def test_a_picture_without_a_date_satisfies_no_comparison():
    days, scenes = ["2014-11-04", "2014-11-05", "2014-11-06", None], [SCENE] * 4
    for query, expected in {
        "date > 2014-11-5": [0, 0, 1, 0],
        "date <= 2014-11-5": [1, 1, 0, 0],
        "date != 2014-11-5": [1, 0, 1, 0],
        "NOT date == 2014-11-5": [1, 0, 1, 1],
    }.items():
        assert chances(query, *scenes, days=days) == pytest.approx(expected, abs=1e-9)


def test_the_matches_of_a_relation_are_both_things():
    found = scorer("IS(cat AND on(table))").matches(regions_of(SCENE), np.array(["NaT"], "M8[D]"))
    likely = [(match.label, match.region) for match in found if match.probability > 0.5]
    assert likely == [("cat on table", 1), ("table", 3)]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(SCENE[1:]), min_size=1, max_size=9))
def test_counts_agree_with_is_and_no_picture_depends_on_another(boxes):
    scene = [SCENE[0], *boxes]
    is_there, some, several = (
        chances(query, scene)[0] for query in ("IS(cat)", "COUNT(cat) > 0", "COUNT(cat) > 1")
    )
    assert is_there == pytest.approx(some, abs=1e-5)
    assert several <= is_there + 1e-9
    for query in ("IS(NOT cat)", "COUNT(sheep) == 2", "IS(cat AND left-of(NOT lamp))"):
        assert chances(query, SCENE, scene)[1] == pytest.approx(chances(query, scene)[0], abs=1e-6)


def test_a_count_that_no_answer_names_goes_to_the_next_lower():
    boxes = regions_of(SCENE).boxes
    three = torch.tensor([[0.0, 0, 0, 0, 0, 1, 1, 1]])
    found = Measure(None, ["0", "1", "one", "5", "yes", "no"])("count", three, boxes).exp()
    assert found[0].tolist() == pytest.approx([0, 0.5, 0.5, 0, 0, 0], abs=1e-4)


def test_a_word_is_not_its_own_rival():
    fit = load_fit(LATEST)
    attend, sofa = Attend(fit, 769, 513), torch.tensor(fit.vectors["sofa"])
    logits = {word: 30 * float(sofa.numpy()[769:-1] @ v[769:-1]) for word, v in fit.vectors.items()}
    V = torch.cat([torch.zeros(769), 30 * sofa[769:-1], torch.zeros(1)]).expand(1, 2, -1)
    others = sum(math.exp(logits[word]) for word in fit.rivals if word not in ("sofa", "couch"))
    lead = attend.evidence(attend.prepare(sofa[None], False), V, torch.tensor([1]))[0, 1]
    assert lead == pytest.approx(30 - math.log(others), abs=1e-3)
