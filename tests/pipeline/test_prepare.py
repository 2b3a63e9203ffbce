"""Test `prepare` from end to end, reading its output with pyarrow and h5py alone."""

import gzip
import hashlib
import json
import shutil
import subprocess
import sys
import zipfile
from dataclasses import make_dataclass

import numpy as np
import pytest

from tests.support import (
    LIGHT,
    PIXELS,
    content,
    draw,
    environment,
    image_names,
    manifest,
    number_of,
    rows,
    write_csv,
    write_vqa,
    written,
)
from vqa_prep.engine.stage import ChunkStage
from vqa_prep.jobs.stages import STAGES


@pytest.fixture
def vqa(tmp_path, out):
    root = tmp_path / "data"
    write_vqa(root, "train", [9, 4, 6, 7])
    write_vqa(root, "val", [12])
    write_vqa(root, "test", [20, 21], answered=False)
    return ["prepare", "vqa2", "--data", root, "-o", out, *LIGHT, "--set=answers.min_count=1"]


def test_vqa_files_become_a_folder(cli, vqa, out, tmp_path):
    (tmp_path / "vectors.txt").write_text("zebra 9 9\ntruck 0.5 -1\nwhat 2 3e-1\n")
    cli(*vqa, "--set", f"tokens.glove={tmp_path / 'vectors.txt'}")

    train = rows(out)
    assert [row["question_id"] for row in train] == [9000, 4000, 6000, 7000]
    assert [number_of(row["features"]) for row in train] == [9, 4, 6, 7]
    assert train[0]["boxes"] == [[0, 0, 4, 3], [4, 0, 8, 3], [0, 3, 4, 6], [4, 3, 8, 6]]
    words = (out / "vocab/words.txt").read_text().splitlines()
    ids = train[0]["token_ids"]
    assert [words[i] for i in ids[:6]] == ["what", "color", "is", "the", "train", "truck"]
    assert ids[6:] == [0] * 8
    assert np.load(out / "vocab/embeddings.npy")[words.index("truck")].tolist() == [0.5, -1]
    answers = json.loads((out / "vocab/answers.json").read_text())
    targets = dict(zip((answers[i] for i in train[0]["labels"]), train[0]["scores"], strict=True))
    assert targets == pytest.approx({"red": 1, "blue": 0.9, "2": 0.6})

    test = rows(out, "test")
    assert [(number_of(row["features"]), row["labels"]) for row in test] == [(20, None), (21, None)]
    assert test[0]["token_ids"][4] == 1  # "test" is in neither split that builds the vocabulary
    assert manifest(out)["stages"]["answers"]["vocabulary_splits"] == ["train", "val"]
    for entry in manifest(out)["files"]:
        assert hashlib.sha256((out / entry["path"]).read_bytes()).hexdigest() == entry["sha256"]


def test_official_zips_give_the_same_folder(cli, vqa, out, tmp_path):
    cli(*vqa, "--splits", "train")
    packed, root = tmp_path / "packed", tmp_path / "data"
    packed.mkdir()
    shutil.make_archive(packed / "train2014", "zip", root, "train2014")
    name = "v2_OpenEnded_mscoco_train2014_questions.json"
    with zipfile.ZipFile(packed / "v2_Questions_Train_mscoco.zip", "w") as archive:
        archive.write(root / name, name)
    name = "v2_mscoco_train2014_annotations.json"
    (packed / f"{name}.gz").write_bytes(gzip.compress((root / name).read_bytes()))
    cli(*vqa, "--splits", "train", "--data", packed, "-o", tmp_path / "again")

    def unnamed(folder):  # in the zip, names begin with a folder
        return [
            row | {"image_name": row["image_name"][-16:], "picture": row["picture"][1]}
            for row in rows(folder)
        ]

    assert unnamed(tmp_path / "again") == unnamed(out)
    assert "regions 4 images" not in cli(*vqa, "--splits", "train", "--data", packed)


def test_adding_splits_changes_no_id(cli, vqa, out):
    cli(*vqa, "--splits", "train")
    before, words = rows(out), (out / "vocab/words.txt").read_text()
    assert "regions 3 images" in cli(*vqa, "--splits", "val,test")
    assert list(manifest(out)["splits"]) == ["train", "val", "test"]
    assert rows(out) == before
    assert (out / "vocab/words.txt").read_text() == words + "val\n"


def test_datasets_opens_the_folder(cli, vqa, out, tmp_path):
    datasets = pytest.importorskip("datasets")
    cli(*vqa, "--shard-size", "3")
    loaded = datasets.load_dataset(str(out), cache_dir=str(tmp_path / "cache"))
    assert loaded.num_rows == {"train": 4, "val": 1, "test": 2}
    assert list(loaded["train"]["question_id"]) == [9000, 4000, 6000, 7000]


def test_images_with_one_name_stay_apart_and_a_shared_one_is_extracted_once(cli, tmp_path, out):
    for split, number in (("a", 1), ("b", 2)):
        draw(tmp_path / split / "0.png", number)
    write_csv(tmp_path / "qa.csv", [("0.png", "Is it red?", "yes")])
    (tmp_path / "job.toml").write_text(
        "".join(
            f'[splits.{split}]\nquestions = "qa.csv"\nimages = "{images}"\n'
            for split, images in (("train", "a"), ("val", "b"), ("test-dev", "b/../a"))
        )
    )
    cli("prepare", tmp_path / "job.toml", "-o", out, *LIGHT)
    found = [number_of(rows(out, split)[0]["features"]) for split in ("train", "val", "test_dev")]
    assert found == [1, 2, 1]
    assert image_names(out) == ["0.png", "0.png"]


def test_stage_commands_add_up_to_prepare(cli, job, out, tmp_path):
    cli(*job)
    staged, questions = tmp_path / "staged", tmp_path / "qa.csv"
    cli("tokens", questions, "-o", staged, "--glove", "none")
    assert list(rows(staged)[0]) == ["question_id", "image_id", "question", "tokens", "token_ids"]
    cli("layouts", questions, "-o", staged)
    cli("answers", questions, "-o", staged)
    assert "regions 6 images" in cli("regions", tmp_path / "photos", "-o", staged, *PIXELS)
    assert "regions 6" not in cli(*job, "-o", staged).partition("Computed")[2]
    assert content(staged) == content(out)


def test_regions_of_another_folder_replace_extraction(cli, vqa, out, tmp_path):
    features = tmp_path / "features"
    cli("regions", tmp_path / "data/train2014", "-o", features, *PIXELS)
    shutil.rmtree(tmp_path / "data/train2014")
    borrowing = [*vqa, "--splits=train", f"--set=regions.from={features}"]
    cli(*borrowing)
    assert "nothing to do" in cli(*borrowing)
    assert "are not in" in cli(*borrowing, "--splits=val", "-o", tmp_path / "other", status=1)
    shutil.rmtree(features)
    assert [number_of(row["features"]) for row in rows(out)] == [9, 4, 6, 7]
    cli("verify", out)


def test_rerun_status_and_help_import_neither_torch_nor_beam(cli, job, out):
    cli(*job)
    before = written(out, "**/*")
    for arguments in (job, ["status", out], ["--help"]):
        command = [sys.executable, "-X", "importtime", "-m", "vqa_prep", *map(str, arguments)]
        done = subprocess.run(
            command, capture_output=True, text=True, env=environment(), check=True
        )
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "typer" in imported
        assert not imported & {"torch", "apache_beam", "spacy"}
    assert written(out, "**/*") == before


def test_dry_run_counts_and_writes_nothing(cli, job, out, tmp_path):
    (tmp_path / "photos/0.png").unlink()
    lines = cli(*job, "--dry-run").splitlines()
    assert lines[1].split() == ["train", "12", "5", "1"]
    assert not out.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--set=regions.detecter=grid", "Did you mean regions.detector?"),
        ("--set=token.length=3", "Did you mean tokens?"),
        ("--set=tokens.length=many", "tokens.length is 'many', but must be a whole number"),
        ("--set=tokens.glove=nowhere.txt", "nowhere.txt does not exist"),
        ("--set=length", "write it as KEY=VALUE"),
        ("--splits=trian", "There is no split trian"),
        ("--stages=token", "token is not a stage"),
        ("--task=2/2", "I from 0 to N-1"),
        ("second.json", "Unexpected argument second.json"),
    ],
)
def test_wrong_usage_stops_before_any_work(cli, vqa, out, change, message):
    assert message in cli(*vqa, change, status=2)
    assert not out.exists()


def test_a_missing_file_or_misspelt_key_is_named(cli, vqa, out, tmp_path):
    (tmp_path / "data/v2_mscoco_val2014_annotations.json").unlink()
    assert "v2_mscoco_val2014_annotations.json does not exist" in cli(*vqa, status=1)
    (tmp_path / "job.toml").write_text('[splits.train]\nquestion = "qa.csv"\n')
    said = cli("prepare", tmp_path / "job.toml", "-o", out, status=2)
    assert "job.toml: splits.train.question is not a setting" in said
    assert not out.exists()


def test_a_slice_of_real_vqa(cli, shared, out, tmp_path):
    """Real photographs through the real grid network, against values worked out here."""
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    from PIL import Image

    sample, root = shared / "vqa2_sample", tmp_path / "data"
    root.mkdir()
    (root / "train2014").symlink_to(sample / "train2014")
    name = "v2_OpenEnded_mscoco_train2014_questions.json"
    questions = json.loads((sample / name).read_text())["questions"][:8]
    (root / name).write_text(json.dumps({"questions": questions}))
    name, chosen = "v2_mscoco_train2014_annotations.json", {q["question_id"] for q in questions}
    annotations = json.loads((sample / name).read_text())["annotations"]
    annotations = {a["question_id"]: a for a in annotations if a["question_id"] in chosen}
    (root / name).write_text(json.dumps({"annotations": list(annotations.values())}))
    glove = shared / "glove/glove.6B.50d.subset.txt.gz"
    cli(
        *("prepare", "vqa2", "--data", root, "--splits=train", "-o", out),
        *("--set=regions.detector=grid", "--set=regions.size=224"),
        *(f"--set=tokens.glove={glove}", "--set=answers.min_count=1"),
    )

    network = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    expected = {}
    for image_id in {question["image_id"] for question in questions}:
        photo = Image.open(sample / f"train2014/COCO_train2014_{image_id:012d}.jpg").convert("RGB")
        pixels = np.asarray(photo.resize((224, 224), Image.Resampling.BICUBIC)) / 255
        batch = torch.tensor((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float()
        with torch.no_grad():
            cells = network.forward_features(batch.permute(2, 0, 1)[None])[0].flatten(1).T.numpy()
        expected[image_id] = cells
    answers = json.loads((out / "vocab/answers.json").read_text())
    checked = 0
    for question, row in zip(questions, rows(out), strict=True):
        assert (row["question_id"], row["question"]) == (
            question["question_id"],
            question["question"],
        )
        cells = expected[question["image_id"]]
        assert np.linalg.norm(row["features"] - cells) < 0.02 * np.linalg.norm(cells)
        votes = [answer["answer"] for answer in annotations[row["question_id"]]["answers"]]
        if all(vote in ("yes", "no") or vote.isdigit() for vote in votes):  # nothing to normalise
            scores = {
                a: [0, 0.3, 0.6, 0.9, 1][min(votes.count(a), 4)] for a in answers if a in votes
            }
            found = {answers[i]: s for i, s in zip(row["labels"], row["scores"], strict=True)}
            assert found == pytest.approx(scores)
            checked += 1
    assert checked

    words = (out / "vocab/words.txt").read_text().splitlines()
    with gzip.open(glove, "rt", encoding="utf-8") as lines:
        vectors = {word: rest for word, _, rest in (line.partition(" ") for line in lines)}
    matrix = np.load(out / "vocab/embeddings.npy")
    known = [word for word in words if word in vectors]
    assert len(known) > 15
    for word in known:
        assert np.array_equal(matrix[words.index(word)], np.array(vectors[word].split(), "float32"))


def test_a_stage_that_lacks_compute_is_refused_before_any_work(cli, job, out, monkeypatch):
    class Forgetful(ChunkStage):
        name, settings_type, columns = "lengths", make_dataclass("Settings", []), {}

    monkeypatch.setitem(STAGES, "lengths", Forgetful)
    assert "Forgetful must define compute" in cli(*job, "--stages=lengths", status=1)
    assert not out.exists()


@pytest.mark.parametrize(
    ("word", "encoding"), [("café", "cp1252"), ("кот", "cp1251"), ("红色", "gbk")]
)
def test_vectors_in_another_encoding_are_refused_only_if_it_matters(cli, tmp_path, word, encoding):
    (vectors := tmp_path / "v.vec").write_bytes(f"is 1 2\n{word} 3 4\n".encode(encoding))
    (questions := tmp_path / "q.txt").write_text(f"Is it {word}?")
    said = cli("tokens", questions, "-o", tmp_path / "a", "--glove", vectors, status=1)
    assert "line 2: not UTF-8" in said and word in said
    questions.write_text("Is it red?")
    cli("tokens", questions, "-o", tmp_path / "b", "--glove", vectors)


def test_a_stray_word_that_is_not_utf8_is_named_if_a_vector_is_missing(cli, tmp_path, out):
    (vectors := tmp_path / "v.vec").write_bytes("thé 1 2\nnaïve 3 4\n".encode() + b"caf\xe9 5 6\n")
    (questions := tmp_path / "q.txt").write_text("Is it thé or café?")
    assert "line 3: not UTF-8" in cli("tokens", questions, "-o", out, "--glove", vectors)
    words = (out / "vocab/words.txt").read_text().split()
    assert np.load(out / "vocab/embeddings.npy")[words.index("thé")].tolist() == [1, 2]
