"""Start a run: describe the training data, and set the weights that depend on it."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor, nn

from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.grounding.fit import fit_for
from vqa_prep.layouts.lay_out import count_modules
from vqa_prep.models.grounded import AnswerSpace, WordHints
from vqa_prep.models.inputs import DataShape
from vqa_prep.models.layers import RegionInput, Words
from vqa_prep.models.settings import DfafSettings, NmnSettings, TrainSettings
from vqa_prep.store.batching import Collate
from vqa_prep.store.manifest import Manifest
from vqa_prep.store.reader import Examples
from vqa_prep.text.tokens import PAD_ID, UNKNOWN_ID

_SAMPLED_IMAGES = 256


def detector_of(manifest: Manifest) -> str | None:
    """Return the name of the detector that made a folder's regions, if it is known."""
    return manifest.stages.get("regions", {}).get("identity", {}).get("detector")


def fingerprint_rows(splits: Sequence[Examples]) -> str:
    """Hash the questions and answers, so that a run is never resumed on other ones."""
    digest = hashlib.sha256()
    for split in splits:
        for name in ("image_id", "question", "answers"):
            for chunk in split.column(name).chunks if name in split.columns else ():
                digest.update("".join(map(json.dumps, chunk.to_pylist())).encode())
    return digest.hexdigest()[:16]


def describe_data(splits: Sequence[Examples], settings: TrainSettings) -> DataShape:
    """Return the sizes and names that a model is built from, or raise if the data is unfit."""
    first = splits[0]
    for split in splits:
        if "labels" not in split.columns or not len(pc.list_flatten(split.column("labels"))):
            raise VqaPrepError(
                f"{split.folder}: no question of {split.split} has an answer in the vocabulary, so "
                "there is nothing to learn. Prepare it with annotations and, if the dataset is "
                "small, --set answers.min_count=1; or name other --train-splits."
            )
    shape = DataShape(len(first.words), tuple(first.answers))
    if "regions" in settings.stages:
        regions, detector = first.manifest.stages["regions"], detector_of(first.manifest)
        grid = math.isqrt(regions["max_regions"]) if detector in ("grid", "pixels") else 0
        width = regions["feature_size"]
        shape = replace(shape, feature_width=width, grid=grid, pixels=detector == "pixels")
        if settings.grounded and first.text_vectors is None:
            raise UsageError(
                f"A grounded model needs text vectors, and {first.folder} has none. Prepare a "
                "folder with --set regions.detector=open-vocab, or choose another --preset."
            )
        image, box = (regions["identity"].get(f"{m}_width", 0) for m in ("siglip", "owlvit"))
        fit = fit_for(regions["identity"])
        shape = replace(shape, image_part=image, box_part=box, calibration=fit)
    if isinstance(settings, NmnSettings) and settings.use != "lstm":
        counts = count_modules(text for s in splits for text in s.column("layout").to_pylist())
        common = [name for name, count in counts.items() if count >= settings.min_instance_count]
        shape = replace(shape, instances=tuple(sorted(common)))
    return shape


def fit_settings(settings: TrainSettings, shape: DataShape, examples: Examples) -> TrainSettings:
    """Fill in the settings that depend on the folder, such as `modules=auto`, and return all."""
    if isinstance(settings, NmnSettings) and settings.use != "lstm":
        if settings.modules == "auto":
            return replace(settings, modules="learned" if shape.grid else "fixed")
        if settings.modules == "learned" and not shape.grid:
            raise UsageError(
                "modules=learned ties weights to the cells of a grid, but "
                f"{examples.folder} holds detected regions. Use --set modules=fixed."
            )
    if isinstance(settings, DfafSettings) and settings.glove:
        if examples.embeddings is None:
            return replace(settings, glove=False)
        return replace(settings, word_width=examples.embeddings.shape[1])
    return settings


@torch.no_grad()
def fit_inputs(model: nn.Module, splits: Sequence[Examples], settings: TrainSettings) -> None:
    """Set the parts of a new model that come from the training data, such as feature means."""
    for module in model.modules():
        if isinstance(module, Words):
            _fit_words(module, splits, settings)
        elif isinstance(module, RegionInput):
            _fit_standardization(module, splits[0])
        elif isinstance(module, AnswerSpace):
            images = Collate(dtype=torch.float32)(_sample(splits[0]))
            module.fit(_answer_vectors(splits[0]), images["features"], images["region_mask"])
        elif isinstance(module, WordHints):
            module.fit(splits[0].words, splits[0].answers, _answer_vectors(splits[0]))


def _sample(examples: Examples) -> list[dict[str, Any]]:
    """Return up to _SAMPLED_IMAGES items, spread evenly over the split."""
    rows = np.unique(np.linspace(0, len(examples) - 1, _SAMPLED_IMAGES).astype(int))
    return [examples[row] for row in rows]


def _answer_vectors(examples: Examples) -> Tensor:
    assert examples.text_vectors is not None
    return torch.from_numpy(np.stack([examples.text_vectors[a] for a in examples.answers]))


def _fit_words(words: Words, splits: Sequence[Examples], settings: TrainSettings) -> None:
    """Point the rare words at the unknown word's vector, and copy in GloVe's if they are used."""
    size = len(words.rows)
    ids = np.concatenate([pc.list_flatten(s.column("token_ids")).to_numpy() for s in splits])
    rare = torch.from_numpy(np.bincount(ids, minlength=size)[:size] < settings.min_word_count)
    rare[PAD_ID] = False
    words.rows[rare] = UNKNOWN_ID
    if isinstance(settings, DfafSettings) and settings.glove:
        words.vectors.weight.copy_(torch.tensor(splits[0].embeddings)[:size])


def _fit_standardization(regions: RegionInput, examples: Examples) -> None:
    """Set the features' mean and deviation from a sample of the training images.

    All channels share one deviation, since a rarely active channel's own would be near zero.
    """
    sample = torch.from_numpy(np.concatenate([i["features"] for i in _sample(examples)])).float()
    if isinstance(regions.stem, nn.Identity):
        regions.mean.copy_(sample.mean(0))
    else:  # one value for every pixel, so that a shape looks the same wherever it lies
        regions.mean.fill_(sample.mean())
    regions.deviation.fill_(float(sample.sub_(regions.mean).std().nan_to_num()) or 1)
