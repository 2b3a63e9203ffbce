"""What the program knows about each detector before loading it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from vqa_prep.core.plugins import load_plugin

OPEN_VOCAB = "open-vocab"
BOX_WEIGHTS, BOX_WEIGHTS_BYTES = "google/owlvit-base-patch32", 613_000_000

_NETWORK = ("weights", "size", "precision")
_R_CNN = (*_NETWORK, "boxes", "proposals", "given_boxes", "labels")


@dataclass(frozen=True)
class DetectorSpec:
    """Describes a detector: its module, its settings and their defaults, and what it needs.

    Another package adds a detector by naming one of these in the entry point group
    `vqa_prep.detectors`.
    """

    module: str  # its `load(settings)` returns the Detector
    settings: tuple[str, ...] = ()  # the settings that it reads, beside `device` and `dtype`
    packages: tuple[str, ...] = ()  # the packages that it imports
    install: str = "Run pip install . in the vqa-prep checkout."  # how to get them
    size: int | None = None  # the default of `regions.size`
    proposals: int | None = None  # the default of `regions.proposals`
    weights: str | None = None  # the default of `regions.weights`
    files: tuple[str, ...] = ()  # the files that a model's folder must hold, the checkpoint last
    download_bytes: int = 0  # of the default weights
    version: int = 1  # raise it when the same settings start to give other regions
    # Given the settings, roughly how many feature values an image gets. Only --dry-run asks.
    values_per_image: Callable[[Any], int] = lambda settings: 2048 * sum(settings.box_range) // 2


DETECTORS = {
    "butd": DetectorSpec(
        "vqa_prep.regions.backends.butd.detector",
        settings=(*_R_CNN, "cascade"),
        packages=("torch", "torchvision", "cv2"),
        size=600,
        proposals=300,
        weights="unc-nlp/frcnn-vg-finetuned",
        files=("pytorch_model.bin",),
        download_bytes=262_000_000,
    ),
    "detectron2": DetectorSpec(  # its size and number of proposals come from its config
        "vqa_prep.regions.backends.detectron",
        settings=(*_R_CNN, "config"),
        packages=("detectron2",),
        install="conda-forge builds it. In the vqa-prep checkout, run `micromamba create -y -p "
        "./.conda -f environment.yml`, then use .conda/bin/vqa-prep.",
    ),
    "grid": DetectorSpec(
        "vqa_prep.regions.backends.grid",
        settings=_NETWORK,
        packages=("torch", "timm"),
        size=448,  # of a timm model; one of transformers' has its own
        weights="timm/resnet50.a1_in1k",
        files=("config.json", "model.safetensors"),
        download_bytes=102_000_000,
        values_per_image=lambda settings: 2048 * (-(-settings.side // 32)) ** 2,
    ),
    "detr": DetectorSpec(
        "vqa_prep.regions.backends.detr",
        settings=(*_NETWORK, "boxes"),
        packages=("torch", "transformers", "timm"),
        size=800,
        weights="facebook/detr-resnet-50",
        files=("config.json", "preprocessor_config.json", "model.safetensors"),
        download_bytes=167_000_000,
        values_per_image=lambda settings: 256 * sum(settings.box_range) // 2,
    ),
    OPEN_VOCAB: DetectorSpec(
        "vqa_prep.regions.backends.open_vocab",
        settings=("weights", "box_weights", "names", "precision"),
        packages=("torch", "transformers", "sentencepiece"),
        weights="google/siglip-base-patch16-224",
        files=("config.json", "model.safetensors"),
        download_bytes=813_000_000,
        values_per_image=lambda settings: 36 * 1282,
    ),
    "pixels": DetectorSpec(
        "vqa_prep.regions.backends.pixels",
        settings=("size", "cells"),
        size=30,
        values_per_image=lambda settings: 3 * settings.side**2,
    ),
}


def detector_spec(name: str) -> DetectorSpec:
    """Return the spec of a built-in detector, or of one that another package adds."""
    return DETECTORS.get(name) or load_plugin("detector", name, DETECTORS)
