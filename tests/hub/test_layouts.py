"""The layouts of today's datasets, each prepared with no option."""

import json
from pathlib import Path

import datasets
import pytest

import vqa_prep
from tests.hub.building import TEXT_ONLY, dataset, picture, prepare, seen, write_shards
from tests.support import LIGHT, draw, manifest, rows
from vqa_prep import VqaPrepError


def saved(records, name="qa.json"):
    lines = "\n".join(map(json.dumps, records))
    Path(name).write_text(lines if name.endswith("l") else json.dumps(records))
    for number in range(4):
        draw(Path(f"photos/{number}.png"), number)
    return name


def turns(*texts):
    return [{"from": ("human", "gpt")[n % 2], "value": text} for n, text in enumerate(texts)]


@pytest.mark.parametrize("name", ["qa.json", "qa.jsonl", "data"])
def test_llava(cli, out, name):
    records = [
        {"id": "a", "image": "1.png", "conversations": turns("<image>\nWhat?", "x", "Why?", "y")},
        {"id": "b", "image": None, "conversations": turns("Tell a joke.", "no")},
        {"id": "a", "image": "2.png", "conversations": turns("Who?\n<image>", "z")},
    ]
    options = ["--images", "photos"]
    if name == "data":
        pictures = [
            record | {"image": picture(n)} for record, n in zip(records, (1, None, 2), strict=True)
        ]
        write_shards(dataset(pictures), name)
        options = []
    else:
        saved([{k: v for k, v in record.items() if v} for record in records], name)
    assert "1 with no image" in cli("prepare", name, "-o", out, *options, *LIGHT)
    assert seen(out) == [("What?", ["x"], 1), ("Why?", ["y"], 1), ("Who?", ["z"], 2)]
    assert [row["question_id"] for row in rows(out)] == ["a", "a#2", "a#3"]
    assert "joke" not in (out / "vocab/words.txt").read_text()
    predictions = {"a": "x", "a#2": "y", "a#3": "wrong"}
    for truth in (out, name):
        assert vqa_prep.evaluate(predictions, truth)["overall"] == 66.67
    assert vqa_prep.evaluate(predictions | {"b": "no"}, out)["overall"] == 66.67
    assert vqa_prep.evaluate(predictions | {"b": "no"}, name)["overall"] == 75


def test_the_cauldron_and_regions_that_come_later(out):
    def record(numbers, *pairs):
        texts = [{"user": q, "assistant": a, "source": "VQA"} for q, a in pairs]
        return {"images": [picture(n) for n in numbers], "texts": texts}

    records = [
        record([1], ("A?", "x"), ("B?", "y")),
        record([2, 3], ("C?", "z")),
        record([3], ("D?", "w")),
    ]
    source = write_shards(dataset(records), "data")
    assert prepare(source, stages="tokens,answers", settings=TEXT_ONLY).splits == {"train": 4}
    assert not prepare(source).set_aside
    assert seen(out) == [("A?", ["x"], 1), ("B?", ["y"], 1), ("D?", ["w"], 3)]
    assert manifest(out)["splits"]["train"]["left_out"] == {"with several images": 1}


def test_chat_messages(out):
    def message(role, *parts):
        content = [
            {"type": "text" if p else "image", "text": p, "index": None if p else 0} for p in parts
        ]
        return {"role": role, "content": content}

    chat = [message("system", "Be brief."), message("user", None, "A?"), message("assistant", "x")]
    records = [{"images": [picture(1)], "messages": [*chat, message("user", "B?")]}]
    prepare(write_shards(dataset(records), "data"))
    assert seen(out) == [("A?", ["x"], 1), ("B?", None, 1)]


def test_chat_messages_that_name_their_image_themselves(out):
    def chat(role, name):
        asked = [{"type": "image", "image": name}, {"type": "text", "text": "A?"}]
        return {"messages": [{"role": "user", "content": asked}, {"role": role, "content": "x"}]}

    result = prepare(
        saved([chat("assistant", "2.png"), chat("tool", "1.png")], "qa.jsonl"), images="photos"
    )
    assert seen(out) == [("A?", ["x"], 2)]
    assert "record 2: its turn by 'tool'" in result.set_aside[0].reason


def test_scienceqa(out):
    asked = [(1, ["cat", "dog"], 0), (None, ["2", "3"], 1), (2, ["red", "blue", "green"], 2)]
    records = [
        {"image": picture(n), "question": "Q?", "choices": c, "answer": a} for n, c, a in asked
    ]
    assert not prepare(write_shards(dataset(records), "data")).set_aside
    assert seen(out) == [("Q?", ["cat"], 1), ("Q?", ["green"], 2)]
    assert [row["choices"] for row in rows(out)] == [asked[0][1], asked[2][1]]
    for first, second in [("Cat", "blue"), ("A", "(b)"), (0, 1), ("A. cat", "B"), ("cat", "7")]:
        for truth in (out, "data"):
            result = vqa_prep.evaluate({0: first, 2: second}, truth, metric="choice")
            assert (result["overall"], result["questions"]) == (50, 2)
    assert vqa_prep.evaluate({0: "A", 2: "C"}, out)["overall"] == 100


def test_predictions_that_could_be_indices_or_texts_stop():
    name = saved([{"question": "Q?", "choices": ["1", "0"], "answer": a} for a in "AB"])
    with pytest.raises(VqaPrepError, match="letter in brackets"):
        vqa_prep.evaluate({0: "0", 1: "1"}, name)
    assert vqa_prep.evaluate({0: "(A)", 1: "(B)"}, name)["overall"] == 100


def test_a_class_label_is_its_name(out):
    records = [
        {"image": picture(n), "question": "Q?", "answer": a} for n, a in enumerate([1, 0, -1])
    ]
    prepare(write_shards(dataset(records, answer=datasets.ClassLabel(names=["no", "yes"])), "data"))
    assert seen(out) == [("Q?", ["yes"], 0), ("Q?", ["no"], 1), ("Q?", None, 2)]


@pytest.mark.parametrize("on_hub", [True, False])
def test_aokvqa_keeps_its_direct_answers_unless_choices_are_asked_for(out, on_hub):
    votes = ["cab"] * 8 + ["bus"] * 2
    common = {
        "question": "Q?",
        "choices": ["train", "taxi"],
        "correct_choice_idx": 1,
        "rationales": ["r"],
    }
    records = [
        common
        | {
            "question_id": f"q{n}",
            "direct_answers": votes,
            "difficult_direct_answer": n == 2,
            "image_id": n,
        }
        for n in (1, 2)
    ]
    source, options = saved(records), {"images": "photos"}
    if on_hub:  # it has no image ids, and prints the list
        hub = [
            r | {"image": picture(r.pop("image_id")), "direct_answers": str(votes)} for r in records
        ]
        hub = [{key: value for key, value in r.items() if key != "image_id"} for r in hub]
        source, options = write_shards(dataset(hub), "data"), {}
    prepare(source, **options)
    assert seen(out) == [("Q?", votes, 1), ("Q?", votes, 2)]
    assert manifest(out)["splits"]["train"]["metric"] == "aokvqa"
    assert vqa_prep.evaluate({"q1": "bus"}, source)["overall"] == 66.67
    for truth in (source, out):
        assert (
            vqa_prep.evaluate({"q1": "B", "q2": "train"}, truth, metric="choice")["overall"] == 50
        )
    prepare(source, "chosen", metric="choice", **options)
    train = vqa_prep.load("chosen", "train")
    assert (train.answers, train[0]["scores"].tolist()) == (["taxi"], [1])


def hub_vqa(questions, annotations):
    by_id = {each["question_id"]: each for each in annotations}
    return [q | by_id[q["question_id"]] | {"image": picture(q["image_id"] % 50)} for q in questions]


def assert_like_its_json_files(questions, annotations, hub):
    Path("q.json").write_text(json.dumps({"questions": questions}))
    Path("a.json").write_text(json.dumps({"annotations": annotations}))
    prepare("q.json", "json", annotations="a.json", stages="tokens,answers", settings=TEXT_ONLY)
    prepare(write_shards(hub, "data", shards=2))
    for name in ("answers.json", "words.txt"):
        assert Path(f"out/vocab/{name}").read_bytes() == Path(f"json/vocab/{name}").read_bytes()
    for ours, theirs in zip(rows(Path("out")), rows(Path("json")), strict=True):
        assert theirs.items() <= ours.items()
    assert [number for *_, number in seen(Path("out"))] == [q["image_id"] % 50 for q in questions]
    guesses = {each["question_id"]: each["answers"][-1]["answer"] for each in annotations}
    result = vqa_prep.evaluate(guesses, "a.json")
    assert vqa_prep.evaluate(guesses, "data") == vqa_prep.evaluate(guesses, "out") == result
    return result


@pytest.mark.parametrize("as_columns", [False, True])
def test_vqa_on_the_hub_has_vqas_rules(as_columns):
    questions = [
        {"question_id": 10 * n, "image_id": n // 2, "question": "How many?"} for n in range(10)
    ]
    votes = [{"answer": a, "answer_id": n} for n, a in enumerate(["3"] * 8 + ["2", "Two"])]
    kinds = {"answer_type": "number", "question_type": "how many", "multiple_choice_answer": "3"}
    ids = [{key: q[key] for key in ("question_id", "image_id")} for q in questions]
    annotations = [{**each, "answers": votes, **kinds} for each in ids]
    records = hub_vqa(questions, annotations)
    if as_columns:  # as `Sequence` of a dict is stored
        records = [r | {"answers": {k: [v[k] for v in votes] for k in votes[0]}} for r in records]
    result = assert_like_its_json_files(questions, annotations, dataset(records))
    assert (result["metric"], result["overall"]) == ("VQA accuracy", 60)
    assert json.loads(Path("out/vocab/answers.json").read_text()) == ["3"]


def test_real_vqa_on_the_hub_equals_its_json_files(shared):
    (asked,), (answered,) = (
        (shared / "vqa2_sample").glob(f"v2_*train2014_{kind}.json")
        for kind in ("questions", "annotations")
    )
    questions = json.loads(asked.read_text())["questions"]
    annotations = json.loads(answered.read_text())["annotations"]
    assert_like_its_json_files(questions, annotations, dataset(hub_vqa(questions, annotations)))


def test_questions_nested_in_two_levels_and_lists_of_questions(out):
    deep = [
        {"image": "1.png", "paragraphs": [{"qas": [{"id": "k", "question": "A?", "answer": "x"}]}]}
    ]
    Path("deep.json").write_text(json.dumps({"version": 2, "data": [*deep, {"paragraphs": []}]}))
    listed = [{"id": 4, "image": "2.png", "Question": ["B?", "C?"], "Answer": ["y", "z"]}]
    listed.append({"id": 5, "image": "2.png", "Question": ["B?", "C?"], "Answer": ["y"]})
    result = prepare(["deep.json", saved(listed, "val.json")], images="photos")
    assert seen(out) + seen(out, "val") == [("A?", ["x"], 1), ("B?", ["y"], 2), ("C?", ["z"], 2)]
    assert ["2 questions, but not as many" in bad.reason for bad in result.set_aside] == [True]
