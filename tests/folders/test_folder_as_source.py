"""A prepared folder, given as the source, gives the same questions with other features."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest

import vqa_prep
from tests.support import (
    LIGHT,
    ROOT,
    draw,
    make_data,
    manifest,
    number_of,
    rows,
    write_csv,
    write_embedded,
    write_vqa,
    written,
)

OTHER = ["-o", "copy", "--set=regions.cells=1"]
COPY = Path("copy")


def text_of(folder):
    """Return all that a folder holds apart from its pictures and regions."""
    regions = ("features", "boxes", "picture", "image_name", "region_file", "region_row")
    splits = {
        name: [{k: v for k, v in row.items() if k not in regions} for row in rows(folder, name)]
        for name in manifest(folder)["splits"]
    }
    lists = ("words.txt", "answers.json", "embeddings.npy")
    return splits, {p.name: p.read_bytes() for p in folder.glob("vocab/*") if p.name in lists}


def pictures(folder):
    splits = manifest(folder)["splits"]
    return {name: [number_of(row["features"]) for row in rows(folder, name)] for name in splits}


@pytest.mark.parametrize("gone", [[], ["qa.csv", "vectors.txt"], ["qa.csv", "out/.work"]])
def test_a_folder_that_has_grown_is_copied_with_its_division_and_ids(cli, out, gone):
    header = ("image_id", "image", "question", "choices", "answer", "site")
    table = [
        (9 - n, f"{n}.png", f"Which is w{9 - n}?", json.dumps([f"c{9 - n}", "no"]), "A", n % 2)
        for n in range(10)
    ]
    for number in range(10):
        draw(Path(f"photos/{number}.png"), number)
    Path("vectors.txt").write_text("which 1 2\nis 3 4\n")
    job = ["prepare", "qa.csv", "--images=photos", "-o", out, *LIGHT, "--val-fraction=0.3"]
    for count in (4, 10):  # so a fresh folder would get other ids and another val
        write_csv("qa.csv", table[:count], header)
        cli(*job, "--keep=site", "--set=tokens.glove=vectors.txt")
    for path in gone:
        shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path)
    before = sorted(out.rglob("*")), written(out)
    cli("prepare", out, *OTHER)
    assert text_of(COPY) == text_of(out)
    assert pictures(COPY) == pictures(out)
    assert (len(rows(out)[0]["features"]), len(rows(COPY)[0]["features"])) == (4, 1)
    assert {split["metric"] for split in manifest(COPY)["splits"].values()} == {"choice"}
    assert (sorted(out.rglob("*")), written(out)) == before
    assert "nothing to do" in cli("prepare", out, *OTHER)
    cli("verify", COPY)


@pytest.mark.parametrize("work_is_lost", [False, True])
def test_a_vqa_folder_keeps_its_rules(cli, out, work_is_lost):
    write_vqa(Path("data"), "train", range(1, 9))
    write_vqa(Path("data"), "val", [9, 10])
    write_vqa(Path("data"), "test", [11], answered=False)
    cli("prepare", "vqa2", "--data=data", "-o", out, *LIGHT, "--set=answers.min_count=3")
    if work_is_lost:
        shutil.rmtree(out / ".work")
    assert "VQA accuracy" in cli("prepare", out, "-o", COPY, "--stages=answers")
    assert json.loads((COPY / "vocab/answers.json").read_text()) == ["red", "blue"]
    assert [row["scores"] for row in rows(COPY)] == [row["scores"] for row in rows(out)]
    assert vqa_prep.evaluate({9000: "Blue.", 10000: "2"}, COPY, split="val")["overall"] == 75


@pytest.mark.parametrize("first", ["regions", "no regions", "no work"])
def test_embedded_pictures_are_found(cli, out, first):
    write_embedded("qa.parquet", [3, 1, 3, 2])
    stages = "--stages=answers" if first == "no regions" else "--stages=regions,answers"
    cli("prepare", "qa.parquet", "-o", out, stages, *LIGHT)
    if first == "no work":
        shutil.rmtree(out / ".work")
    cli("prepare", out, *OTHER, "--set=regions.detector=pixels")
    assert pictures(COPY) == {"train": [3, 1, 3, 2]}
    assert text_of(COPY) == text_of(out)


def test_the_copy_can_gain_and_moves_no_id(cli, out, tmp_path):
    job = make_data(tmp_path, 2)
    cli(*job, "-o", out)
    cli("prepare", out, *OTHER)
    assert "nothing to do" in cli("prepare", "qa.csv", "-o", COPY)
    write_csv("more.csv", [("0.png", "Any ants?", "ants")] * 3)
    cli("prepare", "more.csv", "--split=train_more", "--images=photos", "-o", COPY)
    answers = json.loads((COPY / "vocab/answers.json").read_text())
    assert answers == ["yes", "shade 0", "shade 1", "ants"]
    assert "Give -o a new folder" in cli("prepare", out, *OTHER, status=2)


def test_another_setting_changes_only_its_stage(cli, out, tmp_path):
    job = [*make_data(tmp_path, 1), "-o", out]
    cli(*job)
    make_data(tmp_path, 4)
    cli(*job)
    cli("prepare", out, *OTHER, "--set=tokens.length=3", "--set=answers.top=1")
    assert [r["token_ids"] for r in rows(COPY)] == [r["token_ids"][:3] for r in rows(out)]
    assert json.loads((COPY / "vocab/answers.json").read_text()) == ["yes"]


def test_moved_pictures_are_asked_for(cli, out, tmp_path):
    cli(*make_data(tmp_path, 2), "-o", out)
    os.rename("photos", "moved")
    assert "--images" in cli("prepare", out, *OTHER, status=2)
    cli("prepare", out, *OTHER, "--images=moved")
    cli("prepare", out, "-o", "third", "--set=splits.train.images=moved")
    assert pictures(COPY) == pictures(Path("third")) == {"train": [0, 0, 1, 1]}


def test_options_that_read_a_file_are_refused_and_a_dry_run_counts(cli, out, tmp_path):
    cli(*make_data(tmp_path, 2), "-o", out)
    os.unlink("qa.csv")
    for option in ("--where=answer=yes", "--split=val", "--val-fraction=0.5"):
        assert "copied as they are" in cli("prepare", out, *OTHER, option, status=2)
    assert "2 in all" in cli("prepare", out, *OTHER, "--dry-run")
    assert not COPY.exists()


def test_tasks_share_a_copy(cli, out, tmp_path):
    cli(*make_data(tmp_path, 4), "-o", out)
    for task in ("--task=0/2", "--task=1/2", "--finish"):
        cli("prepare", out, *OTHER, "--shard-size=2", task)
    assert text_of(COPY) == text_of(out) and pictures(COPY) == pictures(out)


def test_borrowed_regions_are_borrowed_again_or_replaced(cli, out, tmp_path):
    make_data(tmp_path, 2)
    cli("regions", "photos", "-o", "features", "--detector=pixels")
    job = ["prepare", "qa.csv", "--images=photos", "--stages=regions,answers"]
    cli(*job, "-o", out, "--set=regions.from=features")
    assert "regions" not in vqa_prep.prepare(out, "same").computed
    cli("prepare", out, *OTHER)
    assert len(rows(COPY)[0]["features"]) == 1
    assert pictures(COPY) == pictures(Path("same")) == {"train": [0, 0, 1, 1]}


def test_imported_features_are_no_source_until_they_have_questions(cli, out, tmp_path):
    make_data(tmp_path, 2)
    cli("regions", "photos", "-o", "features", "--detector=pixels")
    cli("export", "anderson-tsv", "features", "-o", "tsv")
    cli("import", "anderson-tsv", *Path("tsv").glob("*.tsv"), "-o", "imported")
    advice = cli("prepare", "imported", "-o", out, status=2).rpartition("add ")[2].strip(".\n")
    cli("prepare", "qa.csv", "-o", out, "--stages=regions,answers", *advice.split())
    cli("prepare", out, *OTHER, "--set=regions.detector=pixels", "--images=photos")
    assert pictures(COPY) == pictures(out) == {"train": [0, 0, 1, 1]}


def unpack(name):
    with zipfile.ZipFile(ROOT / "tests/project/stored" / name) as archive:
        archive.extractall()


@pytest.mark.parametrize(
    ("archive", "folder"),
    [
        ("format-1.zip", "out"),
        ("format-1-work.zip", "butd-finished"),
        ("format-1-work.zip", "pixels-finished"),
        ("format-1-encoders.zip", "open-vocab"),
        ("format-1-encoders.zip", "embedded"),
    ],
)
def test_a_folder_of_an_earlier_release_is_a_source(cli, archive, folder):
    unpack(archive)
    job = ["prepare", folder, *OTHER, "--set=regions.detector=pixels"]
    said = cli(*job, status=2)  # its input lay elsewhere when it was made
    if folder == "embedded":
        cli(*said.rpartition("vqa-prep ")[2].replace("NEW_PLACE", "hub").split())
    cli(*job, *(["--images=photos"] if folder != "embedded" else []))
    (now, lists), (then, stored) = text_of(COPY), text_of(Path(folder))
    assert lists == stored and now.keys() == then.keys()
    for split in now:
        for row, old in zip(rows(COPY, split), then[split], strict=True):
            same = old.keys() & {"question_id", "question", "token_ids", "labels", "scores"}
            assert all(row[key] == old[key] for key in same)
        if folder in ("out", "pixels-finished", "embedded"):
            assert pictures(COPY) == pictures(Path(folder))
        else:
            assert [r["image_name"] for r in rows(COPY, split)] == [
                r["image_name"] for r in rows(Path(folder), split)
            ]
