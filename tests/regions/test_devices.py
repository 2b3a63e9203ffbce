"""Choosing a device, on made-up machines."""

import os
import subprocess
import sys

import pytest
import torch

from tests.support import ROOT, make_data
from vqa_prep.core.devices import choose_device, listed_gpus
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.regions.backends.text_encoder import text_device
from vqa_prep.regions.runtime.devices import decode_threads

H100 = "NVIDIA H100 80GB HBM3, 81559 MiB, 470.82.01"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Set what nvidia-smi prints, and how many GPUs torch counts. torch can use none."""

    def set_up(prints, status=0, counted=0):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{prints}'\nexit {status}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: counted)

    return set_up


@pytest.mark.parametrize(
    "state",
    [
        ("", 9, 8),  # a driver too old for the wheel
        (H100, 0, 0),  # a build of torch for CPUs
        ("Failed to initialize NVML: Driver/library version mismatch", 18, 0),
    ],
)
def test_gpus_that_cannot_be_used_are_an_error_under_auto(machine, state):
    machine(*state)
    with pytest.raises(
        VqaPrepError, match=r"NVIDIA GPUs?, which torch .* cannot use.*--device cpu"
    ):
        choose_device("auto")
    assert choose_device("cpu").type == "cpu"


def test_no_worker_starts_on_such_a_machine(machine, cli, tmp_path):
    machine("", 9, 8)
    make_data(tmp_path, 1)
    (tmp_path / "w.pth").write_bytes(b"never read")
    job = ["regions", tmp_path / "photos", "-o", tmp_path / "out", "--weights", tmp_path / "w.pth"]
    assert "8 NVIDIA GPUs" in cli(*job, status=1)


def test_auto_is_the_cpu_where_there_is_no_gpu_or_all_are_hidden(machine, monkeypatch):
    machine("NVIDIA-SMI has failed because it could not communicate with the NVIDIA driver.", 9)
    assert choose_device("auto").type == "cpu"
    with pytest.raises(VqaPrepError, match="finds 0 CUDA GPUs"):
        choose_device("cuda")
    machine(H100)
    assert listed_gpus() == ["NVIDIA H100 80GB HBM3, 81559 MiB, driver 470.82.01"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_device("auto").type == "cpu"


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="needs torch 2.9")
@pytest.mark.parametrize(
    "callers_choice",
    [
        "b.fp32_precision = 'tf32'",
        "b.cudnn.conv.fp32_precision = b.cuda.matmul.fp32_precision = 'tf32'",
        "b.cuda.matmul.allow_tf32 = b.cudnn.benchmark = True",
        "torch.set_float32_matmul_precision('medium')",
    ],
)
def test_tf32_is_off_whatever_the_caller_set(callers_choice):
    code = f"""
import torch
from vqa_prep.regions.runtime.devices import use_exact_arithmetic
b = torch.backends
{callers_choice}
use_exact_arithmetic()
for each in b.cudnn.conv, b.cuda.matmul, b.mkldnn.conv, b.mkldnn.matmul:
    assert each.fp32_precision == "ieee"
assert not (b.cudnn.allow_tf32 or b.cuda.matmul.allow_tf32 or b.cudnn.benchmark)
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


@pytest.mark.parametrize(("cores", "threads"), [(1, 4), (6, 6), (64, 8)])
def test_a_gpu_gets_enough_decoding_threads_whatever_omp_says(cores, threads, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
    assert decode_threads(torch.device("cuda")) == threads


@pytest.mark.parametrize(
    ("name", "gpus", "chosen"),
    [
        ("auto", 1, "cuda:0"),
        ("cuda:1", 2, "cuda:1"),
        ("cpu", 1, "cpu"),
        ("cuda", 0, "cpu"),
        ("cuda:3", 1, "cpu"),
    ],
)
def test_texts_are_encoded_on_a_gpu_where_there_is_one(name, gpus, chosen, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    assert str(text_device(name)) == chosen
