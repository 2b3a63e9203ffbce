"""Without --overwrite, no command drops a split, resets a setting or moves an id."""

import json
import os
import shutil
from pathlib import Path

import pytest

import vqa_prep
from tests.support import (
    LIGHT,
    PIXELS,
    draw,
    make_data,
    manifest,
    rows,
    write_csv,
    write_vqa,
    written,
)
from vqa_prep.core.split_names import guess_split, name_splits
from vqa_prep.jobs import inputs

TEXT = ["--stages=tokens,answers", "--set=tokens.glove=none"]
BATCH1 = [("a.png", "What color is it?", "red"), ("b.png", "Is it big?", "yes")]
BATCH2 = [("c.png", "Who is that?", "me"), ("d.png", "Is it small?", "no")]


def asked(out):
    splits = manifest(out)["splits"]
    return {split: [row["question"] for row in rows(out, split)] for split in splits}


def answers(out):
    return json.loads((out / "vocab/answers.json").read_text())


@pytest.mark.parametrize(("second", "split"), [("testset.json", "test"), ("validate.json", "val")])
def test_a_test_file_does_not_replace_the_training_one(cli, case, out, second, split):
    case("testset-replaces-train")
    Path("testset.json").rename(second)
    cli("answers", "trainset.json", "-o", out)
    cli("answers", second, "-o", out)
    assert {name: len(each) for name, each in asked(out).items()} == {"train": 4, split: 3}
    assert manifest(out)["stages"]["answers"]["vocabulary_splits"] == ["train"]


@pytest.mark.parametrize(
    ("name", "split"),
    [("VQA_RAD TrainingSet.json", "train"), ("myTestSet.csv", "test"), ("devset.tsv", "val"),
     ("contest.csv", "train"), ("devices.csv", "train"), ("test-dev2015.json", "test_dev")],
)  # fmt: skip
def test_names_of_files(name, split):
    assert guess_split(name) == split


def test_two_names_in_one_input_never_merge_and_stored_names_stay():
    assert [*name_splits(["training", "dev", "testset"]).values()] == ["train", "val", "test"]
    assert [*name_splits(["val", "dev"]).values()] == ["val", "dev"]
    assert [*name_splits(["validation", "dev"]).values()] == ["validation", "dev"]
    assert (
        name_splits(["dev"], stored=["dev"])
        == name_splits(["dev"], taken=["val"])
        == {"dev": "dev"}
    )


def test_a_typed_name_follows_the_same_rule_and_still_finds_its_split(cli, out):
    write_csv("a.csv", BATCH1)
    write_csv("b.csv", BATCH2)
    cli("tokens", "a.csv", "-o", out, "--glove=none", "--split", "Dev set")
    cli("answers", "a.csv", "-o", out, "--split", "Dev set")
    cli("answers", "b.csv", "-o", out, "--split", "validation")
    assert list(asked(out)) == ["val", "validation"]
    assert vqa_prep.load(out, "dev")[0]["answers"] == ["red"]


@pytest.mark.parametrize("command", [["prepare", *TEXT], ["answers"], ["tokens", "--glove=none"]])
@pytest.mark.parametrize("first_is_deleted", [False, True])
def test_another_file_does_not_replace_a_split(cli, out, command, first_is_deleted):
    write_csv("batch1.csv", BATCH1)
    write_csv("batch2.csv", BATCH2)
    cli("prepare", "batch1.csv", "-o", out, *TEXT)
    if first_is_deleted:
        os.unlink("batch1.csv")
    before, second = written(out, "**/*"), [command[0], "batch2.csv", "-o", out, *command[1:]]
    said = cli(*second, status=1)
    assert "--split NAME" in said and "--overwrite" in said and "batch1.csv" in said
    assert written(out, "**/*") == before
    shutil.copytree(out, "copy")
    cli(*second, "--split=more")
    assert list(asked(out)) == ["train", "more"]
    cli(*second, "-o", "copy", "--overwrite")
    assert asked(Path("copy")) == {"train": ["Who is that?", "Is it small?"]}


def test_a_text_file_does_not_replace_train_and_val(cli, out):
    write_csv("qa.csv", BATCH1 + BATCH2)
    cli("prepare", "qa.csv", "-o", out, *TEXT, "--val-fraction=0.5")
    before = written(out, "**/*")
    Path("more.txt").write_text("Is it blue?\n")
    assert "would replace it" in cli("layouts", "more.txt", "-o", out, status=1)
    assert written(out, "**/*") == before


def test_files_whose_split_columns_differ_add_up(cli, out):
    header = ("image", "question", "answer", "split")
    write_csv("a.csv", [(*row, "train") for row in BATCH1], header)
    write_csv("b.csv", [(*row, "testing") for row in BATCH2], header)
    for name in ("a.csv", "b.csv"):
        cli("prepare", name, "-o", out, *TEXT)
    assert list(asked(out)) == ["train", "test"]
    assert "nothing to do" in cli("prepare", "b.csv", "-o", out, *TEXT)


def test_an_edited_or_moved_file_updates_its_split(cli, out):
    write_csv("qa.csv", BATCH1 + BATCH2)
    cli("prepare", "qa.csv", "-o", out, *TEXT)
    write_csv("qa.csv", BATCH1)
    cli("prepare", "qa.csv", "-o", out, *TEXT)
    Path("qa.csv").rename("test.csv")  # whatever its new name says
    assert "nothing to do" in cli("prepare", "test.csv", "-o", out, *TEXT)
    os.unlink("test.csv")
    write_csv("grown.csv", BATCH1 + BATCH2[:1])
    cli("answers", "grown.csv", "-o", out, status=1)  # it could be annotations; they do not fit
    cli("prepare", "grown.csv", "-o", out, *TEXT)
    assert asked(out) == {"train": ["What color is it?", "Is it big?", "Who is that?"]}


def test_a_file_that_is_not_named_is_not_read_again(cli, out):
    for split, batch in (("first", BATCH1), ("second", BATCH2)):
        write_csv(f"{split}.csv", batch)
        cli("answers", f"{split}.csv", "-o", out, "--split", split)
        write_csv("first.csv", BATCH2[:1])
    assert len(asked(out)["first"]) == 2


def test_annotations_with_the_same_ids_join_and_stay(cli, out):
    write_csv("q.csv", [(7, "Why?"), (8, "How?")], ("question_id", "question"))
    for name, answer in (("a.csv", "so"), ("revised.csv", "thus")):
        write_csv(name, [(8, answer), (7, "because")], ("question_id", "answer"))
    cli("tokens", "q.csv", "-o", out, "--glove=none")
    cli("answers", "a.csv", "-o", out)
    cli("answers", "revised.csv", "-o", out)
    cli("prepare", "q.csv", "-o", out, *TEXT)
    assert [row["answers"] for row in rows(out)] == [["because"], ["thus"]]


def test_a_setting_that_is_not_given_keeps_the_folders_value(cli, out, tmp_path):
    job = [*make_data(tmp_path, 4), "-o", out]
    Path("vocab.txt").write_text("no\nshade 1\nyes\n")
    cli(*job, "--set=answers.vocab=vocab.txt", "--set=tokens.length=26", "--val-fraction=0.25")
    before = rows(out), rows(out, "val")
    write_csv("test.csv", [("0.png", "Is it red?", "yes")])
    cli("prepare", "test.csv", "--images", "photos", "-o", out)
    assert "nothing to do" in cli("prepare", "qa.csv", "-o", out)
    assert (rows(out), rows(out, "val")) == before
    (added,) = rows(out, "test")
    assert (added["labels"], len(added["token_ids"]), len(added["features"])) == ([2], 26, 4)
    cli("tokens", "test.csv", "-o", out, "--set=min_count=2")
    assert len(rows(out)[0]["token_ids"]) == 26
    cli(*job, "--overwrite")
    assert list(asked(out)) == ["train"] and len(rows(out)[0]["token_ids"]) == 14


def test_a_shipped_config_does_not_undo_a_typed_setting(cli, out):
    write_vqa(Path("data"), "train", [1, 2, 3])
    write_vqa(Path("data"), "val", [4])
    job = ["prepare", "vqa2", "--data=data", "-o", out]
    cli(*job, "--splits=train", "--set=answers.top=2", *LIGHT)
    cli(*job, "--splits=val")
    assert len(answers(out)) == 2


@pytest.mark.parametrize("work_is_lost", [False, True])
def test_ids_stay_when_rows_are_added_and_removed(cli, out, work_is_lost):
    write_csv("qa.csv", BATCH1)
    cli("prepare", "qa.csv", "-o", out, *TEXT)
    words = (out / "vocab/words.txt").read_text()
    if work_is_lost:
        shutil.rmtree(out / ".work")
    write_csv("qa.csv", [BATCH1[1], *[("c.png", "Any ants?", "ants")] * 3])
    cli("prepare", "qa.csv", "-o", out, *TEXT)
    assert answers(out) == ["red", "yes", "ants"]
    assert (out / "vocab/words.txt").read_text() == words + "ants\nany\n"
    assert "nothing to do" in cli("prepare", "qa.csv", "-o", out, *TEXT)

    (out / "vocab/answers.json").write_text("torn")
    cli("prepare", "qa.csv", "-o", out, *TEXT)
    assert answers(out) == ["red", "yes", "ants"]
    cli("prepare", "qa.csv", "-o", out, *TEXT, "--overwrite", "--task=0/2")
    cli("prepare", "qa.csv", "-o", out, *TEXT)  # as Slurm's last job does
    assert answers(out) == ["ants", "yes"]


def test_the_summary_counts_the_answers_that_a_full_top_keeps_out(cli, out):
    write_csv("qa.csv", BATCH1)
    cli("answers", "qa.csv", "-o", out, "--top=2")
    write_csv("qa.csv", BATCH1 + BATCH2 * 3)
    assert "answers.top keeps 2 more out" in cli("answers", "qa.csv", "-o", out)
    assert answers(out) == ["red", "yes"]
    cli("answers", "qa.csv", "-o", out, "--top=3")
    assert answers(out) == ["me", "no", "red"]


def test_a_large_table_replaced_with_the_same_size_and_time_is_seen(cli, out, monkeypatch):
    monkeypatch.setattr(inputs.files, "_ALWAYS_HASHED_BYTES", 0)
    write_csv("qa.csv", [("a.png", "What?", "cat")])
    cli("answers", "qa.csv", "-o", out)
    status = os.stat("qa.csv")
    write_csv("qa.csv", [("a.png", "What?", "dog")])
    os.utime("qa.csv", ns=(status.st_atime_ns, status.st_mtime_ns))
    cli("answers", "qa.csv", "-o", out)
    assert rows(out)[0]["answers"] == ["dog"]


def test_no_file_of_another_folders_export_stays_in_force(cli, out):
    for folder, splits in (
        ("first", {"train": BATCH1, "test": BATCH2}),
        ("second", {"train": BATCH2}),
    ):
        for split, batch in splits.items():
            for number, (name, *_) in enumerate(batch):
                draw(Path("photos", name), number)
            write_csv(f"{folder}-{split}.csv", batch)
            cli("prepare", f"{folder}-{split}.csv", "--images=photos", "-o", folder, *LIGHT)

    def exported(target):
        files = (p for p in Path(target).rglob("*") if p.is_file() and p.name[0] != ".")
        return {p.relative_to(target): p.suffix == ".npz" or p.read_bytes() for p in files}

    export = ["export", "openvqa", "--any-width"]
    for split in ("train", "test"):  # these add up
        cli(*export, "first", "-o", "target", "--splits", split)
    assert (
        "Is it small?" in Path("target/raw/v2_OpenEnded_mscoco_test2015_questions.json").read_text()
    )
    assert "big" in Path("target/raw/v2_OpenEnded_mscoco_train2014_questions.json").read_text()
    Path("target/mine.txt").write_text("mine")
    assert "Removed" in cli(*export, "second", "-o", "target")
    cli(*export, "second", "-o", "clean")
    assert exported("target") == exported("clean") | {Path("mine.txt"): b"mine"}


def test_a_setting_that_the_detector_ignores_is_an_error_even_at_its_default(cli, out):
    draw(Path("photos/a.png"), 1)
    for options in (["--detector=grid", "--boxes=36"], [*PIXELS, "--precision=auto"]):
        assert "has no effect" in cli("regions", "photos", "-o", out, *options, status=2)
    assert not out.exists()


def test_the_exports_advice_for_36_regions_works(cli, out):
    draw(Path("photos/a.png"), 1)
    cli("regions", "photos", "-o", "wrong", "--detector=grid", "--size=224")
    assert "--detector grid --size 192" in cli("export", "lxmert", "wrong", "-o", "x", status=1)
    cli("regions", "photos", "-o", out, "--detector", "grid", "--size", "192")
    cli("export", "lxmert", out, "-o", "x")
