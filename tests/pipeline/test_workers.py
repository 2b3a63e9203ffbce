"""Every way of running gives the same content."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import apache_beam as beam
import psutil
import pytest

import vqa_prep
from tests.support import (
    content,
    draw,
    environment,
    make_data,
    number_of,
    rows,
    run,
    start,
    wait_until,
)
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.engine.shards import Shard
from vqa_prep.pipelines.options import RunOptions
from vqa_prep.pipelines.runners import Runner
from vqa_prep.regions.stage import RegionStage


@pytest.fixture(scope="module")
def big(tmp_path_factory):
    """Return a job of many shards, and the content that one process makes of it."""
    directory = tmp_path_factory.mktemp("big")
    job = [*make_data(directory, 48), "--shard-size", "8"]
    assert run(*job, "-o", directory / "clean").returncode == 0
    return job, content(directory / "clean")


def test_two_workers_listen_only_on_loopback_and_survive_a_death(big, out):
    job, expected = big
    process = start(*job, "-o", out, "--workers", "2")
    wait_until(lambda: any(out.glob(".work/tokens/*")), process)
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    listening = {p: [c for c in p.net_connections() if c.status == "LISTEN"] for p in family}
    assert {c.laddr.ip for found in listening.values() for c in found} == {"127.0.0.1"}
    workers = [p for p in family[1:] if listening[p]]
    assert len(workers) == 2
    workers[0].kill()
    _, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    assert "Traceback" not in err
    assert content(out) == expected


def test_three_shares_at_once_and_then_a_finish(big, out, cli):
    job, expected = big
    shares = [start(*job, "-o", out, "--task", f"{task}/3") for task in range(3)]
    said = [share.communicate(timeout=300) for share in shares]
    assert [share.returncode for share in shares] == [0, 0, 0], said
    assert all("regions 16 images" in stdout for stdout, _ in said)
    with pytest.raises(VqaPrepError, match="unfinished"):
        vqa_prep.load(out, "train")
    assert "Computed: examples 96 questions." in cli(*job, "-o", out)
    assert content(out) == expected


def test_status_and_finish_tell_what_is_missing(cli, job, out):
    cli(*job, "--task", "0/2")
    stages = {s["stage"]: s for s in json.loads(cli("status", out, "--json"))["stages"]}
    assert (stages["regions"]["rows_done"], stages["regions"]["rows"]) == (4, 6)
    assert "regions 1." in cli(*job, "--finish", status=1)
    cli(*job, "--task", "1/2")
    cli(*job, "--finish")
    assert "is finished" in cli("status", out)


def test_two_jobs_on_one_folder_take_turns(big, out, cli):
    job, expected = big
    jobs = [start(*job, "-o", out) for _ in range(2)]
    said = "".join(process.communicate(timeout=300)[0] for process in jobs)
    assert [process.returncode for process in jobs] == [0, 0]
    assert said.count("nothing to do") == 1
    assert content(out) == expected
    cli("verify", out)


@contextmanager
def dask(tmp_path, *arguments):
    file = ["--scheduler-file", tmp_path / "scheduler.json"]
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    process = subprocess.Popen(
        [sys.executable, "-m", "dask", *arguments, *file, *loopback],
        env=environment(DASK_TEMPORARY_DIRECTORY=str(tmp_path)),
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_an_existing_cluster_and_its_loss(big, out, tmp_path):
    job, expected = big
    patience = {"DASK_DISTRIBUTED__SCHEDULER__NO_WORKERS_TIMEOUT": "3s"}
    with dask(tmp_path, "scheduler", "--port", "0") as scheduler:
        wait_until((tmp_path / "scheduler.json").exists, scheduler)
        time.sleep(0.2)
        address = json.loads((tmp_path / "scheduler.json").read_text())["address"]
        job = [*job, "--scheduler", address]

        with dask(tmp_path, "worker", "--nthreads", "2", "--no-nanny"):
            assert run(*job, "-o", out).returncode == 0
            assert content(out) == expected
            second = start(*job, "-o", tmp_path / "second", env=patience)
            wait_until(lambda: any(tmp_path.glob("second/.work/tokens/*")), second)
        _, err = second.communicate(timeout=120)
        assert second.returncode == 1
        assert "has no worker" in err

        with dask(tmp_path, "worker", "--nthreads", "1", "--no-nanny"):
            third = start(*job, "-o", tmp_path / "third")
            wait_until(lambda: any(tmp_path.glob("third/.work/tokens/*")), third)
            scheduler.kill()
            _, err = third.communicate(timeout=180)
        assert third.returncode == 1
        assert "was lost" in err
        assert "Traceback" not in err


def test_beam_options_pass_through(cli, job, monkeypatch):
    assert "no option --direct_wrkers" in cli(*job, "--", "--direct_wrkers=2", status=2)
    assert "--workers" in cli(*job, "--", "--direct_running_mode=multi_processing", status=2)
    names, run_pipeline = set(), beam.Pipeline.run

    def watched(pipeline, *arguments):
        names.add(pipeline.options.get_all_options()["job_name"])
        return run_pipeline(pipeline, *arguments)

    monkeypatch.setattr(beam.Pipeline, "run", watched)
    cli(*job, "--", "--job_name=mine", "--direct_num_workers=2")
    assert names == {"mine"}


@pytest.mark.parametrize(
    ("gpu_workers", "lengths"), [(0, {1}), (2, {12, 13}), (8, {12, 13}), (200, {1})]
)
def test_only_gpu_workers_get_several_region_shards_in_a_row(gpu_workers, lengths):
    with ExitStack() as stack:
        runner = Runner(RunOptions(), [], stack)
    shards = [Shard(RegionStage, index, "out", f"{index}.h5", "", 1, "") for index in range(100)]
    assert runner.deal(shards) == [shards]
    runner._cluster = SimpleNamespace(count_gpu_workers=lambda: gpu_workers)
    dealt = runner.deal(shards)
    assert set(map(len, dealt)) == lengths
    assert sorted(shard.index for each in dealt for shard in each) == list(range(100))


def test_a_later_task_reads_the_stored_plan_unless_the_input_has_changed(
    cli, tmp_path, monkeypatch
):
    job = [*make_data(tmp_path), "--shard-size=2", "-o", tmp_path / "out"]
    (tmp_path / "photos/4.png").write_bytes(b"torn")
    cli(*job, "--task=0/3")
    with monkeypatch.context() as patched:
        patched.delattr("vqa_prep.pipelines.prepare.make_plan")
        patched.delattr("vqa_prep.images.sources._FolderImages.stamps")
        assert "Images set aside: 1" in cli(*job, "--task=2/3", "--device=cpu", status=1)
    with (tmp_path / "qa.csv").open("a") as table:
        for number in range(6, 10):
            draw(tmp_path / f"photos/{number}.png", number)
            table.write(f"{number}.png,Is it new?,yes\n")
    assert "regions 4 images" in cli(*job, "--task=1/3")  # its old shard, and one of the new
    cli(*job, status=1)
    assert {number_of(row["features"]) for row in rows(tmp_path / "out")} == set(range(10)) - {4}


def test_threads_and_parsing_processes_write_what_one_core_does(cli, tmp_path, monkeypatch):
    job = [*make_data(tmp_path, 12), "--shard-size=5", "-o"]
    cli(*job, tmp_path / "one", "--workers=1")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr("vqa_prep.core.processes._ROWS_PER_THREAD", 1)
    monkeypatch.setattr("vqa_prep.layouts.lay_out._QUESTIONS_PER_WORKER", 1)
    monkeypatch.delattr("vqa_prep.layouts.stored.lay_out")  # so only other processes can parse
    cli(*job, tmp_path / "two")
    assert content(tmp_path / "two") == content(tmp_path / "one")
