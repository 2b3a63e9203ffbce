"""Check, before extraction, that the default weights find the cat in the package's photograph.

The names and order of their tensors are inferred from other people's source. If that inference is
wrong, the weights would load without complaint and give useless features.
"""

from collections import Counter
from pathlib import Path
from typing import Any

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.regions.runtime.neural import NeuralDetector

# Visual Genome's object ids that are right for some part of the photograph.
CAT_LABELS = {
    **{53: "cat", 184: "cats", 476: "kitten", 1116: "kitty", 883: "animal", 870: "animals"},
    **{117: "dog", 191: "head", 327: "face", 467: "eye", 546: "eyes", 274: "ear", 523: "ears"},
    **{391: "nose", 667: "nostril", 490: "snout", 910: "muzzle", 452: "mouth", 633: "whiskers"},
    **{419: "forehead", 750: "eyebrow", 1498: "cheek", 1398: "chin"},
}


def require_cat(detector: NeuralDetector[Any, Any], checkpoint: Path) -> str:
    """Return the labels seen, or raise if none of them fits the photograph."""
    object_ids = detector.detect_photograph()[1].regions.object_ids
    assert object_ids is not None
    counts = Counter(object_ids.tolist())
    names = dict(enumerate(detector.object_names)) if detector.object_names else CAT_LABELS
    seen = ", ".join(f"{names.get(i, f'object {i}')} ({n})" for i, n in counts.most_common())
    if counts.keys().isdisjoint(CAT_LABELS):
        raise VqaPrepError(
            "The weights see no cat, animal or part of a face in a photograph of a cat, so their "
            f"features would be useless. They see: {seen}. Download {checkpoint} again, or use "
            "another checkpoint; `--weights PATH` (regions.weights) skips this check. If a new "
            "download fails too, please report it with the output of `vqa-prep doctor`."
        )
    return seen
