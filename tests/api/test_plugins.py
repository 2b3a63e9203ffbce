"""A stage and a detector from another package work like our own."""

import json
from pathlib import Path

import pytest

import vqa_prep
from tests.support import ROOT, make_data, number_of, rows, run, written

INSTALLED = {"PYTHONPATH": f"{ROOT}:{Path(__file__).with_name('toy')}"}


def command(*arguments, status=0):
    done = run(*arguments, env=INSTALLED)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def test_a_toy_stage_and_a_toy_detector(cli, tmp_path):
    out, job = tmp_path / "out", make_data(tmp_path)[:4]
    job += ["-o", out, "--shard-size=3", "--set=tokens.glove=none", "--set=regions.detector=mean"]

    command(*job, "--set=lengths.scale=2", "--task=0/2")
    stages = {s["stage"]: s for s in json.loads(command("status", out, "--json"))["stages"]}
    assert (stages["lengths"]["rows_done"], stages["regions"]["rows_done"]) == (6, 3)

    half = written(out, "regions/*")
    computed = command(*job, "--workers=2").partition("Computed:")[2]
    assert "lengths 6 questions" in computed and "regions 3 images" in computed
    assert written(out, "regions/*").items() > half.items()
    assert [(row["length"], number_of(row["features"])) for row in rows(out)] == [
        (2 * len(row["question"]), number // 2) for number, row in enumerate(rows(out))
    ]
    assert "adds length" in command("status", out)
    assert "nothing to do" in command(*job)

    next(out.glob("examples/*")).write_bytes(b"torn")
    assert "Damaged: 1" in command("verify", out, status=1)
    assert "Computed: lengths 12 questions, examples" in command(*job, "--set=lengths.scale=3")
    assert "is whole" in command("verify", out)

    # Without that package, the folder can be read but not added to.
    assert vqa_prep.load(out, "train")[0]["length"] == 3 * len("What color is the truck?")
    assert "from another package" in cli("status", out)
    assert "lengths is not a stage" in cli("tokens", tmp_path / "qa.csv", "-o", out, status=2)


def test_installing_a_stage_does_not_run_it(tmp_path):
    command(*make_data(tmp_path, 1), "-o", tmp_path / "out")
    assert "length" not in rows(tmp_path / "out")[0]


def test_an_unknown_detector_is_named():
    with pytest.raises(vqa_prep.VqaPrepError, match=r"mean is not a detector.* butd, detectron2"):
        vqa_prep.RegionSettings(detector="mean")
