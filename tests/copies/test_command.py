"""`vqa-prep copies`, on folders, zips and prepared folders."""

import json
import shutil

import pytest

import vqa_prep
from tests.copies.pictures import photograph
from tests.report.conftest import browser  # noqa: F401
from tests.support import PIXELS, run, write_csv

ODD = "<img src=x onerror=alert(1)>\x1b.png"


@pytest.fixture(autouse=True)
def places(tmp_path, monkeypatch):
    """Write photos/, where a.jpg has two copies, and other.zip, with a copy of b.jpg."""
    monkeypatch.chdir(tmp_path)
    for name, seed, size in [
        ("photos/a.jpg", 0, (320, 240)),
        ("photos/b.jpg", 1, (320, 240)),
        ("photos/small/a.png", 0, (100, 100)),
        ("photos/unused.webp", 0, (200, 150)),
        ("other/b2.png", 1, (224, 224)),
        ("other/c.png", 2, (224, 224)),
        ("other/c2.jpg", 2, (224, 224)),
    ]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        photograph(seed).resize(size).save(name)
    shutil.make_archive("other", "zip", "other")


def prepare(stages="images,answers"):
    rows = [("a.jpg", "train"), ("b.jpg", "train"), ("small/a.png", "val")]
    table = [(image, "What is it?", "art", split) for image, split in rows]
    write_csv("qa.csv", table, ("image", "question", "answer", "split"))
    vqa_prep.prepare("qa.csv", "out", images="photos", stages=stages)


def test_within_a_folder(cli):
    assert cli("copies", "photos").startswith(
        "a.jpg  320x240\nsmall/a.png  100x100\nunused.webp  200x150\n\n"
        "1 group of copies, with 3 of the 4 pictures.\n"
    )
    assert vqa_prep.copies("other.zip") == [["c.png", "c2.jpg"]]


def test_between_two_only_groups_with_one_from_each_are_listed(cli):
    assert json.loads(run("copies", "photos", "other.zip", "--json").stdout) == [
        ["b.jpg", "b2.png"]
    ]
    assert cli("copies", "other", "photos").startswith(
        "A  b2.png  224x224\nB  b.jpg  320x240\n\n"
        "1 group of copies, with 1 of the 3 pictures in A, and 1 of the 4 pictures in B.\n"
    )
    assert vqa_prep.copies("photos/small", "other") == []


def test_a_prepared_folder_needs_no_files(cli, tmp_path):
    prepare()
    shutil.rmtree("photos")
    said = cli("copies", "out", "--html", "page.html")
    assert said.startswith("a.jpg  320x240  train\nsmall/a.png  100x100  val\n\n")
    page = (tmp_path / "page.html").read_text()
    assert "in train and val" in page
    assert page.count("its stored thumbnail") == page.count("data:image/jpeg") == 2
    assert vqa_prep.copies("out", "other.zip") == [["b.jpg", "b2.png"]]


def test_excluded_pictures_are_not_listed_and_those_without_questions_are(cli):
    prepare()
    vqa_prep.prepare("out", "out", exclude="val")
    assert vqa_prep.copies("out") == []
    cli("regions", "other", "-o", "gallery", *[each.replace("regions.", "") for each in PIXELS])
    assert vqa_prep.copies("gallery") == [["c.png", "c2.jpg"]]


def test_a_folder_without_the_table_gets_the_command_that_adds_it(cli):
    write_csv("qa.csv", [("a.jpg", "What?", "art"), ("small/a.png", "What?", "art")])
    vqa_prep.prepare("qa.csv", "out", stages="answers")
    advice = cli("copies", "out", status=1).partition("vqa-prep prepare")[2]
    cli("prepare", *advice.replace("PICTURES", "photos").split())
    assert vqa_prep.copies("out") == [["a.jpg", "small/a.png"]]


def test_unreadable_files_are_named_and_left_out(cli, tmp_path):
    (tmp_path / "other/cut.jpg").write_bytes((tmp_path / "other/c2.jpg").read_bytes()[:2000])
    (tmp_path / "other" / ODD).touch()
    said = cli("copies", "other")
    assert "2 of the 3 pictures" in said
    assert "Left out 2 files" in said
    assert "cut.jpg: the image is truncated" in said
    assert "\x1b" not in said


def test_wrong_input_gets_one_message(cli, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "mine.html").write_text("my page")
    assert "holds no picture" in cli("copies", "empty", status=1)
    assert "does not exist" in cli("copies", "photos", "absent", status=1)
    assert "neither a folder nor a whole zip" in cli("copies", "photos/a.jpg", status=1)
    assert "given twice" in cli("copies", "photos", "./photos/", status=2)
    assert "local file" in cli("copies", "photos", "--html", "empty", status=2)
    assert "--overwrite" in cli("copies", "photos", "--html", "mine.html", status=2)
    assert (tmp_path / "mine.html").read_text() == "my page"
    cli("copies", "photos", "--html", "mine.html", "--overwrite")
    cli("copies", "photos", "--html", "mine.html")


def test_the_page_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr("vqa_prep.overlap.page.GROUPS", 1)
    for number in range(7):
        shutil.copy("photos/a.jpg", f"photos/a{number}.jpg")
    shutil.copy("photos/b.jpg", "photos/b1.jpg")
    assert [*map(len, vqa_prep.copies("photos", html="page.html"))] == [10, 2]
    page = (tmp_path / "page.html").read_text()
    assert page.count("data:image/") == 4
    assert "6 not shown" in page
    assert "shows 1 of the groups" in page


def test_the_page_in_a_browser(browser, tmp_path):  # noqa: F811
    shutil.copy("other/b2.png", f"other/{ODD}")
    vqa_prep.copies("photos", "other", html="page.html")
    browser.open(tmp_path / "page.html", width=360)
    names = browser.evaluate("[...document.querySelectorAll('.name')].map(e => e.textContent)")
    assert names == ["A b.jpg", f"B {ODD}", "B b2.png"]
    assert browser.evaluate("document.documentElement.scrollWidth") <= 360
    assert not browser.seen("Log.entryAdded")
