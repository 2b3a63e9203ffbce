"""Prepare an image as the Caffe code does: BGR floats less the mean, resized by OpenCV."""

import cv2
import numpy as np

from vqa_prep.core.errors import BadRecord

MEAN_BGR = (102.9801, 115.9465, 122.7717)
SHORT_SIDE, LONG_SIDE = 600, 1000
MIN_RESIZED_SIDE = 8  # the stem's pooling needs a few pixels


def resize_scale(width: int, height: int, short_side: int = SHORT_SIDE) -> float:
    """Return the scale that makes the short side `short_side`, or less to cap the long side."""
    long_side = round(short_side * LONG_SIDE / SHORT_SIDE)
    scale = short_side / min(width, height)
    too_long = round(scale * max(width, height)) > long_side
    return long_side / max(width, height) if too_long else scale


def network_input(pixels: np.ndarray, short_side: int = SHORT_SIDE) -> tuple[np.ndarray, float]:
    """Turn uint8 RGB into float32 BGR [H, W, 3]. Return it with the scale of the resizing."""
    height, width = pixels.shape[:2]
    scale = resize_scale(width, height, short_side)
    if round(scale * min(width, height)) < MIN_RESIZED_SIDE:
        raise BadRecord(
            f"the image is too thin: {width}x{height} leaves under "
            f"{MIN_RESIZED_SIDE} pixels across once resized; cut it into parts"
        )
    planes = []
    for channel, mean in zip((2, 1, 0), MEAN_BGR, strict=True):
        # One plane at a time bounds a large photograph's memory. Caffe subtracted in float64.
        plane = cv2.LUT(pixels[..., channel], (np.arange(256) - mean).astype(np.float32))
        # Given fx and fy, OpenCV samples by exactly that scale; given a size, it would not.
        planes.append(cv2.resize(plane, None, fx=scale, fy=scale, interpolation=cv2.INTER_LINEAR))
    return cv2.merge(planes), scale
