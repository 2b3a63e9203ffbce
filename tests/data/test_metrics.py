"""ANLS and relaxed accuracy, on cases worked by hand from their papers' definitions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.scoring import accuracy


@pytest.mark.parametrize(
    ("prediction", "answers", "score"),
    [
        ("Coca Cola", ["coca  cola "], 1),
        ("CocaCola", ["Coca Cola"], 8 / 9),
        ("kitten", ["sitting"], 4 / 7),
        ("coca col", ["Coca Cola Company", "Coca Cola"], 8 / 9),  # the nearest counts
        ("ab", ["ba"], 0),  # a swap is two edits
        ("abcd", ["abxy"], 0.5),  # exactly a half still counts
        ("abcde", ["abxyz"], 0),
        ("1/8/93", ["1.8.93"], 4 / 6),
        ("", ["a"], 0),
    ],
)
def test_anls(prediction, answers, score):
    assert accuracy(prediction, answers, "anls", "plain") == pytest.approx(score)


@pytest.mark.parametrize(
    ("prediction", "answer", "score"),
    [
        ("105", "100", 1), ("105.1", "100", 0), ("95", "100", 1), ("100", "95", 0),
        ("1.05", "1", 1), ("-4.9", "-5", 1), ("5", "-5", 0), ("0.0", "0", 1), ("0.001", "0", 0),
        ("12%", "0.12", 1), ("12%", "12", 0), ("2000", "2019", 1),
        ("YES", "Yes", 1), ("yes.", "Yes", 0), ("nan", "NaN", 1), ("1e999", "1", 0),
    ],
)  # fmt: skip
def test_relaxed_accuracy(prediction, answer, score):
    assert accuracy(prediction, [answer], "relaxed", "plain") == score


@given(st.text(), st.text(), st.sampled_from(["anls", "relaxed"]))
def test_an_answer_is_right_for_itself_and_no_score_is_a_half_or_less(answer, other, metric):
    assert accuracy(answer, [other, answer], metric, "plain") == 1
    assert not 0 < accuracy(answer, [other], metric, "plain") <= 0.5
