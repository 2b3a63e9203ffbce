"""Turn a picture's file into one that shows any trainer our pixels, and names no place."""

import io

import numpy as np
from PIL import Image

from vqa_prep.images.decode import decode_image, opened, upright_turn
from vqa_prep.images.metadata import JPEG_START, holds_location, separate

ENDINGS = {
    **{"JPEG": "jpg", "MPO": "jpg", "PNG": "png", "WEBP": "webp", "BMP": "bmp", "GIF": "gif"},
    **{"TIFF": "tif", "PPM": "ppm", "JPEG2000": "jp2", "AVIF": "avif"},
}


def portable_file(content: bytes) -> tuple[str, bytes]:
    """Return the ending and the bytes of a file that has no location, and looks the same anywhere.

    That is the file itself if possible, or else the file without its metadata, or else a PNG of the
    pixels that we decode.
    """
    pixels, metadata = separate(content)
    if content.startswith(JPEG_START) and not metadata:  # nothing to check, and opening is slow
        return "jpg", content
    with opened(content) as image:
        ending = ENDINGS[str(image.format)]
        # Some trainers obey EXIF's orientation, and some do not.
        is_turned = metadata and upright_turn(image) is not None
        if not is_turned and _has_plain_colours(image, content):
            if not metadata or not holds_location(image, metadata):
                return ending, content
            if pixels:
                return ending, b"".join(pixels)
    Image.fromarray(decode_image(content)).save(stream := io.BytesIO(), "PNG", compress_level=1)
    return "png", stream.getvalue()


def _has_plain_colours(image: Image.Image, content: bytes) -> bool:
    """Return whether `convert("RGB")`, which trainers call, gives the colours that we decode."""
    is_shallow_png = image.format == "PNG" and content[24] <= 8  # the bits of a channel
    if is_shallow_png or image.format in ("JPEG", "MPO", "WEBP"):
        if not image.has_transparency_data:
            return True
        return image.convert("RGBA").getchannel("A").getextrema()[0] == 255
    return np.array_equal(np.asarray(image.convert("RGB")), decode_image(content))
