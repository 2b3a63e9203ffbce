"""The models of `open-vocab`, and the vectors that they give to words.

A feature and a text vector have one part for each model. A text's part is a unit vector and a 1.
A region's is a vector and a bias, so that the product of the two parts is that model's own logit.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn import functional

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.regions.encoder_files import IMAGE_AND_TEXT, open_vocab_models
from vqa_prep.regions.packed import pack_linears
from vqa_prep.regions.pretrained import load_helper, load_pretrained, loading
from vqa_prep.regions.settings import RegionSettings

PROMPT = "a photo of a {}"
_TOKENS_AT_ONCE = 1024


@dataclass
class ImageTextModel:
    kind: str  # "siglip" or "owlvit"
    model: Any
    folder: Path

    @property
    def towers(self) -> Any:
        return self.model.owlvit if self.kind == "owlvit" else self.model

    @torch.no_grad()
    def encode(self, texts: Sequence[str]) -> Tensor:
        """Return this model's part of each text's vector [n, D + 1], computed on the CPU."""
        with loading(str(self.folder)):
            tokenizer = load_helper(transformers.AutoTokenizer, self.folder)
        tower = self.towers.text_model
        # SigLIP reads its last position, so it needs all the padding that it was trained with.
        ids = tokenizer(
            [PROMPT.format(text.replace("-", " ")) for text in texts],
            padding="max_length" if self.kind == "siglip" else "longest",
            truncation=True,
            max_length=tower.config.max_position_embeddings,
            return_tensors="pt",
        )["input_ids"]
        batches = ids.split(max(_TOKENS_AT_ONCE // ids.shape[1], 1))
        vectors = torch.cat([tower(input_ids=batch).pooler_output for batch in batches])
        if self.kind == "owlvit":
            vectors = self.towers.text_projection(vectors)
        return functional.pad(functional.normalize(vectors.float()), (0, 1), value=1.0)


def load_models(settings: RegionSettings) -> dict[str, ImageTextModel]:
    models = {}
    for kind, files in open_vocab_models(settings).items():
        folder = files[0].parent
        with loading(str(folder)):
            model = load_pretrained(getattr(transformers, IMAGE_AND_TEXT[kind]), folder)
        models[kind] = ImageTextModel(kind, model, folder)
    return models


class TextEncoder:
    """It runs on the CPU, so that finishing a folder needs no GPU."""

    def __init__(self, settings: RegionSettings) -> None:
        self._models = list(load_models(settings).values())
        self._bfloat16 = settings.precision == "bfloat16"
        for each in self._models:
            pack_linears(each.towers.text_model, torch.device("cpu"))

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Return float32 [n, D], for features of D values."""
        with torch.autocast("cpu", torch.bfloat16, enabled=self._bfloat16):
            vectors = torch.cat([each.encode(texts) for each in self._models], 1)
        if not vectors.isfinite().all():
            raise VqaPrepError("The text encoder gives NaN or infinite values. Check its weights.")
        return vectors.numpy()
