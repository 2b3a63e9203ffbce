"""Separate a picture file's metadata from its pixels, and find a location in the metadata."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, cast

import numpy as np
from PIL import ExifTags, Image, ImageSequence, IptcImagePlugin
from PIL.ImageFile import ImageFile

from vqa_prep.images.decode import DAMAGE

JPEG_START = b"\xff\xd8\xff"
_JPEG_NO_SEGMENT = {*range(0xD0, 0xD9), 0xFF}  # a restart among the pixels, the start, or padding
_SCANNED_AT_ONCE = 1 << 20
_JPEG_COLOUR = (b"JFIF\0", b"ICC_PROFILE\0", b"Adobe")
_PNG_PIXELS = {
    *(b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"acTL", b"fcTL", b"fdAT"),
    *(b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"cICP", b"sBIT", b"pHYs", b"bKGD"),
}
_WEBP_PIXELS = {b"VP8 ", b"VP8L", b"VP8X", b"ALPH", b"ANIM", b"ANMF", b"ICCP"}
_WEBP_METADATA_FLAGS = 0b1100

_EXIF = re.compile(rb"II\*\0|MM\0\*")  # it begins as a TIFF file does, wherever it lies
_MOST_EXIF_BLOCKS = 64
_GEOTIFF_TAGS = {33922, 34264, 34735}  # tie points, a transformation, and a coordinate system
_IPTC_PLACES = {(2, number) for number in (26, 27, 90, 92, 95, 100, 101)}
_RAW_IPTC_PLACE = re.compile(rb"\x1c\x02[%b]" % re.escape(bytes(n for _, n in _IPTC_PLACES)))
_PLACE_TEXT = re.compile(
    rb"GPS(?:Lat|Lon|Coord|Pos|Dest)|Gps(?:Lat|Lon)|[:\"<\s](?i:latitude|longitude)\b"
    rb"|photoshop:(?:City|State|Country)|Iptc4xmp(?:Core|Ext):(?:Location|CountryCode)"
    rb"|\xa9xyz\0|location\.ISO6709|gml:pos"  # a motion photo's video; JPEG 2000's maps
)


class Separated(NamedTuple):
    """A file's two parts. The colour profile counts as pixels."""

    pixels: list[memoryview] | None  # the pieces of a file without metadata, if one can be made
    metadata: bytes


def separate(content: bytes) -> Separated:
    """Divide a JPEG, PNG or WebP file. In another format, any part may be metadata."""
    divide = {JPEG_START: _jpeg, b"\x89PN": _png, b"RIF": _webp}.get(content[:3])
    with suppress(ValueError, struct.error):  # a flaw that the decoder forgave
        if divide:
            return divide(memoryview(content))
    return Separated(None, content)


def holds_location(image: Image.Image, metadata: bytes) -> bool:
    """Return whether a file's metadata names a place, or is too damaged to tell."""
    try:
        if image.format == "PNG":
            texts = _png_texts(image)
            if any(_RAW_IPTC_PLACE.search(text) for text in texts):
                return True
            metadata = b" ".join([metadata, *texts])
        blocks = list(islice(_EXIF.finditer(metadata), _MOST_EXIF_BLOCKS))
        pages = ImageSequence.Iterator(image) if image.format == "TIFF" else [image]
        return bool(
            _PLACE_TEXT.search(metadata)
            or len(blocks) == _MOST_EXIF_BLOCKS
            or any(_has_position(page.getexif()) for page in pages)
            or any(_is_located_exif(metadata[block.start() :]) for block in blocks)
            or _IPTC_PLACES.intersection(IptcImagePlugin.getiptcinfo(cast(ImageFile, image)) or ())
        )
    except DAMAGE:
        return True


def _has_position(exif: Image.Exif) -> bool:
    """Return whether EXIF has a position, or a GPS part that cannot be read.

    A camera that found no position may still write the version of its GPS part.
    """
    if not _GEOTIFF_TAGS.isdisjoint(exif):
        return True
    gps = ExifTags.IFD.GPSInfo
    return gps in exif and exif.get_ifd(gps).keys() != {ExifTags.GPS.GPSVersionID}


def _is_located_exif(block: bytes) -> bool:
    """Return whether bytes begin with EXIF that has a position, as a preview's own may."""
    try:
        (exif := Image.Exif()).load(block)
        return _has_position(exif)
    except DAMAGE:
        return False  # the four bytes that begin EXIF also occur by chance


def _png_texts(image: Image.Image) -> list[bytes]:
    """Return a PNG's texts, unpacked. ImageMagick writes EXIF, XMP and IPTC in hexadecimal."""
    texts = []
    for key, text in image.text.items():  # type: ignore[attr-defined]
        is_hex = key.startswith("Raw profile type")
        data = bytes.fromhex("".join(text.split("\n")[3:])) if is_hex else text.encode()
        texts.append(b" %b %b" % (key.encode(), data))
    return texts


def _jpeg(file: memoryview) -> Separated:
    """Divide a JPEG. What follows its end, such as a preview or a video, counts as metadata."""
    pixels: list[memoryview] = []
    metadata: list[memoryview] = []
    kept, position = 0, 2
    for start in _jpeg_markers(file):
        if start < position or (kind := file[start + 1]) in _JPEG_NO_SEGMENT:
            continue
        if kind == 0xD9:
            pixels.append(file[kept : start + 2])
            return Separated(pixels, b"".join([*metadata, file[start + 2 :]]))
        position = start + 2 + int.from_bytes(file[start + 2 : start + 4])
        if kind >= 0xE0 and not bytes(file[start + 4 : start + 16]).startswith(_JPEG_COLOUR):
            pixels.append(file[kept:start])
            metadata.append(file[start:position])
            kept = position
    raise ValueError("no end marker")


def _jpeg_markers(file: memoryview) -> Iterator[int]:
    """Yield where the bytes of a marker occur. Unlike `re`, NumPy lets other threads run."""
    for start in range(0, len(file), _SCANNED_AT_ONCE):
        piece = np.frombuffer(file[start : start + _SCANNED_AT_ONCE + 1], np.uint8)
        (escapes,) = (piece[:-1] == 0xFF).nonzero()
        yield from (start + escapes[piece[1:][escapes] >= 0xC0]).tolist()


def _png(file: memoryview) -> Separated:
    pixels, position, kind = [file[:8]], 8, b""
    metadata: list[memoryview] = []
    while kind != b"IEND":
        size, kind = struct.unpack_from(">I4s", file, position)
        chunk = file[position : (position := position + size + 12)]
        (pixels if kind in _PNG_PIXELS else metadata).append(chunk)
    return Separated(pixels, b"".join([*metadata, file[position:]]))


def _webp(file: memoryview) -> Separated:
    pixels: list[memoryview] = []
    metadata: list[memoryview] = []
    position = 12
    while position < 8 + int.from_bytes(file[4:8], "little"):
        kind, size = struct.unpack_from("<4sI", file, position)
        chunk = file[position : (position := position + 8 + size + size % 2)]
        if kind == b"VP8X":
            chunk = memoryview(bytearray(chunk))
            chunk[8] &= ~_WEBP_METADATA_FLAGS
        (pixels if kind in _WEBP_PIXELS else metadata).append(chunk)
    header = struct.pack("<4sI4s", b"RIFF", 4 + sum(map(len, pixels)), b"WEBP")
    return Separated([memoryview(header), *pixels], b"".join([*metadata, file[position:]]))
