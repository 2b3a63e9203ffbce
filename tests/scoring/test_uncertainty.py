"""Intervals hold the true value as often as they say, and comparisons agree with scipy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import vqa_prep
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.evaluation.uncertainty import interval, paired

RUNS = 2000


def grouped(chance, pictures, sizes, mean):
    """Return each question's picture and its chance of being right, which that picture decides."""
    groups = np.arange(pictures).repeat(chance.choice(sizes, pictures))
    return groups, chance.beta(2 * mean, 2 * (1 - mean), pictures)[groups]


@pytest.mark.parametrize(
    ("pictures", "sizes", "mean", "votes"),
    [
        (200, [5], 0.7, 1),
        (30, [10], 0.5, 1),
        (100, [1, 2, 3, 20], 0.6, 1),
        (200, [1, 3, 8], 0.93, 1),
        (150, [1], 0.8, 1),
        (100, [2, 4, 6], 0.6, 3),  # soft scores
    ],
)
def test_coverage(pictures, sizes, mean, votes):
    chance, scores, differences = np.random.default_rng(0), 0, 0
    for _ in range(RUNS):
        groups, ease = grouped(chance, pictures, sizes, mean)
        ours, theirs = (chance.binomial(votes, each) / votes for each in (ease, 0.8 * ease))
        low, high = interval(ours, groups)
        scores += low <= mean <= high
        low, high, _ = paired(ours - theirs, groups)
        differences += low <= 0.2 * mean <= high
    assert 0.93 <= scores / RUNS <= 0.97
    assert 0.93 <= differences / RUNS <= 0.97


def table(right, **more):
    return pd.DataFrame({"answer": "a", "prediction": np.where(right, "a", "b"), **more})


@pytest.mark.parametrize("count", [2, 3, 12, 300, 5000])
def test_versus_agrees_with_scipy(count):
    ours, theirs = np.random.default_rng(count).random((2, count)) < [[0.7], [0.6]]
    ours[:2], theirs[:2] = True, [True, False]
    found = vqa_prep.evaluate(table(ours), versus=table(theirs))["versus"]
    expected = stats.ttest_rel(100.0 * ours, 100.0 * theirs)
    assert found["p"] == pytest.approx(expected.pvalue, rel=1e-6)
    reach = np.clip(expected.confidence_interval(), -100, 100)
    assert found["interval"] == pytest.approx(reach, abs=0.006)
    assert found["overall"] == pytest.approx(100 * theirs.mean(), abs=0.006)
    assert found["difference"] == pytest.approx(100 * (ours.mean() - theirs.mean()), abs=0.006)


def test_questions_on_one_picture_count_as_a_group():
    right = np.arange(400) < 280
    alone = vqa_prep.evaluate(table(right))["interval"]
    wilson = stats.binomtest(280, 400).proportion_ci(method="wilson")
    assert alone == pytest.approx(100 * np.array(wilson), abs=0.05)
    copied = table(right.repeat(5), image=[f"{n // 5}.jpg" for n in range(2000)])
    assert vqa_prep.evaluate(copied)["interval"] == alone


def test_a_perfect_score_and_a_tie():
    found = vqa_prep.evaluate(table([True] * 20), versus=table([True] * 20))
    assert 80 < found["interval"][0] < 85 and found["interval"][1] == 100
    assert (found["versus"]["difference"], found["versus"]["p"]) == (0, 1)


def test_groups_have_their_sizes_and_the_most_different_comes_first(cli):
    questions = ["How many cats are there?", "What color is the cat? Answer in a word."] * 3
    questions += ["<image>\nWhere is the cat?", "Is there a cat?"]
    table([1, 1, 1, 0, 1, 0, 1, 1], question=questions).to_csv("new.csv", index=False)
    table([0, 1, 0, 0, 0, 0, 1, 1], question=questions).to_csv("old.csv", index=False)
    found = vqa_prep.evaluate("new.csv", versus="old.csv", by="module")
    assert found["per_module"] == {"color": 33.33, "count": 100, "is": 100, "where": 100}
    assert [each["questions"] for each in found["groups"]["module"].values()] == [3, 3, 1, 1]
    said = cli("evaluate", "new.csv", "--versus", "old.csv", "--by", "module")
    assert "Difference: +37.50" in said and said.split()[-7:-3] == [
        "module",
        "count",
        "+100.00",
        "3",
    ]


def test_results_on_other_questions_are_not_compared():
    with pytest.raises(VqaPrepError, match="different right answers"):
        vqa_prep.evaluate(table([1, 0]), versus=table([1, 0]).assign(answer="b"))
