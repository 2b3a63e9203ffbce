"""A loaded split is what it was when it was loaded, or says that its folder has changed."""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import pytest
from torch.utils.data import DataLoader

import vqa_prep
from tests.support import SETTINGS, draw, environment, number_of, write_csv
from vqa_prep import VqaPrepError

CHANGED = "its folder has changed"


def prepare(numbers, answers="abcdef", **options):
    for number in numbers:
        draw(Path(f"photos/{number}.png"), number)
    write_csv("qa.csv", [(f"{n}.png", f"Is it {n}?", answers[n]) for n in numbers])
    options |= {"settings": SETTINGS, "stages": "regions,answers", "shard_size": 2}
    vqa_prep.prepare("qa.csv", "out", images="photos", **options)
    return vqa_prep.load("out", "train")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def file_of(examples, row):
    return f"out/{examples.column('region_file')[row]}"


def test_a_loaders_next_epoch_says_that_the_folder_was_prepared_again():
    loader = DataLoader(prepare(range(6)), 3, collate_fn=vqa_prep.Collate(), num_workers=1)
    assert len(list(loader)) == 2
    prepare(range(1, 6))  # which replaces the first region file
    with pytest.raises(Exception, match=f"regions/00000.*{CHANGED}"):
        list(loader)


def test_a_split_goes_on_when_its_folder_only_gains():
    train = prepare(range(4), "abaaba")
    prepare(range(6), "abaaba")
    found = [(number_of(row["features"]), train.answers[row["labels"][0]]) for row in train]
    assert found == [(0, "a"), (1, "b"), (2, "a"), (3, "a")]


def test_labels_never_name_the_answers_of_a_later_vocabulary():
    train = prepare(range(5), "yynnn", limit=3)
    assert prepare(range(5), "yynnn").answers == ["n", "y"]
    for each in (pickle.loads(pickle.dumps(train)), train):
        assert [each.answers[row["labels"][0]] for row in each] == list("yyn")


def test_a_pickled_split_does_not_take_on_later_rows():
    pickled = pickle.dumps(prepare(range(4)))  # its text ends with the original
    prepare([3, 2, 1, 0])
    with pytest.raises(VqaPrepError, match=CHANGED):
        pickle.loads(pickled)


@pytest.mark.parametrize("when", ["before loading", "before reading", "after reading"])
def test_another_region_file_in_ones_place_is_named(when):
    train = prepare(range(4))
    first, other = file_of(train, 0), file_of(train, 2)
    if when == "after reading":
        assert number_of(train[0]["features"]) == 0
    assert os.path.getsize(first) == os.path.getsize(other)
    shutil.copyfile(other, first)
    train = vqa_prep.load("out", "train") if when == "before loading" else train
    with pytest.raises(VqaPrepError, match=f"{first} .*{CHANGED}"):
        train[0]
    assert number_of(train[2]["features"]) == 2


def test_a_file_that_is_cut_short_in_the_middle_of_a_read_is_an_error(monkeypatch):
    train, read = prepare(range(4)), os.preadv
    train[0]
    monkeypatch.setattr(os, "preadv", lambda *a: os.truncate(file_of(train, 0), 0) or read(*a))
    with pytest.raises(VqaPrepError, match=CHANGED):
        train.__getitems__([0, 1])


def test_offsets_that_lead_outside_their_arrays_are_refused():
    train = prepare(range(2))
    with h5py.File(file_of(train, 0), "r+") as file:
        file["offsets"][-1] += 1
    with pytest.raises(VqaPrepError, match="offsets do not fit"):
        train[1]


@pytest.mark.parametrize("row", [-2, -1, 2])
def test_a_row_outside_its_file_is_refused(row):
    name = prepare(range(2))[0]["region_file"]
    with pytest.raises(VqaPrepError, match=f"no row {row}"):
        vqa_prep.AddRegions("out")({"region_file": [name], "region_row": [row]})


def test_a_killed_reader_leaves_no_temporary_file():
    prepare(range(2))
    code = "import os, vqa_prep; train = vqa_prep.load('out', 'train'); os.kill(os.getpid(), 9)"
    with tempfile.TemporaryDirectory() as scratch:
        done = subprocess.run([sys.executable, "-c", code], env=environment(TMPDIR=scratch))
        assert done.returncode == -9
        assert os.listdir(scratch) == []
