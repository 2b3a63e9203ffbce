"""A rerun does only what changed, and never mixes settings or touches others' files."""

import os
import shutil

import pytest

import vqa_prep
from tests.support import (
    LIGHT,
    PIXELS,
    content,
    draw,
    image_names,
    make_data,
    manifest,
    number_of,
    rows,
    write_csv,
    written,
)


def computed(said):
    return said.partition("Computed:")[2]


def test_a_new_answer_rule_leaves_the_rest_alone(cli, job, out):
    cli(*job)
    regions = written(out, "regions/*")
    said = computed(cli(*job, "--set", "answers.top=1"))
    assert "examples" in said
    assert not any(stage in said for stage in ("regions", "tokens", "layouts", "answers"))
    assert written(out, "regions/*") == regions
    assert vqa_prep.load(out, "train").answers == ["yes"]


def test_ten_added_images_cost_ten_extractions(cli, job, out, tmp_path):
    cli(*job)
    before = written(out, "regions/*")
    make_data(tmp_path, 16)  # this also rewrites the first six, with the same content
    assert "regions 10 images" in computed(cli(*job))
    assert written(out, "regions/*").items() >= before.items()
    assert "regions" not in computed(cli(*job, "--overwrite"))  # it numbers the words anew
    cli(*job, "-o", tmp_path / "clean")
    assert content(out) == content(tmp_path / "clean")


def test_an_edited_image_is_extracted_again_and_its_old_row_dropped(cli, job, out, tmp_path):
    cli(*job)
    draw(tmp_path / "photos/1.png", 200)
    assert "regions 1 image" in computed(cli(*job))
    assert [number_of(row["features"]) for row in rows(out)[::2]] == [0, 200, 2, 3, 4, 5]
    assert image_names(out) == [f"{number}.png" for number in range(6)]
    assert "nothing to do" in cli(*job)


def test_an_edited_question_is_noticed(cli, job, out, tmp_path):
    cli(*job)
    path = tmp_path / "qa.csv"
    path.write_text(path.read_text().replace("the cat", "the cow"))
    assert "regions" not in computed(cli(*job))
    assert rows(out)[2]["query"] == "color(cow)"


def test_moved_data_and_a_lost_work_area_cost_no_extraction(cli, job, out, tmp_path):
    cli(*job)
    expected, regions = content(out), written(out, "regions/*")
    shutil.rmtree(out / ".work")
    assert len(vqa_prep.load(out, "train")) == 12
    (tmp_path / "photos").rename(tmp_path / "moved")
    said = computed(cli(*job, "--images", tmp_path / "moved"))
    assert "regions" not in said and "images 6" not in said
    assert manifest(out)["splits"]["train"]["sources"]["images"]["location"].endswith("moved")
    cli(*job, "--images", tmp_path / "moved", "--set=tokens.length=9")
    cli(*job, "--images", tmp_path / "moved", "--set=tokens.length=14")
    assert (content(out), written(out, "regions/*")) == (expected, regions)


def test_other_region_settings_are_refused_until_overwrite(cli, job, out):
    cli(*job)
    before = written(out)
    said = cli(*job, "--set=regions.cells=1", status=1)
    assert "cells was 2 and is now 1" in said
    assert "--overwrite" in said
    assert written(out) == before
    (out / "regions/notes.txt").write_text("mine")
    cli(*job, "--set=regions.cells=1", "--overwrite")
    assert (out / "regions/notes.txt").read_text() == "mine"
    (out / "regions/notes.txt").unlink()
    assert len(image_names(out)) == 6
    assert len(rows(out)[0]["features"]) == 1


def test_another_dataset_does_not_silently_drop_the_features(cli, job, out, tmp_path):
    cli(*job)
    draw(tmp_path / "other/x.png", 99)
    write_csv(tmp_path / "qa.csv", [("x.png", "Is it red?", "no")])
    other = ["prepare", tmp_path / "qa.csv", "--images", tmp_path / "other", "-o", out, *LIGHT]
    for _ in range(2):
        assert "would drop 6" in cli(*other, status=1)
    assert len(rows(out)) == 12
    cli(*other, "--overwrite")
    assert image_names(out) == ["x.png"]


def test_batches_of_images_add_up_though_each_is_deleted(cli, out, tmp_path):
    for number in range(3):
        draw(tmp_path / f"batch{number}" / f"{number}.png", number)
        cli("regions", tmp_path / f"batch{number}", "-o", out, *PIXELS)
        shutil.rmtree(tmp_path / f"batch{number}")
    assert image_names(out) == ["0.png", "1.png", "2.png"]


def test_a_moved_folder_of_images_keeps_its_rows(cli, job, out, tmp_path):
    cli("regions", tmp_path / "photos", "-o", out, *PIXELS)
    (tmp_path / "photos").rename(tmp_path / "moved")
    assert "regions" not in computed(cli("regions", tmp_path / "moved", "-o", out, *PIXELS))
    assert len(image_names(out)) == 6


@pytest.mark.parametrize("name", ["README.md", "vocab/words.txt", "manifest.json"])
def test_someone_elses_file_is_never_overwritten(cli, job, out, name):
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text("{}")
    assert name in cli(*job, "--overwrite", status=1)
    assert [path.read_text() for path in out.rglob("*") if path.is_file()] == ["{}"]


def test_an_edited_card_is_kept(cli, job, out):
    cli(*job)
    (out / "README.md").write_text("my card")
    assert "nothing to do" in cli(*job)
    cli(*job, "--set=tokens.length=5")
    assert [path.read_text() for path in out.glob("README.*.md")] == ["my card"]


@pytest.mark.parametrize(
    "pattern", ["regions/00001-*", "examples/train-00001-*", "vocab/words.txt"]
)
@pytest.mark.parametrize("damage", ["decay", "loss"])
def test_verify_names_damage_and_prepare_rebuilds_only_that(cli, job, out, pattern, damage):
    cli(*job)
    assert "is whole" in cli("verify", out)
    expected, before = content(out), written(out)
    (path,) = out.glob(pattern)
    name, status, data = str(path.relative_to(out)), path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    if damage == "loss":
        path.unlink()
    assert f"{name}: " in cli("verify", out, status=1)
    cli(*job)
    assert {key for key, value in written(out).items() if before.get(key) != value} == {name}
    assert content(out) == expected
    cli("verify", out)


def test_deleting_the_manifest_loses_nothing(cli, job, out, tmp_path):
    cli(*job)
    expected = content(out)
    (out / "manifest.json").unlink()
    cli("answers", tmp_path / "qa.csv", "-o", out)
    assert content(out) == expected


def test_other_images_with_the_same_names_are_other_images(cli, job, out, tmp_path):
    cli(*job)
    for number in range(6):
        draw(tmp_path / f"test/{number}.png", 100 + number)
    other = [*job, "--images", tmp_path / "test"]
    assert "would drop 6" in cli(*other, status=1)
    borrowing = [*other, f"--set=regions.from={tmp_path / 'features'}", "-o", tmp_path / "second"]
    cli("regions", tmp_path / "photos", "-o", tmp_path / "features", *PIXELS)
    assert "this very file" in cli(*borrowing, status=1)
    cli("regions", tmp_path / "test", "-o", tmp_path / "features", *PIXELS)
    cli(*borrowing)
    assert number_of(rows(tmp_path / "second")[2]["features"]) == 101


def test_a_stage_command_adds_a_split_under_the_folders_settings(cli, job, out, tmp_path):
    cli("answers", tmp_path / "qa.csv", "-o", out, "--top=1")
    write_csv(tmp_path / "val.csv", [("0.png", "Is it red?", "no")])
    cli("answers", tmp_path / "val.csv", "-o", out)
    assert vqa_prep.load(out, "val").answers == ["yes"]


def test_answers_to_other_questions_are_refused(cli, out, tmp_path):
    pairs = [("0.png", "What color is it?", "red"), ("0.png", "Is it big?", "yes")]
    write_csv(tmp_path / "qa.csv", pairs)
    write_csv(tmp_path / "swapped.csv", pairs[::-1])
    cli("tokens", tmp_path / "qa.csv", "-o", out, "--glove=none")
    assert "question id 0" in cli("answers", tmp_path / "swapped.csv", "-o", out, status=1).lower()


def test_damage_that_cannot_be_mended_leaves_the_folder_as_it_is(cli, job, out, tmp_path):
    cli(*job)
    shutil.rmtree(tmp_path / "photos")
    next(out.glob("regions/*")).write_bytes(b"torn")
    before = written(out, "**/*")
    assert "are gone" in cli("answers", tmp_path / "qa.csv", "-o", out, "--top=1", status=1)
    assert written(out, "**/*") == before


def test_images_may_move_while_a_job_is_unfinished(cli, job, out, tmp_path):
    cli("regions", tmp_path / "photos", "-o", out, *PIXELS, "--shard-size=4", "--task=0/2")
    (tmp_path / "photos").rename(tmp_path / "moved")
    assert "regions 2 images" in cli("regions", tmp_path / "moved", "-o", out, *PIXELS)
    assert len(image_names(out)) == 6
