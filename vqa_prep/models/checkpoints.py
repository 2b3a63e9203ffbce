"""Write and read checkpoints, which are safetensors files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import atomic_path


def write_checkpoint(path: Path, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
    """Write tensors to `path` atomically, with the JSON values of `notes` as metadata."""
    # The tensors are copied: cuDNN keeps an LSTM's weights in one block, which safetensors refuses.
    copies = {
        name: each.detach().to("cpu", copy=True).contiguous() for name, each in tensors.items()
    }
    with atomic_path(path) as temporary:
        temporary.write_bytes(save(copies, {key: json.dumps(v) for key, v in notes.items()}))


def read_checkpoint(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return a checkpoint's tensors and notes."""
    try:
        with safe_open(path, "pt") as file:
            notes = {key: json.loads(value) for key, value in (file.metadata() or {}).items()}
            return {name: file.get_tensor(name) for name in file.keys()}, notes  # noqa: SIM118
    except (SafetensorError, ValueError) as error:
        raise VqaPrepError(
            f"{path} is damaged or is not a vqa-prep checkpoint ({error}). "
            "Copy it again, or train into a new folder."
        ) from None


def within(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix`, with that prefix removed."""
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def load_weights(model: torch.nn.Module, tensors: Mapping[str, Tensor], path: Path) -> None:
    """Load a checkpoint's `model.*` tensors into the model. `path` is for the error message."""
    try:
        model.load_state_dict(within(tensors, "model."))
    except RuntimeError:
        raise VqaPrepError(
            f"{path} does not fit the model that run.json describes. Both must be from one run."
        ) from None
