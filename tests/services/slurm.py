"""Test `--slurm` on a real Slurm cluster of one node."""

import os
import subprocess
import time

import pytest

from tests.support import content, listening_on, make_data, run, wait_until

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={control}
SlurmdPort={node}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/munge
AuthInfo=socket={home}/munge.socket
SlurmUser=root
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/control.pid
SlurmdPidFile={home}/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
GresTypes=gpu
JobSubmitPlugins=lua
NodeName=localhost NodeAddr=127.0.0.1 CPUs=3 RealMemory=12288 Gres=gpu:1
PartitionName=main Nodes=localhost Default=YES State=UP
PartitionName=gpu Nodes=localhost State=UP
"""
# Sites refuse jobs without a GPU by such a script, or by a QOS, which needs an accounting database.
DEMAND_A_GPU = """
function slurm_job_submit(job, partitions, user)
  local asked = (job.tres_per_node or "") .. (job.tres_per_job or "")
  if job.partition == "gpu" and not asked:find("gpu") then
    slurm.log_user("this partition takes only jobs with a GPU")
    return slurm.ERROR
  end
  return slurm.SUCCESS
end
function slurm_job_modify() return slurm.SUCCESS end
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory, serve, free_port):
    """Start a cluster, and return the environment that reaches it. Its one GPU is /dev/null."""
    home = tmp_path_factory.mktemp("slurm")
    (home / "slurm.conf").write_text(
        CONFIG.format(home=home, control=free_port(), node=free_port())
    )
    (home / "gres.conf").write_text("Name=gpu File=/dev/null\n")
    (home / "job_submit.lua").write_text(DEMAND_A_GPU)
    (home / "munge.key").write_bytes(os.urandom(64))
    env = os.environ | {"SLURM_CONF": str(home / "slurm.conf")}
    files = [f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "seed")]
    munged = serve("munged", "munged", "-F", "--force", f"--socket={home}/munge.socket", *files)
    wait_until((home / "munge.socket").exists, munged)
    # Slurm binds to the address of its host name, so the daemons get the name localhost.
    renamed = ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "-"]
    daemons = [serve(name, *renamed, name, "-D", env=env) for name in ("slurmctld", "slurmd")]
    for daemon in daemons:
        wait_until(lambda daemon=daemon: listening_on(daemon), daemon)
        assert listening_on(daemon) == {"127.0.0.1"}
    wait_until(lambda: "idle" in ask(env, "sinfo", "--noheader"), daemons[1])
    return env


def ask(env, *command):
    time.sleep(0.2)
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout


def drain(env):
    deadline = time.monotonic() + 400
    while queue := ask(env, "squeue", "--noheader"):
        assert time.monotonic() < deadline, queue


def logs(out, pattern):
    return "".join(path.read_text() for path in out.glob(f".work/slurm/{pattern}"))


def test_an_array_gives_what_one_process_gives(slurm, tmp_path, cli):
    awkward = tmp_path / """it's 100%a "my" $(touch owned) `data`"""
    job, out = [*make_data(awkward, 24), "--shard-size=4", "--device=cpu"], awkward / "out"
    cli(*job, "-o", tmp_path / "clean")
    done = run(*job, "-o", out, "--slurm", "3", "--sbatch", "--time 10", env=slurm, cwd=awkward)
    assert done.returncode == 0, done.stderr
    array = ask(slurm, "scontrol", "show", "job", done.stdout.split()[1].rstrip(":"))
    assert "Requeue=1" in array
    assert "MinMemoryNode=4G" in array
    assert "TimeLimit=00:10:00" in array
    drain(slurm)
    assert logs(out, "task-*").count("regions 8 images") == 3
    assert "Computed: examples 48 questions." in logs(out, "finish-*")
    assert content(out) == content(tmp_path / "clean")
    assert not list(tmp_path.rglob("owned"))


def test_a_task_without_its_gpu_fails_and_the_last_job_says_what_is_missing(slurm, tmp_path):
    make_data(tmp_path, 2)
    out, grid = tmp_path / "out", ["--detector=grid", "--size=64"]
    done = run("regions", tmp_path / "photos", "-o", out, *grid, "--slurm=1", env=slurm)
    assert done.returncode == 0, done.stderr
    assert "the tasks get --cpus-per-task=3 --mem=12G" in done.stderr  # all that the node has
    assert "gres:gpu:1" in ask(slurm, "scontrol", "show", "job").replace("/", ":")
    drain(slurm)
    assert "0 CUDA GPUs" in logs(out, "task-*")
    assert "Missing shards (1): regions 0." in logs(out, "finish-*")
    assert not (out / "manifest.json").exists()


@pytest.mark.parametrize("gpus", ["", "--gpus=1"])
def test_a_partition_that_demands_a_gpu_finishes_the_folder(slurm, tmp_path, cli, gpus):
    bare = ["sbatch", "--partition=gpu", "--wrap=true"]
    assert b"only jobs with a GPU" in subprocess.run(bare, env=slurm, capture_output=True).stderr
    job, out = make_data(tmp_path, 2), tmp_path / "out"
    cli(*job, "-o", tmp_path / "clean")
    done = run(*job, "-o", out, "--slurm=1", f"--sbatch=--partition=gpu {gpus}", env=slurm)
    assert done.returncode == 0, done.stderr
    drain(slurm)
    assert content(out) == content(tmp_path / "clean"), logs(out, "*")


def test_a_refusal_is_passed_on(slurm, tmp_path):
    job = [*make_data(tmp_path, 1), "-o", tmp_path / "out"]
    done = run(*job, "--slurm=1", "--sbatch=--partition=nowhere", env=slurm)
    assert done.returncode == 1
    assert "invalid partition" in done.stderr.lower()
