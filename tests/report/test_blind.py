"""The blind score: by hand, and against `evaluate` on predictions that the test makes."""

import json
from collections import Counter, defaultdict
from pathlib import Path

import pytest

import vqa_prep
from tests.report.test_page import text_of
from vqa_prep.answers.normalize import normalize
from vqa_prep.report.blind import blind_scores
from vqa_prep.report.page import write_report
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import read_manifest


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def prepare(cli, splits, *options):
    rows = [
        {"image": f"{split}{n}.png", "question": question, "split": split} | cells
        for split, own in splits.items()
        for n, (question, cells) in enumerate(own)
    ]
    Path("qa.json").write_text(json.dumps(rows))
    cli("prepare", "qa.json", "-o", "out", *options, status=None)  # a bad record gives 1


def blind():
    return blind_scores(Folder("out"), read_manifest(Folder("out")))


def evaluated(guesses):
    ids = vqa_prep.load("out", "val", regions=False).column("question_id").to_pylist()
    predictions = [{"question_id": n, "answer": a} for n, a in zip(ids, guesses, strict=True)]
    return vqa_prep.evaluate(predictions, "out", split="val")


@pytest.mark.parametrize(
    ("stages", "shown"),
    [
        ("layouts,answers", "val exact match 75.00% query seen in training 75.0%"),
        ("answers", "val exact match 50.00% question seen in training 50.0%"),
    ],
)
def test_worked_by_hand(cli, stages, shown):
    train = [("What color is the bus?", answer) for answer in ("Red", "blue", "red")]
    train += [("How many dogs are there?", answer) for answer in ("3", "2")]  # a tie
    train += [("Is it raining?", "yes")] * 3
    val = [
        ("What is the color of the bus?", "red"),  # only its query is seen
        ("What color is the bus?", "blue"),
        ("How many dogs are there?", "2"),
        ("Is the cat asleep?", "yes"),
    ]
    splits = {"train": train, "val": val, "test": [("Why?", None)]}
    rows = {name: [(q, {"answer": a}) for q, a in own] for name, own in splits.items()}
    prepare(cli, rows, "--stages", stages)
    assert shown in text_of(write_report("out")) and len(blind()) == 1


@pytest.mark.parametrize("metric", ["vqa", "textvqa", "consensus", "any", "anls", "relaxed"])
def test_each_metric_agrees_with_evaluate(cli, metric):
    def votes(*counts):
        return {"answers": [answer for answer, times in counts for _ in range(times)]}

    train = [("How many?", votes(("100", 6), ("7", 4))), ("What?", votes(("house", 9), ("a", 1)))]
    val = [
        ("How many?", votes(("100", 2), ("7", 8))),
        ("How many?", votes(("102", 10))),
        ("What?", votes(("horse", 10))),
        ("Who?", votes(("House", 1), ("me", 9))),
        ("Who?", {}),
        ("", votes(("set aside", 10))),
    ]
    options = "--stages", "answers", "--set", f"answers.metric={metric}"
    prepare(cli, {"train": train, "val": val}, *options)
    (ours,), theirs = blind(), evaluated(["100", "100", "house", "house", "house"])
    assert (ours.metric, ours.score) == (theirs["metric"], theirs["overall"]) and ours.score > 0


def test_choices_agree_with_evaluate(cli):
    def row(answer, *choices):
        return "Which?", {"choices": choices, "answer": answer}

    train = [row("A", "cat", "dog"), row("B", "cow", "cat"), row("B", "cat", "dog")]
    val = [row("B", "hen", "Cat"), row("A", "dog", "cat"), row("A", "hen", "cow")]
    prepare(cli, {"train": train, "val": val}, "--stages", "answers")
    assert blind()[0].score == evaluated(["cat"] * 3)["overall"] == 33.33


def test_given_scores_agree_with_evaluate(cli):
    splits = {
        "train": [{"cat": 0.3, "dog": 1.0}, {"dog": 0.6}],
        "val": [{"dog": 0.6, "cat": 1.0}, {"hen": 1.0}],
    }
    for split, labels in splits.items():
        rows = [
            {"question_id": n, "img_id": f"{split}{n}", "sent": "What?", "label": label}
            for n, label in enumerate(labels)
        ]
        Path(f"{split}.json").write_text(json.dumps(rows))
    cli("prepare", "train.json", "val.json", "-o", "out", "--stages", "answers")
    assert blind()[0].score == evaluated(["dog"] * 2)["overall"] == 30


def test_real_vqa_agrees_with_evaluate(cli, shared):
    cli(
        "prepare", "vqa2", "--data", shared / "vqa2_sample", "-o", "out", "--stages=layouts,answers"
    )
    train, val = (vqa_prep.load("out", split, regions=False) for split in ("train", "val"))
    votes = defaultdict(Counter)
    for row in train:
        for key in (row["query"], None):
            votes[key].update(normalize(answer, "vqa") for answer in row["answers"])
    best = {key: max(sorted(each), key=each.get) for key, each in votes.items()}
    guesses = [best.get(row["query"], best[None]) for row in val]
    assert blind()[0].score == evaluated(guesses)["overall"]
