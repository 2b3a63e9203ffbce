"""Decide from two signatures' thumbnails whether they show the same picture.

Resizing and saving again disturb every edge of a picture a little. Another digit, shape or colour
disturbs one place far more than the rest. So the worst place is judged against the usual one.
"""

import io

import numpy as np
from PIL import Image

from vqa_prep.images.signature import HEADER, THUMBNAIL_START

_TEXTURE_CELLS, _COLOUR_CELLS = 24, 4
TEXTURE_BYTES = _TEXTURE_CELLS**2 + 3 * _COLOUR_CELLS**2
_TINY = 64  # pixels; only up to this side do lossless files have all their colour compared
_MOST_TINT = 3.5  # levels by which a copy may be brighter or more coloured all over
_LEAST_CONTRAST = 10  # levels; added to a place's contrast, so that noise in a flat area is small
# The other limits are on a place's difference, as a share of the contrast around it.
_SAME_PIXELS = 0.02  # allowed between two lossless files of one size
_SAVED_AGAIN = 0.04  # allowed between any others
_NOISE = 0.18  # added in proportion to the thumbnail's scale, since shrinking averages noise away
_PHOTOGRAPH = 0.18  # added for a photograph, whose thumbnail hides most of its contrast
_TIMES_USUAL_BRIGHTNESS, _TIMES_USUAL_COLOUR = 7, 4  # times the usual place's difference, added
_MOST_BRIGHTNESS, _MOST_COLOUR = 0.8, 0.45  # caps on the sum
_MOST_PER_PIXEL = 0.007  # a cap per pixel of a flat thumbnail's side: a tiny shape is a few pixels


def mismatch(first: bytes, second: bytes) -> float:
    """Return how much two signatures' pictures differ. Below 1, they are copies."""
    headers = np.frombuffer(first[: HEADER.itemsize] + second[: HEADER.itemsize], HEADER)
    thumbnails = [_thumbnail(first), _thumbnail(second)]
    width, height = map(min, zip(*(each.size for each in thumbnails), strict=True))
    allowed, most = _limits(headers, side=(width * height) ** 0.5)

    worst, usual = _differences(*_planes(thumbnails, (width, height), slice(0, 1)))
    brightness = worst / min(allowed + _TIMES_USUAL_BRIGHTNESS * usual, most)
    if brightness >= 1:
        return brightness
    # JPEG stores colour at half the size, and a lossless file may once have been a JPEG.
    if headers["lossy"].any() or max(width, height) > _TINY:
        width, height = (width + 1) // 2, (height + 1) // 2
    worst, usual = _differences(*_planes(thumbnails, (width, height), slice(1, 3)))
    return max(brightness, worst / min(allowed + _TIMES_USUAL_COLOUR * usual, _MOST_COLOUR))


def texture(signature: bytes) -> np.ndarray:
    """Return TEXTURE_BYTES values that are near for copies, and far apart even for look-alikes.

    They are the thumbnail's edges at an even strength, which hardly depend on the filter that
    resized the picture, and its rough colours.
    """
    cells = _thumbnail(signature).resize((_TEXTURE_CELLS, _TEXTURE_CELLS), Image.Resampling.LANCZOS)
    brightness = np.asarray(cells)[..., :1].astype(np.float32)
    edges = brightness - _blur(brightness, 1)
    even = 128 + 30 * edges[..., 0] / (_strength(edges, 2) + 4)  # faint noise stays faint
    colours = np.asarray(cells.reduce(_TEXTURE_CELLS // _COLOUR_CELLS))
    return np.append(even.round().clip(0, 255).astype(np.uint8), colours)


def _limits(headers: np.ndarray, side: float) -> tuple[float, float]:
    """Return the difference that two such files may always have, and the cap for brightness."""
    allowed = _SAME_PIXELS
    if headers["lossy"].any() or headers[0] != headers[1]:
        smaller_side = np.sqrt(headers["width"].astype(float) * headers["height"]).min()
        allowed = _SAVED_AGAIN + _NOISE * side / smaller_side
    if headers["flat"].all():
        return allowed, min(_MOST_BRIGHTNESS, _MOST_PER_PIXEL * side)
    return allowed + _PHOTOGRAPH, _MOST_BRIGHTNESS


def _thumbnail(signature: bytes) -> Image.Image:
    thumbnail = Image.open(io.BytesIO(signature[THUMBNAIL_START:]), formats=["JPEG"])
    thumbnail.draft("YCbCr", None)
    return thumbnail


def _planes(
    thumbnails: list[Image.Image], size: tuple[int, int], channels: slice
) -> list[np.ndarray]:
    """Return some of Y, Cb and Cr of each thumbnail, as float32 [H, W, C]."""
    resized = (each.resize(size, Image.Resampling.LANCZOS) for each in thumbnails)
    return [np.asarray(each)[..., channels].astype(np.float32) for each in resized]


def _differences(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Return the difference at the worst place, and the median one in the busiest quarter."""
    difference, mean = _blur(first - second, 1), (first + second) / 2
    tint = np.median(difference[::4, ::4], axis=(0, 1))
    if abs(tint).max() > _MOST_TINT:
        return np.inf, 0
    difference = _without_softening(difference - tint, _blur(mean, 1))
    contrast = _strength(mean - _blur(mean, 2), 3)
    shares = _strength(difference, 1) / (contrast + _LEAST_CONTRAST)
    by_contrast = shares[::2, ::2].ravel()[np.argsort(contrast[::2, ::2], axis=None)]
    return float(shares.max()), float(np.median(by_contrast[len(by_contrast) * 3 // 4 :]))


def _without_softening(difference: np.ndarray, picture: np.ndarray) -> np.ndarray:
    """Take out the part of a difference that comes from one picture being softer than the other.

    Blurring along an axis adds a multiple of the second derivative, which least squares finds.
    """
    padded = np.pad(picture, ((1, 1), (1, 1), (0, 0)), "edge")
    around = [padded[2:, 1:-1] + padded[:-2, 1:-1], padded[1:-1, 2:] + padded[1:-1, :-2]]
    curves = (np.stack(around) - 2 * picture).reshape(2, -1)
    amounts = np.linalg.solve(curves @ curves.T + np.eye(2), curves @ difference.ravel())
    softening = amounts.clip(-0.7, 0.7).astype(np.float32) @ curves  # no filter blurs more
    return difference - softening.reshape(difference.shape)


def _strength(values: np.ndarray, sigma: float) -> np.ndarray:
    """Return the root mean square around each pixel, over all channels."""
    return np.sqrt(_blur(np.einsum("yxc,yxc->yx", values, values), sigma))


def _blur(values: np.ndarray, sigma: float) -> np.ndarray:
    import cv2  # slow to start, and most collections have no suspects

    blurred = cv2.GaussianBlur(values, (0, 0), sigma, borderType=cv2.BORDER_REFLECT)
    return blurred.reshape(values.shape)
