"""Compute what the table of pictures stores about one picture, from its file.

A signature has three parts:

- A HEADER, with the picture's size, whether its format loses detail, and whether it is flat.
- An outline, by which likely copies are found: the brightness of 16 by 16 cells, and the colour
  of 4 by 4.
- A thumbnail, as a JPEG file, on which each likely pair is compared.
"""

import io
from datetime import date
from typing import NamedTuple

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from vqa_prep.images.decode import day_taken, decode_image, opened, upright_turn

VERSION = 1  # raise it when a picture gets another signature
HEADER = np.dtype([("width", "<u4"), ("height", "<u4"), ("lossy", "?"), ("flat", "?")])
_BRIGHTNESS_CELLS, _COLOUR_CELLS = 16, 4
OUTLINE_BYTES = _BRIGHTNESS_CELLS**2 + 2 * _COLOUR_CELLS**2
THUMBNAIL_START = HEADER.itemsize + OUTLINE_BYTES
# Photographs differ all over. Flat pictures, such as tables and charts, may differ in one digit.
PHOTOGRAPH_SIDE, FLAT_SIDE = 40, 128
_PHOTOGRAPH_QUALITY, _FLAT_QUALITY = 88, 93
_LEAST_DECODED = 90  # pixels on each side, when a JPEG is decoded at a reduced scale
_LOSSY = ("JPEG", "MPO", "WEBP", "AVIF", "GIF")
_SIDEWAYS = (
    *(Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_270),
    *(Image.Transpose.TRANSPOSE, Image.Transpose.TRANSVERSE),
)


class Signed(NamedTuple):
    """A picture's upright size, the day on which it was taken, and its signature."""

    width: int
    height: int
    taken: date | None
    signature: bytes


def sign(content: bytes, pixels: np.ndarray | None = None) -> Signed:
    """Sign a picture's file, or raise BadRecord.

    `pixels` are those of `decode_image`, if at hand. They never change the result, so a JPEG does
    not use them: it is decoded at a reduced scale, which gives other values.
    """
    with opened(content) as image:
        taken, lossy, (width, height) = day_taken(image), image.format in _LOSSY, image.size
        if draft := _draft(image):
            image.load()
            picture = image if image.mode == "YCbCr" else image.convert("RGB")
            box, turn = draft[1], upright_turn(image)  # the box leaves out the JPEG's padding
        else:
            picture = Image.fromarray(decode_image(content) if pixels is None else pixels)
            (width, height), box, turn = picture.size, None, None
    if turn in _SIDEWAYS:
        width, height = height, width
    flat = _is_flat(picture)
    if flat and picture.getcolors(1):
        return Signed(width, height, taken, _blank_signature(content))
    side = FLAT_SIDE if flat else PHOTOGRAPH_SIDE
    size = min(side, picture.width), min(side, picture.height)
    small = picture.resize(size, Image.Resampling.BILINEAR, box, reducing_gap=3).convert("YCbCr")
    if turn is not None:
        small = small.transpose(turn)
    header = np.array((width, height, lossy, flat), HEADER).tobytes()
    quality = _FLAT_QUALITY if flat else _PHOTOGRAPH_QUALITY
    return Signed(width, height, taken, header + _outline(small) + _as_jpeg(small, quality))


def _blank_signature(content: bytes) -> bytes:
    """Return the signature of a picture of one colour: one pixel, with that colour as its outline.

    Nothing in such a picture can be recognised, so it matches only those of exactly its colour.
    """
    pixel = Image.fromarray(decode_image(content)[:1, :1])
    header = np.array((1, 1, False, True), HEADER).tobytes()
    return header + pixel.tobytes().ljust(OUTLINE_BYTES) + _as_jpeg(pixel, _FLAT_QUALITY)


def _as_jpeg(thumbnail: Image.Image, quality: int) -> bytes:
    thumbnail.info.clear()  # or Pillow would store the file's comment too
    thumbnail.save(file := io.BytesIO(), "JPEG", quality=quality, subsampling="4:4:4")
    return file.getvalue()


def _draft(image: Image.Image) -> tuple[str, tuple[int, int, float, float]] | None:
    """Make a JPEG decode at a reduced scale, and return Pillow's mode and box; else None."""
    # A JPEG without quantisation tables is lossless, and libjpeg cannot reduce those.
    if not isinstance(image, JpegImageFile) or not image.quantization:
        return None
    # A file's own YCbCr is exact, where RGB clips at coloured edges. A few files hold RGB.
    is_rgb = image.info.get("adobe_transform") == 0 or any(c[0] == ord("R") for c in image.layer)
    return image.draft(None if is_rgb else "YCbCr", (_LEAST_DECODED, _LEAST_DECODED))


def _is_flat(picture: Image.Image) -> bool:
    """Return whether much of a picture is one background, or is smooth."""
    sample = picture.resize((48, 48), Image.Resampling.NEAREST).convert("L")
    grey = np.asarray(sample, np.int16)
    background = np.convolve(np.bincount(grey.ravel()), np.ones(17)).max()  # within 8 grey levels
    smooth = np.count_nonzero(abs(np.diff(grey)) <= 3)
    return bool(background >= 0.45 * grey.size or smooth >= 0.65 * grey.size)


def _outline(small: Image.Image) -> bytes:
    cells = small.resize((_BRIGHTNESS_CELLS, _BRIGHTNESS_CELLS), Image.Resampling.BILINEAR)
    _, blue, red = cells.reduce(_BRIGHTNESS_CELLS // _COLOUR_CELLS).split()
    return cells.getchannel(0).tobytes() + blue.tobytes() + red.tobytes()
