"""Find the cores and GPUs, and choose a device. torch is imported only when it is needed."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from typing import TYPE_CHECKING

from vqa_prep.core.errors import UsageError, VqaPrepError

if TYPE_CHECKING:
    import torch


def given_cores() -> int:
    """Return how many cores a job may use: OMP_NUM_THREADS, or else all usable ones."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(given), 1) if given.isdecimal() else usable_cores()


def usable_cores() -> int:
    """Return how many cores a batch system or `taskset` has left to this process."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def listed_gpus() -> list[str]:
    """Describe each GPU that NVIDIA's driver lists, including those that torch cannot use."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    try:
        done = subprocess.run(query, capture_output=True, text=True, timeout=60, check=False)
    except subprocess.TimeoutExpired:
        return ["a GPU whose driver does not answer"]
    lines = done.stdout.splitlines()
    if done.returncode:
        # Clusters install nvidia-smi on nodes without a GPU too, where it fails in other words.
        return [line for line in lines if "version mismatch" in line]
    return ["{}, {}, driver {}".format(*line.rsplit(", ", 2)) for line in lines if ", " in line]


def count_usable_gpus() -> int:
    """Return how many GPUs torch can use.

    Raise if the machine has GPUs but torch can use none, since a job would take days on the CPU.
    """
    import torch

    if torch.cuda.is_available():
        return torch.cuda.device_count()
    # Slurm sets NoDevFiles for a job that was given no GPU.
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    if hidden or not (present := torch.cuda.device_count() or len(listed_gpus())):
        return 0
    if torch.version.cuda is None:
        why = "It is a build for CPUs only. Install a CUDA build, as pytorch.org describes"
    else:
        why = (
            f"It needs a working driver for CUDA {torch.version.cuda}, and nvidia-smi shows yours. "
            "Update the driver, or install a build of torch for an older CUDA"
        )
    raise VqaPrepError(
        f"This machine has {present} NVIDIA GPU{'s' * (present > 1)}, which torch "
        f"{torch.__version__} cannot use. {why}; or choose the CPU with --device cpu."
    )


def check_device_name(name: str, setting: str = "device") -> None:
    """Raise UsageError unless `name` is auto, cpu, cuda or cuda:N."""
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", name):
        raise UsageError(f"{setting} is {name!r}, but must be auto, cpu, cuda or cuda:N.")


def choose_device(name: str) -> torch.device:
    """Return the named torch device, and make a GPU the current one.

    `auto` picks a GPU if there is one, and otherwise the CPU.
    """
    import torch

    check_device_name(name)
    kind, _, number = name.partition(":")
    count = 0 if name == "cpu" else count_usable_gpus()
    if not count and kind != "cuda":
        return torch.device("cpu")
    index = int(number or os.environ.get("LOCAL_RANK", "0"))  # torchrun gives each process its own
    if index >= count:
        raise VqaPrepError(
            f"There is no cuda:{index}: torch {torch.__version__} finds {count} CUDA GPUs here. "
            "Check the driver and CUDA_VISIBLE_DEVICES, start no more processes than there are "
            "GPUs, or use --device cpu."
        )
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def describe_device(device: torch.device) -> str:
    """Return a device's name for a message, with the model of a GPU."""
    import torch

    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"
