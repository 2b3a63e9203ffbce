"""The table of pictures: what it holds, and that it is made once, however the job runs."""

import datetime
import hashlib
import shutil
import zipfile
from pathlib import Path

import pytest
from PIL import ExifTags, Image

import vqa_prep
from tests.support import (
    LIGHT,
    content,
    draw,
    image_table,
    manifest,
    rows,
    scene,
    write_csv,
    write_embedded,
    written,
)
from vqa_prep.engine.image_hashes import ImageHashes
from vqa_prep.images.sources import ImageFile
from vqa_prep.store.folder import Folder

ALONE = "--stages=images,answers"


def computed(said):
    return said.partition("Computed:")[2]


def digest(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


@pytest.mark.parametrize("stages", [ALONE, "--stages=regions"])
@pytest.mark.parametrize("place", ["photos", "photos.zip"])
def test_a_row_describes_its_picture(cli, out, tmp_path, monkeypatch, stages, place):
    monkeypatch.chdir(tmp_path)
    draw(Path("photos/sub/plain.png"), 1)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2014:11:05 23:59:01"
    scene(0).save("photos/turned.jpg", exif=exif)
    with zipfile.ZipFile("photos.zip", "w") as archive:
        for name in ("sub/plain.png", "turned.jpg"):
            archive.write(f"photos/{name}", name)
    names = ["turned.jpg", "sub/plain.png", "turned.jpg"]
    write_csv("qa.csv", [(name, f"Why {n}?", "so") for n, name in enumerate(names)])
    cli("prepare", "qa.csv", "--images", place, "-o", out, stages, *LIGHT)
    table = image_table(out)
    assert all(row.pop("signature") and row.pop("source") == str(tmp_path / place) for row in table)
    assert [[*row.values()] for row in table] == [
        ["turned.jpg", digest("photos/turned.jpg"), 120, 160, datetime.date(2014, 11, 5)],
        ["sub/plain.png", digest("photos/sub/plain.png"), 8, 6, None],
    ]
    assert [row["picture"][0] for row in rows(out)] == names
    assert (out / "regions").exists() == (stages != ALONE)
    cli("verify", out)


def test_extraction_reads_each_picture_once(cli, job, out, monkeypatch):
    from vqa_prep.images import sources

    read, paths = sources.read_image_file, []
    monkeypatch.setattr(sources, "read_image_file", lambda p: paths.append(p) or read(p))
    monkeypatch.setattr("vqa_prep.pipelines.launch.cached_findings", lambda *_: [])
    cli(*job)
    assert len(paths) == len(set(paths)) == len(image_table(out)) == 6


@pytest.mark.parametrize("way", ["tasks", "workers", "with regions"])
def test_every_way_gives_the_same_table(cli, job, out, tmp_path, way):
    cli(*job, ALONE, "-o", tmp_path / "plain")
    if way == "tasks":
        assert "images 2 images" in cli(*job, ALONE, "--task=0/2") + cli(*job, ALONE, "--task=1/2")
    said = cli(
        *job, *{"tasks": [ALONE, "--finish"], "workers": [ALONE, "--workers=2"]}.get(way, [])
    )
    assert ("images 6" in computed(said)) == (way == "workers")
    assert image_table(out) == image_table(tmp_path / "plain")


def test_only_new_and_edited_pictures_are_signed(cli, job, out, tmp_path):
    cli(*job, ALONE)
    assert "nothing to do" in cli(*job, ALONE)
    draw(tmp_path / "photos/2.png", 99)
    assert "images 1 image." in computed(cli(*job, ALONE))
    assert rows(out)[4]["picture"] == ("2.png", digest(tmp_path / "photos/2.png"))
    assert len(list(out.glob("image_table/*"))) == 1 and not any(out.glob(".work/signed/*"))


def test_a_table_of_several_files(cli, job, out, monkeypatch):
    monkeypatch.setattr("vqa_prep.catalog.plan.ROWS_PER_FILE", 4)
    cli(*job, ALONE)
    assert len(list(out.glob("image_table/*"))) == 2
    assert [row["picture"][0] for row in rows(out)] == [f"{n // 2}.png" for n in range(12)]


@pytest.mark.parametrize("stages", [ALONE, "--stages=regions,answers"])
def test_a_damaged_table_is_made_again(cli, job, out, stages):
    cli(*job, stages)
    expected, regions = content(out), written(out, "regions/*")
    next(out.glob("image_table/*")).write_bytes(b"PAR1")
    assert "image_table" in cli("verify", out, status=1)
    cli(*job, stages)
    assert (content(out), written(out, "regions/*")) == (expected, regions)


def test_a_bad_picture_is_set_aside_until_it_is_mended(cli, job, out, tmp_path):
    (tmp_path / "photos/3.png").write_bytes(b"<html>")
    assert "3.png: not an image" in cli(*job, ALONE, status=1)
    assert len(rows(out)) == 10 and len(image_table(out)) == 5
    assert "images" not in computed(cli("tokens", job[1], "-o", out, "--glove=none", status=1))
    draw(tmp_path / "photos/3.png", 3)
    cli(*job, ALONE)
    assert len(rows(out)) == 12


def test_no_usable_picture(cli, job, out, tmp_path):
    for path in (tmp_path / "photos").iterdir():
        path.write_bytes(b"")
    assert "No image could be used" in cli(*job, ALONE, status=1)
    assert not (out / "manifest.json").exists()


def test_a_folder_outlasts_its_pictures(cli, job, out, tmp_path):
    cli(*job, ALONE)
    before = image_table(out), [row["picture"] for row in rows(out)]
    shutil.rmtree(tmp_path / "photos")
    cli("tokens", job[1], "-o", out, "--glove=none")
    cli("prepare", out, "-o", out, "--set=answers.top=2")
    assert (image_table(out), [row["picture"] for row in rows(out)]) == before
    (out / ".work/image-hashes.parquet").write_bytes(b"PAR1")
    assert "which are gone" in cli("tokens", job[1], "-o", out, "--length=3", status=1)
    cli("verify", out)


@pytest.mark.parametrize("has_work", [True, False])
def test_a_copy_of_a_folder_gets_its_pictures_from_their_new_place(
    cli, job, out, tmp_path, has_work
):
    cli(*job, ALONE)
    if not has_work:
        shutil.rmtree(out / ".work")
    moved = (tmp_path / "photos").rename(tmp_path / "moved")
    cli("prepare", out, "-o", tmp_path / "copy", "--images", moved)
    assert [*manifest(tmp_path / "copy")["stages"]] == ["images", "answers"]
    assert rows(tmp_path / "copy") == rows(out)
    assert {row["source"] for row in image_table(tmp_path / "copy")} == {str(moved)}


def test_pictures_inside_a_table(cli, out, tmp_path):
    write_embedded(tmp_path / "qa.parquet", [3, 1, 3])
    cli("prepare", tmp_path / "qa.parquet", "-o", out, ALONE)
    assert vqa_prep.load(out, "train").column("image_row").to_pylist() == [0, 1, 0]


def test_the_stage_without_pictures_says_so(cli, job, out):
    assert "there are no images" in cli("prepare", job[1], "-o", out, ALONE)
    assert "image_row" not in vqa_prep.load(out, "train")[0]


def test_hashes_are_kept_by_whole_path_and_stamp(tmp_path):
    folder, names = Folder(tmp_path), ["a.jpg", "sub/\udc80.jpg"]
    images = [ImageFile(place, name, "1") for place in ("/p", "/p0", "/p.old") for name in names]
    first = ImageHashes(folder)
    first.add((image, "stale") for image in images[:2])
    first.add((image, f"hash{number}") for number, image in enumerate(images))
    first.add([(images[0], "other")], replace=False)
    first.save()
    hashes = ImageHashes(folder)
    asked = [*images, images[0]._replace(stamp="2")]
    assert hashes.digests(asked).to_pylist() == [*(f"hash{number}" for number in range(6)), None]
    assert hashes.gone_from("/p", {"a.jpg"}) == {names[1]: "hash1"}
