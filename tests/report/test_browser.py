import json

import pytest

from tests.report.conftest import ANSWER, QUOTED, SCRIPT, run

SHOWN = "[...document.querySelectorAll('article:not([hidden]) h3')].map(h => h.textContent)"


@pytest.fixture(scope="module")
def report(prepared, tmp_path_factory):
    path = tmp_path_factory.mktemp("alone") / "page.html"
    result = run("report", prepared, "-o", path)
    assert result.returncode == 0 and str(path) in result.stdout, result.stderr
    return path


def choose(browser, control, value):
    browser.evaluate(
        f"{{const control = document.getElementById('{control}');"
        f"control.value = {json.dumps(value)}; control.dispatchEvent(new Event('input'))}}"
    )


def test_markup_in_the_data_shows_as_text(browser, report):
    browser.open(report)
    browser.evaluate("document.getElementById('more').click()")
    text = browser.evaluate("document.body.innerText")
    for typed in (SCRIPT, QUOTED, ANSWER, "<i>gone</i>.png"):
        assert typed in text
    assert browser.evaluate("document.title") == "out · vqa-prep report"
    assert browser.evaluate("document.querySelectorAll('script, img, [onerror]').length") == 1


def test_it_asks_for_nothing_and_logs_nothing(browser, report):
    browser.open(report)
    urls = {event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")}
    assert {url for url in urls if not url.startswith("data:")} == {report.as_uri()}
    assert sum(url.startswith("data:image/jpeg") for url in urls) == 3  # two files are the same
    assert browser.seen("Log.entryAdded") == browser.seen("Runtime.exceptionThrown") == []


def test_search_and_filters(browser, report):
    browser.open(report)
    assert len(browser.evaluate(SHOWN)) == 12
    browser.evaluate("document.getElementById('search').focus()")
    browser.call("Input.insertText", text="RED truck")
    assert browser.evaluate(SHOWN) == ["What color is the truck?"]
    choose(browser, "search", "cafe")
    assert [question[:11] for question in browser.evaluate(SHOWN)] == ["Is the café"]
    choose(browser, "search", "")
    choose(browser, "split", "val")
    assert len(browser.evaluate(SHOWN)) == 2
    choose(browser, "search", "truck")
    assert "No example of this sample matches" in browser.evaluate("document.body.innerText")


def test_boxes_lie_on_the_photograph_and_the_layout_is_a_tree(browser, report):
    browser.open(report)
    choose(browser, "search", "truck")
    edges = "e => (r => [r.left, r.top, r.right, r.bottom])(e.getBoundingClientRect())"
    select = "[...document.querySelectorAll('article:not([hidden]) %s')].map(%s)"
    [photo], boxes = (browser.evaluate(select % (part, edges)) for part in ("use", ".box"))
    left, top, right, bottom = zip(*boxes, strict=True)
    assert [min(left), min(top), max(right), max(bottom)] == pytest.approx(photo, abs=1)
    assert len(boxes) == 9
    nodes = browser.evaluate(select % (".node", "e => e.textContent"))
    upper, lower = browser.evaluate(select % (".node", edges))
    assert nodes == ["classify color", "attend truck"] and upper[3] < lower[1]


@pytest.mark.parametrize("width", [320, 390, 768, 1440])
def test_nothing_is_wider_than_the_window(browser, report, width):
    browser.open(report, width)
    browser.evaluate("document.getElementById('more').click()")
    assert browser.evaluate("document.documentElement.scrollWidth") == width
