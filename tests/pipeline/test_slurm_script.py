import json
import os
import re
import shlex
import sys

import pytest


def test_dry_run_prints_both_scripts_with_paths_as_text(cli, job, tmp_path):
    out = tmp_path / """it's "$HOME" `x`"""
    sbatch = "--sbatch=--partition gpu --mem-per-gpu=8G"
    said = cli(*job, "-o", out, "--slurm", "4", sbatch, "--dry-run", "--", "--job_name=a b")
    array, finish = said.split("#!/bin/sh")[1:]
    assert {"#SBATCH --array=0-3", "#SBATCH --requeue", "#SBATCH --gres=gpu:1"} < {
        *array.split("\n")
    }
    (command,) = (shlex.split(line) for line in array.splitlines() if line.startswith("exec"))
    assert command == [
        *("exec", sys.executable, "-m", "vqa_prep", *map(str, job), "-o", str(out)),
        *(
            "--task",
            "$SLURM_ARRAY_TASK_ID/4",
            "--set",
            "regions.device=cuda",
            "--",
            "--job_name=a b",
        ),
    ]
    assert "--partition gpu --mem-per-gpu=8G --dependency=afterany:" in finish
    assert "#SBATCH --gres=gpu:1" in finish
    assert not out.exists()


def test_on_the_cpu_no_gpu_is_asked_for(cli, job):
    said = cli(*job, "--slurm=2", "--device=cpu", "--dry-run")
    assert "gres" not in said
    assert "cuda" not in said


@pytest.mark.parametrize(
    ("sbatch", "asked"),
    [
        ("--time=5 --comment=-c", ["--cpus-per-task=6", "--mem=16G"]),
        ("-c 3", ["--mem=16G"]),
        ("--mem 9G --mem-bind=local", ["--cpus-per-task=6"]),
        ("--cpus-per-gpu=4 --mem-per-cpu=2G", []),
    ],
)
def test_a_gpu_task_asks_for_cores_and_memory_unless_the_user_does(cli, job, sbatch, asked):
    said = cli(*job, "--slurm=2", f"--sbatch={sbatch}", "--dry-run")
    assert re.findall(r"^#SBATCH (--(?:cpus|mem).*)", said, re.MULTILINE) == asked * 2


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Install an `sbatch` that refuses what matches a pattern. It keeps the jobs that it takes."""

    def install(refused):
        program = tmp_path / "bin/sbatch"
        program.parent.mkdir()
        program.write_text(
            f"#!{sys.executable}\n"
            "import json, re, sys\n"
            "words = re.findall('#SBATCH (.*)', sys.stdin.read()) + sys.argv[1:]\n"
            f"if re.search({refused!r}, ' '.join(words)): sys.exit('violates a policy')\n"
            "if '--test-only' not in words:\n"
            f"    print(json.dumps(words), file=open({str(tmp_path / 'jobs')!r}, 'a'))\n"
            "print(7)\n"
        )
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
        return lambda: [set(json.loads(job)) for job in (tmp_path / "jobs").open()]

    return install


@pytest.mark.parametrize("sbatch", ["-p gpu", "-p gpu --gres=gpu:a100:1", "-p gpu --gpus 1"])
def test_the_finishing_job_is_accepted_where_a_gpu_is_demanded(cli, job, site, sbatch):
    taken = site("^(?!.*--(gres=gpu|gpus))")
    cli(*job, "--slurm=2", f"--sbatch={sbatch}")
    assert "--dependency=afterany:7" in taken()[1]


@pytest.mark.parametrize(
    ("refused", "granted"),
    [("per-task=[56]", {"--cpus-per-task=4", "--mem=16G"}), ("--mem=", {"--cpus-per-task=6"})],
)
def test_a_limit_on_one_resource_does_not_cost_the_other(cli, job, site, refused, granted):
    taken = site(refused)
    assert "Slurm cannot give" in cli(*job, "--slurm=2")
    found = [{word for word in words if word.startswith(("--cpus", "--mem"))} for words in taken()]
    assert found == [granted, granted]


def test_a_refused_finishing_job_says_that_the_tasks_go_on(cli, job, site):
    site("vqa-prep-finish")
    assert "The tasks of job 7 go on" in cli(*job, "--slurm=2", status=1)
