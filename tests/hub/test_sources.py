"""Every way of handing over a dataset gives each question its own picture."""

import json
import shutil
from pathlib import Path

import datasets
import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import vqa_prep
from tests.hub.building import (
    QUICK,
    TEXT_ONLY,
    dataset,
    expected,
    picture,
    prepare,
    seen,
    simple,
    write_shards,
)
from tests.hub.server import hub
from tests.support import (
    LIGHT,
    PIXELS,
    SETTINGS,
    colour,
    draw,
    image_names,
    manifest,
    number_of,
    rows,
    run,
)
from vqa_prep import VqaPrepError
from vqa_prep.datasets.read import read_questions
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.images.sources import open_images

TRAIN, VAL = [0, 0, 1, 2, 1, 3, 0], [4, 4, 3]  # picture 3 is in both
CARD = """---
configs:
- config_name: default
  data_files:
  - split: train
    path: data/train-*
  - split: validation
    path: data/validation-*
---
"""


def repository(card=CARD):
    paths = write_shards(dataset(simple(TRAIN)), "repo/data", "train", 3)
    paths += write_shards(dataset(simple(VAL)), "repo/data", "validation")
    if card:
        Path("repo/README.md").write_text(card)
    return paths


def both():
    return datasets.DatasetDict(train=dataset(simple(TRAIN)), validation=dataset(simple(VAL)))


def saved_to_disk():
    both().save_to_disk("saved", num_shards={"train": 2, "validation": 1})
    return "saved"


def in_a_store():
    repository()
    fsspec.filesystem("memory").put("repo", "/hub/repo", recursive=True)
    return "memory://hub/repo"


SOURCES = {
    "repository": lambda: repository() and "repo",
    "no card": lambda: repository(None) and "repo",
    "card from Windows": lambda: repository("\ufeff" + CARD.replace("\n", "\r\n")) and "repo",
    "card with trailing spaces": lambda: repository(CARD.replace("\n", " \n")) and "repo",
    "glob": lambda: repository() and "repo/data/*.parquet",
    "list": repository,
    "save_to_disk": saved_to_disk,
    "DatasetDict": both,
    "fsspec": in_a_store,
}


@pytest.mark.parametrize("kind", SOURCES)
def test_splits_come_from_the_dataset_and_a_picture_is_extracted_once(out, kind):
    source = SOURCES[kind]()
    result = prepare(source)
    assert result.splits == {"train": 7, "val": 3}
    assert (seen(out), seen(out, "val")) == (expected(TRAIN), expected(VAL))
    assert [row["question_id"] for row in rows(out)] == list(range(7))
    assert result.computed["regions"] == len(image_names(out)) == 5
    assert not prepare(source).changed


def test_the_command_takes_what_a_shell_expands(cli, out):
    cli("prepare", *repository(), "-o", out, *LIGHT, "--stages", QUICK, "--", "--job_name=trial")
    assert seen(out) == expected(TRAIN)
    assert manifest(out)["splits"]["train"]["sources"]["images"]["location"].endswith(
        "/train-*-of-00003*.parquet"
    )
    cli("verify", out)
    cli("report", out, "-o", "page.html")
    assert Path("page.html").read_text().count("data:image/png") >= 5
    assert "not found" not in Path("page.html").read_text()


def test_a_selection_of_a_dataset_whose_pictures_are_files(out):
    for number in range(4):
        draw(Path(f"photos/{number % 2}/{number}.png"), number)
    records = [
        r | {"image": str(Path(f"photos/{n % 2}/{n}.png").absolute())}
        for n, r in enumerate(simple(range(4)))
    ]
    made = datasets.Dataset.from_list(records).cast_column("image", datasets.Image())
    prepare(made.select([3, 0, 2]), split="test")
    assert seen(out, "test") == expected([3, 0, 2])


def test_a_data_frame_with_pil_images_and_mixed_answers(out):
    images = [Image.new("RGB", (8, 6), colour(number)) for number in (5, 6)]
    frame = pd.DataFrame({"image": images, "question": ["A?", "B?"], "answer": ["yes", 2]})
    assert prepare(frame, dry_run=True).estimate.images == 2
    assert not out.exists()
    prepare(frame)
    assert seen(out) == [("A?", ["yes"], 5), ("B?", ["2"], 6)]
    assert vqa_prep.evaluate({0: "yes", 1: "3"}, frame)["overall"] == 50
    with pytest.raises(VqaPrepError, match="would replace it"):
        prepare(frame[:1])
    prepare(frame[:1], overwrite=True)
    assert len(list(out.glob(".work/tables/*"))) == 1


def test_an_imagefolder(out):
    for split, number in (("train", 1), ("test", 2)):
        draw(Path(f"set/{split}/a.png"), number)
        record = {"file_name": "a.png", "question": f"Is it {number}?", "answer": f"a{number}"}
        Path(f"set/{split}/metadata.jsonl").write_text(json.dumps(record))
    prepare("set")
    assert (seen(out), seen(out, "test")) == (expected([1]), expected([2]))


def test_one_of_several_subsets_must_be_named(out):
    for name, number in (("ai2d", 1), ("tqa", 2)):
        write_shards(dataset(simple([number])), f"repo/{name}")
    prepare("repo", "by_folder", subset="ai2d")
    assert seen(Path("by_folder")) == expected([1])
    configs = [{"config_name": n, "data_files": f"{n}/*"} for n in ("absent", "ai2d", "tqa")]
    Path("repo/README.md").write_text(f"---\n{json.dumps({'configs': configs})}\n---\n")
    with pytest.raises(VqaPrepError, match=r"subsets ai2d, tqa. Name one with --subset"):
        prepare("repo")
    prepare("repo", subset="tqa")
    assert seen(out) == expected([2])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda paths: Path(paths[1]).unlink(), "2 of its 3 shards"),
        (lambda paths: Path(paths[1]).write_bytes(Path(paths[1]).read_bytes()[:200]), "Parquet"),
        (
            lambda paths: Path(paths[1]).write_text("version https://git-lfs.github.com/spec/v1"),
            "git lfs pull",
        ),
        (
            lambda _: Path("repo/README.md").write_text(CARD.replace("data/t", "../t")),
            "not a file inside",
        ),
        (lambda _: Path("repo/README.md").write_text(CARD.replace("path:", "[")), "cannot be read"),
        (lambda _: Path("repo/README.md").write_text(CARD[:-4]), "no closing ---"),
    ],
)
def test_a_damaged_download_stops(damage, message):
    damage(repository())
    with pytest.raises(VqaPrepError, match=message):
        prepare("repo")


def test_shares_resume_and_a_new_order_costs_no_extraction(out):
    repository()
    shares = [prepare("repo", task=f"{n}/2", shard_size=2) for n in (0, 1)]
    assert sorted(share.computed["regions"] for share in shares) == [2, 3]
    assert not prepare("repo", finish=True, shard_size=2).computed["regions"]
    assert seen(out) == expected(TRAIN)
    write_shards(dataset(simple([*TRAIN[::-1], 9])), "repo/data", "train", 3)
    shutil.rmtree(out / ".work")
    assert prepare("repo").computed["regions"] == 1
    assert (seen(out), seen(out, "val")) == (expected([*TRAIN[::-1], 9]), expected(VAL))


def test_the_tables_may_go_once_they_are_extracted(cli, out):
    repository()
    prepare("repo")
    shutil.rmtree("repo")
    Path("test.txt").write_text("Is it new?\n")
    cli("tokens", "test.txt", "-o", out)
    assert seen(out) == expected(TRAIN)


def test_one_path_for_different_pictures_is_not_one_image(out):
    records = [r | {"image": picture(n % 10, "image.png")} for n, r in enumerate(simple(range(40)))]
    prepare(write_shards(dataset(records), "data"), val_fraction=0.3)
    train, val = ({number for *_, number in seen(out, split)} for split in ("train", "val"))
    assert (len(train), len(val), train & val) == (7, 3, set())
    assert len({row["image_id"] for row in rows(out)}) == 7


def test_a_folder_of_images_outranks_the_embedded_ones_and_is_remembered(out):
    draw(Path("photos/a.png"), 8)
    source = write_shards(dataset([simple([8])[0] | {"image": picture(1, "a.png")}]), "data")
    prepare(source, images="photos")
    assert not prepare(source).changed
    assert seen(out) == expected([8])


def test_features_are_borrowed_by_content(out):
    prepare(write_shards(dataset(simple([1, 2, 3])), "first"), "features")
    settings = TEXT_ONLY | {"regions.from": "features"}
    result = prepare(write_shards(dataset(simple([3, 1, 7])), "second"), settings=settings)
    assert seen(out) == expected([3, 1])
    assert [bad.id for bad in result.set_aside] == [2]


def test_a_broken_picture_is_set_aside_with_its_questions(out):
    records = simple([1, 2, 3])
    records[1]["image"] = {"bytes": b"torn", "path": None}
    result = prepare(write_shards(dataset(records), "data"))
    assert seen(out) == expected([1, 3])
    assert [bad.kind for bad in result.set_aside] == ["image", "question"]


def test_without_images_a_regions_setting_stops_and_else_the_summary_says_so(cli, out):
    Path("qa.csv").write_text("question,answer\nIs it?,yes\n")
    assert "--images" in cli("prepare", "qa.csv", "-o", out, *PIXELS, status=2)
    said = cli("prepare", "qa.csv", "-o", out, "--set=tokens.glove=none", "--device=cpu")
    assert "Regions were left out" in said


def test_load_dataset_gets_each_rows_features(out):
    repository()
    prepare("repo")
    loaded = datasets.load_dataset(str(out)).with_transform(vqa_prep.AddRegions(out))
    assert [number_of(row["features"]) for row in loaded["train"]] == TRAIN
    assert loaded["val"][1:]["boxes"][0].shape == (4, 4)
    assert list(loaded["val"]["question"]) == [question for question, *_ in expected(VAL)]
    copied = datasets.load_dataset(str(out), split="val").map(
        vqa_prep.AddRegions(out), batched=True
    )
    assert [number_of(features) for features in copied["features"]] == VAL


@given(st.lists(st.integers(0, 99), max_size=30), st.sampled_from([1, 7, 100]))
def test_rows_can_be_read_in_any_order(tmp_path_factory, order, group):
    path = str(tmp_path_factory.mktemp("rows") / "t.parquet")
    table = pa.table({"question": ["Q?"] * 100, "image": [b"%d" % n for n in range(100)]})
    pq.write_table(table, path, row_group_size=group)
    read = read_questions(path, None, InputSettings(), pictures=True).table.to_pylist()
    names = [f"{row['image_place']}/{row['image_sha256']}" for row in read]
    images = open_images(path)
    assert [images.read(names[n]) for n in order] == [b"%d" % n for n in order]
    images.close()


def test_the_hubs_own_client_reads_only_what_a_trial_needs(out, tmp_path):
    repository()
    with hub(tmp_path / "repo") as (endpoint, downloaded):
        job = ["prepare", "hf://datasets/me/data", "-o", out, *LIGHT, "--stages", QUICK]
        environment = {"HF_ENDPOINT": endpoint, "no_proxy": "127.0.0.1", "HF_TOKEN": ""}
        done = run(*job, "--splits=val", env=environment)
        assert done.returncode == 0, done.stderr
        assert seen(out, "val") == expected(VAL)
        assert not any(name.startswith("train") for name in downloaded)
        assert run(*job, "--workers=2", env=environment).returncode == 0
    assert (seen(out), seen(out, "val")) == (expected(TRAIN), expected(VAL))


def test_empty_rows_and_capitals_read_like_a_clean_table_which_exports(cli, out):
    records = [{key.title(): value for key, value in each.items()} for each in simple([1, 2])]
    records.insert(1, dict.fromkeys(records[0]))
    pq.write_table(pa.Table.from_pylist(records), "qa.parquet")
    settings = SETTINGS | {"regions.cells": 6, "regions.size": 12}
    assert not prepare("qa.parquet", settings=settings).set_aside
    assert seen(out) == expected([1, 2])
    assert [row["question_id"] for row in rows(out)] == [0, 1]
    cli("export", "lxmert", out, "-o", "lxmert", "--any-width")
    assert (
        len(
            {
                each["img_id"]
                for each in json.loads(next(Path("lxmert").rglob("train.json")).read_text())
            }
        )
        == 2
    )


def test_a_glob_keeps_dev_apart_from_val(tmp_path):
    for name in ("dev", "val"):
        (tmp_path / f"{name}.csv").write_text(f"question,answer\nIs it {name}?,yes\n")
    both = vqa_prep.prepare(tmp_path / "*.csv", tmp_path / "both", stages="answers")
    assert both.splits == {"dev": 1, "val": 1}
    alone = vqa_prep.prepare(tmp_path / "d*.csv", tmp_path / "alone", stages="answers")
    assert alone.splits == {"val": 1}
