"""Each split of a folder is scored as its own file is, and every training split is counted."""

import json
import re
import shutil
from pathlib import Path

import pytest

import vqa_prep
from tests.support import manifest, rows, write_csv, write_vqa

ANSWERS = ["--stages=answers"]


def line_of(said, split):
    return re.split(r"\s{2,}", re.search(rf"^{split} .*", said, re.MULTILINE)[0])


def answers(out):
    return json.loads((out / "vocab/answers.json").read_text())


@pytest.fixture
def vqa(cli, out):
    write_vqa(Path("data"), "train", [1, 2, 3])
    write_vqa(Path("data"), "val", [4])
    cli("prepare", "vqa2", "--data=data", "-o", out, *ANSWERS, "--set=answers.min_count=1")


@pytest.fixture
def gqa():
    record = {"imageId": "n1", "question": "How many?", "fullAnswer": "So.", "isBalanced": True}
    record |= {"types": {"structural": "query", "semantic": "obj", "detailed": "count"}}
    records = {"01": record | {"answer": "two"}, "02": record | {"answer": "red"}}
    Path("gqa.json").write_text(json.dumps(records))
    return {"01": "2", "02": "Red"}  # only VQA's rule takes 2 for two


@pytest.mark.parametrize("is_older", [False, True])
def test_gqa_in_a_vqa_folder(cli, out, vqa, gqa, is_older):
    if is_older:
        shutil.rmtree(out / ".work")
        stored = manifest(out)
        del stored["stages"]["answers"]["for_all_splits"]
        (out / "manifest.json").write_text(json.dumps(stored))
    said = cli("prepare", "gqa.json", "--split=gqa", "-o", out, *ANSWERS)
    assert line_of(said, "gqa")[1:4] == ["gqa", "plain", "exact match"]
    assert line_of(said, "val")[2:4] == ["vqa", "VQA accuracy"]
    result = vqa_prep.evaluate(gqa, out, split="gqa")
    assert result == vqa_prep.evaluate(gqa, "gqa.json")
    assert (result["metric"], result["overall"]) == ("exact match", 50)


def test_vqa_in_a_gqa_folder(cli, out, gqa):
    write_vqa(Path("data"), "val", [4])
    cli("prepare", "gqa.json", "-o", out, *ANSWERS)
    cli("prepare", "vqa2", "--data=data", "--splits=val", "-o", out, *ANSWERS)
    assert vqa_prep.evaluate({4000: "2"}, out, split="val")["overall"] == 60


def test_a_rule_that_the_user_gave_holds_for_all_splits(cli, out, vqa, gqa):
    cli("prepare", "vqa2", "--data=data", "-o", out, *ANSWERS, "--set=answers.normalize=vqa")
    cli("prepare", "gqa.json", "--split=gqa", "-o", out, *ANSWERS)
    assert vqa_prep.evaluate(gqa, out, split="gqa")["overall"] == 100


def test_votes_alternatives_and_choices_in_one_folder(cli, out):
    splits = {
        "votes": [{"answers": ["a", "a", "a", "b"]}],
        "either": [{"answers": ["a", "b", "c"]}, {"answers": ["b"]}],
        "choice": [{"choices": ["a", "x"], "answer": "x"}],
    }
    for name, records in splits.items():
        lines = [json.dumps({"question": "What?"} | record) for record in records]
        Path(f"{name}.jsonl").write_text("\n".join(lines))
        cli("answers", f"{name}.jsonl", "--split", name, "-o", out)
    for name, score in {"votes": 25, "either": 100, "choice": 100}.items():
        predictions = dict.fromkeys(range(len(splits[name])), "B")
        result = vqa_prep.evaluate(predictions, out, split=name)
        assert result == vqa_prep.evaluate(predictions, f"{name}.jsonl")
        assert result["overall"] == score


def test_every_training_split_is_counted(cli, out):
    for split in ("train", "train_cocoqa", "trainval", "train_dev", "val"):
        write_csv(f"{split}.csv", [("a.png", f"Is it {split}?", split)])
        cli("answers", f"{split}.csv", "--split", split, "-o", out)
    assert answers(out) == ["train", "train_cocoqa"]


def test_a_training_split_that_splits_leaves_out_is_a_finding(cli, out, vqa):
    write_csv("more.csv", [("a.png", "What is it?", "giraffe")])
    job = ["prepare", "more.csv", "--split=train_more", "-o", out, *ANSWERS]
    advice = re.search(r"add (--set answers.splits=\S+);", cli(*job))[1]
    assert "giraffe" not in answers(out)
    assert "answers.splits" not in cli(*job, *advice.split())
    assert [answers(out)[label] for label in rows(out, "train_more")[0]["labels"]] == ["giraffe"]


def test_the_summary_counts_unanswered_questions(cli, out):
    write_csv("qa.csv", [("a.png", f"Is it {n}?", "yes" if n < 2 else "") for n in range(5)])
    said = cli("answers", "qa.csv", "-o", out)
    assert re.search(r"questions +unanswered .*\ntrain +5 +3 ", said)
    write_csv("qa.csv", [("a.png", "Is it?", "yes")])
    assert "unanswered" not in cli("answers", "qa.csv", "-o", out)
