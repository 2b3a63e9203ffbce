import json
from types import SimpleNamespace

import pytest

import vqa_prep
from tests.data.samples import annotation, read
from vqa_prep.answers.normalize import normalize
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.datasets.formats import FORMATS

ANNOTATIONS = {
    "annotations": [
        annotation(10, ["yes"] * 8 + ["no"] * 2, "is it", "yes/no"),
        annotation(20, ["two"] * 3 + ["3"] * 7, "how many", "number"),
        annotation(30, ["cat"] * 10, "is it", "other"),
    ]
}
ANSWERS = {10: "No", 20: 2, 30: ""}
LISTED = [{"question_id": key, "answer": answer} for key, answer in ANSWERS.items()]


def evaluate(*arguments, **options):
    return SimpleNamespace(**vqa_prep.evaluate(*arguments, **options))


@pytest.mark.parametrize(
    "content",
    [
        LISTED,
        ANSWERS,
        {"results": LISTED},
        "\n".join(map(json.dumps, LISTED)),
        [{"questionId": str(k), "prediction": v, "answer": "cat"} for k, v in ANSWERS.items()],
        "\ufeffQuestion ID;Prediction\r\n10;No\r\n20;2\r\n30;\r\n",
    ],
    ids=["list", "object", "wrapped", "lines", "gqa", "csv"],
)
def test_hand_worked_scores(write, content):
    result = evaluate(write("predictions", content), write("a.json", ANNOTATIONS))
    assert (result.metric, result.overall) == ("VQA accuracy", 50)
    assert result.per_answer_type == {"number": 90, "other": 0, "yes/no": 60}
    assert result.per_question_type == {"how many": 90, "is it": 30}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LISTED[1:], r"1 missing \(question id 10\)"),
        ([*LISTED, {"question_id": 5, "answer": "x"}], r"1 extra \(question id 5\)"),
        (LISTED + LISTED[:1], "two predictions for the question id 10"),
        ([{"question_id": 10}], "record 1: its answer is missing"),
        (["yes"], "record 1: it is not an object"),
        ([], "holds no predictions"),
    ],
)
def test_predictions_must_cover_the_questions_exactly(write, content, message):
    with pytest.raises(VqaPrepError, match=message):
        evaluate(write("p.json", content), write("a.json", ANNOTATIONS))


def test_aokvqa_leaves_out_difficult_questions(write):
    records = [
        {"question_id": name, "image_id": 1, "question": "Why?", "difficult_direct_answer": hard}
        | {"direct_answers": ["fun"] * 2 + ["work"] * 8}
        for name, hard in (("easy", False), ("hard", True))
    ]
    for predictions in ({"easy": {"direct_answer": "fun"}}, {"easy": "fun", "hard": "work"}):
        result = evaluate(write("p.json", predictions), write("a.json", records))
        assert (result.overall, result.questions, result.unscored) == (66.67, 1, 1)


def test_one_split_of_the_users_own_table(write):
    path = write(
        "qa.csv", "image,question,answer,split\na,A?,x,train\nb,B?,CD4+,val\nb,C?,None,val"
    )
    predictions = write("p.json", {1: "cd4+", 2: "0"})
    with pytest.raises(VqaPrepError, match="add --split"):
        evaluate(predictions, path)
    result = evaluate(predictions, path, split="val")
    assert (result.metric, result.overall) == ("exact match", 50)
    with pytest.raises(VqaPrepError, match="exactly one question for each image"):
        evaluate(write("p.json", [{"image": "b", "answer": "x"}]), path, split="val")


def test_every_figure_of_the_official_script(shared, beside_data):
    expected = json.loads((beside_data("oracle/metric/vqa2_val_expected.json")).read_text())
    result = evaluate(
        str(beside_data("oracle/metric/vqa2_val_predictions.json")),
        str(shared / "vqa2_text/v2_mscoco_val2014_annotations.json.gz"),
        verbatim=True,
    )
    assert result.overall == expected["overall"]
    assert result.per_answer_type == expected["perAnswerType"]
    assert result.per_question_type == expected["perQuestionType"]


def test_annotators_without_ids_are_left_out_by_position(shared):
    folder = shared / "vizwiz"
    paths = (folder / "val_predictions.json", folder / "val_annotations_vqa_format.json")
    assert evaluate(*paths, verbatim=True).overall == 67.80


@pytest.mark.parametrize(
    "name",
    ["cocoqa/test", "gqa/testdev_balanced_questions.json", "genome/question_answers.json"],
)
def test_predicting_the_targets_scores_100(shared, write, name):
    path = str(shared / name)
    result = read(None, path)
    rule = FORMATS[result.format].normalize
    rows = result.table.select(["question_id", "answers"]).to_pylist()
    targets = {row["question_id"]: normalize(row["answers"][0], rule) for row in rows}
    assert evaluate(write("p.json", targets), path).overall == 100


def test_a_spreadsheets_encoding_does_not_garble_json_predictions(write):
    path = write("qa.csv", "question,answer\nWhere?,café\n".encode("cp1252"))
    as_json = write("p.json", '{"0": "café"}')
    as_table = write("p.csv", "id,prediction\n0,café\n".encode("cp1252"))
    for predictions in (as_json, as_table):
        assert evaluate(predictions, path, encoding="cp1252").overall == 100


def test_a_table_of_empty_cells_holds_no_predictions(write):
    with pytest.raises(VqaPrepError, match="holds no predictions"):
        evaluate(write("p.csv", ",,\n,,\n"), write("a.json", ANNOTATIONS))
