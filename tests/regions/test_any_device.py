"""The other detectors, and training: on the GPU if there is one, and otherwise on the CPU.

`make gpu-check` runs these, so they need neither Beam, the question readers nor a network.
"""

import json
import zipfile
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.regions.interpreted import gpu_paths
from tests.regions.tiny import as_input, picture
from tests.regions.tiny_encoders import OTHER_DETECTORS, tiny_settings
from tests.support import ROOT
from vqa_prep.models.predicting import predict
from vqa_prep.models.training import train
from vqa_prep.regions.backends.text_encoder import TextEncoder
from vqa_prep.regions.detectors import load_detector
from vqa_prep.regions.runtime.compute_paths import PLAIN_MIXED, REFERENCE

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.parametrize("name", OTHER_DETECTORS)
def test_every_image_in_half_precision_is_close_to_the_cpus_float32(name, tmp_path):
    settings = tiny_settings(name, tmp_path, device=DEVICE)
    with nullcontext() if DEVICE == "cuda" else gpu_paths():
        detector = load_detector(settings)
    assert [trial.path for trial in detector.trials] == [PLAIN_MIXED, REFERENCE]
    assert not detector.failures
    detector.paths = [PLAIN_MIXED, REFERENCE]  # a model this small may be quicker in float32
    detector.group_size = 3  # so that both lanes stay busy
    images = [as_input(picture(60 + n, 50, n)) for n in range(70 if DEVICE == "cuda" else 7)]
    found = list(detector.extract_shards([images], "float16"))
    assert detector.finish_shard().items() >= {"precision": "mixed", "device": DEVICE}.items()

    plain = load_detector(replace(settings, device="cpu", precision="float32"))
    for half, exact in zip(found, plain.extract(images), strict=True):
        # Near-ties may reorder or swap a few regions, so each is paired with its closest.
        apart = np.linalg.norm(half.features[:, None] - exact.features, axis=2)
        errors = (apart / np.linalg.norm(exact.features, axis=1)).min(axis=1)
        assert half.features.dtype == np.float16 and np.median(errors) < 1e-2


def test_text_vectors_equal_the_cpus(tmp_path):
    settings, words = tiny_settings("open-vocab", tmp_path), ["cat", "teddy bear"]
    encoder = TextEncoder(settings)
    assert encoder.device.type == DEVICE
    expected = TextEncoder(replace(settings, device="cpu"))(words)
    np.testing.assert_allclose(encoder(words), expected, atol=1e-4)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with zipfile.ZipFile(ROOT / "tests/project/stored/format-1-encoders.zip") as archive:
        archive.extractall(folder)
    return folder


@pytest.mark.parametrize("model", ["nmn", "hiecoatt", "dfaf"])
@pytest.mark.parametrize("folder", ["butd", "open-vocab"])
def test_training_lowers_the_loss(model, folder, stored, tmp_path):
    changes = {"epochs": 6, "batch_size": 12, "rate": 1e-4, "dropout": 0.0, "device": DEVICE}
    epochs = train(model, stored / folder, tmp_path / "run", changes).epochs
    first, *later = (epoch["loss"] for epoch in epochs)
    assert np.isfinite(later).all() and min(later) < first


def test_a_run_from_a_cpu_answers_the_same(stored):
    found = predict(stored / "grounded", stored / "open-vocab", "train", device=DEVICE)
    assert list(found) == json.loads((stored / "grounded.json").read_text())
