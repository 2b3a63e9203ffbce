"""`vqa-prep layouts`, run as a user runs it."""

import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from tests.layouts.treebank import PAIRS, conllu_of

TRUCK, CIRCLE = "What color is the truck?", "Is there a circle next to a square?"
QUESTIONS = [TRUCK, CIRCLE, "What is this?", TRUCK, "How many dogs are there?"]
QUERIES = ["color(truck)", "is(circle, next-to(square))", "what(thing)", "color(truck)"]
QUERIES += ["count(dog)"]
LINES = "\n".join(QUESTIONS)


def run(*arguments, text="", status=0, python=()):
    command = [sys.executable, *python, "-m", "vqa_prep", "layouts", *map(str, arguments)]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def rows(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_one_question_loads_nothing_heavy():
    done = run("-q", TRUCK, "--with-parse", python=["-X", "importtime"])
    assert rows(done) == [
        {
            "question_id": 0,
            "question": TRUCK,
            "query": "color(truck)",
            "layout": "classify[color](attend[truck])",
            "has_content": True,
            "words": ["What", "color", "is", "the", "truck", "?"],
            "heads": [2, 3, 0, 5, 3, 3],
            "deps": ["det", "attr", "ROOT", "det", "nsubj", "punct"],
        }
    ]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"apache_beam", "torch", "spacy", "pyarrow"}


def test_workers_keep_the_input_order(tmp_path):
    path = tmp_path / "questions.csv"
    path.write_text("id,question\n" + "".join(f"q{9 - i},{q}\n" for i, q in enumerate(QUESTIONS)))
    found = rows(run(path, "--workers", 2, "--shard-size", 1))
    assert [row["question_id"] for row in found] == ["q9", "q8", "q7", "q6", "q5"]
    assert [row["query"] for row in found] == QUERIES
    assert [row["has_content"] for row in found] == [True, True, False, True, True]


def test_statistics():
    assert json.loads(run("-", "--stats", "--json", text=LINES).stdout) == {
        "questions": 5,
        "module_types": ["attend", "re-attend", "combine", "measure", "classify"],
        "instances": 11,
        "layouts": 4,
        "max_depth": 4,
        "max_size": 5,
        "no_content": 1,
    }


def test_nmn2_lines():
    assert run("-", "--format", "nmn2", text=LINES).stdout.splitlines() == [
        "(color truck)",
        "(is (and circle (next-to square)))",
        "(what thing)",
        "(color truck)",
        "(how_many dog)",
    ]


def test_the_table_shows_text_as_text():
    shown = run("-", "--format", "table", text="Is [red]it\x1b[2J?\n" + f"{TRUCK}\n" * 30).stdout
    assert "Is [red]it\\x1b[2J?" in shown
    assert shown.count("color(truck)") == 19
    assert "31 questions" in shown


def test_a_question_set_aside_is_named_and_shifts_no_nmn2_line():
    arguments = ["-q", "is it " * 60, "-q", TRUCK]
    done = run(*arguments, status=1)
    assert [row["question_id"] for row in rows(done)] == [1]
    assert "question 0 (-q): it has 120 words" in done.stderr
    assert run(*arguments, "--format", "nmn2", status=1).stdout == ""


def test_conllu_gives_its_own_trees_printed_or_in_a_folder(tmp_path):
    path, folder = tmp_path / "trees.txt", tmp_path / "out"
    # No parser would take "train" for a plural of "tram".
    path.write_text(conllu_of([PAIRS[1].ud.replace("train/", "train=tram/"), PAIRS[0].ud]))
    wanted = ["is(tram, modern)", "color(truck)"]
    assert [row["query"] for row in rows(run(path))] == wanted
    assert "max size         4" in run(path, "-o", folder, "--stats").stdout
    (examples,) = (folder / "examples").iterdir()
    assert pq.read_table(examples)["query"].to_pylist() == wanted
    assert json.loads((folder / "vocab" / "modules.json").read_text())["attend[tram]"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give either"),
        (["What is this?"], "For one question, use -q"),
        (["-q", TRUCK, "--detail", "ful"], "one of paper, full"),
        (["-q", TRUCK, "--task", "0/2"], "--task is for writing a folder"),
        (["-q", TRUCK, "-o", "out"], "Leave out -o"),
    ],
)
def test_wrong_usage(arguments, message):
    assert message in run(*arguments, status=2).stderr
