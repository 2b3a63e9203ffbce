"""Find the text vectors of a query's words, and run the text encoders only for unknown ones."""

import io
import json
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.engine.stage import StageRecord
from vqa_prep.grounding.files import text_encoder
from vqa_prep.grounding.fit import Fit
from vqa_prep.store.folder import Folder
from vqa_prep.store.listed_files import read_listed
from vqa_prep.store.manifest import TEXT_VECTORS, TEXTS, Manifest

_REMEMBERED = 4096  # encoded words, of about 5 kB each


def word_vectors(
    words: Sequence[str], folder: Folder, manifest: Manifest, fit: Fit | None
) -> list[np.ndarray]:
    """Return each word's text vector: the fit's, or else the folder's, or else a new one."""
    texts = [word.replace("-", " ") for word in words]
    known = fit.vectors if fit else {}
    if not known.keys() >= {*texts} and manifest.has(TEXTS):
        stored = [t.replace("-", " ") for t in json.loads(read_listed(folder, manifest, TEXTS))]
        vectors = np.load(io.BytesIO(read_listed(folder, manifest, TEXT_VECTORS)))
        known = dict(zip(stored, vectors, strict=True)) | known
    stage = json.dumps({key: manifest.stages["regions"][key] for key in ("settings", "identity")})
    return [known[text] if text in known else _encoder(stage)(text) for text in texts]


@lru_cache(1)
def _encoder(stage: str) -> Callable[[str], np.ndarray]:
    """Load the text encoders of a regions stage. They stay loaded for the next search."""
    try:
        encode = text_encoder(StageRecord(**json.loads(stage)))
    except VqaPrepError as error:
        raise VqaPrepError(
            f"A word of the query needs the folder's text encoders: {error} If they have moved, "
            "run `vqa-prep prepare DIR -o DIR` with --set regions.weights=PATH and, for a pair, "
            "--set regions.box_weights=PATH."
        ) from None
    return lru_cache(_REMEMBERED)(lambda text: encode([text])[0])
