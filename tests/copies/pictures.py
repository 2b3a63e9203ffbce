"""Made-up photographs, and a short way to group picture files."""

import numpy as np
import pyarrow as pa
from PIL import Image

from vqa_prep.images.matching import group_copies
from vqa_prep.images.signature import sign


def photograph(seed, size=(320, 240)):
    """Return random patches of colour, at several scales."""
    random = np.random.default_rng(seed)
    layers = [random.integers(256, size=(side, side, 3), dtype=np.uint8) for side in (4, 12, 50)]
    large, medium, fine = (Image.fromarray(layer).resize(size) for layer in layers)
    return Image.blend(Image.blend(large, medium, 0.4), fine, 0.25)


def leaders(contents):
    signatures = pa.array([each and sign(each).signature for each in contents], pa.binary())
    return group_copies(lambda: [signatures[:2], signatures[2:]]).tolist()
