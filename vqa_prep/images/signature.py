"""Compute what the table of pictures stores about one picture, from its file."""

from datetime import date
from typing import NamedTuple

import numpy as np
from PIL import Image

from vqa_prep.images.decode import decode_image

VERSION = 0  # raise it when a picture gets another signature


class Signed(NamedTuple):
    """A picture's upright size, the day on which it was taken, and its signature."""

    width: int
    height: int
    taken: date | None
    signature: bytes


def sign(content: bytes, pixels: np.ndarray | None = None) -> Signed:
    """Sign a picture's file, or raise BadRecord. `pixels` are its decoded ones, if at hand."""
    pixels = decode_image(content) if pixels is None else pixels
    small = Image.fromarray(pixels).resize((8, 8), Image.Resampling.BOX)
    return Signed(pixels.shape[1], pixels.shape[0], None, small.tobytes())
