"""Files of results are scored as other programs write them."""

import json
import shlex
from pathlib import Path

import pandas as pd
import pytest

import vqa_prep
from tests.support import draw, manifest, rows, write_csv
from vqa_prep.core.errors import VqaPrepError

LOG = "--id-column doc_id --question-column input --answer-column target"
COLUMNS = "--set input.columns=image,question,answer,prediction"


def saved(name, content):
    lines = map(json.dumps, content if name.endswith(".jsonl") else [content])
    Path(name).write_text("\n".join(lines))
    return name


@pytest.mark.parametrize(
    ("name", "command", "score"),
    [
        ("anls-half", "p.json root/spdocvqa_qas/val_v1.0_withQT.json", 50),
        ("answer-points-at-empty-choice", "predictions.json qa.csv", 100),
        (
            "answer-points-at-empty-choice",
            "predictions.json qa.csv --set input.choice_answer=text",
            100,
        ),
        ("choice-case-and-minus-one", "all_wrong.json repo", 0),
        ("choice-case-and-minus-one", "one_failed.json repo", 80),
        ("choice-case-and-minus-one", "right.json repo", 100),
        ("choice-reply-not-understood", "letters.json qa.csv", 100),
        ("choice-reply-not-understood", "texts.json qa.csv", 100),
        ("index-column", "predictions.json qa.tsv --id-column index", 100),
        ("index-column", "results.csv", 50),
        ("index-column", "results.csv results.csv --id-column index", 50),
        ("index-column", "results.csv --id-column ''", 50),
        ("index-column", "samples.jsonl", 50),
        (
            "index-column",
            f"samples.jsonl samples.jsonl {LOG} --prediction-column filtered_resps",
            50,
        ),
        ("index-column", f"results.txt results.txt {COLUMNS}", 50),
        ("keyed-results", "predictions.json truth.json", 50),
        ("keyed-results", "predictions.json truth-records.json", 50),
        ("keyed-results", "wrapped.json qa.jsonl", 50),
        ("keyed-results", "wrapped.json", 50),
        ("keyed-results", "by-split.json qa.jsonl", 50),
        ("keyed-results", "by-split.json qa.jsonl --split validation", 50),
        ("long-question-scored-wrong", "predictions.json qa.jsonl", 100),
        ("null-prediction", "predictions.json qa.jsonl", 50),
        ("null-prediction", "predictions.json", 50),
        ("or-marker-in-answer", "predictions.json qa.json", 100),
        ("scienceqa-results-file", "results.json root/problems.json --split test", 100),
        ("scienceqa-results-file", "results2.json root/problems.json --split test", 100),
        ("trailing-full-stop", "predictions.csv qa.csv", 100),
        ("trailing-full-stop", "predictions.csv qa.csv --metric relaxed", 100),
        ("trailing-full-stop", "predictions.csv qa.csv --verbatim", 0),
        ("vqa-layout-few-references", "predictions.json annotations.json", 100),
    ],
)
def test_cases(cli, case, name, command, score):
    case(name)
    assert f": {score:.2f}\n95% interval" in cli("evaluate", *shlex.split(command))


def test_vqameds_optional_words(case, out):
    case("vqamed-optional-words")
    vqa_prep.prepare("vqamed2019", out, data="root", stages="answers")
    assert vqa_prep.evaluate("pred.json", out, split="test")["overall"] == 100
    for guess, score in {"small cyst": 100, "(small) cyst": 100, "small": 50, "": 50}.items():
        assert vqa_prep.evaluate({0: guess, 1: "lung"}, out, split="test")["overall"] == score


def test_few_references_in_vqas_layout_give_the_vocabulary(case, out):
    case("vqa-layout-few-references")
    vqa_prep.prepare("questions.json", out, annotations="annotations.json", stages="answers")
    assert [row["scores"] for row in rows(out)] == [[1], [1, 1], [1]]
    assert "zz" not in (out / "vocab/answers.json").read_text()
    assert vqa_prep.evaluate("predictions.json", out)["overall"] == 100


def test_or_always_divides_alternatives(out):
    write_csv("qa.csv", [("Why?", "a<OR>b"), ("How?", "c<OR>d")], ("question", "answer"))
    vqa_prep.prepare("qa.csv", out, stages="answers")
    assert manifest(out)["splits"]["train"]["metric"] == "any"
    assert vqa_prep.evaluate({0: "b", 1: "c"}, "qa.csv")["overall"] == 100


TABLE = pd.DataFrame(
    {
        "index": [7, 3, 9, 4],
        "question_id": [1, 1, 2, 2],  # as in SEED-Bench, it is no id
        "question": ["Which?"] * 4,
        "A": ["cat", "cat", "same", "cat"],
        "B": ["dog", "dog", "same", None],
        "answer": ["A", "B", "A", "B"],
        "image_path": ["a.jpg", None, "b.jpg", "c.jpg"],
        "prediction": ["**A**", None, "B", "The answer is B."],
    }
)


@pytest.mark.parametrize("form", ["excel", "csv", "parquet", "json", "columns", "frame"])
def test_one_table_in_any_format(form):
    writers = {
        "excel": lambda name: TABLE.to_excel(name, index=False),
        "csv": TABLE.to_csv,
        "parquet": TABLE.to_parquet,
        "json": lambda name: TABLE.to_json(name, orient="records"),
        "columns": TABLE.to_json,
    }
    given = TABLE if form == "frame" else "results.xlsx" if form == "excel" else "results"
    writers.get(form, id)(given)
    found = vqa_prep.evaluate(given)
    assert (found["overall"], found["questions"], found["unread"]) == (50, 4, 1)


@pytest.mark.parametrize(
    "options",
    [{}, {"prediction_column": "answer"}, {"annotations": "link.csv"}, {"annotations": "qa.csv"}],
)
def test_the_truth_is_never_scored_against_itself(options):
    write_csv("qa.csv", [(1, "Why?", "so")], ("id", "question", "answer"))
    Path("link.csv").symlink_to("qa.csv")
    with pytest.raises(VqaPrepError, match="against itself"):
        vqa_prep.evaluate("qa.csv", **options)
    with pytest.raises(VqaPrepError, match="against itself"):
        vqa_prep.evaluate({1: "so"}, "qa.csv", versus="qa.csv")


@pytest.mark.parametrize(
    "names", [("gt_answer", "answer"), ("label", "predict"), ("answer", "response")]
)
def test_the_truth_under_another_name(names):
    records = [dict(zip(names, pair, strict=True)) for pair in (("a", "a"), ("b", "c"))]
    assert vqa_prep.evaluate(saved("r.jsonl", records))["overall"] == 50


def test_results_under_splits_whose_ids_repeat():
    name = saved("p.json", {"val": {"0": "a", "1": "b"}, "test": {"0": "x", "1": "b"}})
    truth = saved("truth.json", {"0": "a", "1": "b"})
    assert vqa_prep.evaluate(name, truth, split="test")["overall"] == 50
    with pytest.raises(VqaPrepError, match="--split"):
        vqa_prep.evaluate(name, truth)


@pytest.mark.parametrize("key", ["answers", "predictions", "data"])
def test_records_under_any_key(key):
    truth, listed = saved("truth.json", {1: "a", 2: "b"}), [{"id": n, "text": "a"} for n in (1, 2)]
    assert vqa_prep.evaluate(saved("p.json", {"model": "m", key: listed}), truth)["overall"] == 50


def test_predictions_without_ids_must_repeat_the_questions_in_order():
    write_csv("qa.csv", [("a.png", "Why?", "a"), ("a.png", "How?", "b")])
    guesses = [{"question": "Why?", "response": "a"}, {"question": "How?", "response": "c"}]
    assert vqa_prep.evaluate(guesses, "qa.csv")["overall"] == 50
    with pytest.raises(VqaPrepError, match="no question id"):
        vqa_prep.evaluate(guesses[::-1], "qa.csv")


def test_llavas_prompt_stands_in_for_the_question():
    truth = saved("pope.jsonl", [{"question_id": 1, "image": "a.jpg", "text": "?", "label": "no"}])
    said = {"question_id": 1, "prompt": "Is there a cat?", "text": "No, none.", "model_id": "m"}
    assert vqa_prep.evaluate(saved("answers.jsonl", [said]), truth)["overall"] == 100


def sample(number, reply, target, **more):
    return {"doc_id": number, "target": target, "filtered_resps": [reply], "doc_hash": "0", **more}


def test_a_log_whose_choices_are_only_in_its_prompts():
    prompts = [
        "Which?\nA. a cat\nB. a dog\nAnswer with the option's letter.",
        "Which?\nOptions: A: a cat, B: a dog\nAnswer with the option's letter.",
        "Which?\n(A) a cat\n(B) a dog",
        "Which? (A) a cat (B) a dog",
    ]
    replies = ["It is a dog.", "B. a dog", "A", "A dog"]
    log = [sample(n, replies[n], "(B)", input=prompts[n]) for n in range(4)]
    found = vqa_prep.evaluate(saved("samples.jsonl", log))
    assert (found["metric"], found["overall"]) == ("multiple-choice accuracy", 75)


def test_a_log_is_scored_by_its_tasks_metric():
    log = [sample(0, "12", "['13', 'thirteen']", input="How many?", anls={})]
    assert vqa_prep.evaluate(saved("samples.jsonl", log))["overall"] == 50


def test_an_older_log_holds_the_datasets_rows():
    docs = [{"question_id": 10 * n, "question": "Why?", "answers": ["a"] * 10} for n in (2, 1)]
    log = [sample(n, "ab"[n], "answer", doc=docs[n]) for n in range(2)]
    name = saved("task.json", {"args": {"tasks": "task"}, "model_configs": {}, "logs": log})
    assert vqa_prep.evaluate(name, by="doc.question_id")["per_doc.question_id"] == {
        "10": 0,
        "20": 100,
    }
    assert vqa_prep.evaluate(name, saved("truth.json", {10: "b", 20: "a"}))["overall"] == 100


def test_a_log_without_answers_goes_by_the_numbers_of_the_rows():
    name = saved("samples.jsonl", [sample(n, "ab"[n], "answer", input="Why?") for n in (1, 0)])
    with pytest.raises(VqaPrepError, match="has no answers"):
        vqa_prep.evaluate(name)
    assert vqa_prep.evaluate(name, saved("truth.json", {20: "a", 10: "b"}))["overall"] == 100


def test_a_null_is_wrong_even_where_the_empty_text_is_right():
    truth = saved("truth.json", {1: "the", 2: "the"})
    assert vqa_prep.evaluate({1: None, 2: ""}, truth, normalize="vqa")["overall"] == 50


@pytest.mark.parametrize("truth", ["qa.csv", "out"])
def test_a_question_that_cannot_be_prepared_is_scored_if_it_has_a_prediction(out, truth):
    draw(Path("photos/0.png"), 0)
    write_csv("qa.csv", [("0.png", "Why?", "a"), ("", "Why?", "b"), ("0.png", "Why " * 300, "c")])
    vqa_prep.prepare("qa.csv", out, images="photos", stages="images,answers")
    found = vqa_prep.evaluate({0: "a", 1: "b", 2: "c"}, truth)
    assert (found["overall"], found["set_aside"]) == (100, 0)
    found = vqa_prep.evaluate({0: "a", 2: "c"}, truth)
    assert (found["overall"], found["set_aside"], found["unread"]) == (66.67, 1, 0)


def test_a_folder_whose_source_has_changed_says_what_it_cannot_score(cli, out):
    write_csv("qa.csv", [("Why?", "a"), ("Why " * 300, "b")], ("question", "answer"))
    vqa_prep.prepare("qa.csv", out, stages="answers")
    write_csv("qa.csv", [("Why?", "a"), ("Why " * 300, "c")], ("question", "answer"))
    said = cli("evaluate", saved("p.json", {0: "a", 1: "c"}), out)
    assert ": 50.00" in said and "has changed" in said and "max_question_length" in said


def test_aokvqas_two_scores_against_one_folder(out):
    records = [
        {"question_id": name, "image_id": 1, "question": "Why?", "difficult_direct_answer": hard}
        | {"direct_answers": ["fun"] * 2 + ["work"] * 8}
        | {"choices": ["fun", "work"], "correct_choice_idx": 1}
        for name, hard in (("easy", False), ("hard", True))
    ]
    vqa_prep.prepare(saved("a.json", records), out, stages="answers")
    guesses = {"easy": "fun", "hard": "work"}
    assert vqa_prep.evaluate(guesses, out)["overall"] == 66.67
    assert vqa_prep.evaluate(guesses, out, metric="choice")["overall"] == 50


def test_another_programs_manifest_makes_no_prepared_folder(case):
    case("choice-case-and-minus-one")
    saved("repo/manifest.json", {"name": "theirs"})
    assert vqa_prep.evaluate("right.json", "repo")["overall"] == 100


@pytest.mark.parametrize(
    ("name", "published", "within"),
    [
        ("vila_13b_MMStar", 44.27, 0.5),  # it has one reply in sentences
        ("vila_8b_MMStar", 41.67, 0.5),
        ("vila_13b_RealWorldQA", 53.46, 0),
        ("vila_13b_ScienceQA_VAL", 77.73, 0),
        ("vila_13b_TextVQA_VAL", 61.03, 0),
        ("vila_13b_POPE", 91.05, 0.5),
    ],
)
def test_published_scores(shared, name, published, within):
    lists = {"metric": "textvqa", "settings": {"input.answer_separator": "list"}}
    found = vqa_prep.evaluate(shared / f"results/{name}.xlsx", **lists if "Text" in name else {})
    assert abs(found["overall"] - published) <= within


def test_published_scores_of_chatty_replies(shared):
    found = vqa_prep.evaluate(shared / "results/gpt-4.1_CV-Bench-2D.xlsx", by="source")
    assert found["per_source"] == pytest.approx({"ADE20K": 74.88, "COCO": 82.86}, abs=0.5)
