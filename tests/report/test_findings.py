"""The findings that name things: shared pictures, repeated questions and differing answers."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import vqa_prep
from tests.interop.builders import edit_manifest, make_folder, stored
from tests.report.test_page import text_of, titles
from tests.support import ROOT
from vqa_prep.report import limits
from vqa_prep.report.findings import inspect_folder
from vqa_prep.report.page import write_report
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import read_manifest

OUT = "it's out"  # a name that the shell needs quoted
PICTURES = ["qa.json", "--images", "photos", "-o", OUT, "--stages", "images,answers"]
REGIONS = [*PICTURES[:-1], "regions,answers", "--set", "regions.detector=pixels"]


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def draw(name, seed, size=(160, 120)):
    Path("photos").mkdir(exist_ok=True)
    cells = np.random.default_rng(seed).integers(0, 255, (6, 8, 3), np.uint8)
    picture = Image.fromarray(cells).resize((320, 240), Image.Resampling.BICUBIC)
    picture.resize(size, Image.Resampling.LANCZOS).save(f"photos/{name}")


def ask(path="qa.json", **splits):
    rows = [
        {"image": name, "question": f"What is in {split} {n}?", "answer": str(n), "split": split}
        for split, names in splits.items()
        for n, name in enumerate(names)
    ]
    Path(path).write_text(json.dumps(rows))


def leak():
    """Val has a smaller JPEG of a training picture, and test has an equal file."""
    for seed, name in enumerate(["a.png", "b.png", "c.png", "d.png", "e.png"]):
        draw(name, seed)
    draw("small a.jpg", 0, (120, 100))
    shutil.copy("photos/b.png", "photos/b again.png")
    ask(
        train=["a.png", "a.png", "b.png", "c.png"],
        val=["d.png", "small a.jpg"],
        test=["b again.png", "e.png"],
    )


def advised(said):
    """Return the arguments of the one command that a summary gives."""
    (command,) = re.findall(r"run: vqa-prep (.*)", said)
    return shlex.split(command)


def training_ids():
    return vqa_prep.load(OUT, "train", regions=False).column("image_id").to_pylist()


def found(folder):
    folder = Folder(folder)
    return inspect_folder(folder, read_manifest(folder)).findings


@pytest.mark.parametrize("job", [PICTURES, REGIONS], ids=["pictures", "regions"])
def test_the_printed_command_removes_the_copies_of_all_splits(cli, job, monkeypatch):
    leak()
    monkeypatch.setattr(limits, "SCANNED_ROWS", 3)  # the plots' sample holds none of val's copies
    said = cli("prepare", *job)
    (line,) = re.findall("Finding: Images.*", said)
    assert "train and val: 1 of 2 in val; between train and test: 1 of 2 in test" in line
    assert "small a.jpg in val is a.png in train, and b again.png in test is b.png in" in line
    assert f"vqa-prep copies {shlex.quote(str(Path(OUT).absolute()))}" in line
    monkeypatch.delattr("vqa_prep.regions.backends.pixels.load")
    assert "shared" not in cli(*advised(said)) + cli("report", OUT)
    assert training_ids() == ["c.png"]


def test_the_command_follows_a_moved_folder_and_a_file_of_the_splits_name(cli):
    leak()
    assert advised(cli("prepare", *PICTURES))[-4:] == ["--exclude", "val", "--exclude", "test"]
    Path("val").mkdir()
    Path(OUT).rename("moved")
    command = advised(cli("prepare", "moved", "-o", "moved"))
    assert command[1] == str(Path("moved").absolute()) and "split:val" in command
    assert "shared" not in cli(*command)


def test_pictures_are_matched_again_only_if_they_change(cli, monkeypatch):
    leak()
    cli("prepare", *PICTURES)
    with monkeypatch.context() as patch:
        patch.setattr("vqa_prep.images.matching.group_copies", None)
        assert "1 of 2 in val" in cli("prepare", *PICTURES, "--set", "answers.top=2")
        assert "1 of 2 in val" in cli("report", OUT)
    draw("d.png", 2, (200, 200))
    assert "2 of 2 in val" in cli("prepare", *PICTURES)


@pytest.mark.parametrize(
    ("splits", "harm"),
    [
        ({"train": ["c.png"], "val": ["a.png"], "test": ["small a.jpg"]}, "not independent"),
        ({"train": ["c.png"], "trainval": ["a.png"], "test": ["small a.jpg"]}, "too high"),
        ({"train": ["a.png"], "val": ["small a.jpg", "c.png"]}, "too high"),
    ],
)
def test_no_command_is_given_that_would_not_help(cli, splits, harm):
    leak()
    ask(**splits)
    said = cli("prepare", *PICTURES)
    assert "Images are shared" in said and harm in said and "--exclude" not in said


def test_a_split_without_pictures_is_compared_by_ids_in_a_folder_with_regions(cli):
    leak()
    ask(train=["a.png", "c.png"], val=["d.png", "e.png"])
    cli("prepare", *REGIONS)
    ask("more.json", train_more=["d.png", "d.png", "other.png"])
    said = cli("prepare", "more.json", "-o", OUT, "--stages", "answers")
    assert "Image ids are shared between train_more and val: 1 of 2 in val" in said
    assert "For example, d.png." in said
    assert "shared" not in cli(*advised(said))
    assert len(vqa_prep.load(OUT, "train_more", regions=False)) == 1


def test_ids_are_compared_in_a_folder_without_pictures(cli):
    ask(train=[1, 2, 3], val=[3, 4])
    said = cli("answers", "qa.json", "-o", OUT)
    assert "Image ids are shared between train and val: 1 of 2 in val" in said
    after = cli(*advised(said))
    assert "shared" not in after and "left out: there are no images" not in after
    assert training_ids() == [1, 2]


def test_a_folder_without_a_table_is_compared_by_bytes(cli):
    leak()
    cli("prepare", *REGIONS)
    for path in Path(OUT).glob("examples/*"):
        pq.write_table(pq.read_table(path).drop_columns("image_row"), path)

    def forget_table(manifest):
        manifest["files"] = [each for each in manifest["files"] if each["stage"] != "images"]
        del manifest["stages"]["images"]

    edit_manifest(Path(OUT), forget_table)
    written = write_report(OUT)
    assert titles(written)[0] == "Images are shared between train and test: 1 of 2 in test"
    assert written.path.read_text().count('class="pair"') == 1
    assert "vqa-prep copies" not in text_of(written)  # that command needs the table
    assert written.path.read_text().count("<use ") == 8
    Path("photos").rename("elsewhere")
    assert "boxes are drawn on a blank" in text_of(write_report(OUT))
    assert write_report(OUT, images="elsewhere").path.read_text().count("<use ") == 8


def test_pictures_without_signatures_match_by_bytes_alone(cli):
    leak()
    cli("prepare", *PICTURES)
    (path,) = Path(OUT).glob("image_table/*")
    table = pq.read_table(path)
    for name in ("width", "height", "signature"):
        place = table.schema.get_field_index(name)
        table = table.set_column(place, name, pa.nulls(len(table), table[name].type))
    pq.write_table(table, path)
    shutil.rmtree(f"{OUT}/.work")
    assert (
        titles(write_report(OUT))[0] == "Images are shared between train and test: 1 of 2 in test"
    )


def test_imported_regions_are_one_picture_whichever_split_has_the_file(cli):
    leak()
    ask(train=["a.png"])
    cli("prepare", *PICTURES)
    (table,) = (e for e in read_manifest(Folder(OUT)).files if e.stage == "images")
    splits = {
        "train": [{"question_id": 0, "image": 1, "image_row": 0}],
        "val": [{"question_id": n, "image": n} for n in range(2)],
    }
    folder = make_folder(Path("f"), [stored(n, str(n), n, width=4) for n in range(2)], splits)
    shutil.copytree(f"{OUT}/image_table", "f/image_table")
    edit_manifest(folder, lambda manifest: manifest["files"].append(table))
    assert found(folder)[0].title == "Images are shared between train and val: 1 of 2 in val"


def test_the_report_shows_pictures_and_pairs_without_regions(cli, browser):
    leak()
    cli("prepare", *PICTURES)
    written = write_report(OUT)
    assert written.path.read_text().count("<use ") == 8 and "regions" not in text_of(written)
    browser.open(written.path, 390)
    names = "[...document.querySelectorAll('.pair .name')].map(e => e.textContent)"
    assert browser.evaluate(names) == ["a.png", "small a.jpg", "b.png", "b again.png"]
    boxes = (
        "[...document.querySelectorAll('.pair svg')].map(e => e.getBoundingClientRect().toJSON())"
    )
    left, right, *_ = browser.evaluate(boxes)
    assert left["top"] == right["top"] and left["right"] < right["left"] < right["right"] < 390

    bare = write_report(OUT, examples=0).path.read_text()
    assert "1 of 2 in val" in bare and "data:image" not in bare and "a.png" not in bare
    Path("photos").rename("elsewhere")
    assert "are not reachable from here. Give" in text_of(write_report(OUT))
    assert write_report(OUT, images="elsewhere").path.read_text().count("<image ") == 4 + 7


def test_a_picture_inside_a_table_is_named_after_its_question(cli):
    leak()
    for split, names in {"train": ["c.png", "a.png"], "val": ["small a.jpg"]}.items():
        cells = [{"bytes": Path("photos", name).read_bytes(), "path": None} for name in names]
        rows = [{"image": cell, "question": "Why?", "answer": "so"} for cell in cells]
        pq.write_table(pa.Table.from_pylist(rows), f"{split}.parquet")
    said = cli("prepare", "train.parquet", "val.parquet", *PICTURES[3:])
    assert "the picture of question 0 in val is the picture of question 1 in train" in said
    assert write_report(OUT).path.read_text().count("<image ") == 2 + 3


def asked(*rows):
    """Return the findings' texts for a split of these (image, question, answers, choices) rows."""
    names = ("image_id", "question", "answers", "choices")
    rows = [{"question_id": n} | dict(zip(names, row, strict=False)) for n, row in enumerate(rows)]
    return [str(each) for each in found(make_folder(Path("f"), splits={"train": rows}))]


def test_repeats_and_differing_answers_are_counted_and_quoted():
    repeated, differing = asked(
        (1, "What color?", ["red"]),
        (2, "What color?", ["blue"]),
        (1, "what color? ", ["Red"]),
        (1, "What color?", ["red"]),
        (2, "What color?", ["green"]),
        (None, "Why?", ["no"]),
        (None, "Why?", ["no"]),
    )
    assert repeated.startswith("Repeated questions in train: 2. For example, questions 0 and 2 ")
    assert differing.startswith("Questions in train with different answers on one picture: 1.")
    assert "1 and 4 of train both ask “What color?”, and answer “blue” and “green”" in differing


def test_votes_and_other_choices_are_no_finding():
    assert not asked(
        (1, "Is it big?", ["yes"] * 7 + ["no"] * 3, None),
        (1, "Is it big?", ["yes"] * 4 + ["no"] * 6, None),
        (1, "Which is true?", ["cat"], ["cat", "dog"]),
        (1, "Which is true?", ["cat"], ["dog", "cat"]),
        (1, "Which is true?", ["day"], ["day", "night"]),
    )


_ANSWERS = st.none() | st.lists(st.sampled_from(["a", "b", "c", ""]), min_size=1, max_size=3)


@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(0, 1), st.sampled_from("pq"), _ANSWERS), min_size=1))
def test_the_counts_agree_with_plain_counting(rows):
    bags, sets = Counter(), defaultdict(list)
    for image, question, answers in rows:
        bags[image, question, *sorted(answers or ())] += 1
        sets[image, question] += [set(answers)] if answers else []
    expected = {
        "Repeated": len(rows) - len(bags),
        "Questions": sum(not set.intersection(*each) for each in sets.values() if each),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("vqa_prep.store.reader._BATCH_ROWS", 3)
        counts = {text.split()[0]: int(re.search(r": (\d+)", text)[1]) for text in asked(*rows)}
    assert counts == {kind: count for kind, count in expected.items() if count}


def test_real_cocoqa(cli, shared):
    said = cli("answers", shared / "cocoqa/train", "-o", OUT)
    assert "Repeated questions in train: 869." in said and "on one picture: 104." in said


def test_a_finding_of_several_splits_is_said_once():
    def split(*labels):
        return [{"question_id": 0, "labels": own, "scores": [0.5] * len(own)} for own in labels]

    splits = {"train": split([0], [], []), "val": split([0], [0], []), "test": split([0])}
    (finding,) = found(make_folder(Path("f"), splits=splits, answers=["a"]))
    assert finding.title == "Many targets are empty: 67% in train, 33% in val" and finding.serious


def test_a_folder_without_pictures_needs_no_library_for_them(cli):
    ask(train=[1, 2, 3], val=[3, 4])
    cli("answers", "qa.json", "-o", OUT)
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["PIL", "cv2", "jinja2", "rapidfuzz", "torch", "apache_beam"]))
from vqa_prep.report.findings import Folder, inspect_folder
from vqa_prep.store.manifest import read_manifest
folder = Folder({str(Path(OUT).absolute())!r})
print(*inspect_folder(folder, read_manifest(folder), in_prepare=True).findings)
"""
    said = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert "ids are shared" in said
