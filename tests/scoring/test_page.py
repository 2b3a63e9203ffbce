"""`evaluate --html` shows the errors with their pictures, and users' text stays text."""

import base64
import io
import re
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import vqa_prep
from tests.support import colour, draw

SCRIPT = '<script>document.title = "x"</script><img src=x onerror=alert(1)>'
TABLE = pd.DataFrame(
    {
        "index": [0, 1, 2],
        "image": ["0.png", "1.png", "2.png"],
        "question": "Which?",
        "answer": "a",
        "prediction": ["b", "a", "c"],
    }
)


def colours(page="page.html"):
    found = re.findall('src="data:image/png;base64,([^"]+)', Path(page).read_text())
    return [Image.open(io.BytesIO(base64.b64decode(each))).getpixel((0, 0)) for each in found]


@pytest.mark.parametrize("place", ["folder", "index", "prepared", "tsv", "xlsx", "parquet"])
def test_each_error_has_its_own_picture(out, place):
    for number in range(3):
        draw(Path(f"photos/{number}.png"), number)
    contents = [Path("photos", name).read_bytes() for name in TABLE["image"]]
    inside = TABLE.assign(image=[base64.b64encode(each).decode() for each in contents])
    TABLE.to_csv("qa.csv", index=False)
    arguments, options = [f"qa.{place}"], {}
    if place == "tsv":
        inside.to_csv("qa.tsv", sep="\t", index=False)
    elif place == "xlsx":
        inside.to_excel("qa.xlsx", index=False)
    elif place == "parquet":
        TABLE.assign(image=[{"bytes": c, "path": None} for c in contents]).to_parquet("qa.parquet")
    elif place == "prepared":
        vqa_prep.prepare("qa.csv", out, images="photos", stages="images,answers")
        arguments = [{0: "b", 1: "a", 2: "c"}, out]
    else:
        arguments = [TABLE if place == "folder" else TABLE.drop(columns="image")]
        options = {"images": "photos"}
    vqa_prep.evaluate(*arguments, html="page.html", **options)
    assert colours() == [colour(0), colour(2)]


def test_the_page_is_bounded_and_needs_no_pictures():
    many = pd.DataFrame({"answer": "a", "prediction": "b" * 2000, "kind": range(1000)})
    vqa_prep.evaluate(many, by="kind", html="page.html")
    page = Path("page.html").read_text()
    assert page.count("<article>") == 120 and len(page) < 300_000 and "--images" in page


def test_another_file_is_not_replaced(cli):
    TABLE.to_csv("qa.csv", index=False)
    assert "--overwrite" in cli("evaluate", "qa.csv", "--html", "qa.csv", status=2)
    for _ in range(2):
        cli("evaluate", "qa.csv", "--html", "page.html")


@pytest.mark.parametrize("has_versus", [False, True])
def test_text_stays_text_at_a_phones_width(browser, tmp_path, has_versus):
    texts = {name: f"{name}{'w' * 80}{SCRIPT}" for name in ("question", "A", "kind", "prediction")}
    table = pd.DataFrame([{**texts, "B": "dog", "answer": "B", "id": "<b>7</b>"}])
    table.to_csv("<i>new.csv", index=False)
    versus = table.assign(prediction="B") if has_versus else None
    vqa_prep.evaluate("<i>new.csv", by="kind", versus=versus, html="page.html")
    browser.open(tmp_path / "page.html", width=360)
    shown = browser.evaluate("document.body.innerText")
    assert all(text[:110] in shown for text in (*texts.values(), "<b>7</b>", "<i>new.csv"))
    assert browser.evaluate("document.querySelectorAll('script, img').length") == 0
    assert browser.evaluate("document.documentElement.scrollWidth") <= 360
    assert len(browser.seen("Network.requestWillBeSent")) == 1
