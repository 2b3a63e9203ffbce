"""Find a file of a model in its folder or in the Hugging Face cache, or else download it."""

import json
import os
import re
from pathlib import Path
from typing import Any

from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.logs import log

_CHECKPOINT_SUFFIXES = (".pth", ".pt", ".pkl", ".bin", ".safetensors", ".caffemodel", ".ckpt")
# OWNER/NAME, and perhaps @REVISION: a commit, a tag, or a branch such as refs/pr/3.
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\w[\w.+-]*(/\w[\w.+-]*)*)?", re.ASCII)
_MAX_JSON_BYTES = 50_000_000


def is_hub_id(source: str) -> bool:
    """Tell whether `source` is a hub id and not a path. A mistyped `models/frcnn.pth` is a path."""
    return (
        _HUB_ID.fullmatch(source) is not None
        and not source.endswith(_CHECKPOINT_SUFFIXES)
        and not os.path.exists(source)
    )


def split_revision(hub_id: str) -> tuple[str, str | None]:
    """Return the repository and the revision of `NAME@REVISION`. None is the main branch."""
    repository, _, revision = hub_id.partition("@")
    return repository, revision or None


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


def cached(hub_id: str, *names: str) -> Path | None:
    """Return the first of `names` that the Hugging Face cache holds for a model."""
    from huggingface_hub import try_to_load_from_cache

    repository, revision = split_revision(hub_id)
    try:
        found = [try_to_load_from_cache(repository, name, revision=revision) for name in names]
    except ValueError as error:
        raise UsageError(f"--weights {hub_id} is no file and no hub id: {error}") from None
    return next((Path(each) for each in found if isinstance(each, str)), None)


def _download(hub_id: str, *names: str) -> Path:
    """Download the first of `names` that the model has."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    repository, revision = split_revision(hub_id)
    for name in names:
        log.info(f"Downloading {name} of {hub_id} into the Hugging Face cache.")
        try:
            return Path(hf_hub_download(repository, name, revision=revision))
        except Exception as error:  # the hub's HTTP clients share no base class
            is_offline = isinstance(error, LocalEntryNotFoundError)
            if is_offline or not isinstance(error, EntryNotFoundError):
                why = _explain(error, repository, revision)
                raise VqaPrepError(f"Could not download {name} of {hub_id}: {why}") from None
    raise VqaPrepError(
        f"Could not download {' or '.join(names)} of {hub_id}: it has no such file. Name another "
        "model as --weights (regions.weights)."
    )


def _explain(error: Exception, repository: str, revision: str | None) -> str:
    """Say why a download failed, and what to do."""
    from huggingface_hub import errors

    page, log_in = f"https://huggingface.co/{repository}", "log in with `hf auth login` or HF_TOKEN"
    if isinstance(error, errors.GatedRepoError):
        return f"the model is gated. Accept its terms at {page}, and {log_in}."
    if isinstance(error, errors.RevisionNotFoundError):
        return f"it has no commit, tag or branch {revision!r}. They are listed at {page}."
    if isinstance(error, errors.RepositoryNotFoundError):  # the hub hides private models
        return f"there is no such model, or it is private. Check its name, or {log_in}."
    reason = str(error).strip().partition("\n")[0].rstrip(".")
    return (
        f"{reason}. Fetch the model on a machine that reaches the hub, and pass its path as "
        "--weights (regions.weights)."
    )
