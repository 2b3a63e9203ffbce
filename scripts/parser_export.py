"""Write a trained parser in the form that vqa_prep.layouts.parsers.network reads."""

import gzip
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from spacy.tokens import Doc

from vqa_prep.layouts.parsers.network import LEVELS

# spaCy's rules pick the rarer reading of these.
NOUN_CORRECTIONS = {"leaves": "leaf", "bases": "base", "taxis": "taxi", "axes": "axe"}
VERB_CORRECTIONS = {"sat": "sit", "fed": "feed", "lit": "light", "fell": "fall", "saw": "see"}


def lemma_table(nlp: Any, words: list[str]) -> dict[str, dict[str, str]]:
    """Return each word's lemma as a plural noun and as an inflected verb, where it differs."""
    lemmatize = nlp.get_pipe("lemmatizer")
    table = {}
    for kind, pos, corrections in (
        ("noun", "NOUN", NOUN_CORRECTIONS),
        ("verb", "VERB", VERB_CORRECTIONS),
    ):
        doc = lemmatize(Doc(nlp.vocab, words=words, pos=[pos] * len(words)))
        table[kind] = {t.text: t.lemma_ for t in doc if t.lemma_ != t.text} | corrections
    return table


def quantize(matrix: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Return int8 rows and the scale of each."""
    scale = matrix.abs().amax(dim=-1).clamp(min=1e-8) / 127
    return (matrix / scale[..., None]).round().to(torch.int8).numpy(), scale.numpy()


def gates(lstm: torch.nn.LSTM, name: str) -> torch.Tensor:
    """Return [direction, gate, H, ...] with the three sigmoid gates first, and halved."""
    directions = []
    for suffix in ("_l0", "_l0_reverse"):
        enter, keep, candidate, show = getattr(lstm, name + suffix).chunk(4)
        directions.append(torch.stack([enter / 2, keep / 2, show / 2, candidate]))
    return torch.stack(directions)


@torch.no_grad()
def export(model: Any, names: dict[str, Any], folder: Path) -> None:
    """Quantise the model, and write weights.npz and names.json.gz into `folder`."""
    arrays = {"spelling": model.spelling.weight.half().numpy()}
    arrays["words"], arrays["words.scale"] = quantize(model.embed(torch.arange(len(model.vectors))))

    def add_linear(name: str, weight: torch.Tensor, bias: torch.Tensor) -> None:
        rows, scale = quantize(weight)
        arrays.update({name: rows.T.copy(), f"{name}.scale": scale / LEVELS})
        arrays[f"{name}.bias"] = bias.detach().numpy()

    for layer, lstm in enumerate(model.lstms):
        bias = gates(lstm, "bias_ih") + gates(lstm, "bias_hh")
        add_linear(f"input{layer}", gates(lstm, "weight_ih").flatten(0, 2), bias.flatten())
        rows, scale = quantize(gates(lstm, "weight_hh"))
        arrays[f"recurrent{layer}"] = rows.swapaxes(2, 3).copy()
        arrays[f"recurrent{layer}.scale"] = scale[:, :, None] / LEVELS
    for name in ("tag", "hidden"):
        add_linear(name, getattr(model, name).weight, getattr(model, name).bias)
    for name in ("arc", "label"):
        arrays[name] = getattr(model, name).weight.T.contiguous().numpy()
        arrays[f"{name}.bias"] = getattr(model, name).bias.detach().numpy()
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "weights.npz", **arrays)
    (folder / "names.json.gz").write_bytes(gzip.compress(json.dumps(names).encode(), mtime=0))
