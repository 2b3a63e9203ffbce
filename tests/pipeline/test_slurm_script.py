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
    assert "--partition gpu --dependency=afterany:" in finish
    assert "--gres" not in finish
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
    assert re.findall(r"^#SBATCH (--(?:cpus|mem).*)", said, re.MULTILINE) == asked
