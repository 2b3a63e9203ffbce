"""What earlier releases wrote still opens. The zips in stored/ are never rewritten.

format-1.zip has the input of `make_data`, its prepared folder without .work/, a tiny trained run of
each model, and what each run then answered.
"""

import json
import zipfile
from pathlib import Path

import pytest

import vqa_prep
from tests.support import LIGHT, number_of, written


@pytest.fixture
def stored(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("stored") / "format-1.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_a_folder_opens_whole(cli, stored):
    cli("verify", stored / "out")
    examples = vqa_prep.load(stored / "out", "train")
    assert [number_of(item["features"]) for item in examples] == [n // 2 for n in range(12)]
    first = examples[0]
    assert [examples.words[i] for i in first["token_ids"][:5]] == first["tokens"]
    assert first["tokens"] == ["what", "color", "is", "the", "truck"]
    assert examples.embeddings[first["token_ids"][4]].tolist() == [0.5, -1]
    assert [examples.answers[label] for label in first["labels"]] == ["shade 0"]
    assert first["layout"] == "classify[color](attend[truck])"


def test_a_folder_goes_on_without_extracting_again(cli, stored):
    before = written(stored / "out", "regions/*")
    cli("prepare", stored / "qa.csv", "--images", stored / "photos", "-o", stored / "out", *LIGHT)
    assert written(stored / "out", "regions/*") == before


@pytest.mark.parametrize("model", ["nmn", "hiecoatt", "dfaf"])
def test_a_run_answers_as_it_did(cli, stored, model):
    predictions = stored / "now.json"
    cli("predict", stored / model, stored / "out", "--split", "train", "-o", predictions)
    then = json.loads((stored / f"{model}.json").read_text())
    assert len({record["answer"] for record in then}) > 1
    assert json.loads(predictions.read_text()) == then
