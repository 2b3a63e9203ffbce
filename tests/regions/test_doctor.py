"""The default weights' check on the photograph of a cat, and `doctor`."""

import json
import re
from dataclasses import replace

import huggingface_hub
import pytest
import torch

from tests.regions.interpreted import gpu_paths
from tests.regions.tiny import CLASSES, FEATURES, tiny_layers, tiny_weights
from tests.support import make_data
from vqa_prep.regions.backends.butd import detector as butd
from vqa_prep.regions.backends.butd import weights
from vqa_prep.regions.backends.butd.cat_check import CAT_LABELS
from vqa_prep.regions.backends.butd.triton_layers import TritonLayers
from vqa_prep.regions.backends.butd.weights import Layer
from vqa_prep.regions.detectors import load_detector
from vqa_prep.regions.labels import read_labels
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.store.label_names import butd_names

CPU = "--device=cpu"


@pytest.fixture
def cache(monkeypatch):
    """Put a file, or none, in the default weights' place."""

    def put(path):
        monkeypatch.setattr(
            huggingface_hub, "try_to_load_from_cache", lambda *_, **__: path and str(path)
        )

    return put


@pytest.fixture
def sees(monkeypatch, cache, tmp_path):
    """Make the default weights a narrow network that gives every box one label."""

    def set_label(object_id):
        layers, bias = tiny_layers(), torch.zeros(1601)
        bias[object_id + 1] = 9
        layers["classes"] = Layer(torch.zeros(1601, FEATURES), bias)
        layers["embedding"] = Layer(*(part[[CLASSES - 1] * 1601] for part in layers["embedding"]))
        for module in (butd, weights):
            monkeypatch.setattr(module, "load_weights", lambda _: tiny_weights(layers))
        monkeypatch.setattr(butd, "TRIAL_SETTINGS", replace(butd.TRIAL_SETTINGS, size=64))
        (tmp_path / "default.bin").write_bytes(b"narrow")
        cache(tmp_path / "default.bin")

    return set_label


def test_seeded_weights_in_the_defaults_place_stop_the_run(cli, cache, seeded, tmp_path):
    make_data(tmp_path, 1)
    cache(seeded("hub"))
    job = ["regions", tmp_path / "photos", "-o", tmp_path / "out", "--size=64", CPU]
    said = cli(*job, status=1)
    assert "see no cat" in said and re.search(r"They see: [a-z ]+ \(\d+\)", said)
    assert "`--weights PATH` (regions.weights) skips this check" in said
    assert not list(tmp_path.glob("out/regions/*"))
    assert "see no cat" not in cli(*job, "--weights", seeded("hub"), status=None)


@pytest.mark.parametrize("object_id", [53, 883, 467])  # cat, animal, eye
def test_weights_that_see_a_cat_pass_whatever_the_users_settings(sees, tmp_path, object_id):
    sees(object_id)
    (tmp_path / "b.json").write_text('{"other.jpg": [[0, 0, 5, 5]]}')
    settings = RegionSettings(device="cpu", size=32, given_boxes=str(tmp_path / "b.json"))
    assert load_detector(settings).ran()["precision"] == "float32"


def test_the_shipped_names_are_those_of_the_published_vocabulary(shared):
    assert butd_names() == read_labels(RegionSettings(labels=str(shared / "bottom_up")))


def test_the_cats_ids_have_their_names():
    assert {number: butd_names()[0][number] for number in CAT_LABELS} == CAT_LABELS


def test_doctor_measures_with_seeded_weights_until_the_trained_ones_are_there(cli, cache):
    cache(None)
    said = cli("doctor", CPU)
    assert f"torch={torch.__version__.partition('+')[0]}" in said
    assert "hf download unc-nlp/frcnn-vg-finetuned" in said
    assert "torch float32: the reference" in said and "Nothing is wrong." in said


def doctor(cli, *options, status):
    said = cli("doctor", "--json", *options, status=status)
    return json.JSONDecoder().raw_decode(said)[0]


def test_doctor_checks_the_default_weights(cli, sees):
    sees(53)
    found = doctor(cli, CPU, status=0)
    assert found["ok"] and found["weights_check"].startswith("passed; they see cat (")
    assert found["path"]["images_a_second"] > 0
    sees(54)  # as if background were at the other end
    found = doctor(cli, CPU, status=1)
    assert not found["ok"] and f"They see: {butd_names()[0][54]} (" in found["problems"][0]


def test_doctor_names_a_path_that_fails_and_the_one_chosen(cli, sees, monkeypatch):
    def launch(*_, **__):
        raise RuntimeError("Failed to find C compiler.")

    sees(53)
    monkeypatch.setattr(TritonLayers, "_launch", launch)
    with gpu_paths():
        found = doctor(cli, CPU, status=1)
    assert found["path"]["path"] == "torch mixed" and 0 < found["path"]["error"] < 2e-3
    (problem,) = found["problems"]
    assert "triton mixed" in problem and "apt install gcc" in problem


def test_doctor_still_reports_when_the_gpus_cannot_be_used(cli, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    said = cli("doctor", status=1)
    assert "numpy=" in said and "Problem: This machine has 2 NVIDIA GPUs" in said
