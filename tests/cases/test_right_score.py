"""`evaluate` finds the prediction, the metric and every question."""

import json
from pathlib import Path

import pytest

from tests.support import LIGHT, draw, manifest, rows, write_csv


def score(cli, *arguments):
    return json.loads(cli("evaluate", *arguments, "--json"))


def rename_column(name):
    Path("p.csv").write_text(Path("p.csv").read_text().replace("model_answer", name))


@pytest.mark.parametrize("name", ["model_answer", "predicted", "pred_answer", "response", "Output"])
def test_the_truth_is_not_taken_for_the_prediction(cli, case, name):
    case("truth-as-prediction")
    rename_column(name)
    found = score(cli, "p.csv", "qa.csv")
    assert (found["overall"], found["prediction_column"]) == (0, name)


@pytest.mark.parametrize("name", ["llava_13b", "text", "guess", "hybrid", "model"])
def test_an_unknown_column_beside_answer_must_be_named(cli, case, name):
    case("truth-as-prediction")
    rename_column(name)
    said = cli("evaluate", "p.csv", "qa.csv", status=1)
    assert "--prediction-column" in said and name in said
    assert score(cli, "p.csv", "qa.csv", "--prediction-column", name)["overall"] == 0


@pytest.mark.parametrize("name", ["confidence", "gt_answer", "question", "image_id"])
def test_a_column_that_cannot_be_a_prediction_is_no_obstacle(cli, case, name):
    case("truth-as-prediction")
    rename_column(name)
    assert score(cli, "p.csv", "qa.csv")["overall"] == 100


def test_a_file_is_not_scored_against_itself(cli, case):
    case("truth-as-prediction")
    assert "against itself" in cli("evaluate", "qa.csv", "qa.csv", status=2)
    assert score(cli, "p.csv", "p.csv")["overall"] == 0


def test_accepted_answers_are_alternatives(cli, case, out):
    case("accepted-answers-as-votes")
    found = score(cli, "pred.json", "val.json")
    assert (found["overall"], found["metric"]) == (100, "match with any accepted answer")
    assert score(cli, "pred.json", "val.json", "--metric=consensus")["overall"] == 58.33
    assert "match with any accepted answer" in cli("answers", "val.json", "-o", out)
    assert {each for row in rows(out, "val") for each in row["scores"]} == {1}
    assert score(cli, "pred.json", out)["overall"] == 100


def test_what_lists_mean_is_decided_once_for_a_folder(cli, out):
    def table(name, *lists):
        records = [{"question": f"{name} {n}?", "answers": each} for n, each in enumerate(lists)]
        Path(name).write_text(json.dumps(records))
        cli("answers", name, "-o", out)

    table("train.json", ["a"], ["a", "b"])
    table("val.json", ["a", "b"], ["b", "a"])  # by itself, two annotators
    table("train.json", ["a", "b"])
    assert [split["metric"] for split in manifest(out)["splits"].values()] == ["any", "any"]
    cli("answers", "train.json", "-o", out, "--metric=consensus")
    assert rows(out, "val")[0]["scores"] == [0.5, 0.5]


def test_lists_with_a_repeat_are_votes(cli, out):
    records = [{"question": "Why?", "answers": each} for each in (["a", "a", "b"], ["a", "b"])]
    Path("qa.json").write_text(json.dumps(records))
    Path("p.json").write_text('{"0": "a", "1": "a"}')
    assert score(cli, "p.json", "qa.json")["metric"] == "consensus accuracy"


def test_a_config_names_its_metric(cli, shared, out):
    job = [
        "prepare",
        "textvqa",
        "--data",
        shared / "textvqa",
        "--splits=val",
        "--stages=answers",
    ]
    assert "TextVQA accuracy" in cli(*job, "-o", out)  # though the files have VQA's layout
    cli(*job, "-o", out, "--metric=vqa")
    assert manifest(out)["splits"]["val"]["metric"] == "vqa"


def test_a_json_string_stays_one_answer(cli, case):
    case("bracketed-label-split")
    columns = ["--question-column=query", "--answer-column=label"]
    assert score(cli, "pred.json", "test_human.json", *columns)["overall"] == 100


def test_questions_set_aside_count_as_wrong(cli, out):
    for number in range(2):
        draw(Path(f"photos/{number}.png"), number)
    write_csv("qa.csv", [(f"{number}.png", "Why?", "so") for number in range(4)])
    cli("prepare", "qa.csv", "--images=photos", "-o", out, *LIGHT, status=1)
    Path("p.json").write_text(json.dumps(dict.fromkeys((0, 1), "so")))
    found = score(cli, "p.json", out)
    assert (found["overall"], found["questions"], found["set_aside"]) == (50, 4, 2)
    assert "counted as wrong: 2" in cli("evaluate", "p.json", out)


def test_a_malformed_record_of_a_file_counts_as_wrong(cli, out):
    write_csv("qa.csv", [("a.png", "Why?", "so"), ("b.png", "", "so")])
    Path("p.json").write_text('{"0": "so"}')
    assert score(cli, "p.json", "qa.csv")["overall"] == 50


@pytest.mark.parametrize("name", ["pred.jsonl", "short.jsonl"])
def test_llavas_predictions(cli, case, name):
    case("llava-predictions")
    assert score(cli, name, "truth.json")["overall"] == 100


def test_ids_that_pandas_wrote_as_floats_match(cli, case):
    case("truth-as-prediction")
    Path("p.csv").write_text(",question_id,answer\n0,1.0,red\n1,2.0,dog\n")
    assert score(cli, "p.csv", "qa.csv")["overall"] == 50
