import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.regions.tiny import encode, picture
from vqa_prep.core.errors import BadRecord
from vqa_prep.images.decode import decode_image

RGB = picture(24, 16)
RAMP = np.arange(256, dtype=np.uint8).reshape(8, 32)


def test_grey_is_replicated():
    np.testing.assert_array_equal(decode_image(encode(RAMP)), np.dstack([RAMP] * 3))


def test_alpha_blends_with_white():
    opacity = RGB[..., :1] / 255
    expected = RGB * opacity + 255 * (1 - opacity)
    np.testing.assert_allclose(
        decode_image(encode(np.dstack([RGB, RGB[..., 0]]))), expected, atol=1
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"transparency": bytes([255, 255, 128])}])
def test_palette_gives_colours_not_indices(options):
    image = Image.frombytes("P", (2, 1), bytes([0, 1]))
    image.putpalette([200, 10, 20, 30, 40, 250])
    assert decode_image(encode(image, **options)).tolist() == [[[200, 10, 20], [30, 40, 250]]]


def test_cmyk_jpeg_is_not_inverted():
    red = encode(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG", quality=100)
    np.testing.assert_allclose(decode_image(red)[4, 4], [255, 0, 0], atol=2)


@pytest.mark.parametrize("kind", [".png", ".tiff"])
@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(("gain", "floor"), [(16, 0), (257, 0), (4, 3000)])
def test_16_bit_image_is_scaled_by_its_own_range(kind, channels, gain, floor):
    planes = [RAMP, RAMP[::-1], RAMP[:, ::-1]] if channels > 1 else [RAMP] * 3
    stored = np.dstack([*planes[::-1], RAMP])[..., :channels].astype(np.uint16) * gain + floor
    if channels == 4:
        stored[..., 3] = 65535  # opaque, and no part of the range
    data = cv2.imencode(kind, stored)[1].tobytes()
    np.testing.assert_array_equal(decode_image(data), np.dstack(planes))


def test_float_image_with_nan_is_refused():
    with pytest.raises(BadRecord, match="NaN"):
        decode_image(encode(np.array([[0, np.nan]], np.float32), "TIFF"))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_exif_orientation_is_applied(kind, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = decode_image(encode(RGB, kind))
    np.testing.assert_array_equal(
        decode_image(encode(RGB, kind, exif=exif)), np.rot90(stored, turns)
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_as_opencv_turns_it(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode(RGB, "JPEG", exif=exif)
    theirs = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    np.testing.assert_allclose(decode_image(data), theirs, atol=3)


def test_unreadable_exif_does_not_spoil_an_image():
    np.testing.assert_array_equal(decode_image(encode(RGB, exif=b"Exif\0\0nonsense")), RGB)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "GIF"])
def test_truncated_image_is_never_filled_in(kind):
    data = encode(picture(200, 200), kind)
    with pytest.raises(BadRecord, match="truncated"):
        decode_image(data[: len(data) * 3 // 4])


def test_jpeg_cut_and_padded_with_zeros_is_truncated_but_trailing_bytes_are_fine():
    data = encode(picture(200, 200), "JPEG")
    with pytest.raises(BadRecord, match="truncated"):
        decode_image(data[: len(data) // 2] + bytes(50_000))
    np.testing.assert_array_equal(decode_image(data + bytes(500)), decode_image(data))


@pytest.mark.parametrize(
    ("data", "reason"),
    [(b"", "empty"), (b"<html>404</html>", "not an image"), (encode(RGB, "EPS"), "not an image")],
    ids=["empty", "html", "eps"],
)
def test_other_files_get_a_reason(data, reason):
    with pytest.raises(BadRecord, match=reason):
        decode_image(data)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 60_000])
def test_huge_image_is_refused_from_its_header(side):
    data = bytearray(encode(RGB))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(BadRecord, match="limit of 150,000,000 pixels"):
        decode_image(bytes(data))


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["JPEG", "PNG", "GIF", "TIFF"]), st.integers(0, 200), st.integers(0, 255))
def test_a_damaged_byte_gives_pixels_or_a_reason(kind, place, value):
    data = bytearray(encode(RGB, kind))
    data[place] = value
    try:
        pixels = decode_image(bytes(data))
    except BadRecord as error:
        assert str(error)
    else:
        assert (pixels.dtype, pixels.shape[2]) == (np.uint8, 3)
