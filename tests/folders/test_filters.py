"""`--where`, and what is stored of a table that is given from Python."""

from pathlib import Path

import datasets
import pandas as pd
import pyarrow.parquet as pq
import pytest

import vqa_prep
from tests.hub.building import dataset, picture, prepare, seen
from tests.support import manifest, rows, write_csv
from vqa_prep.core.errors import UsageError, VqaPrepError

HEADER = ("image", "question", "answer", "site")
TABLE = [(f"{n}.jpg", f"Is it {n}?", f"a{n}", site) for n, site in enumerate(["x", "y", "", "z"])]


def ids(folder, split="train"):
    return [row["question_id"] for row in rows(folder, split)]


def stored(folder):
    (path,) = Path(folder, ".work/tables").iterdir()
    return pq.read_table(path).to_pylist()


@pytest.mark.parametrize(
    ("conditions", "kept"),
    [
        (["site!=x"], [1, 2, 3]),
        (["Site != X, y"], [2, 3]),
        (["site!="], [0, 1, 3]),
        (["site!=x", "site!=z"], [1, 2]),
        (["site=x,y", "site!=y"], [0]),
        (["image!=1.jpg", "site!=z"], [0, 2]),
    ],
)
def test_not_equal_drops_rows(cli, out, conditions, kept):
    write_csv("qa.csv", TABLE, HEADER)
    cli("answers", "qa.csv", "-o", out, *(f"--where={each}" for each in conditions))
    assert ids(out) == kept
    predictions = {n: f"a{n}" if n in kept else "wrong" for n in range(4)}
    for truth in ("qa.csv", out):
        result = vqa_prep.evaluate(predictions, truth, where=conditions if truth != out else None)
        assert (result["overall"], result["questions"]) == (100, len(kept))


@pytest.mark.parametrize(
    "condition",
    ["site>=x", "site <= x", "site>x", "site<>x", "site==x", "site!==x", "site~=x", "site^=x"],
)
@pytest.mark.parametrize("before", [[], ["--where=answer=a0"]])
def test_other_operators_are_refused(cli, out, condition, before):
    write_csv("qa.csv", TABLE, HEADER)
    said = cli("answers", "qa.csv", "-o", out, *before, "--where", condition, status=2)
    assert "no other operator" in said


def test_a_frames_dropped_rows_and_unkept_columns_are_not_stored(out):
    frame = pd.DataFrame(TABLE, columns=HEADER).assign(patient=["Ann", "Bob", "Cy", "Di"], age=7)
    for _ in range(2):
        result = vqa_prep.prepare(frame, out, stages="answers", where="site!=x,z", keep="age")
    assert not result.changed
    assert [row["answer"] for row in stored(out)] == ["a1", "a2"]
    assert "patient" not in stored(out)[0]
    assert [(row["question_id"], row["age"]) for row in rows(out)] == [(1, 7), (2, 7)]
    assert manifest(out)["splits"]["train"]["left_out"] == {"by --where": 2}
    assert vqa_prep.evaluate({0: "", 1: "a1", 2: "a2", 3: ""}, out)["overall"] == 100

    assert not vqa_prep.prepare(frame, out, stages="answers").changed  # the folder remembers
    with pytest.raises(UsageError, match="would drop 1 of them"):
        vqa_prep.prepare(frame, out, stages="answers", where="site=y")
    vqa_prep.prepare(frame, out, stages="answers", where="", keep="patient")
    assert [(row["question_id"], row["patient"]) for row in rows(out)] == [
        *enumerate(frame.patient)
    ]


def test_a_column_that_may_hold_splits_is_checked_and_not_stored(out):
    frame = pd.DataFrame(TABLE, columns=HEADER)
    with pytest.raises(VqaPrepError, match="--split-column"):
        vqa_prep.prepare(frame.assign(stage=["train", "test"] * 2), out, stages="answers")
    vqa_prep.prepare(frame.assign(stage="IV"), out, stages="answers")
    assert [*stored(out)[0]] == ["image", "question", "answer"]


def test_a_dataset_is_filtered_by_class_name_and_keeps_its_pictures(out):
    records = [{"photo": picture(n), "question": "What?", "answer": n % 2} for n in range(4)]
    made = dataset(records, photo=datasets.Image(), answer=datasets.ClassLabel(names=["no", "yes"]))
    prepare(made, out, where="answer!=no")
    assert seen(out) == [("What?", ["yes"], 1), ("What?", ["yes"], 3)]
    assert (len(stored(out)), ids(out)) == (2, [1, 3])


def test_a_frames_answers_under_another_name_are_asked_about(out):
    frame = pd.DataFrame({"question": ["What?"], "label": ["red"]})
    with pytest.raises(UsageError, match="'label'"):
        vqa_prep.prepare(frame, out, stages="answers")
    vqa_prep.prepare(frame, out, stages="answers", answer_column="label")
    assert rows(out)[0]["answers"] == ["red"]


def test_a_frame_of_conversations_is_stored_without_the_rest(out):
    turns = [{"from": "human", "value": "What?"}, {"from": "gpt", "value": "this"}]
    frame = pd.DataFrame({"id": [5, 6], "image": "a.png", "conversations": [turns] * 2})
    frame = frame.assign(consent=["n", "y"], patient=["Ann", "Bob"])
    vqa_prep.prepare(frame, out, stages="answers", where={"consent": "y"})
    assert [[*row] for row in stored(out)] == [["id", "image", "conversations", "consent"]]
    assert ids(out) == [6]


def test_a_known_dataset_is_still_known_without_its_other_columns(out):
    record = {"questionId": 1, "question": "Who?", "answers": ["me"], "docId": 2, "image": "a.png"}
    record |= {"ucsf_document_id": "secret", "ucsf_document_page_no": "3"}
    vqa_prep.prepare(pd.DataFrame([record]), out, stages="answers")
    assert manifest(out)["splits"]["train"]["metric"] == "anls"
    assert "secret" not in str(stored(out))
