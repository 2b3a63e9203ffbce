import json
import shutil

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import vqa_prep
from vqa_prep.cli.main import build_app
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.layouts.lay_out import identify
from vqa_prep.layouts.settings import LayoutSettings
from vqa_prep.models.ask import ask
from vqa_prep.models.data import MakeBatch
from vqa_prep.models.pictures import highlight
from vqa_prep.models.run import load_model, read_run

QUESTION = "is a square left of a red shape"  # row 3 of val


@pytest.fixture
def image(shapes_data, tmp_path):
    path = tmp_path / "scene.png"
    Image.fromarray(np.load(shapes_data / "val.input.npy")[3, :, :, ::-1]).save(path)
    return str(path)


@pytest.mark.parametrize("name", ["nmn", "hiecoatt", "dfaf"])
def test_a_new_image_is_prepared_as_the_stored_ones_were(name, runs, folder, image, tmp_path):
    run, item = read_run(runs / name), vqa_prep.load(folder, "val")[3]
    chances = load_model(runs / name, run)(MakeBatch(run.shape)([item])[0]).softmax(1)[0]
    reply = ask(runs / name, image, QUESTION, picture=tmp_path / "why.png")
    expected = dict(zip(run.shape.answers, chances.tolist(), strict=True))
    assert dict(reply.answers) == pytest.approx(expected, abs=1e-6)
    assert reply.layout == (item["layout"] if name == "nmn" else None)
    assert Image.open(tmp_path / "why.png").width > 3 * 224


def test_queries_join_the_answers_of_their_parts(runs, image, tmp_path):
    def chance(query):
        reply = ask(runs / "nmn", image, None, query=query, picture=tmp_path / "why.jpg")
        return dict(reply.answers)["true"]

    red, circle = chance("is(red)"), chance("(is circle)")
    assert chance("IS(red) AND NOT(IS(circle))") == pytest.approx(red * (1 - circle), abs=1e-6)


def test_an_unknown_module_is_pointed_out(runs, image, caplog):
    ask(runs / "nmn", image, None, query="is(red, zebra)")
    assert caplog.text.endswith("unknown: attend[zebra]\n")


def test_the_picture_lights_the_attended_box():
    boxes = np.array([[0, 0, 0.5, 1], [0.5, 0, 1, 1]])
    panel = highlight(Image.new("RGB", (40, 20), "red"), boxes, np.array([0.0, 1.0]))
    assert panel.getpixel((30, 10)) == (255, 0, 0) and panel.getpixel((10, 10))[0] < 150


@pytest.mark.parametrize(
    ("name", "question", "options", "message"),
    [
        ("nmn", " ", {}, "Give a QUESTION"),
        ("dfaf", None, {"query": "is(red)"}, "needs an nmn run"),
        ("nmn", None, {"query": "is(red"}, "Column 7"),
        ("nmn", None, {"query": "count(red) == 3"}, "cannot compare a count"),
        ("nmn", QUESTION, {"moved": {"regions.size": "60"}}, "is not a setting"),
        ("nmn", QUESTION, {"checkpoint": "first"}, "best or last"),
    ],
)
def test_wrong_usage(name, question, options, message, runs, image):
    with pytest.raises(UsageError, match=message):
        ask(runs / name, image, question, **options)


def test_a_photograph_is_never_drawn_over_and_other_files_are_no_images(runs, image, tmp_path):
    with pytest.raises(UsageError, match="did not draw it"):
        ask(runs / "nmn", image, QUESTION, picture=tmp_path / "scene.png")
    with pytest.raises(VqaPrepError, match=r"run\.json: "):
        ask(runs / "nmn", str(runs / "nmn" / "run.json"), QUESTION)


@pytest.mark.parametrize(
    ("stage", "change", "message"),
    [
        ("regions", {"weights_sha256": "0"}, "not the one trained with.*--set regions.weights="),
        ("regions", {"imported": "anderson-tsv"}, "trained on imported features"),
        ("tokens", {"version": 0}, "another release"),
    ],
)
def test_a_stage_that_cannot_be_repeated_is_refused(stage, change, message, runs, image, tmp_path):
    run = shutil.copytree(runs / "dfaf", tmp_path / "run")
    content = json.loads((run / "run.json").read_text())
    content["stages"][stage]["identity"] |= change
    (run / "run.json").write_text(json.dumps(content))
    with pytest.raises(VqaPrepError, match=message):
        ask(run, image, QUESTION)


def test_a_question_past_the_parsers_limit_is_refused(runs, image, tmp_path):
    run = shutil.copytree(runs / "nmn", tmp_path / "run")
    content = json.loads((run / "run.json").read_text())
    content["stages"]["layouts"] = {"settings": {}, "identity": identify(LayoutSettings())}
    (run / "run.json").write_text(json.dumps(content))
    with pytest.raises(UsageError, match="cannot be laid out"):
        ask(run, image, "is it red " * 2000)


def test_the_three_commands(folder, image, tmp_path):
    app = build_app()

    def output(*words):
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == 0
        return result.stdout

    run, file = tmp_path / "run", tmp_path / "val.json"
    assert "to epoch 1:" in output("train", "nmn", folder, "-o", run, "--set", "epochs=1")
    assert "50 answers" in output("predict", run, folder, "--split", "val", "-o", file)
    answer = json.loads(file.read_text())[3]["answer"]
    assert output("ask", run, image, QUESTION).split()[0] == answer
    assert (
        json.loads(output("ask", run, image, QUESTION, "--json"))["answers"][0]["answer"] == answer
    )
