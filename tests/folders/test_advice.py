"""Follow the advice of each refusal, as it is printed, and check the folder that results."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support import LIGHT, draw, manifest, rows, write_csv, written
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.regions import detectors
from vqa_prep.regions.planning.checks import _mixing_error
from vqa_prep.store.folder import Folder

HEADER = ("image", "question", "answer", "site")
TABLE = [(f"{n}.png", f"Is it w{9 - n}?", f"a{9 - n}", "xy"[n % 2]) for n in range(10)]


def advised(said):
    """Return the options that a message says to add, from `--overwrite` on."""
    return re.search(r"add (--overwrite( --[a-z-]+)*)", said)[1].split()


def asked(out):
    return {name: [r["question"] for r in rows(out, name)] for name in manifest(out)["splits"]}


def rest(out):
    """Return a folder's settings, vocabularies and test split."""
    settings = {name: stage["settings"] for name, stage in manifest(out)["stages"].items()}
    lists = [(out / "vocab" / name).read_bytes() for name in ("words.txt", "answers.json")]
    return settings, lists, rows(out, "test")


@pytest.fixture
def grown(cli, out):
    """Make a folder whose settings, val and ids a fresh run would not give."""
    for number in range(12):
        draw(Path(f"photos/{number}.png"), number)
    job = ["--images=photos", "-o", out, *LIGHT, "--set=tokens.length=5"]
    for count in (4, 10):
        write_csv("qa.csv", TABLE[:count], HEADER)
        cli("prepare", "qa.csv", *job, "--val-fraction=0.4")
    write_csv("test.csv", [("11.png", "Is it new?", "no", "x")], HEADER)
    cli("prepare", "test.csv", *job)
    return asked(out), rest(out)


def test_a_renamed_and_edited_table(cli, out, grown):
    os.unlink("qa.csv")
    write_csv("qa 2.csv", TABLE[1:], HEADER)
    job = ["prepare", "qa 2.csv", "--images=photos", "-o", out]
    said = cli(*job, status=1)
    assert "keep their ids" in said
    assert "regions" not in cli(*job, *advised(said)).partition("Computed")[2]
    assert asked(out) == {s: [q for q in qs if q != TABLE[0][1]] for s, qs in grown[0].items()}
    assert rest(out) == grown[1]
    assert "nothing to do" in cli(*job)


def test_a_filter_that_would_shrink_a_split(cli, out, grown):
    job = ["prepare", "qa.csv", "-o", out, "--where=site=x"]
    said = cli(*job, status=2)
    assert "--where would drop" in said and asked(out) == grown[0]
    cli(*job, *advised(said))
    dropped = [row[1] for row in TABLE[1::2]]
    assert asked(out) == {s: [q for q in qs if q not in dropped] for s, qs in grown[0].items()}
    assert rest(out) == grown[1]
    cli("prepare", "qa.csv", "-o", out, "--where=site=x,y")  # a wider filter only adds
    assert sum(map(len, asked(out).values())) == 11


def test_a_limit_that_would_shrink_a_split(cli, out, grown):
    job = ["prepare", "qa.csv", "-o", out, "--limit=2"]
    cli(*job, *advised(cli(*job, status=2)))
    assert asked(out) == {split: questions[:2] for split, questions in grown[0].items()}
    assert rest(out) == grown[1]


def test_other_regions_in_place(cli, out, grown):
    job = ["prepare", "test.csv", "-o", out, "--set=regions.cells=1"]
    cli(*job, *advised(cli(*job, status=1)))
    assert asked(out) == grown[0] and rest(out)[1] == grown[1][1]
    assert {len(rows(out, split)[0]["features"]) for split in grown[0]} == {1}


def test_a_folder_is_its_own_source(cli, out, grown):
    job = ["prepare", out, "-o", out]
    assert "nothing to do" in cli(*job)
    cli(*job, "--set=regions.cells=1", "--overwrite")
    assert asked(out) == grown[0] and rest(out)[1] == grown[1][1]
    assert len(rows(out)[0]["features"]) == 1


def test_other_regions_beside_it(cli, out, grown):
    odd = out.rename("it's $HOME; here")
    said = cli("prepare", "qa.csv", "-o", odd, "--set=regions.cells=1", status=1)
    cli(*shlex.split(said.strip().splitlines()[-1])[1:])
    copy = Path("it's $HOME; here-2")
    assert asked(copy) == grown[0] and rest(copy)[1] == grown[1][1]
    assert len(rows(copy)[0]["features"]) == 1


def test_an_advised_command_holds_no_secret(out, grown):
    error = _mixing_error(Folder(out), "", {"weights": "https://example.org/w.pth?sig=SECRET"})
    assert "w.pth" in str(error) and "SECRET" not in str(error)


@pytest.mark.parametrize("more", [[], ["--dry-run"]])
def test_another_detector_is_refused_before_its_weights_are_fetched(
    cli, out, grown, monkeypatch, more
):
    def download(settings):
        raise VqaPrepError("downloaded")

    monkeypatch.setattr(detectors, "identify", download)
    said = cli("prepare", "qa.csv", "-o", out, "--set=regions.detector=detr", *more, status=1)
    assert "detector was pixels and is now detr" in said


@pytest.mark.parametrize("name", ["new.csv", "new_val.csv"])
def test_one_split_of_a_file_with_several_is_replaced(cli, out, name):
    for number in range(4):
        draw(Path(f"photos/{number}.png"), number)
    header = ("image", "question", "answer", "split")
    table = [(f"{n}.png", f"Old {s}?", "a", s) for n, s in enumerate(["train", "val", "test"])]
    write_csv("all.csv", table, header)
    cli("prepare", "all.csv", "--images=photos", "-o", out, *LIGHT)
    os.unlink("all.csv")
    write_csv(name, [("3.png", "New?", "b")])
    job = ["prepare", name, "--images=photos", "-o", out]
    cli(*job, *advised(cli(*job, status=1)))
    right = {split: [f"Old {split}?"] for split in ("train", "val", "test")}
    right["val" if "val" in name else "train"] = ["New?"]
    assert asked(out) == right
    assert "nothing to do" in cli(*job)
    cli("prepare", out, "-o", "copy")
    assert asked(Path("copy")) == right


def test_another_file_becomes_a_new_split(cli, out, grown):
    write_csv("b.csv", [("10.png", "Is it more?", "a9", "test")], (*HEADER[:3], "split"))
    job = ["prepare", "b.csv", "--images=photos", "-o", out]
    assert "--split NAME (and --split-column ''" in cli(*job, status=1)
    cli(*job, "--split=more", "--split-column=")
    assert asked(out) == grown[0] | {"more": ["Is it more?"]} and rest(out) == grown[1]


def test_a_vocabulary_that_is_damaged_beyond_repair(cli, out, grown):
    shutil.rmtree(out / ".work/lists")
    (out / "vocab/answers.json").write_text("torn")
    regions, job = written(out, "regions/*"), ["prepare", "qa.csv", "-o", out]
    said = cli(*job, status=1)
    assert "ids may then change" in said
    cli(*job, *advised(said))
    assert asked(out) == grown[0] and written(out, "regions/*") == regions
    assert rest(out)[0] == grown[1][0] and rest(out)[1][0] == grown[1][1][0]
    assert len(json.loads((out / "vocab/answers.json").read_text())) == len(grown[0]["train"])


def test_a_split_column_of_groups(cli, out):
    table = [(f"{n}.png", "What?", "a", f"p{n // 2}") for n in range(300)]
    write_csv("qa.csv", table, ("image", "question", "answer", "split"))
    job = ["answers", "qa.csv", "-o", out]
    options = re.search("add (.*), and name the column with --split-by", cli(*job, status=1))[1]
    cli(*job, *shlex.split(options), "--split-by=split")
    train, val = ({row["question_id"] // 2 for row in rows(out, s)} for s in ("train", "val"))
    assert (len(train), len(val)) == (120, 30) and not train & val


def test_a_fraction_beside_a_validation_split(cli, out):
    table = [(f"{n}.png", f"{s}?", "a", s) for n, s in enumerate(["train", "val", "test"])]
    write_csv("qa.csv", table, ("image", "question", "answer", "split"))
    assert "leave it out" in cli("answers", "qa.csv", "-o", out, "--val-fraction=0.5", status=2)
    cli("answers", "qa.csv", "-o", out)
    assert {name: len(rows(out, name)) for name in manifest(out)["splits"]} == dict.fromkeys(
        ["train", "val", "test"], 1
    )


def test_a_column_of_answers_is_named(cli, out):
    write_csv("qa.csv", [("a.png", "What?", "red")], ("image", "question", "label"))
    job = ["prepare", "qa.csv", "-o", out, "--stages=answers"]
    cli(*job, "--answer-column", re.search(r"but '(\w+)' may hold", cli(*job, status=2))[1])
    assert rows(out)[0]["answers"] == ["red"]


def test_a_vocabulary_without_any_answer(cli, out):
    write_csv("qa.csv", TABLE, HEADER)
    job = ["prepare", "qa.csv", "-o", out, "--stages=answers", "--set=answers.min_count=5"]
    cli(*job, *re.search(r"add (--set \S+)\.$", cli(*job, status=1), re.MULTILINE)[1].split())
    assert all(row["labels"] for row in rows(out))


def test_a_column_to_score_by_is_kept(cli, out, grown):
    Path("p.json").write_text('{"0": "no"}')
    score = ["evaluate", "p.json", out, "--split=test", "--by=site"]
    options = re.search(r"Prepare it with (--keep \w+)", cli(*score, status=2))[1].split()
    cli("prepare", "test.csv", "-o", out, *options)
    assert re.search("x +100.00", cli(*score)) and asked(out) == grown[0]


def test_a_folder_without_regions_or_work_area_is_made_again_first(cli, out):
    draw(Path("photos/0.png"), 0)
    write_csv("qa.csv", TABLE[:1], HEADER)
    first = ["prepare", "qa.csv", "--images=photos", "-o", out, "--stages=answers"]
    cli(*first)
    shutil.rmtree(out / ".work")
    job = ["prepare", out, "-o", "copy", "--set=regions.detector=pixels"]
    assert "Run the command that made it again first" in cli(*job, status=1)
    cli(*first)
    cli(*job)
    assert rows(Path("copy"))[0]["image_name"] == "0.png"


def test_a_dry_run_refuses_the_word_vectors_that_the_run_would(cli, out):
    write_csv("qa.csv", TABLE, HEADER)
    job = ["prepare", "qa.csv", "-o", out, "--set=tokens.glove=google-bert/bert-base-uncased"]
    assert cli(*job, "--dry-run", status=1) == cli(*job, status=1)
