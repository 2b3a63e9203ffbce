"""--where, --keep, --limit and --by."""

import json
from pathlib import Path

import datasets
import pytest

import vqa_prep
from tests.hub.building import TEXT_ONLY, dataset, expected, prepare, seen, simple, write_shards
from tests.support import content, manifest, rows, write_vqa
from vqa_prep import VqaPrepError

RECORDS = [
    {"qid": 1, "question": "Is it red?", "answer": "yes", "q_lang": "en", "meta": {"level": 1}},
    {"qid": 1, "question": "", "answer": "是", "q_lang": "zh", "meta": {"level": 1}},
    {
        "qid": 2,
        "question": "What is it?",
        "answer": "lung",
        "q_lang": "EN ",
        "meta": {"level": 2.0},
    },
    {"qid": 3, "question": "Was ist es?", "answer": "Herz", "q_lang": "de", "meta": {"level": 2}},
]


def text(source=None, output="out", **options):
    Path("qa.json").write_text(json.dumps(RECORDS))
    options = {"stages": "tokens,answers", "settings": TEXT_ONLY} | options
    return prepare(source or "qa.json", output, **options)


def ids(folder, split="train"):
    return [row["question_id"] for row in rows(folder, split)]


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("q_lang=en", [1, 2]),
        ("Q Lang=en,de", [1, 2, 3]),
        (["q_lang=en", "q_lang=de"], [1, 2, 3]),
        (["q_lang=en,de", "meta.level=2"], [2, 3]),
        ({"q_lang": ["en"], "meta.level": 2}, [2]),
    ],
)
def test_where_comes_before_the_checks_and_is_remembered(out, where, kept):
    assert not text(where=where).set_aside
    assert ids(out) == kept
    assert manifest(out)["splits"]["train"]["left_out"] == {"by --where": 4 - len(kept)}
    assert not text().changed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "q_lang=fr"}, r"keeps no row.*'en', 'zh'"),
        ({"where": "lang=en"}, r"--where lang:.*no such column. It has 'qid'"),
        ({"where": "en"}, "COLUMN=VALUE"),
        ({"where": "q_lang=en", "keep": "organ"}, r"--keep organ:.*no such column"),
        ({"keep": "tokens"}, "of their own"),
        ({"limit": 0}, "at least 1"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(VqaPrepError, match=message):
        text(**options)


def test_where_finds_its_column_in_either_of_vqas_files(out, tmp_path):
    write_vqa(tmp_path, "train", range(8))
    (annotations,), (questions,) = (
        tmp_path.glob(f"*_{n}.json") for n in ("annotations", "questions")
    )
    text(
        questions,
        annotations=annotations,
        where=["multiple_choice_answer=blue,2", "image_id=2,3,4"],
        metric="exact",
        settings=TEXT_ONLY | {"answers.min_count": 1},
        keep="multiple_choice_answer",
    )
    assert [(r["question_id"], r["multiple_choice_answer"]) for r in rows(out)] == [
        (2000, "blue"),
        (3000, "2"),
    ]


def test_evaluate_by_and_where_on_a_file_and_a_folder(cli, out):
    text(where="q_lang=en,de", keep="q_lang,meta")
    Path("p.json").write_text(json.dumps({1: "yes", 2: "no", 3: "herz"}))
    for truth in (out, "qa.json"):
        said = cli("evaluate", "p.json", truth, "--where=q_lang=en,de", "--by=meta.level", "--json")
        assert json.loads(said)["per_meta.level"] == {"1": 100, "2": 50}
        assert vqa_prep.evaluate("p.json", truth, where={"q_lang": "en"})["overall"] == 50
    with pytest.raises(VqaPrepError, match="--keep answer"):
        vqa_prep.evaluate("p.json", out, by="answer")


def test_kept_columns_get_one_type_in_all_splits(out):
    cells = {
        "train": [{"steps": [], "mixed": 1, "size": 1}] * 600
        + [{"steps": [{"f": "count"}], "mixed": "a", "size": 2}],
        "val": [{"steps": [{"f": "and", "inputs": [0, 1]}], "mixed": [2], "size": 0.5}],
        "test": [{}],
    }
    for split, extras in cells.items():
        Path(f"{split}.json").write_text(json.dumps([{"question": "Q?"} | each for each in extras]))
    text([f"{split}.json" for split in cells], keep=["steps", "mixed", "size"])
    loaded = datasets.load_dataset(str(out)).select_columns(["steps", "mixed", "size"])
    assert loaded["train"][0] == {"steps": [], "mixed": "1", "size": 1}
    assert loaded["train"][600]["steps"] == [{"f": "count", "inputs": None}]
    assert loaded["val"][0] == cells["val"][0] | {"mixed": "[2]"}
    assert loaded["test"][0] == {"steps": None, "mixed": None, "size": None}


@pytest.mark.parametrize(
    ("name", "column"), [("gqa/*.json*", "semantic"), ("clevr/CLEVR_val*", "program")]
)
def test_real_programs_are_kept(out, shared, name, column):
    (path,) = shared.glob(name)
    text(path, keep=column, split="train")
    from vqa_prep.core.streams import Source

    records = json.loads("".join(Source(str(path)).blocks()))
    records = records.get("questions") or list(records.values())
    assert [row[column] for row in rows(out)] == [record[column] for record in records]


def test_a_limit_is_not_remembered_and_lifting_it_rebuilds_the_vocabularies(out, tmp_path):
    numbers = [5, 6, 7, 7, 7, 6]
    train = write_shards(dataset(simple(numbers)), "data", shards=2)
    val = write_shards(dataset(simple([1, 2, 3])), "data", "val")
    assert prepare("data", limit=2).splits == {"train": 2, "val": 2}
    assert seen(out) == expected([5, 6])
    assert prepare(train).computed["regions"] == 2
    prepare(train + val, "whole")
    assert content(out) == content(tmp_path / "whole")
    assert vqa_prep.load(out, "train").answers == ["a7", "a6", "a5"]
    with pytest.raises(VqaPrepError, match="--limit would drop"):
        prepare("data", limit=2)


def test_a_trial_reads_only_the_start_and_the_stages_commands_take_the_options(cli, out):
    lines = [
        json.dumps({"question": f"Is it {n}?", "answer": "x", "odd": n % 2}) for n in range(4000)
    ]
    Path("qa.jsonl").write_text("\n".join([*lines[:9], "torn", *lines[9:]]))
    for command in ("tokens", "layouts", "answers"):
        glove = ["--glove=none"] * (command == "tokens")
        said = cli(
            command, "qa.jsonl", "-o", command, "--where=odd=1", "--keep=odd", "--limit=2", *glove
        )
        assert "all after the first 2" in said
        assert [(row["question_id"], row["odd"]) for row in rows(Path(command))] == [(1, 1), (3, 1)]


def test_printed_layouts_take_the_options_and_a_dataset(cli):
    write_shards(dataset(simple([1, 2, 3, 4])), "data", shards=2)
    write_shards(dataset(simple([9])), "data", "test")
    options = ["--split=train", "--where=answer=a2,a3,a4", "--keep=answer", "--limit=2"]
    lines = [line for line in cli("layouts", "data", *options).splitlines() if line.startswith("{")]
    assert [(r["question_id"], r["answer"]) for r in map(json.loads, lines)] == [
        (1, "a2"),
        (2, "a3"),
    ]
