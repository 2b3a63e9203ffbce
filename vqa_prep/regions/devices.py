"""Choose the device and the arithmetic, and say afterwards what ran."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.regions.settings import RegionSettings


def choose_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or 0)
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if index >= count:
        raise VqaPrepError(
            f"The device is {name}, but torch {torch.__version__} finds {count} CUDA GPUs here. "
            "Check the driver and CUDA_VISIBLE_DEVICES, or use --device cpu."
        )
    torch.cuda.set_device(index)
    # cuDNN's default, TF32, keeps 10 bits of each float32: enough to move boxes.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cudnn.benchmark = False  # it would tune again for every image shape
    return torch.device("cuda", index)


def decode_threads(device: torch.device) -> int:
    """One thread keeps ahead of a network on the CPU; a GPU needs several."""
    return 1 if device.type == "cpu" else min(8, max(2, torch.get_num_threads()))


def staged(tensor: Tensor, device: torch.device) -> Tensor:
    """Pin a tensor that is bound for a GPU, so that the host need not wait for its copy."""
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):  # a decoding thread would otherwise start GPU 0
        return tensor.pin_memory()


def with_precision(
    run: Callable[[], tuple[Tensor, ...]], settings: RegionSettings, device: torch.device
) -> tuple[Tensor, ...]:
    """Call `run` under autocast if half precision was asked for; an overflow redoes it in full."""
    if settings.arithmetic != "float32":
        with torch.autocast(device.type, getattr(torch, settings.arithmetic)):
            results = run()
        if all(result.isfinite().all() for result in results):
            return tuple(result.float() for result in results)
    return run()


def describe_run(settings: RegionSettings, device: torch.device, *packages: str) -> dict[str, Any]:
    ran = {"precision": settings.arithmetic, "device": device.type}
    if device.type == "cuda":
        ran["gpu"] = torch.cuda.get_device_name(device)
    return ran | {package: version(package) for package in ("torch", "pillow", *packages)}
