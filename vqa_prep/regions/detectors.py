"""The Detector interface, and the functions that load a detector and identify its output.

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
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.regions.specs import OPEN_VOCAB
from vqa_prep.regions.weights import weights
from vqa_prep.regions.weights.encoder_files import identify_models, is_timm


class Detector(ABC):
    """Turns images into regions.

    A subclass supplies `extract_shards` and `ran`; backends/pixels.py is a short example.
    """

    object_names: list[str] | None = None
    attribute_names: list[str] | None = None

    def extract(self, images: Iterable[ImageInput]) -> Iterator[Regions | BadRecord]:
        """Yield each image's regions in float32, or a BadRecord if it is unusable, in order.

        A fault of the set-up, such as damaged weights, raises an exception instead.
        """
        return self.extract_shards([images], "float32")

    @abstractmethod
    def extract_shards(
        self, shards: Iterable[Iterable[ImageInput]], dtype: str
    ) -> Generator[Regions | BadRecord, None, None]:
        """Yield each image's regions or BadRecord, for one shard (list of images) after another.

        The features may already be cast to `dtype`.
        """

    def finish_shard(self) -> dict[str, Any] | None:
        """Check the shard whose last result was just yielded, and return `ran()` for it.

        Return None if the check fails. The caller must then extract that shard and those after it
        again.
        """
        return self.ran()

    @abstractmethod
    def ran(self) -> dict[str, Any]:
        """Describe how the work was done: precision, kind of device, library versions."""


def load_detector(settings: RegionSettings) -> Detector:
    """Load a detector: `load_detector(RegionSettings(detector="detr")).extract(images)`."""
    _require_packages(settings)
    return importlib.import_module(settings.spec.module).load(settings)


def identify(settings: RegionSettings) -> dict[str, Any]:
    """Check the settings, download missing weights, and return the facts that decide the output."""
    _require_packages(settings)
    spec, used = settings.spec, settings.spec.settings
    identity: dict[str, Any] = {"version": spec.version, "detector": settings.detector}
    identity |= {
        name: getattr(settings, name) for name in ("boxes", "cells", "cascade") if name in used
    }
    identity |= {"dtype": settings.dtype, "exif_orientation": "applied"}
    identity["size"] = settings.size or spec.size
    if "precision" in used:
        # `mixed` must match float32, so both are recorded as float32, and a folder can move between
        # machines.
        like_float32 = settings.precision in ("auto", "mixed")
        identity["precision"] = "float32" if like_float32 else settings.precision
    if "proposals" in used:
        identity["proposals"] = settings.proposals or spec.proposals
    if settings.detector == "detectron2":
        from vqa_prep.regions.weights.detectron_config import config_fingerprint

        if not settings.config:
            raise UsageError(
                "The detectron2 detector needs --detector-config (regions.config): a config file, "
                "or a model zoo name such as COCO-Detection/faster_rcnn_R_50_FPN_3x.yaml."
            )
        identity["config"] = config_fingerprint(settings.config)
    elif settings.config:
        identity["config_sha256"] = sha256(settings.config)
    if settings.labels:
        from vqa_prep.regions.labels import read_labels

        identity["labels"] = fingerprint(read_labels(settings))
    if settings.given_boxes:
        from vqa_prep.regions.given import read_given_boxes

        read_given_boxes(settings.given_boxes)
        identity["given_boxes_sha256"] = sha256(settings.given_boxes)
    if settings.detector == OPEN_VOCAB:
        return identity | identify_models(settings)
    if settings.detector == "grid" and not is_timm(weights.weights_source(settings)):
        identity["size"] = settings.size  # None is the model's own
    if files := weights.weight_files(settings):
        identity["weights_sha256"] = sha256(files[-1])
    if files[:-1]:
        identity["config"] = fingerprint([sha256(path) for path in files[:-1]])
    return identity


def _require_packages(settings: RegionSettings) -> None:
    for package in settings.spec.packages:
        if importlib.util.find_spec(package) is None:
            raise VqaPrepError(
                f"The {settings.detector} detector needs {package}, which is not installed. "
                + settings.spec.install
            )
