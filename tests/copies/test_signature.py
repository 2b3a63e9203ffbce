"""A signature shows what `decode_image` shows, by either route, and refuses the same files."""

import io
from datetime import date

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from benchmarks.support.look_alikes import save, table
from tests.copies.pictures import leaders, photograph
from vqa_prep.core.errors import BadRecord
from vqa_prep.images.decode import decode_image
from vqa_prep.images.signature import sign

PHOTO = photograph(0, (403, 301))  # no multiple of a JPEG's blocks


def exif(orientation=1, taken=None):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    if taken is not None:
        tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
    return tags.tobytes()


def half_transparent():
    picture = PHOTO.copy()
    picture.putalpha(Image.linear_gradient("L").resize(picture.size))
    return picture


FILES = {
    **{name: save(PHOTO, name) for name in ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")},
    "progressive": save(PHOTO, "JPEG", progressive=True),
    "small JPEG": save(PHOTO.resize((100, 70)), "JPEG"),
    "grey JPEG": save(PHOTO.convert("L"), "JPEG"),
    "CMYK JPEG": save(PHOTO.convert("CMYK"), "JPEG"),
    "RGB JPEG": save(PHOTO, "JPEG", keep_rgb=True),
    "MPO": save(PHOTO, "MPO", save_all=True, append_images=[photograph(1)]),
    "transparent": save(half_transparent()),
    "12 bits": cv2.imencode(".png", np.asarray(PHOTO).astype(np.uint16) * 16)[1].tobytes(),
    "one pixel": save(Image.new("RGB", (1, 1), "teal"), "JPEG"),
    "one line": save(PHOTO.resize((3000, 1))),
    **{f"JPEG turned {n}": save(PHOTO, "JPEG", exif=exif(n)) for n in range(2, 9)},
    **{f"{name} turned": save(PHOTO, name, exif=exif(6)) for name in ("PNG", "WEBP", "TIFF")},
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_a_copy_of_its_decoded_pixels(name):
    content = FILES[name]
    pixels, signed = decode_image(content), sign(content)
    assert (signed.height, signed.width) == pixels.shape[:2]
    assert sign(content, pixels) == signed
    assert leaders([content, save(Image.fromarray(pixels))]) == [0, 0]


def test_given_pixels_are_not_decoded_again(monkeypatch):
    pixels = decode_image(FILES["PNG"])
    monkeypatch.setattr("PIL.PngImagePlugin.PngImageFile.load", None)
    assert sign(FILES["PNG"], pixels).width == 403


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(sorted(FILES)), st.floats(0, 1), st.binary(max_size=4), st.booleans())
def test_damage_is_refused_as_decoding_refuses_it(name, where, junk, keeps_the_end):
    whole = FILES[name]
    cut = int(len(whole) * where**3)  # mostly near the headers
    content = whole[:cut] + junk + whole[cut + len(junk) :] * keeps_the_end

    def fault(read):
        try:
            read(content)
        except BadRecord as error:
            return str(error)

    assert fault(sign) == fault(decode_image)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(
    ("written", "day"),
    [
        ("2019:07:31 23:59:01", date(2019, 7, 31)),
        ("2019-07-31T10:00:00", date(2019, 7, 31)),
        *((bad, None) for bad in ("0000:00:00 00:00:00", "2019:02:30 10:00:00", "  :  :", 7, None)),
    ],
)
def test_the_day_taken(format, written, day):
    assert sign(save(PHOTO.resize((8, 8)), format, exif=exif(taken=written))).taken == day


def test_only_flat_pictures_keep_much_detail():
    def thumbnail_size(signature):
        return Image.open(io.BytesIO(signature[signature.rindex(b"\xff\xd8\xff") :])).size

    photo, drawn = (sign(save(each)).signature for each in (PHOTO, table([1, 2, 3, 4])))
    assert (thumbnail_size(photo), thumbnail_size(drawn)) == ((40, 40), (128, 128))
    assert len(photo) < 2500


def test_a_signature_holds_none_of_the_files_metadata():
    noted = save(PHOTO, "JPEG", comment="at home", xmp=b"<gps/>", exif=exif(), dpi=(300, 300))
    assert sign(noted).signature == sign(FILES["JPEG"]).signature
