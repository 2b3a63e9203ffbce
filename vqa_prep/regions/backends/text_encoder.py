"""Load the models of `open-vocab`, and compute text vectors with them.

A feature and a text vector have one part for each model. A text's part is a unit vector and a 1.
A region's is a vector and a bias, so that the product of the two parts is that model's own logit.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn import functional

from vqa_prep.core.devices import choose_device, describe_device
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.regions.runtime.autocast import autocast
from vqa_prep.regions.runtime.compute_paths import REFERENCE, ComputePath
from vqa_prep.regions.runtime.devices import use_exact_arithmetic
from vqa_prep.regions.runtime.onednn_linear import pack_linears
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.regions.weights.encoder_files import IMAGE_AND_TEXT, open_vocab_models
from vqa_prep.regions.weights.pretrained import load_helper, load_pretrained, loading

PROMPT = "a photo of a {}"
_TOKENS_AT_ONCE = {"cpu": 1024, "cuda": 8192}


@dataclass
class ImageTextModel:
    """A SigLIP or OWL-ViT model, with the folder that its tokeniser is read from."""

    kind: str  # "siglip" or "owlvit"
    model: Any
    folder: Path

    @property
    def towers(self) -> Any:
        """The part of the model that holds `vision_model` and `text_model`."""
        return getattr(self.model, "owlvit", self.model)

    @cached_property
    def tokenizer(self) -> Any:
        with loading(str(self.folder)):
            return load_helper(transformers.AutoTokenizer, self.folder)

    def place_text_tower(self, device: torch.device) -> None:
        """Move the layers that `encode` uses."""
        pack_linears(self.towers.text_model.to(device), device)
        if self.kind == "owlvit":
            self.towers.text_projection.to(device)

    @torch.no_grad()
    def encode(self, texts: Sequence[str]) -> Tensor:
        """Return this model's part of each text's vector [n, D + 1], on its text tower's device."""
        tower = self.towers.text_model
        device = next(tower.parameters()).device
        # All these models were trained on lower case, but SigLIP 2's tokeniser keeps capitals.
        # SigLIP reads its last position, so it needs all the padding that it was trained with.
        ids = self.tokenizer(
            [PROMPT.format(text.lower().replace("-", " ")) for text in texts],
            padding="max_length" if self.kind == "siglip" else "longest",
            padding_side="right",
            truncation=True,
            max_length=tower.config.max_position_embeddings,
            return_tensors="pt",
        )["input_ids"].to(device)
        batches = ids.split(max(_TOKENS_AT_ONCE[device.type] // ids.shape[1], 1))
        vectors = torch.cat([tower(input_ids=batch).pooler_output for batch in batches])
        if self.kind == "owlvit":
            vectors = self.towers.text_projection(vectors)
        return functional.pad(functional.normalize(vectors.float()), (0, 1), value=1.0)


class _OwlViTText(transformers.OwlViTTextModel):
    """OWL-ViT's text tower with its projection, for which transformers has no class."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.text_projection = torch.nn.Linear(config.hidden_size, config.hidden_size, bias=False)


def load_models(settings: RegionSettings, text_only: bool = False) -> dict[str, ImageTextModel]:
    """Load the models that the settings name, by their type; or only their text towers."""
    models = {}
    for kind, files in open_vocab_models(settings).items():
        folder = files[0].parent
        with loading(str(folder)):
            if not text_only:
                model = load_pretrained(getattr(transformers, IMAGE_AND_TEXT[kind]), folder)
            elif kind == "owlvit":
                model = load_pretrained(_OwlViTText, folder)
            else:
                tower = load_pretrained(transformers.SiglipTextModel, folder)
                model = SimpleNamespace(text_model=tower)
        models[kind] = ImageTextModel(kind, model, folder)
    return models


def text_device(name: str) -> torch.device:
    """Return the device of `regions.device` if this machine has it, and otherwise the CPU.

    A folder that was extracted on GPUs may be finished, or gain questions, on a machine without.
    """
    gpus = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    return choose_device(name if int(name.partition(":")[2] or 0) < gpus else "cpu")


class TextEncoder:
    """Computes text vectors, in float32 unless the settings ask for bfloat16."""

    def __init__(self, settings: RegionSettings) -> None:
        self.device = text_device(settings.device)
        log.info(f"Texts are encoded on {describe_device(self.device)}.")
        self._models = list(load_models(settings, text_only=True).values())
        self._path = (
            ComputePath("torch", "bfloat16") if settings.precision == "bfloat16" else REFERENCE
        )
        for each in self._models:
            each.place_text_tower(self.device)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Return float32 [n, D], for features of D values."""
        use_exact_arithmetic()
        with autocast(self._path, self.device):
            vectors = torch.cat([each.encode(texts) for each in self._models], 1)
        if not vectors.isfinite().all():
            raise VqaPrepError("The text encoder gives NaN or infinite values. Check its weights.")
        return vectors.cpu().numpy()
