"""A question gets the image that it names, or none; and an image is its content."""

import hashlib
import io
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.regions.tiny import encode
from tests.support import LIGHT, PIXELS, draw, manifest, number_of, rows, scene, write_csv
from vqa_prep.images.decode import decode_image

PREPARE = ["prepare", "qa.csv", "--images=photos", *LIGHT, "--stages=regions,tokens"]


def pictures(out, split="train"):
    return [number_of(row["features"]) for row in rows(out, split)]


def ask_about(names):
    write_csv("qa.csv", [(name, f"What is in {name}?", "x") for name in names])


@pytest.mark.parametrize("imported", [False, True])
def test_with_borrowed_regions_the_name_decides(cli, out, imported):
    for number in (1, 2, 3):
        draw(Path(f"photos/{number}.png"), number)
    cli("regions", "photos", "-o", "features", *PIXELS)
    if imported:
        cli("export", "anderson-tsv", "features", "-o", "f.tsv", "--any-width")
        shutil.rmtree("features")
        cli("import", "anderson-tsv", "f.tsv", "-o", "features")
    names = [(1, "3.png" if imported else "photos/3.png"), (2, "absent.png"), (2, "photos/2.png")]
    write_csv("qa.csv", [(*each, "Why?") for each in names], ("image_id", "image", "question"))
    said = cli(
        "prepare", "qa.csv", "-o", out, "--stages=regions", "--set=regions.from=features", status=1
    )
    assert pictures(out) == [3, 2]
    assert "no features for image absent.png" in said


@pytest.mark.parametrize("masks", [["b"], ["a", "b"]])
@pytest.mark.parametrize("work_is_lost", [False, True])
def test_a_namesake_does_not_stand_in_for_a_deleted_file(cli, out, masks, work_is_lost):
    for number, name in enumerate("abc"):
        draw(Path(f"photos/{name}.png"), number)
    for name in masks:
        draw(Path(f"photos/masks/{name}.png"), 99)
    ask_about(["a.png", "b.png", "c.png"])
    cli(*PREPARE, "-o", out)
    os.unlink("photos/b.png")
    if work_is_lost:
        shutil.rmtree(out / ".work")
    for _ in range(2):
        assert "masks/b.png" in cli(*PREPARE, "-o", out, status=1)
        assert pictures(out) == [0, 2]


def test_a_file_that_only_moved_into_a_subfolder_is_still_found(cli, out):
    draw(Path("photos/a.png"), 5)
    ask_about(["a.png"])
    cli(*PREPARE, "-o", out)
    os.renames("photos/a.png", "photos/2024/a.png")
    cli(*PREPARE, "-o", out)
    assert pictures(out) == [5]


@pytest.mark.parametrize("twin", ["photos/{}.png", "copy-{}.png"])
@pytest.mark.parametrize("borrowed", [False, True])
def test_val_fraction_keeps_twins_together(cli, out, twin, borrowed):
    for number in range(20):
        draw(Path(f"photos/{number}.png"), number)
        shutil.copy(f"photos/{number}.png", f"photos/copy-{number}.png")
    ask_about([form.format(number) for number in range(20) for form in ("{}.png", twin)])
    job = PREPARE
    if borrowed:
        cli("regions", "photos", "-o", "features", *PIXELS)
        job = ["prepare", "qa.csv", "--stages=regions", "--set=regions.from=features"]
    assert "shared" not in cli(*job, "-o", out, "--val-fraction=0.2")
    train, val = set(pictures(out)), set(pictures(out, "val"))
    assert (len(train), len(val), train & val) == (16, 4, set())


def test_a_table_without_twins_divides_by_the_hash_of_each_name_and_then_stays(cli, out):
    for number in range(40):
        draw(Path(f"photos/{number}.png"), number)
    ask_about([f"{number}.png" for number in range(10)])
    cli(*PREPARE, "-o", out, "--val-fraction=0.3")
    ranked = sorted(range(10), key=lambda n: hashlib.sha256(f"0:{n}.png".encode()).digest())
    assert pictures(out, "val") == sorted(ranked[:3])

    shutil.rmtree(out / ".work")
    for number in range(10):
        shutil.copy(f"photos/{number}.png", f"photos/copy-{number}.png")
    ask_about([f"copy-{n}.png" for n in range(10)] + [f"{n}.png" for n in range(40)])
    cli(*PREPARE, "-o", out)
    assert sorted(n for n in pictures(out, "val") if n < 10) == sorted(ranked[:3] * 2)
    assert len(pictures(out, "val")) > 10


def test_the_summary_counts_pictures_that_the_users_splits_share(cli, out):
    Path("photos").mkdir()
    for name, number in {"a": 1, "b": 2, "copy": 1, "c": 3}.items():
        scene(number).save(f"photos/{name}.png")
    sides = {"a": "train", "b": "train", "copy": "val", "c": "val"}
    write_csv(
        "qa.csv",
        [(f"{n}.png", "Why?", s) for n, s in sides.items()],
        ("image", "question", "split"),
    )
    finding = "Finding: Images are shared between train and val: 1 of 2 in val"
    assert finding in cli(*PREPARE, "-o", out)
    assert finding in cli("report", out)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "background"), [(0, 255), (255, 0)])
def test_a_drawing_on_a_transparent_background_stays_visible(mode, ink, background):
    drawing = np.full((4, 4, 4), ink, np.uint8)
    drawing[..., 3] = 255 * np.eye(4)
    image = Image.fromarray(drawing)
    pixels = decode_image(encode(image.quantize() if mode == "P" else image.convert(mode)))
    assert (pixels == np.where(np.eye(4, dtype=bool), ink, background)[..., None]).all()


@pytest.mark.parametrize("suffix", [".ppm", ".jp2"])
def test_16_bit_colour_equals_the_same_picture_as_png(suffix):
    pixels = np.random.default_rng(0).integers(0, 4096, (64, 64, 3), np.uint16)
    lossless = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] * (suffix == ".jp2")
    found = decode_image(cv2.imencode(suffix, pixels, lossless)[1].tobytes())
    np.testing.assert_array_equal(found, decode_image(cv2.imencode(".png", pixels)[1].tobytes()))
    assert found.max() == 255


def test_a_16_bit_tiff_whose_zero_is_white_equals_the_same_picture_as_png():
    tifffile = pytest.importorskip("tifffile")
    pixels, stream = np.random.default_rng(0).integers(0, 4096, (8, 8), np.uint16), io.BytesIO()
    tifffile.imwrite(stream, 65535 - pixels, photometric="miniswhite")
    np.testing.assert_array_equal(decode_image(stream.getvalue()), decode_image(encode(pixels)))


def test_the_summary_counts_files_of_several_pages(cli, out):
    draw(Path("photos/one.tif"), 1)
    page = Image.new("RGB", (8, 8))
    page.save("photos/two.tif", save_all=True, append_images=[page])
    assert "several pages or frames: 1." in cli("regions", "photos", "-o", out, *PIXELS)


def test_a_link_to_itself_is_set_aside(cli, out):
    draw(Path("photos/a.png"), 1)
    os.symlink("loop.png", "photos/loop.png")
    os.symlink("circle", "photos/circle")
    cli("regions", "photos", "-o", out, *PIXELS, status=1)
    assert [record["source"] for record in manifest(out)["set_aside"]] == ["loop.png"]
    assert manifest(out)["stages"]["regions"]["images"] == 1
