"""What earlier releases wrote still opens. The zips in stored/ are never rewritten.

format-1.zip has the input of `make_data`, its prepared folder without .work/, a tiny trained run of
each model, and what each run then answered.

format-1-work.zip has a finished and a half-finished folder, both with .work/, for each of three
detectors, and their input. Commit 30b937c made them with the command in `prepare_again`, and with
`--task 0/2` for the half-finished ones.

format-1-encoders.zip was made by commit 67342f3, with the commands in `LATER_JOBS`. It has finished
and half-finished `open-vocab` and `butd` folders, a folder of embedded pictures, their input, a
grounded run, and what the folders and the run then gave.
"""

import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import vqa_prep
from tests.support import LIGHT, image_names, number_of, rows, write_csv, written
from vqa_prep.models.ask import ask
from vqa_prep.regions.backends.butd.seeded import hub_state
from vqa_prep.store.region_files import read_index


def unpack(name, folder):
    with zipfile.ZipFile(Path(__file__).with_name("stored") / name) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture
def stored(tmp_path):
    return unpack("format-1.zip", tmp_path)


def test_a_folder_opens_whole(cli, stored):
    cli("verify", stored / "out")
    examples = vqa_prep.load(stored / "out", "train")
    assert [number_of(item["features"]) for item in examples] == [n // 2 for n in range(12)]
    first = examples[0]
    assert [examples.words[i] for i in first["token_ids"][:5]] == first["tokens"]
    assert first["tokens"] == ["what", "color", "is", "the", "truck"]
    assert examples.embeddings[first["token_ids"][4]].tolist() == [0.5, -1]
    assert [examples.answers[label] for label in first["labels"]] == ["shade 0"]
    assert first["layout"] == "classify[color](attend[truck])"


def test_a_folder_goes_on_without_extracting_again(cli, stored):
    before = written(stored / "out", "regions/*")
    cli("prepare", stored / "qa.csv", "--images", stored / "photos", "-o", stored / "out", *LIGHT)
    assert written(stored / "out", "regions/*") == before


@pytest.mark.parametrize("model", ["nmn", "hiecoatt", "dfaf"])
def test_a_run_answers_as_it_did(cli, stored, model):
    predictions = stored / "now.json"
    cli("predict", stored / model, stored / "out", "--split", "train", "-o", predictions)
    then = json.loads((stored / f"{model}.json").read_text())
    assert len({record["answer"] for record in then}) > 1
    assert json.loads(predictions.read_text()) == then


def prepare_moved(cli, stored, table):
    moved = ["--images", stored / "photos", f"--set=tokens.glove={stored / 'vectors.txt'}"]
    cli("prepare", stored / table, *moved, "-o", stored / "out")


def test_an_older_run_still_answers_and_says_what_has_changed(cli, stored):
    said = cli("ask", stored / "nmn", stored / "photos/0.png", "What color is the truck?")
    assert "layout rules have changed" in said and "image decoding has changed" in said
    assert json.loads((stored / "nmn.json").read_text())[0]["answer"] in said


@pytest.mark.parametrize("model", ["nmn", "hiecoatt", "dfaf"])
def test_a_run_fits_its_folder_after_that_is_prepared_again(cli, stored, model):
    prepare_moved(cli, stored, "qa.csv")
    test_a_run_answers_as_it_did(cli, stored, model)


def test_predicting_test_dev_names_the_split_that_the_server_wants(cli, stored):
    write_csv(stored / "test-dev.csv", [("0.png", "What color is the cat?", "yes")])
    prepare_moved(cli, stored, "qa.csv")
    prepare_moved(cli, stored, "test-dev.csv")
    job = ["predict", stored / "nmn", stored / "out", "-o", stored / "now.json", "--split"]
    assert "use --split test." in cli(*job, "test_dev")
    assert "server" not in cli(*job, "train")


class StablePickler(pickle.Pickler):
    """A folder records its weights' hash, so the bytes must not depend on numpy's version."""

    def reducer_override(self, value):
        if isinstance(value, np.ndarray):
            return np.ndarray, (value.shape, value.dtype.str, value.tobytes())
        return NotImplemented


@pytest.fixture(scope="module")
def stable_weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "seeded.pkl"
    with path.open("wb") as stream:
        pickler = StablePickler(stream, protocol=3)
        pickler.fast = True  # no references between objects
        pickler.dump(dict(sorted(hub_state().items())))
    yield path
    path.unlink()


@pytest.fixture
def prepare_again(cli, tmp_path, monkeypatch, stable_weights):
    monkeypatch.chdir(unpack("format-1-work.zip", tmp_path))
    settings = {
        "butd": [f"weights={stable_weights}", "size=96", "proposals=3"],
        "grid": ["detector=grid", "weights=timm-model", "size=64"],
        "pixels": ["detector=pixels"],
    }

    def run(detector, out):
        job = ["prepare", "qa.csv", "--images=photos", "--shard-size=2", "--set=tokens.glove=none"]
        said = cli(*job, "-o", out, *(f"--set=regions.{each}" for each in settings[detector]))
        cli("verify", out)
        assert image_names(out) == [f"{number}.png" for number in range(4)]
        return said

    return run


@pytest.mark.parametrize("detector", ["butd", "grid", "pixels"])
def test_a_finished_folder_with_its_work_area_extracts_nothing(prepare_again, tmp_path, detector):
    out = tmp_path / f"{detector}-finished"
    before = written(out, "regions/*")
    assert "regions" not in prepare_again(detector, out).partition("Computed:")[2]
    assert written(out, "regions/*") == before


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize("detector", ["butd", "grid", "pixels"])
def test_a_half_finished_folder_repeats_no_region_shard(prepare_again, tmp_path, detector):
    out = tmp_path / f"{detector}-half"
    (done,) = written(out, "regions/*").items()
    assert "regions 2 images" in prepare_again(detector, out).partition("Computed:")[2]
    assert done in written(out, "regions/*").items()


_PHOTOS = "qa.csv --images=photos --set=tokens.glove=none"
LATER_JOBS = {
    "open-vocab": f"{_PHOTOS} --set=regions.detector=open-vocab --set=regions.weights=siglip "
    "--set=regions.box_weights=owlvit",
    "butd": f"{_PHOTOS} --set=regions.weights=seeded.pkl --set=regions.size=96 "
    "--set=regions.proposals=3",
    "embedded": f"hub {' '.join(LIGHT)}",
}


@pytest.fixture
def later(cli, tmp_path, monkeypatch, stable_weights):
    """Unpack format-1-encoders.zip. Return a function that prepares one of its folders again."""
    monkeypatch.chdir(unpack("format-1-encoders.zip", tmp_path))
    Path("seeded.pkl").symlink_to(stable_weights)

    def computed(out):
        job = LATER_JOBS[out.removesuffix("-half")].split()
        said = cli("prepare", *job, "--shard-size=2", "-o", out)
        cli("verify", out)
        return said.partition("Computed:")[2]

    return computed


@pytest.mark.parametrize("out", ["open-vocab", "butd"])
def test_a_later_folder_gives_the_regions_that_it_gave(later, out):
    then = json.loads(Path("first-val-rows.json").read_text())[out]
    now = vqa_prep.load(out, "val")[0]
    assert now["features"][:, :4].tolist() == then["features"]
    assert now["object_ids"].tolist() == then["object_ids"]
    np.testing.assert_allclose(now["boxes"], then["boxes"], atol=1e-4)


def test_a_folder_of_embedded_pictures_opens_whole(later):
    for split, numbers in {"train": [0, 1, 2, 3], "val": [7, 8]}.items():
        found = [
            (r["question"], number_of(r["features"])) for r in vqa_prep.load("embedded", split)
        ]
        assert found == [(f"Is it {number}?", number) for number in numbers]


@pytest.mark.parametrize("out", LATER_JOBS)
def test_a_later_folder_extracts_nothing(later, out):
    before = written(Path(out), "regions/*"), rows(Path(out), "val")
    assert "regions" not in later(out)
    assert written(Path(out), "regions/*") == before[0]
    for now, then in zip(rows(Path(out), "val"), before[1], strict=True):
        assert now.items() >= then.items()


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize("out", ["open-vocab", "butd"])
def test_a_later_half_finished_folder_ends_like_the_finished_one(later, out):
    half = Path(f"{out}-half")
    done = written(half, "regions/*")
    assert "regions 2 images" in later(half.name)
    assert written(half, "regions/*").items() > done.items()
    for now, then in zip(vqa_prep.load(half, "train"), vqa_prep.load(out, "train"), strict=True):
        np.testing.assert_allclose(now["features"], then["features"], rtol=2e-3, atol=2e-3)
        assert now["object_ids"].tolist() == then["object_ids"].tolist()


def test_a_grounded_run_answers_as_it_did(later, cli):
    then = json.loads(Path("grounded.json").read_text())
    for name in ("as-stored.json", "prepared-again.json"):
        cli("predict", "grounded", "open-vocab", "--split=train", "-o", name)
        assert json.loads(Path(name).read_text()) == then
        later("open-vocab")
    moved = {"regions.weights": "siglip", "regions.box_weights": "owlvit"}
    asked = json.loads(Path("asked.json").read_text())
    for kind, question, query in [
        ("question", "What color is the cat?", None),
        ("query", None, "COUNT(giraffe) > 1"),
    ]:
        reply = ask(Path("grounded"), "photos/4.png", question, query=query, moved=moved)
        assert dict(reply.answers) == pytest.approx(dict(asked[kind]), abs=1e-3)


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_butd_folders_gain_label_names_with_no_extraction(later, cli):
    before = written(Path("butd"))
    val = vqa_prep.load("butd", "val")
    names = val.object_names
    assert (len(names), names[0], names[16], names[53]) == (1600, "yolk", "stop sign", "cat")
    assert len(val.attribute_names) == 400
    best = val[0]["object_scores"].argmax()
    cli("report", "butd", "-o", "report.html")
    label = f"{names[val[0]['object_ids'][best]]} {val[0]['object_scores'][best]:.2f}"
    assert label in Path("report.html").read_text()
    assert written(Path("butd")) == before

    later("butd-half")  # only its new file holds the names
    held = [read_index(path).object_names for path in sorted(Path("butd-half/regions").iterdir())]
    assert (held.count(None), held.count(names)) == (2, 1)
    assert vqa_prep.load("butd-half", "val").object_names == names


def test_stored_text_vectors_are_kept(later, monkeypatch):
    before = Path("open-vocab/vocab/text_vectors.npy").read_bytes()
    monkeypatch.delattr("vqa_prep.regions.backends.text_encoder.TextEncoder")
    later("open-vocab")
    assert Path("open-vocab/vocab/text_vectors.npy").read_bytes() == before


@pytest.mark.parametrize("out", LATER_JOBS)
def test_a_later_folder_gains_the_table_of_pictures(later, out):
    assert "images" in later(out)
    for row in rows(Path(out), "val"):
        assert row["picture"][0] == row["image_name"]


def test_a_folder_whose_pictures_are_gone_still_excludes_equal_files(later, cli):
    write_csv("test.csv", [("1.png", "Why?", "so")])
    cli("prepare", "qa.csv", "--images=photos", "-o", "butd", "--stages=answers")
    cli("prepare", "test.csv", "--images=photos", "-o", "butd", "--stages=answers")
    shutil.rmtree("photos")
    before = [row["image_name"] for row in rows(Path("butd"))]
    said = cli("prepare", "butd", "-o", "butd", "--stages=images", "--exclude=test")
    assert "only equal files" in said and "1.png" in before
    after = [row["image_name"] for row in rows(Path("butd"))]
    assert after == [name for name in before if name != "1.png"]
    cli("verify", "butd")
