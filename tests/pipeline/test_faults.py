"""Kill a job at any moment, and the same command still ends with a clean run's content."""

import itertools
import json
import os
import random
import resource
import shutil
import signal
import time

import pytest

import vqa_prep
from tests.support import content, draw, make_data, run, start, wait_until, written
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.store.folder import Folder

KILLS = int(os.environ.get("VQA_PREP_KILLS", "3"))


@pytest.fixture(scope="module", params=["every stage", "images,answers"])
def clean(request, tmp_path_factory):
    """Return a job, the content of its clean run, and how many receipts it writes."""
    directory = tmp_path_factory.mktemp("faults")
    job, out = [*make_data(directory, 40), "--shard-size", "10"], directory / "clean"
    if request.param != "every stage":
        job += ["--stages", request.param, "--val-fraction=0.3"]
    assert run(*job, "-o", out).returncode == 0
    return job, content(out), len(list(out.glob(".work/receipts/*")))


def check_recovery(cli, job, out, expected):
    try:
        assert len(list(vqa_prep.load(out, "train"))) == len(expected["splits"]["train"])
        cli("verify", out)  # whatever opens as finished is whole
    except VqaPrepError as error:
        assert "manifest.json" in str(error)
    finished = written(out, "regions/*")
    cli(*job, "-o", out)
    assert content(out) == expected
    cli("verify", out)
    assert not any(out.glob(".work/tmp/*"))
    return finished


@pytest.mark.parametrize("seed", range(KILLS))
def test_kill_9_at_a_random_moment(cli, clean, out, seed):
    job, expected, steps = clean
    chance = random.Random(seed)
    # Progress sets the moment, so that the kill lands inside the job on a machine of any speed.
    step = chance.randrange(steps)
    process = start(*job, "-o", out)
    wait_until(lambda: out.exists() and len(list(out.glob(".work/receipts/*"))) >= step, process)
    time.sleep(chance.uniform(0, 0.01))
    process.kill()
    process.communicate()
    finished = check_recovery(cli, job, out, expected)
    assert written(out, "regions/*").items() >= finished.items()  # no shard was done twice


@pytest.mark.parametrize("clean", ["every stage"], indirect=True)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_gives_one_message(cli, clean, out, number):
    job, expected, *_ = clean
    process = start(*job, "-o", out)
    wait_until(lambda: any(out.glob("regions/*")), process)
    process.send_signal(number)
    _, err = process.communicate(timeout=60)
    assert process.returncode == 128 + number
    assert "Stopped." in err
    assert "Traceback" not in err
    check_recovery(cli, job, out, expected)


@pytest.mark.parametrize("clean", ["every stage"], indirect=True)
def test_a_disk_that_takes_no_more(cli, clean, out):
    job, expected, *_ = clean

    def limit():  # the text stages fit under it, and a region file does not
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    done = run(*job, "-o", out, preexec_fn=limit, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert done.returncode == 1
    assert "Free some space" in done.stderr
    assert "Traceback" not in done.stderr
    check_recovery(cli, job, out, expected)


@pytest.mark.parametrize("first", ["regions", "images"])
def test_death_between_any_two_steps_of_an_update(cli, tmp_path, out, monkeypatch, first):
    """Stop an update before each file operation, which a timed kill would be too coarse for."""
    job = [*make_data(tmp_path, 3), f"--stages={first},answers"]
    cli(*job, "-o", tmp_path / "before")
    make_data(tmp_path, 4)
    draw(tmp_path / "photos/1.png", 77)
    if first == "images":
        draw(tmp_path / "held_out/a.png", 2)
        job += ["--exclude", tmp_path / "held_out"]
    cli(*job, "-o", tmp_path / "after")
    expected = content(tmp_path / "after")
    if first == "images":  # an excluded question's answer keeps its id
        cli(*job, "-o", shutil.copytree(tmp_path / "before", tmp_path / "grown"))
        expected = content(tmp_path / "grown")
        assert len(expected["splits"]["train"]) == 6
    every = max(50 // KILLS // 4, 1)

    for fatal in itertools.count(0, every):
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(tmp_path / "before", out)
        steps = itertools.count()

        def mortal(method, steps=steps, fatal=fatal):
            def step(*arguments, **options):
                if "heartbeats" not in str(arguments) and next(steps) >= fatal:
                    raise VqaPrepError("died")
                return method(*arguments, **options)

            return step

        with monkeypatch.context() as patch:
            patch.setattr(Folder, "publish", mortal(Folder.publish))
            patch.setattr(Folder, "remove", mortal(Folder.remove))
            if "died" not in cli(*job, "-o", out, status=None):
                break
        if (out / "manifest.json").exists():
            cli("verify", out)
        assert "regions 4" not in cli(*job, "-o", out).partition("Computed")[2]
        assert content(out) == expected
        listed = {
            entry["path"] for entry in json.loads((out / "manifest.json").read_text())["files"]
        }
        assert set(written(out)) == listed - {"README.md"}
    assert fatal > 30
