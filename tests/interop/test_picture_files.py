"""An exported picture keeps its bytes, unless it names a place or a trainer would misread it."""

import io
import struct

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, PngImagePlugin, TiffImagePlugin

from vqa_prep.images import metadata
from vqa_prep.images.portable import portable_file

PIXELS = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8)
PLACE = "Atlantis"
XMP = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><a exif:GPSLatitude="{PLACE}"/></x:xmpmeta>'.encode()
IPTC = b"\x1c\x02\x5a\x00\x08" + PLACE.encode()  # the city


def exif(orientation=None, **gps):
    tags = Image.Exif()
    tags[ExifTags.Base.Make] = "Camera"
    if orientation:
        tags[ExifTags.Base.Orientation] = orientation
    if gps:
        tags[ExifTags.IFD.GPSInfo] = {ExifTags.GPS[name]: value for name, value in gps.items()}
    return tags.tobytes()


LOCATED = exif(GPSLatitude=(52.0, 1.0, 2.0), GPSMapDatum=PLACE)


def saved(format, pixels=PIXELS, **options):
    Image.fromarray(pixels).save(stream := io.BytesIO(), format, **options)
    return stream.getvalue()


def seen(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


def png_with(key, text):
    (info := PngImagePlugin.PngInfo()).add_text(key, text, zip=True)
    return saved("PNG", pnginfo=info)


def raw_profile(kind, data):
    return png_with(f"Raw profile type {kind}", f"\n{kind}\n{len(data):8}\n{data.hex()}\n")


def jpeg_with(marker, data, at=2):
    plain = saved("JPEG")
    return plain[:at] + struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data + plain[at:]


def photoshop(code, data):
    return jpeg_with(
        0xED, b"Photoshop 3.0\x008BIM" + struct.pack(">HHI", code, 0, len(data)) + data
    )


def tiff_with_second_page():
    with TiffImagePlugin.AppendingTiffWriter(stream := io.BytesIO()) as pages:
        for tags in (exif(), LOCATED):
            Image.fromarray(PIXELS).save(pages, "TIFF", exif=tags)
            pages.newFrame()
    return stream.getvalue()


pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's, on damaged EXIF
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"]
WITH_PLACE = {
    **{f"{format}, EXIF": saved(format, exif=LOCATED) for format in FORMATS},
    **{f"{format}, XMP": saved(format, xmp=XMP) for format in ("JPEG", "WEBP", "AVIF")},
    "progressive JPEG": saved("JPEG", exif=LOCATED, progressive=True, restart_marker_blocks=1),
    "JPEG, after its pixels": jpeg_with(0xE1, LOCATED, at=-2),
    "JPEG, second EXIF": saved("JPEG", exif=exif())[:-2]
    + jpeg_with(0xE1, LOCATED)[2 : len(LOCATED) + 6]
    + b"\xff\xd9",
    "JPEG, appended preview": saved("JPEG") + saved("JPEG", exif=LOCATED),
    "JPEG, appended video": saved("JPEG") + b"\0\0\0\x1e\xa9xyz\0\x12" + PLACE.encode(),
    "JPEG, IPTC": photoshop(0x0404, IPTC),
    "JPEG, Photoshop's EXIF": photoshop(0x0422, LOCATED[6:]),
    "PNG, packed XMP": png_with("XML:com.adobe.xmp", XMP.decode()),
    "PNG, a text": png_with("exif:GPSLongitude", PLACE),
    "PNG, EXIF in hex": raw_profile("APP1", LOCATED),
    "PNG, IPTC in hex": raw_profile("iptc", IPTC),
    "TIFF, XMP": saved("TIFF", tiffinfo={700: XMP}),
    "TIFF, second page": tiff_with_second_page(),
    "GeoTIFF": saved("TIFF", tiffinfo={33922: (0.0, 0.0, 0.0, 5.0, 52.0, 0.0), 34737: PLACE}),
    "GIF": saved("GIF", comment=XMP),
    "JPEG 2000": saved("JPEG2000", comment=XMP),
}


@pytest.mark.parametrize("name", WITH_PLACE)
def test_a_place_is_removed_and_no_pixel_changes(name):
    original = WITH_PLACE[name]
    ending, content = portable_file(original)
    image = Image.open(io.BytesIO(content))
    assert np.array_equal(seen(content), seen(original))
    assert PLACE.encode() not in content and not image.getexif() and not getattr(image, "text", {})
    assert ending == (
        "jpg" if "JPEG," in name or "ive" in name else "webp" if "WEBP" in name else "png"
    )


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_marker_is_found_across_two_scanned_pieces(size, monkeypatch):
    monkeypatch.setattr(metadata, "_SCANNED_AT_ONCE", size)
    assert portable_file(jpeg_with(0xE1, LOCATED, at=-2)) == ("jpg", saved("JPEG"))


def test_a_jpeg_loses_only_its_metadata():
    profile = {"icc_profile": b"a colour profile"}
    assert portable_file(saved("JPEG", exif=LOCATED, **profile))[1] == saved("JPEG", **profile)


@pytest.mark.parametrize(
    "content",
    [
        *(saved(format) for format in [*FORMATS, "BMP", "GIF", "PPM", "JPEG2000"]),
        *(saved(format, exif=exif(1)) for format in FORMATS),
        saved("JPEG", exif=exif(GPSVersionID=b"\2\2\0\0")),  # a camera that found no position
        saved("JPEG", PIXELS[..., 0], comment="grey"),
        saved("PNG", np.dstack([PIXELS, np.full((16, 24), 255, np.uint8)])),  # wholly opaque
        png_with("Software", "a plotter"),
    ],
    ids=lambda content: str(len(content)),
)
def test_any_other_picture_keeps_its_bytes(content):
    assert portable_file(content)[1] == content


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_a_turned_picture_is_written_upright(format):
    original = saved(format, exif=exif(6, GPSMapDatum=PLACE))
    ending, content = portable_file(original)
    assert ending == "png" and PLACE.encode() not in content
    assert np.array_equal(seen(content), np.rot90(seen(original), -1))


def test_deep_and_transparent_pictures_are_written_as_we_decode_them():
    deep = np.array([[0, 1000, 4000]], np.uint16)
    for original in (
        saved("PNG", deep),
        saved("TIFF", deep),
        cv2.imencode(".png", np.dstack([deep] * 3))[1].tobytes(),
    ):
        assert seen(portable_file(original)[1])[0].tolist() == [[0] * 3, [64] * 3, [255] * 3]
    clear = saved("PNG", np.array([[[0, 0, 0, 0], [9, 0, 0, 255]]], np.uint8))
    assert seen(portable_file(clear)[1])[0].tolist() == [[255] * 3, [9, 0, 0]]


@given(
    st.sampled_from(["JPEG", "PNG", "WEBP"]),
    st.integers(6, len(LOCATED) - 1),
    st.binary(min_size=1, max_size=4),
)
def test_damaged_exif_never_spoils_the_pixels(format, at, noise):
    original = saved(format, exif=LOCATED[:at] + noise + LOCATED[at + len(noise) :])
    assert np.array_equal(seen(portable_file(original)[1]), seen(original))
