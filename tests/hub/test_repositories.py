"""What is read from a repository, what is left out, and what it may not lead to."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import datasets
import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import vqa_prep
from tests.hub.building import dataset, expected, prepare, seen, simple, write_shards
from tests.support import LIGHT, draw, environment, manifest, rows
from vqa_prep import VqaPrepError


def write(name, *records):
    """Write JSON Lines. By default its one answer is its own name."""
    (path := Path("repo", name)).parent.mkdir(parents=True, exist_ok=True)
    records = records or [{"question": "Where?", "answer": name}]
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def card(*configs, **more):
    Path("repo").mkdir(exist_ok=True)
    named = [{"config_name": "default"} | config for config in configs]
    Path("repo/README.md").write_text(f"---\n{yaml.safe_dump({'configs': named} | more)}---\n")


def answers(source="repo", **options):
    result = vqa_prep.prepare(source, "out", stages="answers", **options)
    return {s: [a for row in rows(Path("out"), s) for a in row["answers"]] for s in result.splits}


def about(number, **more):
    return {"question": f"Is it {number}?", "answer": f"a{number}", **more}


@pytest.mark.parametrize(
    "splits",
    [
        {"train": ["train.jsonl"], "train_val": ["train_val.jsonl"]},
        {"test": ["test.jsonl"], "test_dev": ["test_dev.jsonl"]},
        {"val": ["val.jsonl"], "dev": ["dev.jsonl"]},
        {"val": ["valid/0.jsonl"], "dev": ["dev/0.jsonl"], "test_dev": ["test-dev/0.jsonl"]},
        {"train": ["Train.jsonl"], "test": ["Test.jsonl"]},
        {"train": ["TRAIN/qa.jsonl"], "test": ["TEST/qa.jsonl"]},
        {"val": ["dev.jsonl"], "test_dev": ["test_dev.jsonl"]},
        {
            "test": ["data/test-00000-of-00001.jsonl"],
            "test_dev": ["data/test-dev-00000-of-00001.jsonl"],
        },
        {"train": ["train/part-2.jsonl", "train/part-10.jsonl"]},
    ],
    ids=str,
)
def test_splits_that_datasets_would_mix_stay_apart(splits):
    for name in (name for names in splits.values() for name in names):
        write(name)
    assert answers() == splits


def test_a_card_that_gives_one_file_to_two_splits_stops():
    write("test.jsonl"), write("test_dev.jsonl")
    card({"data_files": [{"split": s, "path": f"{s}*"} for s in ("test", "test_dev")]})
    with pytest.raises(VqaPrepError, match=r"test_dev\.jsonl to both test and test_dev"):
        answers()


def test_the_summary_names_what_was_not_read(cli):
    write("train-0.jsonl"), write("extra.jsonl"), write("fr/train.jsonl"), write("more.tar")
    splits = [{"split": split, "path": f"{split}-*"} for split in ("train", "test")]
    card({"data_files": splits}, {"config_name": "fr", "data_dir": "fr"})
    said = cli("prepare", "repo", "-o", "out", "--stages=answers")
    assert "were not read: extra.jsonl, more.tar." in said
    assert "has no files for: test." in said


def test_a_split_that_lacks_one_of_its_listed_files_stops():
    write("a.jsonl")
    card({"data_files": ["a.jsonl", "b.jsonl"]})
    with pytest.raises(VqaPrepError, match=r"lists b\.jsonl, which the folder lacks"):
        answers()


def test_a_file_of_questions_and_one_of_answers_are_not_two_shards():
    write("questions.jsonl", {"question": "Why?"}), write("answers.jsonl", {"answer": "so"})
    with pytest.raises(VqaPrepError, match="--annotations"):
        answers()


def test_folders_of_pictures_do_not_hide_the_questions(out):
    for number, split in enumerate(("train", "test")):
        draw(Path(f"repo/images/{split}/a.png"), number)
        write(f"{split}.jsonl", about(number, image=f"{split}/a.png"))
    prepare("repo", images="repo/images")
    assert (seen(out), seen(out, "test")) == (expected([0]), expected([1]))


def test_an_output_folder_inside_the_repository_is_no_data():
    write("train.jsonl")
    for _ in range(2):
        result = vqa_prep.prepare("repo", "repo/out", stages="answers")
        assert (result.splits, result.notes) == ({"train": 1}, [])


def test_a_folder_whose_name_looks_like_a_glob():
    write("train.jsonl"), write("test.jsonl")
    os.rename("repo", "train [v2]::x")
    assert answers("train [v2]::x") == {"train": ["train.jsonl"], "test": ["test.jsonl"]}


def test_a_folder_goes_on_when_its_files_are_named_as_a_repository(out):
    paths = write_shards(dataset(simple([1, 2, 3])), "repo/data", "validation", 2)
    prepare(paths)
    before = rows(out, "val")
    assert not prepare("repo").changed
    assert (list(manifest(out)["splits"]), rows(out, "val")) == (["val"], before)


YES_NO = {"name": "answer", "dtype": {"class_label": {"names": {"0": "no", "1": "yes"}}}}


def test_a_cards_classes_and_reader_options_hold_for_csv():
    card({"data_files": "qa.csv", "column_names": ["question", "answer"], "encoding": "latin-1"})
    Path("repo/qa.csv").write_bytes("Café?,1\nTea?,no\n".encode("latin-1"))
    assert answers() == {"train": ["1", "no"]}
    info = {"features": [{"name": "question", "dtype": "string"}, YES_NO]}
    Path("repo/.huggingface.yaml").write_text(yaml.safe_dump({"dataset_info": info}))
    assert answers() == {"train": ["yes", "no"]}
    assert answers("repo/qa.csv") == {"train": ["yes", "no"]}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"data_files": "qa.csv", "skiprows": 1}, "option skiprows"),
        ({"data_files": "qa.csv", "features": [YES_NO]}, "class number 7"),
        (
            {"data_files": "qa.parquet", "filters": [["lang", "==", "en"]]},
            "filters .* cannot be applied",
        ),
        ({"data_files": "qa.parquet", "filters": [1]}, "card cannot be read"),
        ({"data_files": [{"split": "train"}]}, "card cannot be read"),
        ({"data_files": "other.csv"}, "none of the data files"),
    ],
)
def test_a_card_that_cannot_be_followed_stops(config, message):
    card(config)
    Path("repo/qa.csv").write_text("question,answer\nTea?,7\n")
    pq.write_table(pa.table({"question": ["Tea?"]}), "repo/qa.parquet")
    with pytest.raises(VqaPrepError, match=message):
        answers()


@pytest.mark.parametrize("column", ["file_name", "photo_file_name"])
@pytest.mark.parametrize("remote", [False, True])
def test_an_imagefolder_in_parts(out, tmp_path, column, remote):
    for number, folder in enumerate(("train/a", "train/b", "test")):
        draw(Path(f"repo/{folder}/0.png"), number)
        write(f"{folder}/metadata.jsonl", about(number, image="a caption", **{column: "0.png"}))
    fsspec.filesystem("memory").put("repo", f"/{tmp_path.name}", recursive=True)
    prepare(f"memory://{tmp_path.name}" if remote else "repo")
    assert (seen(out), seen(out, "test")) == (expected([0, 1]), expected([2]))


def test_a_picture_in_no_split_stops_unless_a_column_tells(out):
    names = ["train/a.png", "test/a.png", "more/a.png"]
    for number, name in enumerate(names):
        draw(Path("repo", name), number)
    write("metadata.jsonl", *(about(n, file_name=name) for n, name in enumerate(names)))
    with pytest.raises(VqaPrepError, match=r"more/a\.png is in none"):
        prepare("repo")
    write("metadata.jsonl", *(about(n, file_name=x, split="val") for n, x in enumerate(names)))
    assert prepare("repo").splits == {"val": 3}


def paths_in_parquet(picture):
    made = datasets.Dataset.from_list([about(9, image=str(picture))])
    Path("repo/data").mkdir(parents=True)
    table = made.cast_column("image", datasets.Image()).data.table
    pq.write_table(table, "repo/data/train-00000-of-00001.parquet")


def linked_picture(picture):
    write("metadata.jsonl", about(9, file_name="scan.png"))
    Path("repo/scan.png").symlink_to(picture)


def linked_folder(picture):
    write("metadata.jsonl", about(9, file_name="private/scan.png"))
    Path("repo/private").symlink_to(picture.parent)


@pytest.mark.parametrize(
    "make",
    [
        paths_in_parquet,
        linked_picture,
        linked_folder,
        lambda picture: write("metadata.jsonl", about(9, file_name=str(picture))),
        lambda _: write("metadata.jsonl", about(9, file_name="../private/scan.png")),
    ],
)
def test_a_row_that_leads_outside_needs_images(cli, out, tmp_path, make):
    draw(picture := tmp_path / "private/scan.png", 9)
    make(picture)
    for more in ([], ["--dry-run"]):
        said = cli("prepare", "repo", "-o", out, *LIGHT, *more, status=1)
        assert "leads outside" in said and "--images" in said
    prepare("repo", images="private")
    assert seen(out) == expected([9])


def test_a_tables_paths_may_lead_inside_its_dataset(out, tmp_path):
    draw(picture := tmp_path / "repo/photos/scan.png", 9)
    paths_in_parquet(picture)
    with pytest.raises(VqaPrepError, match="leads outside"):  # the file's own folder, `data`
        prepare("repo/data/*.parquet")
    prepare("repo")
    assert seen(out) == expected([9])


@pytest.mark.parametrize(
    "config",
    [
        {"data_files": "../private/qa.jsonl"},
        {"data_files": "HERE/private/*"},
        {"data_files": "memory://private/qa.jsonl"},
        {"data_files": "folder/*"},
        {"data_files": "*.jsonl"},
        {"data_dir": "../private"},
        {"data_dir": "folder"},
        {},
    ],
    ids=str,
)
def test_a_card_or_a_link_that_leads_outside_stops(tmp_path, config):
    card({key: value.replace("HERE", str(tmp_path)) for key, value in config.items()})
    write("../private/qa.jsonl")
    Path("repo/folder").symlink_to(tmp_path / "private")
    Path("repo/train.jsonl").symlink_to(tmp_path / "private/qa.jsonl")
    with pytest.raises(VqaPrepError, match=r"not a file inside it.*--images"):
        answers()


def test_the_links_of_a_snapshot_are_inside(out):
    draw(Path("repo/train/0.png"), 4)
    write("train/metadata.jsonl", about(4, file_name="0.png"))
    home = Path(".cache/hub/datasets--me--data").absolute()
    for folder in (home / "blobs", home / "snapshots/abc/train", home.parent / "blobs"):
        folder.mkdir(parents=True)
    for number, path in enumerate(Path("repo/train").iterdir()):
        (home / "snapshots/abc/train" / path.name).symlink_to(f"../../../blobs/{number}")
        path.rename(home / f"blobs/{number}")
    (home / "blobs/0").rename(home.parent / "blobs/shared")  # a blob that repositories share
    (home / "blobs/0").symlink_to("../../blobs/shared")
    prepare(home / "snapshots/abc")
    assert seen(out) == expected([4])


def test_a_local_repository_causes_no_request(monkeypatch):
    write("train.jsonl")
    card({"data_files": "train.jsonl"})
    asked = []
    monkeypatch.setattr(socket.socket, "connect", lambda *place: asked.append(place))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *place, **_: asked.append(place) or [])
    assert (answers(), asked) == ({"train": ["train.jsonl"]}, [])


def test_datasets_is_imported_late_and_leaves_no_trace(tmp_path):
    """It prints nothing, writes no cache, and runs no script of the repository."""
    for number in range(20):  # from 17 files on, its own resolving draws a bar
        write(f"train-{number}.jsonl")
    Path("repo/README.md").write_text("A card without a header.")
    Path("repo/repo.py").write_text("open('ran', 'w')")
    script = """
import sys, vqa_prep
vqa_prep.prepare("repo/*.jsonl", "files", stages="answers", dry_run=True)
assert "datasets" not in sys.modules
assert vqa_prep.prepare("repo", "out", stages="answers", dry_run=True).estimate
"""
    env = environment(HF_HOME=str(tmp_path / "hf"))
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert os.listdir() == ["repo"]
