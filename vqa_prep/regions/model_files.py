"""Find one file of a model: in its folder, or in the Hugging Face cache, where it is put once."""

import json
import os
import re
from pathlib import Path
from typing import Any

from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.logs import log

_CHECKPOINT_SUFFIXES = (".pth", ".pt", ".pkl", ".bin", ".safetensors", ".caffemodel", ".ckpt")
_MAX_JSON_BYTES = 50_000_000


def is_hub_id(source: str) -> bool:
    """A mistyped `models/frcnn.pth` must be reported as a missing file, not looked up online."""
    return (
        re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source, re.ASCII) is not None
        and not source.endswith(_CHECKPOINT_SUFFIXES)
        and not os.path.exists(source)
    )


def model_file(source: str, *names: str) -> Path:
    """Return the first of `names` that a model has. Uses the network only if none is cached."""
    if is_hub_id(source):
        return cached(source, *names) or _download(source, *names)
    folder = Path(source).expanduser()
    if not folder.exists():
        raise VqaPrepError(f"{source}: no such file or folder. Check --weights (regions.weights).")
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise VqaPrepError(
        f"{source} has no {' or '.join(names)}. Give a hub id, or a folder with all of a model's "
        "files."
    )


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_JSON_BYTES:
            raise ValueError(f"it has more than {_MAX_JSON_BYTES:,} bytes")
        if not isinstance(content := json.loads(path.read_bytes()), dict):
            raise ValueError("it holds no JSON object")
    except (ValueError, RecursionError) as error:
        raise VqaPrepError(f"{path} cannot be read ({error}). Fetch the model again.") from None
    return content


def cached(repository: str, *names: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        found = [try_to_load_from_cache(repository, name) for name in names]
    except ValueError as error:
        raise UsageError(f"--weights {repository} is no file and no hub id: {error}") from None
    return next((Path(each) for each in found if isinstance(each, str)), None)


def _download(repository: str, name: str, *others: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    log.info(f"Downloading {name} of {repository} into the Hugging Face cache.")
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # the hub's HTTP clients share no base class
        offline = isinstance(error, LocalEntryNotFoundError)  # says nothing of the model's files
        if others and isinstance(error, EntryNotFoundError) and not offline:
            return _download(repository, *others)
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise VqaPrepError(
            f"Could not download {name} of {repository}: {reason}. "
            "Fetch the model on a machine that reaches the hub, and pass its path as --weights "
            "(regions.weights)."
        ) from None
