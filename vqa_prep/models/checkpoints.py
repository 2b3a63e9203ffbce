"""Checkpoints as safetensors files.

Training must run where only torch is installed, so the format is written out here: the length of
a JSON header as 8 little-endian bytes, the header, then each tensor's bytes with no gaps.
"""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import atomic_path

_DTYPES = {"I64": torch.int64, "F32": torch.float32}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def write_checkpoint(path: Path, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
    """Replace `path` atomically. `notes` are JSON values, kept in the file's metadata."""
    header: dict[str, Any] = {"__metadata__": {k: json.dumps(v) for k, v in notes.items()}}
    names = sorted(tensors, key=lambda name: (-tensors[name].element_size(), name))  # aligned
    start = 0
    for name in names:
        tensor = tensors[name]
        header[name] = {
            "dtype": _CODES[tensor.dtype],
            "shape": list(tensor.shape),
            "data_offsets": [start, start := start + tensor.nbytes],
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with atomic_path(path) as temporary, temporary.open("wb") as stream:
        stream.write(len(text).to_bytes(8, "little") + text)
        for name in names:
            stream.write(tensors[name].detach().cpu().contiguous().numpy().data)


def read_checkpoint(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the notes."""
    try:
        with path.open("rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            data_start = 8 + int.from_bytes(stream.read(8), "little")
            if data_start > size:
                raise ValueError("its header is cut short")
            header = json.loads(stream.read(data_start - 8))
            notes = {k: json.loads(v) for k, v in header.pop("__metadata__", {}).items()}
            tensors = {}
            for name, entry in header.items():
                dtype, (start, end) = _DTYPES[entry["dtype"]], entry["data_offsets"]
                whole = end - start == math.prod(entry["shape"]) * dtype.itemsize
                if not whole or not 0 <= start <= end <= size - data_start:
                    raise ValueError(f"{name} is cut short")
                tensors[name] = torch.empty(entry["shape"], dtype=dtype)
                stream.seek(data_start + start)
                stream.readinto(tensors[name].numpy().data)
    except (ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise VqaPrepError(
            f"{path} is damaged or is not a vqa-prep checkpoint ({error}). "
            "Copy it again, or train into a new folder."
        ) from None
    return tensors, notes


def within(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def load_weights(model: torch.nn.Module, tensors: Mapping[str, Tensor], path: Path) -> None:
    try:
        model.load_state_dict(within(tensors, "model."))
    except RuntimeError:
        raise VqaPrepError(
            f"{path} does not fit the model that run.json describes. Both must be from one run."
        ) from None
