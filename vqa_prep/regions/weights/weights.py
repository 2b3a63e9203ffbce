"""Find a detector's weights: a file, a folder, or a Hugging Face model that is downloaded once."""

from pathlib import Path

from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.regions.weights.encoder_files import CHECKPOINTS, encoder_files, is_timm, require_type
from vqa_prep.regions.weights.model_files import cached, is_hub_id, model_file, split_revision


def weight_files(settings: RegionSettings) -> list[Path]:
    """Return the model's files, the checkpoint last. Uses the network only if one is not cached."""
    if "weights" not in settings.spec.settings:
        return []
    source, names = weights_source(settings), settings.spec.files
    if Path(source).expanduser().is_file() and len(names) <= 1:
        return [Path(source).expanduser()]
    if not names:
        fault = "it is a folder" if Path(source).expanduser().exists() else "no such file"
        raise VqaPrepError(f"{source}: {fault}. --weights must name the checkpoint file.")
    if settings.detector == "grid" and not is_timm(source):
        return encoder_files(source)
    if settings.detector == "detr":
        require_type(source, ["detr"], "the detr detector", settings.spec.weights)
    return [model_file(source, name) for name in names]


def weights_source(settings: RegionSettings) -> str:
    """Return the path or hub id of the weights: those given, or else the detector's default."""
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
    """Tell whether the weights are the detector's default model, at any revision."""
    return split_revision(weights_source(settings))[0] == settings.spec.weights


def missing_download(settings: RegionSettings) -> str | None:
    """Return the hub id that `weight_files` would have to download, if any."""
    if not settings.spec.files:
        return None
    source = weights_source(settings)
    return source if is_missing(source, settings.spec.files[-1]) else None


def is_missing(source: str, checkpoint: str = CHECKPOINTS[0]) -> bool:
    """Tell whether `source` is a hub model whose checkpoint is not in the cache yet."""
    return is_hub_id(source) and not cached(source, checkpoint, *CHECKPOINTS)
