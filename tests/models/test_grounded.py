"""An open-vocab folder from end to end, on small encoders; and the grounded modules by hand."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import vqa_prep
from tests.models.tiny import tiny_settings
from tests.regions.tiny import picture
from tests.regions.tiny_encoders import save_encoder
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.query import parse_query, to_layout
from vqa_prep.grounding import files as grounding
from vqa_prep.models.ask import ask
from vqa_prep.models.grounded import PRESENT, Mix
from vqa_prep.models.inputs import Batch, DataShape
from vqa_prep.models.nmn import Nmn
from vqa_prep.models.predicting import predict
from vqa_prep.models.training import train
from vqa_prep.regions.backends.text_encoder import TextEncoder

ROWS = [
    ("0.png", "What color is the cat?", "red", "train"),
    ("1.png", "What color is the horse?", "blue", "train"),
    ("2.png", "What is sleeping?", "dogs", "train"),
    ("3.png", "How many people are there?", "2", "train"),
    ("4.png", "What color is the zebra?", "red", "val"),
]


def prepare(home, output, rows=ROWS, **changes):
    with (output.parent / "qa.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([("image", "question", "answer", "split"), *rows])
    settings = {
        "detector": "open-vocab",
        "weights": home / "siglip",
        "box_weights": home / "owlvit",
    }
    settings = {f"regions.{key}": str(value) for key, value in (settings | changes).items()}
    settings["tokens.glove"] = "none"
    return vqa_prep.prepare(output.parent / "qa.csv", output, images=home / "i", settings=settings)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("grounded")
    (home / "i").mkdir()
    for n in range(5):
        Image.fromarray(picture(60, 40, n)).save(home / f"i/{n}.png")
    for kind in ("siglip", "owlvit"):
        save_encoder(kind, home / kind)
    prepare(home, home / "out")
    return home


def test_names_are_the_folders_nouns_and_reach_the_reader_report_and_exports(home, tmp_path, cli):
    val = vqa_prep.load(home / "out", "val")
    names, item = val.object_names, val[0]
    assert set(names) - {"people", "person"} == {"cat", "dog", "horse", "zebra"}
    assert val.text_vectors.keys() >= {"red", "dogs", "2", "color", "sleep", "zebra"}
    logits = item["features"][:, 17:] @ np.stack([val.text_vectors[n][17:] for n in names]).T
    np.testing.assert_array_equal(item["object_ids"], logits.argmax(1))
    np.testing.assert_allclose(item["object_scores"], 1 / (1 + np.exp(-logits.max(1))), rtol=1e-4)

    best = item["object_scores"].argmax()
    name = names[item["object_ids"][best]]
    cli("verify", home / "out")
    cli("report", home / "out", "-o", tmp_path / "report.html")
    assert f"{name} {item['object_scores'][best]:.2f}" in (tmp_path / "report.html").read_text()
    cli("export", "oscar", home / "out", "--any-width", "-o", tmp_path / "oscar")
    tags = " ".join(names[n] for n in item["object_ids"])
    assert any(tags in path.read_text() for path in (tmp_path / "oscar").glob("*.json"))


def test_new_questions_or_names_cost_no_extraction_and_only_new_words(home, tmp_path, monkeypatch):
    out, encoded, encode = tmp_path / "out", [], TextEncoder.__call__
    prepare(home, out)
    regions = {path: path.read_bytes() for path in (out / "regions").iterdir()}
    monkeypatch.setattr(TextEncoder, "__call__", lambda s, t: encoded.extend(t) or encode(s, t))
    assert not prepare(home, out).changed

    rows = [*ROWS, ("4.png", "What color is the giraffe?", "blue", "val")]
    assert "regions" not in prepare(home, out, rows).computed
    assert "giraffe" in vqa_prep.load(out, "val").object_names
    (tmp_path / "words.txt").write_text("cat\nobject\n")
    shutil.rmtree(out / ".work")
    assert "regions" not in prepare(home, out, rows, names=tmp_path / "words.txt").computed
    assert vqa_prep.load(out, "val").object_names == ["cat", "object"]
    assert encoded == ["giraffe", "object"]

    (names,) = (out / "names").iterdir()
    content = names.read_bytes()
    names.write_bytes(b"damaged")
    prepare(home, out, rows)
    assert names.read_bytes() == content
    assert regions == {path: path.read_bytes() for path in (out / "regions").iterdir()}

    prepare(home, out, rows, names="")
    assert "giraffe" in vqa_prep.load(out, "val").object_names
    (tmp_path / "words.txt").write_text("cat, dog")
    with pytest.raises(VqaPrepError, match="line 1"):
        prepare(home, tmp_path / "other", names=tmp_path / "words.txt")
    assert not (tmp_path / "other").exists()


def test_a_loaded_split_never_mixes_the_names_of_two_runs(home, tmp_path):
    prepare(home, tmp_path / "out")
    reading, waiting = (vqa_prep.load(tmp_path / "out", "val") for _ in range(2))
    before = [reading.object_names[n] for n in reading[0]["object_ids"]]
    (tmp_path / "words.txt").write_text("person\n")
    prepare(home, tmp_path / "out", names=tmp_path / "words.txt")
    assert [reading.object_names[n] for n in reading[0]["object_ids"]] == before
    for look in (lambda: waiting[0], lambda: waiting.object_names):
        with pytest.raises(VqaPrepError, match="its folder has changed"):
            look()


def test_a_stored_vector_of_a_name_with_capitals_is_made_again(home, tmp_path, monkeypatch):
    (tmp_path / "words.txt").write_text("Cat\ndog\n")
    with monkeypatch.context() as earlier:
        earlier.setattr(grounding, "VERSION", 1)
        prepare(home, tmp_path / "out", names=tmp_path / "words.txt")
    encoded, encode = [], TextEncoder.__call__
    monkeypatch.setattr(TextEncoder, "__call__", lambda s, t: encoded.extend(t) or encode(s, t))
    assert "regions" not in prepare(home, tmp_path / "out").computed
    vectors = vqa_prep.load(tmp_path / "out", "val").text_vectors
    assert encoded == ["Cat"]
    np.testing.assert_allclose(vectors["Cat"], vectors["cat"], atol=1e-5)


def test_without_questions_only_a_word_list_gives_names(home, tmp_path, cli):
    (tmp_path / "words.txt").write_text("cat\n")
    command = ["regions", home / "i", "-o", tmp_path / "out", "--detector", "open-vocab"]
    command += ["--weights", home / "owlvit"]
    assert "named from" not in cli(*command)
    assert "named from 1 word)" in cli(*command, "--names", tmp_path / "words.txt")
    with pytest.raises(UsageError, match="names needs a folder"):
        list(vqa_prep.extract([], detector="open-vocab", names=tmp_path / "words.txt"))


def test_a_folder_that_borrows_regions_names_them_by_its_own_words(home, tmp_path):
    (tmp_path / "words.txt").write_text("person\n")
    prepare(home, tmp_path / "out", names=tmp_path / "words.txt", **{"from": home / "out"})
    assert vqa_prep.load(tmp_path / "out", "val").object_names == ["person"]


@pytest.mark.parametrize("model", ["nmn", "hiecoatt", "dfaf"])
def test_grounded_is_the_default_and_ask_agrees_with_predict(model, home, tmp_path):
    train(model, home / "out", tmp_path / "run", {"epochs": 2})
    assert json.loads((tmp_path / "run/run.json").read_text())["preset"] == "grounded"
    (record,) = predict(tmp_path / "run", home / "out", "val")
    reply = ask(tmp_path / "run", str(home / "i/4.png"), ROWS[4][1], picture=tmp_path / "p.png")
    assert reply.answers[0][0] == record["answer"]
    if model == "nmn":  # it has seen neither a giraffe, nor a yes or a no
        reply = ask(tmp_path / "run", str(home / "i/4.png"), None, query="COUNT(giraffe) > 1")
        assert {answer for answer, _ in reply.answers} == {"yes", "no"}


def test_grounded_is_refused_on_other_features(folder, tmp_path):
    with pytest.raises(UsageError, match=r"regions\.detector=open-vocab"):
        train("dfaf", folder, tmp_path / "run", preset="grounded")


@pytest.mark.parametrize("model", ["siglip", "owlvit"])
def test_either_encoder_alone_trains(model, home, tmp_path):
    prepare(home, tmp_path / "out", weights=home / model, box_weights="")
    first, *_, last = train("nmn", tmp_path / "out", tmp_path / "run").epochs
    assert last["loss"] < first["loss"]


# Two giraffes, one of them boxed twice, and a red car. Each word is an axis, and the last is 1.
WORDS = ("giraffe", "car", "zebra", "red", "blue", "color")
VECTORS = dict(zip(WORDS, torch.eye(7)[:6] + torch.eye(7)[6], strict=True))
SCENE = [
    ([0, 0, 1, 1], {}),
    ([0, 0, 0.3, 0.9], {"giraffe": 9}),
    ([0, 0, 0.3, 0.4], {"giraffe": 8.5}),
    ([0.4, 0, 0.6, 0.9], {"giraffe": 8}),
    ([0.7, 0.5, 1, 1], {"car": 9, "red": 6}),
    ([0.7, 0, 1, 0.4], {"blue": 6}),
]


def scene_batch(query):
    return Batch(
        torch.ones(1, 1, dtype=torch.int64),
        torch.tensor([[[logits.get(w, 0.0) for w in WORDS] + [-9] for _, logits in SCENE]]),
        torch.tensor([[box for box, _ in SCENE]]),
        torch.ones(1, len(SCENE), dtype=torch.bool),
        (str(to_layout(parse_query(query))),),
        VECTORS,
    )


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("count(giraffe)", "2"),
        ("count(car)", "1"),
        ("count(zebra)", "0"),
        ("count(or(car, giraffe))", "3"),
        ("COUNT(giraffe) > 1", "yes"),
        ("COUNT(car) > 1", "no"),
        ("COUNT(zebra) > 1", "no"),
        ("IS(car) AND NOT(IS(zebra))", "yes"),
        ("is(zebra)", "no"),
        ("is(red, car)", "yes"),
        ("is(blue, car)", "no"),
        ("color(car)", "red"),
    ],
)
def test_the_untrained_modules_of_revision_2_answer(query, answer):
    answers = ("blue", "red", "zebra")
    settings = tiny_settings("nmn", grounded=True, use="modules")
    model = Nmn(settings, DataShape(3, answers, 7, box_part=7, revision=2)).eval()
    vectors = torch.stack([VECTORS[each] for each in answers])
    blank = torch.zeros(1, 1, 7), torch.ones(1, 1, dtype=torch.bool)
    model.network.types["classify"].match.space.fit(vectors, *blank)
    logits, _ = model.run_layouts(scene_batch(query))
    assert model.network.answers[logits.argmax()] == answer


def test_yes_gains_where_siglip_sees_every_word():
    mix = Mix(4, DataShape(3, ("no", "yes", "red"), 7, image_part=7))
    nothing, h = torch.zeros(1, 3), torch.zeros(1, 4)
    seen, unseen, counted = (
        mix(scene_batch(query), nothing, h, nothing)[0].tolist()
        for query in ("is(red, car)", "is(car, zebra)", "count(car)")
    )
    # Red's best logit is 6 - 9, and the zebra's is -9.
    assert seen == pytest.approx([0, 0.1 * (-3 - PRESENT), 0])
    assert unseen == pytest.approx([0, 0.1 * (-9 - PRESENT), 0])
    assert counted == [0, 0, 0]
