"""`search` from end to end: on small random encoders, and on real photographs."""

import json
import re
import shlex
import shutil

import pytest
import transformers
from PIL import Image

import vqa_prep
from tests.regions.oracle import photograph
from tests.regions.tiny import picture
from tests.regions.tiny_encoders import save_encoder
from tests.support import write_csv
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.models.ask import ask
from vqa_prep.models.training import train
from vqa_prep.retrieval import blocks, words

DAYS = {"0.jpg": "2014:11:04", "1.jpg": "2014:11:06", "<b>2.jpg": "2020:01:01", "3.jpg": None}
QUERIES = ["IS(cat) AND NOT IS(teddy-bear)", "COUNT(red, cat) > 1", "IS(cat AND left-of(cup))"]


def prepare(home, names, **settings):
    write_csv(home / "qa.csv", [(name, "What color is the giraffe?", "red") for name in names])
    settings = {f"regions.{key}": str(value) for key, value in settings.items()}
    settings |= {"regions.detector": "open-vocab", "tokens.glove": "none"}
    vqa_prep.prepare(
        home / "qa.csv", home / "out", images=home / "photos", settings=settings, shard_size=3
    )
    return home


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("search")
    (home / "photos").mkdir()
    for number, (name, day) in enumerate(DAYS.items()):
        exif = Image.Exif()
        if day:
            exif.get_ifd(0x8769)[0x9003] = f"{day} 12:00:00"
        Image.fromarray(picture(60, 40, number)).save(home / "photos" / name, exif=exif)
    for kind in ("siglip", "owlvit"):
        save_encoder(kind, home / kind)
    return prepare(home, DAYS, weights=home / "siglip", box_weights=home / "owlvit")


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    home, names = tmp_path_factory.mktemp("real"), ["chelsea.png", "motorcycle_left.png"]
    (home / "photos").mkdir()
    for name in names:
        shutil.copy(photograph(name), home / "photos")
    return prepare(home, names)


def chances(home, query):
    return {hit["image"]: hit["probability"] for hit in vqa_prep.search(home / "out", query)}


def test_the_command_prints_what_the_function_returns(home, cli, monkeypatch):
    hits = vqa_prep.search(home / "out", "Is there a cat?")
    assert {hit["image"] for hit in hits} == DAYS.keys()
    assert hits == sorted(hits, key=lambda hit: -hit["probability"])
    said = cli("search", home / "out", "is(cat)", "--json", "--top", 2)
    assert json.loads(said.splitlines()[0]) == hits[:2]
    assert "only rank" in said and not hits[0]["calibrated"]
    whole = chances(home, "IS(cat)")
    monkeypatch.setattr(blocks, "PICTURES", 2)
    assert chances(home, "IS(cat)") == pytest.approx(whole, abs=1e-6)


def test_dates_come_from_the_photographs(home, cli):
    expected = {"0.jpg": 0, "1.jpg": 1, "<b>2.jpg": 1, "3.jpg": 0}
    assert chances(home, "date > 2014-11-5") == expected
    both = {name: p * expected[name] for name, p in chances(home, "IS(cat)").items()}
    assert chances(home, "IS(cat) and date > 2014-11-5") == pytest.approx(both, abs=1e-6)
    assert "without a date: 1 of 4 pictures" in cli("search", home / "out", "date < 2015-1-1")


def test_no_image_tower_is_built_and_a_stored_word_loads_no_model(home, monkeypatch):
    def refuse(*_, **__):
        raise AssertionError("loaded")

    words._encoder.cache_clear()
    monkeypatch.setattr("torch.nn.Conv2d.__init__", refuse)  # both towers start with one
    chances(home, "IS(dog)")
    words._encoder.cache_clear()
    monkeypatch.setattr(transformers.PreTrainedModel, "from_pretrained", refuse)
    chances(home, "IS(giraffe)")


def test_the_page_shows_the_hits_as_text_and_replaces_only_its_own_file(home, cli, tmp_path):
    page, command = tmp_path / "hits.html", ["search", home / "out", "IS(cat)", "--html"]
    for _ in range(2):
        cli(*command, page)
    content = page.read_text()
    assert content.count("data:image/") == 4 and ">cat<" in content
    assert "&lt;b&gt;2.jpg · 2020-01-01" in content
    page.write_text("mine")
    assert "--overwrite" in cli(*command, page, status=2)
    assert page.read_text() == "mine"


def test_plain_photographs_get_the_command_that_makes_them_searchable(
    home, cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    said = cli("search", home / "photos", "IS(cat)", status=1)
    (command,) = re.findall(r"^  vqa-prep (.*)", said, re.MULTILINE)
    cli(*shlex.split(command), "--weights", home / "owlvit")
    assert len(vqa_prep.search("photos-search", "IS(cat) AND date > 2000-1-1")) == 4
    cli("regions", home / "photos", "-o", "cells", "--detector", "pixels")
    assert "--detector open-vocab" in cli("search", "cells", "IS(cat)", status=1)


def test_a_damaged_folder_and_a_wrong_top_are_refused(home, tmp_path):
    with pytest.raises(UsageError, match="above 0"):
        vqa_prep.search(home / "out", "IS(cat)", top=0)
    first, second = sorted(shutil.copytree(home / "out", tmp_path / "out").glob("regions/*"))
    for content in (second.read_bytes(), first.read_bytes()[:9000], None):
        first.write_bytes(content) if content else first.unlink()
        with pytest.raises(VqaPrepError, match="vqa-prep verify"):
            chances(tmp_path, "IS(cat)")


def test_real_photographs_get_the_answers_that_anyone_would_give(real, cli):
    for query, (cat, motorcycle) in {
        "IS(cat)": (True, False),
        "IS(motorcycle) AND NOT IS(person)": (False, True),
        "Is there a red motorcycle?": (False, True),
        "IS(AND(green, motorcycle))": (False, False),
        "IS(kitten) OR IS(submarine)": (True, False),
        "COUNT(wheel) > 1": (False, True),
    }.items():
        found = {name: p > 0.5 for name, p in chances(real, query).items()}
        assert found == {"chelsea.png": cat, "motorcycle_left.png": motorcycle}, query
    assert "only rank" not in cli("search", real / "out", "IS(cat)")


@pytest.mark.parametrize(
    ("folder", "name", "queries"),
    [("home", "1.jpg", QUERIES), ("real", "chelsea.png", QUERIES[:1])],
)
def test_ask_agrees_with_search(folder, name, queries, request, tmp_path):
    home = request.getfixturevalue(folder)
    train("nmn", home / "out", tmp_path / "run", {"epochs": 1})
    for query in queries:
        reply = ask(tmp_path / "run", str(home / "photos" / name), None, query=query)
        assert dict(reply.answers)["yes"] == pytest.approx(chances(home, query)[name], abs=2e-3)
    with pytest.raises(UsageError, match="vqa-prep search"):
        ask(tmp_path / "run", str(home / "photos" / name), None, query="date > 2014-11-5")


def test_the_modules_alone_train_on_questions_that_need_no_parameter(home, tmp_path):
    write_csv(tmp_path / "qa.csv", [("0.jpg", "Is there a cat and a dog?", "yes")])
    settings = {"regions.from": str(home / "out"), "tokens.glove": "none"}
    vqa_prep.prepare(tmp_path / "qa.csv", tmp_path / "out", settings=settings)
    train("nmn", tmp_path / "out", tmp_path / "run", {"epochs": 1, "use": "modules"})
