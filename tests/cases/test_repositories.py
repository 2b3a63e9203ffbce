"""Hugging Face repositories in layouts that were once misread."""

from pathlib import Path

import pytest

import vqa_prep
from tests.support import LIGHT, manifest, number_of, rows

QUICK = ["-o", "out", *LIGHT, "--stages=regions,answers"]
TEXT = ["-o", "out", "--stages=answers"]
# The first two channels of the files' five pictures, as `number_of` gives them.
A, B, C, D, E = (r + 256 * g for r, g in [(0, 7), (40, 97), (80, 187), (200, 201), (240, 35)])
TRAIN = [("train", A), ("train", B), ("train", C)]
TEST = [("test", D), ("test", E)]
RIGHT = {
    "card-data-dir": {"train": TRAIN, "test": TEST},
    "card-data-dir-nested": {"train": [*TRAIN, ("more", D), ("more", E)]},
    "card-features": {"train": [("no", A), ("yes", B)]},
    "card-filters": {"train": TRAIN[:2]},
    "class-list": {"train": [("no", A), ("yes", B), ("2", C)]},
    "eval-shards": {"train": TRAIN, "eval": [("eval", D), ("eval", E)]},
    "imagefolder-file-names": {"train": [("x", A), ("x", B)]},
    "imagefolder-parts": {"train": [("blue", 0), ("red", 255)]},
    "imagefolder-root": {"train": TRAIN[:2], "test": TEST},
    "question-mark": {"train": TRAIN, "test": TEST},
    "split-folders": {"train": TRAIN, "test": TEST},
}


def answers_and_pictures(out):
    return {
        split: [(row["answers"][0], number_of(row["features"])) for row in rows(out, split)]
        for split in manifest(out)["splits"]
    }


@pytest.mark.parametrize("name", RIGHT)
def test_each_split_gets_its_own_rows_and_pictures(cli, case, out, name):
    case(f"hub/{name}")
    cli("prepare", "repo", *QUICK)
    assert answers_and_pictures(out) == RIGHT[name]
    assert "up to date" in cli("prepare", "repo", *QUICK)


@pytest.mark.parametrize(
    ("name", "counts"),
    [("data-jsonl", {"train": 3, "test": 2}), ("keyword-files", {"train": 5, "test": 2})],
)
def test_files_of_text_are_named_after_their_splits(cli, case, out, name, counts):
    case(f"hub/{name}")
    cli("prepare", "repo", *TEXT)
    assert {split: len(rows(out, split)) for split in manifest(out)["splits"]} == counts


@pytest.mark.parametrize("name", ["eval-shards", "split-folders"])
def test_a_glob_of_the_same_files_gives_the_same_splits(cli, case, out, name):
    case(f"hub/{name}")
    cli("prepare", "repo/*/*.parquet", *QUICK)
    assert answers_and_pictures(out) == RIGHT[name]


@pytest.mark.parametrize(
    ("name", "message"), [("lfs-pointer", "git lfs pull"), ("webdataset", "tar shards")]
)
def test_a_refusal_gives_the_true_cause(cli, case, name, message):
    case(f"hub/{name}")
    assert message in cli("prepare", "repo", *QUICK, status=1)


@pytest.mark.parametrize(
    ("name", "merged", "message"),
    [
        ("split-folders", "*/*.parquet", "train/shard_0.parquet with"),
        ("card-data-dir", "en/*/*.parquet", "test/part-0.parquet, which are not one split"),
        ("eval-shards", "data/*.parquet", "eval-00000-of-00001.parquet, which are not one split"),
        ("eval-shards", "data/eval*", "which is the dataset's split eval"),
        ("card-filters", "all.parquet", "has 5 questions"),
        ("imagefolder-root", "metadata.jsonl", "gives it only 2"),
    ],
)
def test_a_folder_whose_splits_were_merged_opens_and_says_so(cli, case, out, name, merged, message):
    case(f"hub/{name}")
    images = ["--images=repo"] if name == "imagefolder-root" else []
    cli("prepare", *Path("repo").glob(merged), "--split=train", *images, *QUICK)
    before = answers_and_pictures(out)
    said = cli("prepare", "repo", *QUICK, status=1)
    assert message in said and "add --overwrite --keep-rest" in said
    assert answers_and_pictures(out) == before
    said = cli(
        "prepare", "repo", "-o", out, "--overwrite", "--keep-rest", "--stages=regions,answers"
    )
    assert answers_and_pictures(out) == RIGHT[name]
    assert "Computed: regions" not in said or merged == "data/eval*"
    assert ", regions" not in said or merged == "data/eval*"


@pytest.mark.parametrize(
    ("name", "split", "predictions"),
    [
        ("card-features", "train", {0: "no", 1: "yes"}),
        ("card-filters", "train", {0: "train", 1: "train"}),
        ("imagefolder-root", "test", {2: "test", 3: "test"}),
    ],
)
def test_evaluate_reads_a_repository_as_prepare_does(case, name, split, predictions):
    case(f"hub/{name}")
    assert vqa_prep.evaluate(predictions, "repo", split=split)["overall"] == 100


def test_layouts_follows_a_cards_filters(cli, case):
    case("hub/card-filters")
    said = cli("layouts", "repo")
    assert "thing 1" in said and "thing 2" not in said
