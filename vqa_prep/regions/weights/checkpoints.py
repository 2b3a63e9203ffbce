"""Read a checkpoint's tensors without running any code from the file."""

import pickle
import struct
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.pickles import NUMPY_ARRAYS, RestrictedUnpickler

_LEGACY_TORCH_MAGIC = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
_DAMAGE = (pickle.UnpicklingError, EOFError, RuntimeError, ValueError, LookupError, TypeError)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read a torch file or a pickle of numpy arrays, flat or under the key `model`."""
    try:
        content = _load(path)
        state = content.get("model", content) if isinstance(content, dict) else None
        if not isinstance(state, dict):
            raise ValueError("it holds no dict of weights")
        return {
            str(key): torch.as_tensor(value).detach()
            for key, value in state.items()
            if isinstance(value, Tensor | np.ndarray)
        }
    except (*_DAMAGE, struct.error, OverflowError) as error:
        reason = str(error).partition(". ")[0]
        if reason.startswith("Weights only load failed"):  # torch goes on to advise running it
            reason = "it holds objects other than tensors, and loading them could run code"
        raise VqaPrepError(
            f"{path} cannot be read as a checkpoint: {reason or 'it ends early'}. "
            "Check that --weights names the right file, and that its download finished."
        ) from None


def describe_misfit(state: Mapping[str, Tensor], shapes: Mapping[str, tuple[int, ...]]) -> str:
    """Name the first few tensors that are missing, unknown, misshapen or not finite, if any."""
    faults = [f"{key} is missing" for key in shapes if key not in state]
    for key, tensor in state.items():
        if key not in shapes:
            faults.append(f"{key} is unknown")
        elif tensor.shape != shapes[key]:
            faults.append(f"{key} has shape {tuple(tensor.shape)}, not {shapes[key]}")
        elif not tensor.sum(dtype=torch.float32).isfinite():
            faults.append(f"{key} holds NaN or infinity")
    return "; ".join(faults[:3]) + (f", and {len(faults) - 3} more" if len(faults) > 3 else "")


def _load(path: Path) -> Any:
    with open(path, "rb") as stream, warnings.catch_warnings(action="ignore"):
        head = stream.read(32)
        stream.seek(0)
        if head.startswith(b"PK") or _LEGACY_TORCH_MAGIC in head:
            try:
                return torch.load(stream, map_location="cpu", weights_only=True)
            except OSError as error:  # a cut zip makes torch seek before the start of the file
                raise ValueError(error.strerror) from None
        return RestrictedUnpickler(stream, NUMPY_ARRAYS, "latin1").load()
