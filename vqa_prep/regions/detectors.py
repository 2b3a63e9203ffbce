"""What a detector does, and what the rest of the program asks about a detector.

Nothing here imports torch until `load_detector` is called.
"""

from __future__ import annotations

import importlib
import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from vqa_prep.core.errors import BadRecord, UsageError, VqaPrepError
from vqa_prep.core.files import fingerprint, sha256
from vqa_prep.core.records import ImageInput, Regions
from vqa_prep.regions import weights
from vqa_prep.regions.settings import USED_BY, RegionSettings

VERSION = 1  # raise it when the same settings start to give other regions

# The module whose `load(settings)` builds each detector, and the packages that it needs.
_BACK_ENDS = {
    "butd": ("butd.detector", ("torch", "torchvision", "cv2")),
    "detectron2": ("detectron", ("detectron2",)),
    "grid": ("grid", ("torch", "timm")),
    "detr": ("detr", ("torch", "transformers", "timm")),
    "pixels": ("pixels", ()),
}


class Detector(ABC):
    object_names: list[str] | None = None
    attribute_names: list[str] | None = None

    def extract(self, images: Iterable[ImageInput]) -> Iterator[Regions | BadRecord]:
        """Yield one result for each image, in order, in float32. A broken set-up raises."""
        return self.extract_shards([images], "float32")

    @abstractmethod
    def extract_shards(
        self, shards: Iterable[Iterable[ImageInput]], dtype: str
    ) -> Generator[Regions | BadRecord, None, None]:
        """The same for one shard after another. The features may already be cast to `dtype`."""

    def finish_shard(self) -> dict[str, Any] | None:
        """Call this after a shard's last result. Return `ran()`, or None if a check failed.

        After None, extract that shard and those after it again.
        """
        return self.ran()

    @abstractmethod
    def ran(self) -> dict[str, Any]:
        """Describe how the work was done: precision, kind of device, library versions."""


def load_detector(settings: RegionSettings) -> Detector:
    _require_packages(settings)
    module = importlib.import_module(f"vqa_prep.regions.{_BACK_ENDS[settings.detector][0]}")
    return module.load(settings)


def identify(settings: RegionSettings) -> dict[str, Any]:
    """Check the settings, download what is missing, and return all that decides the output."""
    _require_packages(settings)
    used = USED_BY[settings.detector]
    identity: dict[str, Any] = {"version": VERSION, "detector": settings.detector}
    identity |= {name: getattr(settings, name) for name in ("boxes", "cells") if name in used}
    identity |= {"dtype": settings.dtype, "exif_orientation": "applied"}
    identity["size"] = settings.size if settings.detector == "detectron2" else settings.side
    if "precision" in used:
        # `mixed` is held to float32's results, so a folder may move between machines.
        like_float32 = settings.precision in ("auto", "mixed")
        identity["precision"] = "float32" if like_float32 else settings.precision
    if settings.detector == "butd":
        identity |= {"proposals": settings.proposals or 300, "cascade": settings.cascade}
    if settings.detector == "detectron2":
        from vqa_prep.regions.detectron_config import config_fingerprint

        if not settings.config:
            raise UsageError(
                "The detectron2 detector needs --detector-config (regions.config): a config file, "
                "or a model zoo name such as COCO-Detection/faster_rcnn_R_50_FPN_3x.yaml."
            )
        identity |= {"proposals": settings.proposals, "config": config_fingerprint(settings.config)}
    if settings.labels:
        from vqa_prep.regions.labels import read_labels

        identity["labels"] = fingerprint(read_labels(settings))
    if settings.given_boxes:
        from vqa_prep.regions.given import read_given_boxes

        read_given_boxes(settings.given_boxes)
        identity["given_boxes_sha256"] = sha256(settings.given_boxes)
    if files := weights.weight_files(settings):
        identity["weights_sha256"] = sha256(files[-1])
    if files[:-1]:
        identity["config"] = fingerprint([sha256(path) for path in files[:-1]])
    return identity


def describe_downloads(settings: RegionSettings) -> list[tuple[str, int]]:
    """Return the name and bytes of what is not cached yet. Other hub models count as 0 bytes."""
    name = weights.missing_download(settings)
    if name is None:
        return []
    known = weights.are_default(settings)
    return [(name, weights.DOWNLOAD_BYTES[settings.detector] if known else 0)]


def values_per_image(settings: RegionSettings) -> int:
    """Estimate how many feature values an image gets, assuming the default model's width."""
    if settings.detector == "pixels":
        return 3 * settings.side**2
    if settings.detector == "grid":
        return 2048 * (-(-settings.side // 32)) ** 2
    return (256 if settings.detector == "detr" else 2048) * sum(settings.box_range) // 2


def _require_packages(settings: RegionSettings) -> None:
    for package in _BACK_ENDS[settings.detector][1]:
        if importlib.util.find_spec(package) is not None:
            continue
        advice = "Run pip install . in the vqa-prep checkout."
        if package == "detectron2":
            advice = (
                "conda-forge builds it. In the vqa-prep checkout, run "
                "`micromamba create -y -p ./.conda -f environment.yml`, "
                "then use .conda/bin/vqa-prep."
            )
        raise VqaPrepError(
            f"The {settings.detector} detector needs {package}, which is not installed. {advice}"
        )
