"""Load the fitted numbers that turn the default encoders' logits into probabilities.

scripts/fit_search.py writes them. A trained run names its fit, so a released fit is never
rewritten: a new one gets a new name.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from vqa_prep.core.errors import VqaPrepError

FITS = Path(__file__).with_name("fits")
LATEST = "siglip-owlvit-1"


@dataclass(frozen=True)
class Fit:
    """The weights of the calibrated modules, and the text vectors that they compare a word with."""

    encoders: dict[str, str]  # the hashes of the weights that the fit was made for
    presence: list[float]  # the weights of `Attend.evidence`
    colour: list[float]  # the gains of SigLIP and of OWL-ViT, and a bias
    further: list[float]  # the weight of a further box's log share of attention, and a bias
    rivals: list[str]  # everyday things; a box that fits one of them better is not the word's
    colours: list[str]
    vectors: dict[str, np.ndarray]  # of the rivals and the colours


@cache
def load_fit(name: str) -> Fit:
    """Return the fit of this name."""
    if name not in (path.stem for path in FITS.glob("*.json")):
        raise VqaPrepError(f"This vqa-prep has no calibration named {name!r}. Upgrade it.")
    content = json.loads((FITS / f"{name}.json").read_bytes())
    words = [*content["rivals"], *content["colours"]]
    vectors = dict(zip(words, np.load(FITS / f"{name}.npy"), strict=True))
    return Fit(**content, vectors=vectors)


def fit_for(identity: Mapping[str, Any]) -> str:
    """Return the name of the fit for the encoders in a regions stage's identity, or ""."""
    return LATEST if load_fit(LATEST).encoders.items() <= identity.items() else ""
