"""Find a detector's weights: a file, a folder, or a Hugging Face model that is downloaded once."""

import os
import re
from pathlib import Path

from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.regions.settings import RegionSettings

_CHECKPOINT_SUFFIXES = (".pth", ".pt", ".pkl", ".bin", ".safetensors", ".caffemodel", ".ckpt")


def weight_files(settings: RegionSettings) -> list[Path]:
    """Return the model's files, the checkpoint last. Uses the network only if one is not cached."""
    if "weights" not in settings.spec.settings:
        return []
    source = weights_source(settings)
    names = settings.spec.files
    if is_hub_id(source) and names:
        return [_cached(source, name) or _download(source, name) for name in names]
    path = Path(source).expanduser()
    if not path.exists():
        raise VqaPrepError(f"{source}: no such file or folder. Check --weights (regions.weights).")
    if path.is_file() and len(names) <= 1:
        return [path]
    if not names:
        raise VqaPrepError(f"{source} is a folder, but --weights must name the checkpoint file.")
    if not all((path / name).is_file() for name in names):
        raise VqaPrepError(
            f"{source}: the {settings.detector} detector needs a hub id, "
            f"or a folder that holds {', '.join(names)}."
        )
    return [path / name for name in names]


def weights_source(settings: RegionSettings) -> str:
    if settings.weights:
        return settings.weights
    if not settings.spec.weights:
        raise UsageError(
            f"The {settings.detector} detector needs --weights FILE (regions.weights)."
        )
    if settings.detector == "butd" and settings.boxes != "36":
        raise UsageError(
            f"--boxes {settings.boxes} needs --weights FILE (regions.weights). The default weights "
            "made the published 36-box features; the 10-100 ones came from another checkpoint, "
            "such as MILVLG's bua-caffe-frcn-r101-k10-100.pth. To use the 36-box weights anyway, "
            f"pass --weights {settings.spec.weights}."
        )
    return settings.spec.weights


def are_default(settings: RegionSettings) -> bool:
    return weights_source(settings) == settings.spec.weights


def missing_download(settings: RegionSettings) -> str | None:
    """Return the hub id that `weight_files` would have to download, if any."""
    if not settings.spec.files:
        return None
    source = weights_source(settings)
    if is_hub_id(source) and not all(_cached(source, n) for n in settings.spec.files):
        return source
    return None


def is_hub_id(source: str) -> bool:
    """A mistyped `models/frcnn.pth` must be reported as a missing file, not looked up online."""
    return (
        re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source, re.ASCII) is not None
        and not source.endswith(_CHECKPOINT_SUFFIXES)
        and not os.path.exists(source)
    )


def _cached(repository: str, name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(repository, name)
    except ValueError as error:
        raise UsageError(f"--weights {repository} is no file and no hub id: {error}") from None
    return Path(found) if isinstance(found, str) else None


def _download(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    log.info(f"Downloading {name} of {repository} into the Hugging Face cache.")
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # the hub's HTTP clients share no base class
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise VqaPrepError(
            f"Could not download {name} of {repository}: {reason}. "
            "Fetch the model on a machine that reaches the hub, and pass its path as --weights "
            "(regions.weights)."
        ) from None
