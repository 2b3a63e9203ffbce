"""`index` as the id, and refusals whose advice gives the right result."""

import re
import shlex

import pytest

import vqa_prep
from tests.support import rows, write_csv
from tests.tables.reading import TEXT, column, read, saved
from vqa_prep.core.errors import VqaPrepError


def indexed(*indexes):
    lines = [(index, f"Is it {n}?", f"a{n}") for n, index in enumerate(indexes)]
    write_csv("qa.csv", lines, ("index", "question", "answer"))
    return "qa.csv"


def ids(folder):
    return [row["question_id"] for row in rows(folder)]


def test_index_is_the_id_if_it_is_unique():
    assert column(indexed(7, 9), "question_id") == [7, 9]
    assert column(indexed(7, 9), "question_id", id_column="") == [0, 1]
    assert column(indexed(7, 7), "question_id") == [0, 1]
    assert column(indexed(7, 7), "question_id", where=("answer=a1",)) == [1]


def test_a_split_that_was_numbered_keeps_its_ids(cli, out):
    write_csv("qa.csv", [("Is it 0?", "a0"), ("Is it 1?", "a1")], ("question", "answer"))
    cli("prepare", "qa.csv", "-o", out, *TEXT)
    cli("prepare", indexed(1, 0, 5), "-o", out, *TEXT)
    assert ids(out) == [0, 1, 2]
    cli("prepare", "qa.csv", "-o", out, *TEXT, "--overwrite")
    assert ids(out) == [1, 0, 5]
    assert "own index" in cli("prepare", indexed(1, 0, 5, 5), "-o", out, *TEXT, status=1)
    cli("prepare", indexed(1, 0, 5, 6), "-o", out, *TEXT)
    assert ids(out) == [1, 0, 5, 6]


def test_predictions_against_shuffled_row_numbers():
    name, answers = indexed(2, 0, 1), {2: "a0", 0: "a1", 1: "a2"}
    with pytest.raises(VqaPrepError, match="--id-column index"):
        vqa_prep.evaluate(answers, name)
    assert vqa_prep.evaluate(answers, name, id_column="index")["overall"] == 100
    assert vqa_prep.evaluate({n: f"a{n}" for n in range(3)}, name, id_column="")["overall"] == 100
    for more in ({}, {"image": "1.png"}):
        listed = [{"index": key, "prediction": a, **more} for key, a in answers.items()]
        assert vqa_prep.evaluate(listed, name)["overall"] == 100


def test_predictions_that_fit_only_the_index_or_only_the_row_numbers():
    for first in (0, 1):
        predictions = {first + n: f"a{n}" for n in range(3)}
        assert vqa_prep.evaluate(predictions, indexed(1, 2, 3))["overall"] == 100


def test_an_index_is_not_joined_with_row_numbers():
    asked = saved([{"index": i, "question": f"Q{i}?"} for i in (1, 0)])
    for answered in (
        [{"answer": "one"}, {"answer": "zero"}],
        [{"index": 0, "answer": "zero"}, {"index": 1, "answer": "one"}],
    ):
        table = read(asked, saved(answered, "a.jsonl")).table
        assert table["question_id"].to_pylist() == [1, 0]
        assert table["answers"].to_pylist() == [["one"], ["zero"]]


def test_the_id_column_that_does_not_repeat_is_named(case, cli):
    case("lmms-pope")
    assert "--id-column id" in cli("prepare", "repo", "-o", "out", *TEXT, status=1)
    assert vqa_prep.evaluate("pred.json", "repo", id_column="id")["overall"] == 100


def test_an_explanation_is_not_advised_as_the_answer(case, cli):
    case("wrong-answer-column-advised")
    assert "'gt_answer' may hold" in cli("prepare", "qa.json", "-o", "out", *TEXT, status=2)


def test_each_file_of_a_pair_has_its_own_columns(case):
    case("annotations-own-columns")
    named = {"question_column": "query", "answer_column": "truth", "image_column": "image"}
    found = column("questions.json", "answers", annotations="answers.json", **named)
    assert found == [["no"], ["yes"]]


def test_label_studio(case, cli, out):
    case("label-studio-export")
    job = ["prepare", "export.json", "-o", out, *TEXT]
    advice = re.search(r"(?s)add (--.*)", cli(*job, status=1))[1]
    partly = cli(*job, "--question-column=data.question", status=2)
    assert "annotations.0.result.0.value.text" in partly
    cli(*job, *shlex.split(advice))
    found = [(row["image_id"], row["answers"]) for row in rows(out)]
    assert found == [("red.png", ["red"]), ("green.png", ["green"])]


def test_an_unknown_speaker_is_named():
    turns = [{"from": "human", "value": "<image>\nWhat?"}, {"from": "bot", "value": "a cat"}]
    with pytest.raises(VqaPrepError, match=r"'bot'.*assistant"):
        read(saved([{"id": 1, "image": "1.png", "conversations": turns}]))


@pytest.mark.parametrize(
    ("text", "advice", "settings", "right"),
    [
        ("question,answers\nQ?,a;b", "separator=;", {"answer_separator": ";"}, [["a", "b"]]),
        ('question,answer\nQ?,"[1, 2]"', "=list", {"answer_separator": "list"}, [["1", "2"]]),
        ('question,answers\nQ?,"[a, b]"', "=none", {"answer_separator": "none"}, [["[a, b]"]]),
        ("id,question,answer\n1,Q?,a\n1,R?,b", "-column ''", {"id_column": ""}, [["a"], ["b"]]),
        ("query,answer\nQ?,a", "--question-column", {"question_column": "query"}, [["a"]]),
        ("question,answer\nQ?,é", "--encoding cp1252", {"encoding": "cp1252"}, [["é"]]),
        ("question,A,B,answer\nQ?,1,0,0", "=from0", {"choice_answer": "from0"}, [["1"]]),
        ("question,A,B,answer\nQ?,1,0,0", "=text", {"choice_answer": "text"}, [["0"]]),
        (
            "question,set,answer\nQ?,train,a\nR?,test,b",
            "--split-column",
            {"split_column": "set"},
            [["a"], ["b"]],
        ),
        (
            "question,image_id,photo,answer\nQ?,1,3.png,a",
            "--image-column",
            {"image_column": "photo"},
            [["a"]],
        ),
    ],
)
def test_following_a_refusals_advice(tmp_path, text, advice, settings, right):
    (tmp_path / "qa.csv").write_text(text, "cp1252")
    with pytest.raises(VqaPrepError, match=advice):
        read("qa.csv")
    assert column("qa.csv", "answers", **settings) == right
