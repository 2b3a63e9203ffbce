"""Choices keep their labels, their commas and their letter case."""

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

import vqa_prep
from tests.hub.building import prepare, seen
from tests.support import rows, write_csv
from tests.tables.reading import column, read, saved
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.datasets.own.one_record import answers_of
from vqa_prep.pipelines.answer_transforms import ScoreAnswers


def asking(choices, *answers):
    return saved([{"question": "Which?", "choices": choices, "answer": a} for a in answers])


@pytest.mark.parametrize(
    ("choices", "answer", "right"),
    [
        ({"B": "blue", "C": "cyan", "D": "dun"}, "B", "blue"),
        ({"label": ["B", "A"], "text": ["blue", "ash"]}, "A", "ash"),
        ([{"label": "ii", "text": "x"}, {"label": "i", "text": "y"}], "(i)", "y"),
        ({str(n): f"c{n}" for n in range(1, 12)}, 2, "c2"),
        (["B. blue", "C. cyan"], "B", "blue"),
        (["E. coli", "S. aureus"], "B", "S. aureus"),
        (["red", "blue"], "B. blue", "blue"),
        (["Ff", "ff"], "B", "ff"),
        ("1,000, 2,000, 3,000", "B", "2,000"),
        ("['a', None, 'c']", "C", "c"),
        ("['a' 'b, c']", "B", "b, c"),
        ("[1.50, nan, 3]", "A", "1.50"),
        (str(["f'(x) = \\frac{1}{2}, always", "g(x)"]), "B", "g(x)"),
    ],
)
def test_a_pointer_finds_its_choice(choices, answer, right):
    assert column(asking(choices, answer), "answers") == [[right]]
    assert answers_of({"choices": choices, "answer": answer}).scored("letter", None) == [right]


@pytest.mark.parametrize("cell", ["[red, blue]", "['a', 'b'", "1,000,2,000", "f(x, y), g(x)"])
def test_unclear_choices_stop(cell):
    with pytest.raises(VqaPrepError, match=r"record 1: it is unclear.*JSON list"):
        read(asking(cell, "B"))


def test_columns_that_start_after_a_or_pass_nine():
    write_csv("qa.csv", [("Q?", "x", "y", "B")], ("question", "B", "C", "answer"))
    assert column("qa.csv", "answers") == [["x"]]
    options = {f"option{n}": f"c{n}" for n in range(1, 12)}
    name = saved([{"question": "Q?", **options, "answer": a} for a in (2, 11)])
    assert column(name, "answers") == [["c2"], ["c11"]]


def test_one_answer_that_points_at_nothing_is_set_aside():
    result = read(asking(["x", "y"], "A", "E", "B"))
    assert result.table["answers"].to_pylist() == [["x"], ["y"]]
    assert [(bad.id, "'E' points at none" in bad.reason) for bad in result.set_aside] == [(1, True)]


def test_a_bad_row_does_not_decide_between_two_readings():
    name = asking(["x", "y", "z"], 0, 1, 2, 3)
    with pytest.raises(VqaPrepError, match="choice_answer=from0 or =from1"):
        read(name)
    assert column(name, "answers", choice_answer="from1") == [["x"], ["y"], ["z"]]


def test_pointers_in_the_annotations():
    asked = saved([{"id": 1, "question": "Q?", "choices": ["x", "y"]}])
    answered = saved([{"id": 1, "answer": "B"}], "a.jsonl")
    assert column(asked, "answers", annotations=answered) == [["y"]]


def test_predictions_go_by_labels_and_by_case():
    name = asking({"B": "Ff", "C": "ff"}, "B", "B", "C", "C")
    assert vqa_prep.evaluate(dict(enumerate(["B", "C", "Ff", "ff"])), name)["overall"] == 50
    assert vqa_prep.evaluate(dict(enumerate([0, 0, 1, -1])), name)["overall"] == 75


def test_mmbench(case, out):
    case("lmms-mmbench")
    prepare("repo")
    val, test = rows(out, "val"), rows(out, "test")
    assert [row["question_id"] for row in val] == [241, 252, 253, 1000241, 1000252]
    assert val[0]["choices"] == test[0]["choices"] == ["red", "other"]
    assert [row["answers"] for row in test] == [None] * 5
    assert vqa_prep.evaluate("pred.json", "repo", split="dev")["overall"] == 100


def test_mmmu(case, out):
    case("lmms-mmmu")
    assert not prepare("repo").set_aside
    assert [each[1] for each in seen(out, "dev")] == [["$7"], ["g(x)"], ["a"], ["down"], ["1.5"]]
    assert len({str(row["features"]) for row in rows(out, "dev")}) == 5
    test = rows(out, "test")
    assert ([row["answers"] for row in test], test[2]["choices"]) == ([None] * 5, ["a", "b"])
    for truth in ("repo", out):
        assert vqa_prep.evaluate("pred.json", truth, split="validation")["overall"] == 100


def test_score_answers_gives_no_target_to_an_answer_that_points_at_nothing():
    records = [{"choices": ["x", "y"], "answer": answer} for answer in "AEBB"]
    with beam.Pipeline("FnApiRunner") as pipeline:
        scored = pipeline | beam.Create(records) | ScoreAnswers()
        assert_that(
            scored | beam.Map(lambda row: row["labels"] or []), equal_to([[1], [], [0], [0]])
        )
