"""What a run folder holds, and what it refuses."""

import json
import shutil

import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

import vqa_prep
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.models.checkpoints import read_checkpoint, write_checkpoint
from vqa_prep.models.data import MakeBatch
from vqa_prep.models.predicting import predict, write_predictions
from vqa_prep.models.run import read_run
from vqa_prep.models.training import train


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.fixture
def run(runs, tmp_path):
    return shutil.copytree(runs / "nmn", tmp_path / "run")


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


def test_checkpoints_are_the_librarys_format(tmp_path):
    tensors = {"odd": torch.rand(3), "ids": torch.arange(4), "step": torch.tensor(2.0)}
    tensors["turned"] = torch.rand(2, 3).T
    write_checkpoint(tmp_path / "ours", tensors, {"epochs": [1]})
    assert_close(safetensors.torch.load_file(tmp_path / "ours"), tensors)
    whole = {name: tensor.contiguous() for name, tensor in tensors.items()}
    safetensors.torch.save_file(whole, tmp_path / "theirs", {"epochs": "[1]"})
    found, notes = read_checkpoint(tmp_path / "theirs")
    assert_close(found, tensors)
    assert notes == {"epochs": [1]}


@pytest.mark.parametrize("keep", [0, 5, 100, -1])
def test_a_cut_checkpoint_is_named(run, folder, keep):
    path = run / "best.safetensors"
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(VqaPrepError, match=r"best\.safetensors is damaged"):
        predict(run, folder, "val")


def test_another_runs_checkpoint_is_refused(run, runs, folder):
    shutil.copy(runs / "dfaf" / "best.safetensors", run)
    with pytest.raises(VqaPrepError, match="does not fit the model"):
        predict(run, folder, "val")


def test_a_newer_format_and_a_folder_that_is_no_run(run, folder):
    edit_json(run / "run.json", lambda content: content.update(format=2))
    with pytest.raises(VqaPrepError, match="has format 2"):
        read_run(run)
    with pytest.raises(VqaPrepError, match="is not a run"):
        read_run(folder)


def test_predict_writes_the_submission_for_a_split_without_answers(run, folder, tmp_path):
    for _ in range(2):  # its own file may be replaced
        write_predictions(run, folder, "test", tmp_path / "out.json", "last", "cpu")
    records = json.loads((tmp_path / "out.json").read_text())
    assert [record.pop("question_id") for record in records] == list(range(15))
    assert all(record in ({"answer": "true"}, {"answer": "false"}) for record in records)

    theirs = tmp_path / "theirs.json"
    theirs.write_text(json.dumps([{"question_id": 1, "answer": "no"}]))
    with pytest.raises(UsageError, match="did not write it"):
        write_predictions(run, folder, "test", theirs)
    write_predictions(run, folder, "test", theirs, overwrite=True)
    assert len(json.loads(theirs.read_text())) == 15


def test_longer_vocabularies_are_accepted(run, folder, copy):
    edit_json(copy / "vocab/answers.json", lambda answers: answers.append("maybe"))
    with (copy / "vocab/words.txt").open("a") as words:
        words.write("purple\n")
    assert predict(run, copy, "val") == predict(run, folder, "val")
    assert len(train("nmn", copy, run, {"epochs": 3}).epochs) == 3

    shape, item = read_run(run).shape, vqa_prep.load(folder, "val")[0]
    item["token_ids"][0], item["labels"][0] = shape.words, 2
    batch, targets = MakeBatch(shape)([item])
    assert batch.tokens[0, 0] == 1 and targets.tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("path", "change", "message"),
    [
        ("vocab/answers.json", list.reverse, "answer vocabulary"),
        (
            "manifest.json",
            lambda manifest: manifest["stages"]["regions"]["identity"].update(size=60),
            "regions.size was 30 and is now 60",
        ),
    ],
)
def test_a_folder_prepared_otherwise_is_refused(run, copy, path, change, message):
    edit_json(copy / path, change)
    with pytest.raises(VqaPrepError, match=message):
        predict(run, copy, "val")
    with pytest.raises(VqaPrepError, match=message):
        train("nmn", copy, run, {"epochs": 3})


def test_a_missing_stage_is_named(copy, tmp_path):
    edit_json(copy / "manifest.json", lambda manifest: manifest["stages"].pop("layouts"))
    with pytest.raises(VqaPrepError, match="has no layouts"):
        train("nmn", copy, tmp_path / "new")


@pytest.mark.parametrize(
    ("model", "changes", "splits", "message"),
    [
        ("dfaf", {}, [], "model was nmn and is now dfaf"),
        ("nmn", {"width": 9}, [], "width was 32 and is now 9"),
        ("nmn", {}, ["train", "val"], "train_splits was"),
    ],
)
def test_another_run_is_left_alone(run, folder, model, changes, splits, message):
    before = {path: path.read_bytes() for path in run.glob("[!.]*")}
    with pytest.raises(UsageError, match=message):
        train(model, folder, run, changes, train_splits=splits)
    assert before == {path: path.read_bytes() for path in run.glob("[!.]*")}


def test_a_run_without_its_last_checkpoint_keeps_its_best(run, folder):
    (run / "last.safetensors").unlink()
    with pytest.raises(VqaPrepError, match="has lost last"):
        train("nmn", folder, run)


def test_a_folder_of_other_files_is_left_alone(folder, tmp_path):
    (tmp_path / "metrics.jsonl").write_text("mine")
    with pytest.raises(UsageError, match="not a run"):
        train("nmn", folder, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
