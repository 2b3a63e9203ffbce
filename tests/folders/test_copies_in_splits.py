"""`--val-fraction` and `--exclude` keep a picture's copies out of training."""

import hashlib
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import vqa_prep
from tests.support import LIGHT, image_names, manifest, rows, scene, write_csv, written

ALONE = "--stages=images,answers"
HEADER = ("image", "question", "answer", "split")


def save(path, number):
    """Save picture `number`: as a PNG, or smaller and squarer as a JPEG."""
    Path(path).parent.mkdir(exist_ok=True)
    picture = scene(number)
    (picture if path.endswith(".png") else picture.resize((100, 100))).save(path, quality=75)


def table_of(names, split=None):
    return [(name, f"Is it {name}?", f"a{name[:-4]}", *filter(None, [split])) for name in names]


def names_in(out, split="train"):
    return [row["question"][6:-1] for row in rows(out, split)]


def numbers_in(out, split="train"):
    return [int(name[:-4]) for name in names_in(out, split)]


def answers_of(out):
    return json.loads((out / "vocab/answers.json").read_text())


@pytest.fixture
def job(out):
    """Train has pictures 0 to 7, and val has copies of 1 and 5, and a picture of its own."""
    train, val = [f"{n}.png" for n in range(8)], ["1.jpg", "5.jpg", "20.jpg"]
    for name in train + val:
        save(f"photos/{name}", int(name[:-4]))
    write_csv("qa.csv", table_of(train, "train") + table_of(val, "val"), HEADER)
    return ["prepare", "qa.csv", "--images=photos", "-o", out, "--shard-size=3", *LIGHT]


@pytest.mark.parametrize("stages", [ALONE, "--stages=answers", "--stages=regions"])
@pytest.mark.parametrize("is_embedded", [False, True])
def test_val_fraction_keeps_copies_on_one_side(cli, out, stages, is_embedded):
    names = [f"{n}.{kind}" for kind in ("png", "jpg") for n in range(12)]
    for name in names:
        save(f"photos/{name}", int(name[:-4]))
    write_csv("qa.csv", table_of(names))
    source = ["qa.csv", "--images=photos"]
    if is_embedded:
        pictures = [{"bytes": Path("photos", name).read_bytes(), "path": None} for name in names]
        _, questions, answers = map(list, zip(*table_of(names), strict=True))
        table = pa.table({"image": pictures, "question": questions, "answer": answers})
        pq.write_table(table, *(source := ["qa.parquet"]))
    cli("prepare", *source, "-o", out, stages, "--val-fraction=0.5", *LIGHT)
    train, val = numbers_in(out), numbers_in(out, "val")
    assert len(train) == len(val) == 12 and not set(train) & set(val)


def test_a_table_without_copies_divides_by_its_names(cli, out):
    names = [f"{n}.png" for n in range(10)]
    for number, name in enumerate(names):
        save(f"photos/{name}", number)
    write_csv("qa.csv", table_of(names))
    job = ["prepare", "qa.csv", "--images=photos", "-o", out, ALONE, "--val-fraction=0.3"]
    cli(*job)
    ranked = sorted(names, key=lambda name: hashlib.sha256(f"0:{name}".encode()).digest())
    assert set(names_in(out, "val")) == set(ranked[:3])

    copies = [f"{n}.jpg" for n in range(10)]  # each joins its picture's stored side
    for number, name in enumerate(copies):
        save(f"photos/{name}", number)
    write_csv("qa.csv", table_of(names + copies))
    cli(*job)
    assert sorted(numbers_in(out, "val")) == sorted(int(name[:-4]) for name in ranked[:3] * 2)


def test_exclude_works_before_vocabularies_and_extraction(cli, job, out):
    assert "Left out of train: 2 by --exclude val." in cli(*job, "--exclude=validation")
    assert numbers_in(out) == [0, 2, 3, 4, 6, 7] and numbers_in(out, "val") == [1, 5, 20]
    assert sorted(answers_of(out)) == [f"a{n}" for n in (0, 2, 3, 4, 6, 7)]
    assert not {"1.png", "5.png"} & set(image_names(out))
    assert "nothing to do" in cli(*job)
    assert "regions 2 images" in cli(*job, "--exclude=")
    assert numbers_in(out) == [*range(8)] and "exclude" not in manifest(out)["splits"]["train"]


@pytest.mark.parametrize("way", ["again", "in place", "pictures gone", "work gone"])
def test_exclude_on_a_finished_folder_changes_only_training_rows(cli, job, out, way):
    cli(*job)

    def the_rest():
        paths = [*out.glob("examples/val-*"), out / "vocab/words.txt", out / "vocab/answers.json"]
        return (
            [p.read_bytes() for p in paths],
            written(out, "regions/*"),
            written(out, "image_t*/*"),
        )

    before, train = the_rest(), rows(out)
    if way.endswith("gone"):
        shutil.rmtree("photos" if way == "pictures gone" else out / ".work")
    command = job if way == "again" else ["prepare", out, "-o", out]
    assert "regions" not in cli(*command, "--exclude=val").partition("Computed")[2]
    assert the_rest() == before
    assert rows(out) == [row for number, row in enumerate(train) if number not in (1, 5)]
    assert manifest(out)["splits"]["train"]["left_out"] == {"by --exclude": 2}
    assert "nothing to do" in cli(*command)
    cli("verify", out)


@pytest.mark.parametrize("kind", ["pictures", "zip", "prepared"])
def test_another_place_is_remembered_even_when_it_is_gone(cli, job, out, kind):
    for number in (2, 30):
        save(f"bench/{number}.jpg", number)
    other = {"pictures": "bench", "zip": "bench.zip", "prepared": "ready"}[kind]
    shutil.make_archive("bench", "zip", "bench")
    write_csv("bench.csv", table_of(["2.jpg", "30.jpg"]))
    cli("prepare", "bench.csv", "--images=bench", "-o", "ready", ALONE)
    vqa_prep.prepare("qa.csv", out, images="photos", stages="images,answers", exclude=Path(other))
    cli(*job, ALONE, "--exclude=val")
    assert numbers_in(out) == [0, 3, 4, 6, 7]

    shutil.move(other, "elsewhere")
    for number in (30, 31):
        save(f"photos/{number}.png", number)
    write_csv("more.csv", table_of(["30.png", "31.png"]))
    cli("prepare", "more.csv", "--split=train_more", *job[2:], ALONE)
    assert numbers_in(out, "train_more") == [31] and numbers_in(out) == [0, 3, 4, 6, 7]
    shutil.rmtree(out / ".work")
    assert f"{other}, which is gone" in cli(*job, ALONE, status=1)
    cli(*job, ALONE, "--exclude=")
    assert numbers_in(out, "train_more") == [30, 31]


def test_what_another_folder_excludes_is_not_in_it(cli, job, out):
    cli(*job, ALONE, "--exclude=photos/../photos", status=2)
    save("bench/3.jpg", 3)
    cli(*job, ALONE, "--exclude=bench")
    write_csv("new.csv", table_of(["3.png", "4.png"]))
    cli("prepare", "new.csv", "--images=photos", "-o", "new", ALONE, "--exclude", out)
    assert numbers_in(Path("new")) == [3]


def test_exclude_in_tasks(cli, job, out):
    for task in ("--task=1/2", "--task=0/2", "--finish"):
        cli(*job, "--exclude=val", task)
    assert numbers_in(out) == [0, 2, 3, 4, 6, 7] and len(image_names(out)) == 9


def test_ids_are_compared_where_a_split_has_no_pictures(cli, out):
    table = table_of(["1.png", "2.png"], "train") + table_of(["2.png"], "test")
    write_csv("qa.csv", table, HEADER)
    job = ["prepare", "qa.csv", "-o", out, "--stages=answers"]
    assert "compares the image ids" in cli(*job, "--exclude=test")
    assert numbers_in(out) == [1]
    save("bench/1.png", 1)
    assert "train has no pictures" in cli(*job, "--exclude=bench", status=2)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ("tset", "the splits are train, val"),
        ("train", "no other than those that it names"),
        ("photos", "would leave none"),
        ("val", "--exclude split:val or --exclude ./val"),
        ("empty", "holds no images"),
        ("text", "no table of its pictures"),
    ],
)
def test_a_refused_exclusion_leaves_the_folder_as_it_was(cli, job, out, other, cause):
    cli(*job, ALONE)
    cli("answers", "qa.csv", "-o", "text")
    save("val/7.jpg", 7)
    Path("empty").mkdir()
    before = written(out)
    assert cause in cli(*job, ALONE, "--exclude", other, status=None)
    assert written(out) == before and "nothing to do" in cli(*job, ALONE)
    if other in ("tset", "val"):
        assert cause in cli(*job, ALONE, "--exclude", other, "--dry-run", status=2)
    if other == "val":
        cli(*job, ALONE, "--exclude=split:val", "--exclude=./val")
        assert numbers_in(out) == [0, 2, 3, 4, 6]
