"""Turn an image file's bytes into RGB pixels, the same way for every detector."""

import io
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from vqa_prep.core.errors import BadRecord

# Raise VERSION when a file decodes to other pixels. It is only recorded: stored features stay.
VERSION = 2
MAX_PIXELS = 150_000_000
# Named, because Pillow would otherwise also accept EPS, which it hands to Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")
# What Pillow's readers raise on damaged files.
DAMAGE = (
    *(OSError, ValueError, SyntaxError, EOFError, struct.error),
    *(TypeError, LookupError, ArithmeticError, RuntimeError),
)
_NEARLY_WHITE, _NEARLY_ALL = 230, 0.95  # a grey level, and a share of the visible pixels
_DAY = re.compile(r"((?:18|19|20)\d\d)[:/-](\d\d)[:/-](\d\d)")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# MAX_PIXELS replaces Pillow's warning, and its remarks on odd metadata do not affect the pixels.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")


def decode_image(data: bytes) -> np.ndarray:
    """Return uint8 RGB [H, W, 3], turned upright by its EXIF orientation.

    Grey is replicated, and transparency is laid on a background. More than 8 bits are scaled by
    the image's own range.
    """
    with opened(data) as image:
        deep_colour = _has_16_bit_colour(image, data)
        inverted = image.format == "TIFF" and _is_white_at_zero(image)
        image.load()
        if (turn := upright_turn(image)) is not None:
            image = image.transpose(turn)
        if deep_colour:
            pixels = _stretch(_read_16_bit_colour(data))
        elif image.mode.startswith(("I", "F")):
            grey = np.asarray(image)
            grey = _stretch(65535 - grey if inverted else grey)
            pixels = np.repeat(grey[..., None], 3, axis=2)
        elif image.has_transparency_data:  # Pillow warns if a palette's alpha is simply dropped
            pixels = np.array(image.convert("RGBA").convert("RGB"))
        else:
            pixels = np.array(image if image.mode == "RGB" else image.convert("RGB"))
        return _on_background(pixels, _opacity(image)) if image.has_transparency_data else pixels


@contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """Yield an image that is not yet decoded. Damage, also within the block, raises BadRecord."""
    if not data:
        raise BadRecord("the file is empty")
    too_large = f"the image has more than the limit of {MAX_PIXELS:,} pixels; shrink it"
    try:
        stream = io.BytesIO(data)
        image = _open(stream)
        if image.width * image.height > MAX_PIXELS:
            raise BadRecord(too_large)
        # An interrupted download is often padded with zeros, which libjpeg would decode.
        if image.format in ("JPEG", "MPO") and data.rfind(b"\xff\xd9", stream.tell()) < 0:
            raise BadRecord("the image is truncated: its JPEG data has no end marker")
        yield image
    except Image.DecompressionBombError:
        raise BadRecord(too_large) from None
    except UnidentifiedImageError:
        raise BadRecord(f"not an image in a known format ({', '.join(FORMATS)})") from None
    except DAMAGE as error:
        raise BadRecord(f"the image is damaged or truncated: {error}") from None


def upright_turn(image: Image.Image) -> Image.Transpose | None:
    """Return the turn that an image's EXIF orientation asks for, if any.

    ImageOps.exif_transpose also rewrites the metadata, and so fails on a camera's odd tags.
    """
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except DAMAGE:
        return None  # as a viewer shows it: unreadable metadata does not spoil the pixels


def day_taken(image: Image.Image) -> date | None:
    """Return the day of EXIF's DateTimeOriginal, or None if it is absent or not a day."""
    try:
        exif = Image.Image.getexif(image)  # a PNG's own method would decode the pixels
        day = _DAY.match(exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal, ""))
        return date(*map(int, day.groups())) if day else None
    except DAMAGE:
        return None


def has_several_frames(data: bytes) -> bool:
    """Return whether an image has several pages or frames. Only the first is decoded."""
    if data.startswith(b"\xff\xd8"):  # a JPEG's further frames are previews
        return False
    try:
        return getattr(_open(io.BytesIO(data)), "is_animated", False)
    except (*DAMAGE, Image.DecompressionBombError):
        return False  # decoding gives the reason


def _open(stream: io.BytesIO) -> Image.Image:
    Image.init()
    return Image.open(stream, formats=[name for name in FORMATS if name in Image.OPEN])


def _opacity(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # one grey value is named as transparent
        return Image.fromarray(np.asarray(image) != image.info["transparency"]).convert("L")
    return image.convert("RGBA").getchannel("A")


def _on_background(pixels: np.ndarray, opacity: Image.Image) -> np.ndarray:
    """Lay the image on white, or on black if white would hide what it shows."""
    picture = Image.fromarray(pixels)
    visible = picture.convert("L").histogram(mask=opacity)
    is_white = sum(visible[_NEARLY_WHITE:]) > _NEARLY_ALL * sum(visible)
    background = Image.new("RGB", picture.size, "black" if is_white else "white")
    return np.array(Image.composite(picture, background, opacity))


def _is_white_at_zero(image: Image.Image) -> bool:
    """Return whether a 16-bit TIFF stores white as 0. Pillow inverts those only up to 8 bits."""
    is_deep = image.mode.startswith("I;16")
    return is_deep and image.getexif().get(ExifTags.Base.PhotometricInterpretation) == 0


def _has_16_bit_colour(image: Image.Image, data: bytes) -> bool:
    """Return whether a colour image has more than 8 bits a channel.

    Pillow keeps only the high byte of these, which leaves 12-bit data nearly black.
    """
    if image.mode not in ("RGB", "RGBA", "LA"):
        return False
    if image.format == "PNG":
        return data[24] == 16  # the bit depth in IHDR, which is always the first chunk
    if image.format == "TIFF":
        return np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 8)) == 16
    if image.format == "PPM":  # its decoder's arguments end in the largest value, unless 255
        arguments = image.tile[0][3]  # type: ignore[attr-defined]
        return isinstance(arguments, tuple) and arguments[-1] > 255
    if image.format == "JPEG2000":
        size_marker = data.find(b"\xff\x4f\xff\x51")  # 42 bytes on: the first channel's bits - 1
        return size_marker >= 0 and data[size_marker + 42] & 127 > 7
    return False


def _read_16_bit_colour(data: bytes) -> np.ndarray:
    import cv2

    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if pixels is None:
        raise BadRecord("OpenCV cannot read this 16-bit image; save it as a PNG")
    return pixels[..., ::-1]


def _stretch(pixels: np.ndarray) -> np.ndarray:
    """Map the lowest value to 0 and the highest to 255: files rarely say how many bits they use."""
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite(high - low):
        raise BadRecord("the image holds NaN or infinite values")
    if low == high:  # a blank image has no range of its own
        low, high = 0.0, 65535.0
    scaled = (pixels.astype(np.float32, order="C") - low) * (255 / (high - low))
    return np.rint(scaled).clip(0, 255).astype(np.uint8)
