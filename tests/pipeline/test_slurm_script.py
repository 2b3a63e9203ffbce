import shlex
import sys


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
