import json
import math
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

import vqa_prep
from tests.models.tiny import ROOT, tiny_settings
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.models import learner
from vqa_prep.models.data import choose_splits, epoch_order
from vqa_prep.models.initialize import fit_inputs, fit_settings
from vqa_prep.models.inputs import DataShape
from vqa_prep.models.learner import answer_loss, rate_at
from vqa_prep.models.loop import Position
from vqa_prep.models.predicting import predict
from vqa_prep.models.run import read_run
from vqa_prep.models.settings import load_settings
from vqa_prep.models.training import train
from vqa_prep.store.manifest import Manifest

# Each model with its paper's optimiser and loss, and with dropout.
PAPER_LIKE = {
    "nmn": {"optimizer": "adadelta", "rate": 1.0, "modules": "learned", "dropout": 0.2},
    "hiecoatt": {"optimizer": "rmsprop", "dropout": 0.2, "lstm_layers": 2},
    "dfaf": {"optimizer": "adamax", "loss": "binary", "dropout": 0.2, "warmup_epochs": 1},
}


def weights(run, name="last"):
    return safetensors.torch.load_file(run / f"{name}.safetensors")


def metrics(run, key):
    return [json.loads(line)[key] for line in (run / "metrics.jsonl").read_text().splitlines()]


def test_training_learns_and_validates_what_predict_answers(folder, tmp_path):
    trained = train("nmn", folder, tmp_path, {"epochs": 8, "batch_size": 32})
    truth = [answers[0] for answers in vqa_prep.load(folder, "val").column("answers").to_pylist()]
    found = [record["answer"] for record in predict(tmp_path, folder, "val")]
    right = np.array(found) == np.array(truth)
    assert trained.best["val_accuracy"] == pytest.approx(100 * right.mean())
    assert trained.best["val_accuracy"] == max(metrics(tmp_path, "val_accuracy"))
    assert right[0::5].all() and right[1::5].all()  # a shape has its own colour and no other


@pytest.mark.parametrize("model", PAPER_LIKE)
def test_a_run_stopped_mid_epoch_and_then_lengthened_equals_an_unbroken_one(
    model, folder, tmp_path, monkeypatch
):
    changes = {**PAPER_LIKE[model], "checkpoint_steps": 2}
    train(model, folder, tmp_path / "whole", {**changes, "epochs": 2})

    def die_in_the_fourth_step(settings, epoch, step):
        if step == 3:
            raise KeyboardInterrupt
        return rate_at(settings, epoch, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(learner, "rate_at", die_in_the_fourth_step)
        train(model, folder, tmp_path / "broken", {**changes, "epochs": 1})
    assert (tmp_path / "broken" / "last.safetensors").exists()
    for epochs in (1, 2):
        train(model, folder, tmp_path / "broken", {**changes, "epochs": epochs})

    for name in ("last", "best"):
        found, expected = (weights(tmp_path / run, name) for run in ("broken", "whole"))
        assert_close(found, expected, rtol=0, atol=0)
    for key in ("loss", "val_accuracy"):
        assert metrics(tmp_path / "broken", key) == metrics(tmp_path / "whole", key)


def test_the_seed_decides_the_run(folder, runs, tmp_path):
    train("nmn", folder, tmp_path / "same", {"epochs": 1})
    train("nmn", folder, tmp_path / "other", {"epochs": 1, "seed": 1})
    (same,), (other,) = (metrics(tmp_path / name, "loss") for name in ("same", "other"))
    assert same == metrics(runs / "nmn", "loss")[0] != other


def test_two_processes_in_a_bare_environment_equal_one(folder, tmp_path):
    # Called cells, the pixels skip the stem, whose batch norm sees only one process's share.
    cells = shutil.copytree(folder, tmp_path / "cells")
    manifest = json.loads((cells / "manifest.json").read_text())
    manifest["stages"]["regions"]["identity"]["detector"] = "grid"
    (cells / "manifest.json").write_text(json.dumps(manifest))
    changes = {"epochs": 2, "batch_size": 47, "width": 8, "word_width": 8, "lstm_width": 8}
    train("nmn", cells, tmp_path / "one", changes)

    absent = ["apache_beam", "spacy", "timm", "webencodings", "PIL", "cv2", "msgspec", "pybase64"]
    absent += ["dask", "huggingface_hub", "platformdirs", "rapidfuzz", "transformers"]
    script = tmp_path / "bare.py"
    script.write_text(
        f"import runpy, sys\nsys.modules.update(dict.fromkeys({absent}))\n"
        "runpy.run_module('vqa_prep.models', run_name='__main__')"
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        # The launcher's own store would listen on every interface, so the test provides it.
        port = listener.getsockname()[1]
        store = torch.distributed.TCPStore(
            "127.0.0.1", port, is_master=True, master_listen_fd=os.dup(listener.fileno())
        )
        environment = os.environ | {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(store.port),
            "TORCHELASTIC_USE_AGENT_STORE": "True",
            "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
            "WORLD_SIZE": "2",
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": str(ROOT),
        }
        options = [f"--set={key}={value}" for key, value in {**changes, "device": "cpu"}.items()]
        command = [sys.executable, script, "train", "nmn", cells, "-o", tmp_path / "two", *options]
        processes = [
            subprocess.Popen(command, env=environment | {"RANK": rank, "LOCAL_RANK": rank})
            for rank in "01"
        ]
        try:
            assert [process.wait(300) for process in processes] == [0, 0]
        finally:
            for process in processes:
                process.kill()

    assert metrics(tmp_path / "two", "processes") == [2, 2]
    for key in ("loss", "val_accuracy"):
        assert metrics(tmp_path / "two", key) == pytest.approx(metrics(tmp_path / "one", key), 1e-4)
    assert_close(weights(tmp_path / "two", "best"), weights(tmp_path / "one", "best"))


def test_training_on_val_too_validates_nothing(folder, tmp_path):
    changes = {"epochs": 2, "use": "lstm", "batch_size": 67, "patience": 1}
    trained = train("nmn", folder, tmp_path, changes, train_splits=["train", "val"])
    assert metrics(tmp_path, "val_accuracy") == [None, None]
    assert metrics(tmp_path, "step") == [5, 10]  # 285 + 50 questions
    assert trained.best["epoch"] == 2 and "Nothing was validated" in str(trained)


def test_an_epoch_has_each_answered_row_once_and_mixes_the_splits(folder):
    splits = [vqa_prep.load(folder, name) for name in ("train", "val", "test")]
    first, second = (epoch_order(splits, 0, epoch) for epoch in (0, 1))
    assert sorted(first) == sorted(second) == list(range(335))
    assert list(first) != list(second) and (first[:100] >= 285).any()


@pytest.mark.parametrize(
    ("model", "changes", "options", "message"),
    [
        ("ban", {}, {}, "ban is not a model"),
        ("nmn", {"epoch": "1"}, {}, "Did you mean epochs"),
        ("nmn", {"epochs": "0"}, {}, "epochs is 0, but must be above 0"),
        ("nmn", {"dropout": "1"}, {}, "must be below 1"),
        ("dfaf", {"heads": "5"}, {}, "multiple of heads"),
        ("nmn", {"device": "gpu"}, {}, "must be auto, cpu"),
        ("nmn", {"device": "cpu", "precision": "float16"}, {}, "needs a GPU"),
        ("nmn", {}, {"preset": "huge"}, "no preset huge"),
        ("nmn", {}, {"train_splits": ["extra"]}, "has no split 'extra'"),
        ("nmn", {}, {"train_splits": ["test"]}, "nothing to learn"),
        ("nmn", {}, {"val_split": "test"}, "no answers to validate"),
        ("nmn", {}, {"val_split": "train"}, "cannot be both"),
    ],
)
def test_a_wrong_request_writes_nothing(model, changes, options, message, folder, tmp_path):
    with pytest.raises(VqaPrepError, match=message):
        train(model, folder, tmp_path / "run", changes, **options)
    assert not (tmp_path / "run").exists()


def test_a_diverging_run_stops_before_it_saves(folder, tmp_path):
    with pytest.raises(VqaPrepError, match="not finite"):
        train("dfaf", folder, tmp_path, {"rate": 1e30})
    assert not list(tmp_path.glob("*.safetensors"))


def test_settings_follow_the_folder(folder, runs):
    assert read_run(runs / "dfaf").preset == "pixels"
    assert read_run(runs / "dfaf").settings.glove is False
    examples, paper = vqa_prep.load(folder, "train"), load_settings("nmn", "paper", {})
    boxes, grid = DataShape(5, ("a",), 8), DataShape(5, ("a",), 8, grid=7)
    assert fit_settings(paper, grid, examples).modules == "learned"
    assert fit_settings(paper, boxes, examples).modules == "fixed"
    with pytest.raises(UsageError, match="holds detected regions"):
        fit_settings(replace(paper, modules="learned"), boxes, examples)


def test_glove_starts_the_word_vectors_and_rare_words_are_unknown(folder, runs):
    run, examples = read_run(runs / "dfaf"), vqa_prep.load(folder, "train")
    examples.embeddings = np.random.default_rng(0).random((len(run.words), 3), np.float32)
    settings = fit_settings(tiny_settings("dfaf", min_word_count=58), run.shape, examples)
    model = replace(run, settings=settings).build_model()
    fit_inputs(model, [examples], settings)
    vectors, _ = model.words(torch.tensor([run.words.index(word) for word in ("red", "circle")]))
    assert vectors.tolist() == examples.embeddings[[run.words.index("red"), 1]].tolist()


def test_the_losses_by_hand():
    logits = torch.tensor([[0.5, 0.25, 0.25]] * 2).log()
    targets = torch.tensor([[0.3, 0.9, 0], [0, 0, 0]])  # the second has no known answer
    two = math.log(2)
    assert answer_loss(logits, targets, "top_answer").item() == pytest.approx(2 * two)
    assert answer_loss(logits, targets, "softmax").item() == pytest.approx(1.75 * two)
    assert answer_loss(logits * 0, targets, "binary").item() == pytest.approx(6 * two)


def test_the_papers_schedules():
    dfaf, hiecoatt = (load_settings(model, "paper", {}) for model in ("dfaf", "hiecoatt"))
    assert [rate_at(dfaf, epoch, 0) for epoch in (1, 2, 9, 10)] == [1e-3, 2e-3, 2e-3, 5e-4]
    assert rate_at(hiecoatt, 0, 360_000) == pytest.approx(4e-5)


def test_patience_counts_epochs_without_gain():
    lines = [{"epoch": n, "val_accuracy": s} for n, s in enumerate([50, 60, 60, 55], 1)]
    position = Position(epochs=lines)
    assert position.stalled(2) and not position.stalled(3) and not position.stalled(0)


@pytest.mark.parametrize(
    ("splits", "expected"),
    [
        ("train val test", (["train"], "val")),
        ("train validation", (["train"], "validation")),
        ("dev train", (["train"], "dev")),
        ("train test", (["train"], None)),
        ("val", (["val"], None)),
    ],
)
def test_the_default_splits(splits, expected):
    assert choose_splits(Manifest({name: {} for name in splits.split()}), (), None) == expected
