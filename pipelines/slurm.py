"""`--slurm N`: plan and download here, then submit an array of tasks and a job that finishes."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from vqa_prep.core import urls
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.progress import counted
from vqa_prep.jobs.job import load_job
from vqa_prep.jobs.request import FullRequest, Request, complete
from vqa_prep.pipelines.options import PrepareResult, RunOptions
from vqa_prep.pipelines.prepare import run_job
from vqa_prep.store.folder import WORK, Folder

_ASKS_FOR_GPUS = re.compile(r"--gres[= ].*gpu|--gpus|-G")
_ONLY_FOR_TASKS = re.compile(r"--gres|--gpu|-G|--\w+-per-gpu")
_OURS = re.compile(r"--array|-a|--wrap")
# What a task needs to keep its GPU fed, unless one of the user's options matches. Decoding takes
# about 1.5 cores at 250 images a second, and the two threads that wait for the GPU one each.
_FOR_A_GPU = {
    "--cpus-per-task=6": re.compile(r"--cpus-per|-c"),
    "--mem=16G": re.compile(r"--mem(-per-[cg]pu)?[= ]"),
}
_FOR_A_CPU = {"--mem=4G": _FOR_A_GPU["--mem=16G"]}
# Options that the jobs do not repeat. Planning has applied --overwrite, and a task must not.
_FLAGS, _WITH_VALUE = ("--dry-run", "--overwrite"), ("--slurm", "--sbatch")


def run_on_slurm(request: Request, folder: Folder, options: RunOptions) -> PrepareResult:
    logs = Path(folder.location(f"{WORK}/slurm")) if folder.is_local else Path.cwd()
    device = _task_device(complete(request, load_job(folder)))
    arguments = _without_slurm_options(options.command)
    jobs = SlurmJobs(arguments, options.beam, options.slurm or 1, device, options.sbatch, logs)
    array_command = jobs.array_command()  # checks --sbatch before any work
    if options.dry_run:
        return PrepareResult(
            folder.root,
            submitted=f"{jobs.array_script(jobs.resources())}# Submitted with: "
            f"{shlex.join(array_command)!r}\n\n{jobs.finish_script()}# Submitted with: "
            f"{shlex.join(jobs.finish_command('ARRAY_ID'))!r}",
        )
    if shutil.which("sbatch") is None:
        raise VqaPrepError(
            "--slurm needs sbatch, which is not on the PATH. Run this on the cluster's login "
            "node, or see the scripts with --dry-run."
        )
    result = run_job(request, folder, options)
    if result.manifest:  # the folder is finished already
        return result
    logs.mkdir(parents=True, exist_ok=True)
    if array_id := submit_array(jobs) if result.shards_left else None:
        shards = counted(result.shards_left, "shards")
        result.submitted = f"Job {array_id}: {counted(jobs.tasks, 'tasks')} for {shards}.\n"
    result.submitted += (
        f"Job {submit(jobs.finish_command(array_id), jobs.finish_script())}: finishes the folder, "
        f"or names the missing shards.\nLogs: {logs}\n"
        f"Progress: vqa-prep status {shlex.quote(folder.root)}"
    )
    return result


def _task_device(request: FullRequest) -> str | None:
    regions = request.stages.get("regions") if request.image_locations() else None
    if regions is None or regions.settings.from_ or regions.settings.device == "cpu":
        return None
    return "cuda" if regions.settings.device == "auto" else regions.settings.device


def _without_slurm_options(arguments: Sequence[str]) -> list[str]:
    kept, words = [], takewhile("--".__ne__, arguments)
    for word in words:
        if word in _WITH_VALUE:
            next(words)
        elif word not in _FLAGS and word.partition("=")[0] not in _WITH_VALUE:
            kept.append(word)
    return kept


@dataclass(frozen=True)
class SlurmJobs:
    arguments: Sequence[str]  # of the vqa-prep command, without its Slurm options
    beam: Sequence[str]
    tasks: int
    device: str | None  # for the tasks; None if they need no GPU
    sbatch: Sequence[str]  # the user's options
    logs: Path

    def resources(self) -> list[str]:
        """Return the cores and memory to ask for. Slurm's own default is often one core."""
        given = [" ".join(option) for option in self._options()]
        wanted = _FOR_A_GPU if self.device else _FOR_A_CPU
        return [ours for ours, theirs in wanted.items() if not any(map(theirs.match, given))]

    def array_script(self, resources: Sequence[str]) -> str:
        directives = [f"--array=0-{self.tasks - 1}", *resources]
        given = [" ".join(option) for option in self._options()]
        if self.device and not any(map(_ASKS_FOR_GPUS.match, given)):
            if any(option.startswith(("--gres=", "--gres ")) for option in given):
                raise UsageError("--gres in --sbatch replaces the GPU request. Add gpu:1 to it.")
            directives.append("--gres=gpu:1")
        # A named device fails without a GPU, where `auto` would spend days on the CPU.
        device = f" --set regions.device={self.device}" if self.device else ""
        share = f'--task "$SLURM_ARRAY_TASK_ID/{self.tasks}"{device}'
        return self._script("vqa-prep", directives, share)

    def finish_script(self) -> str:
        return self._script("vqa-prep-finish", [], "--finish")

    def array_command(self) -> list[str]:
        return self._sbatch("task-%A-%a.log", self._options())

    def finish_command(self, array_id: str | None) -> list[str]:
        options = [option for option in self._options() if not _ONLY_FOR_TASKS.match(option[0])]
        after = [f"--dependency=afterany:{array_id}"] if array_id else []
        return self._sbatch("finish-%j.log", options) + after

    def _options(self) -> list[list[str]]:
        """Return each of the user's options with its value."""
        try:
            words = [word for text in self.sbatch for word in shlex.split(text)]
        except ValueError as error:
            raise UsageError(f"--sbatch cannot be read: {error}.") from None
        options: list[list[str]] = []
        for word in words:
            if _OURS.match(word):
                raise UsageError(f"--sbatch {word}: vqa-prep sets that option. Leave it out.")
            if word.startswith("-"):
                options.append([word])
            elif options and len(options[-1]) == 1 and "=" not in options[-1][0]:
                options[-1].append(word)
            else:
                raise UsageError(f"--sbatch {word}: write sbatch's options, such as --time=60.")
        return options

    def _sbatch(self, log: str, options: Sequence[list[str]]) -> list[str]:
        if "\\" in str(self.logs):  # Slurm drops it from a log's name, and has no escape for it
            raise UsageError(f"Slurm cannot write logs under {self.logs}: avoid the backslash.")
        output = f"--output={str(self.logs).replace('%', '%%')}/{log}"
        words = [word for option in options for word in _passing_secrets(option)]
        return ["sbatch", "--parsable", output, *words]

    def _script(self, name: str, directives: Sequence[str], extra: str) -> str:
        # Users' text appears only shell-quoted, and below the last line that sbatch reads.
        ours = [f"--job-name={name}", *directives, "--requeue", "--open-mode=append"]
        command = shlex.join([sys.executable, "-m", "vqa_prep", *self.arguments])
        beam = f" -- {shlex.join(self.beam)}" if self.beam else ""
        lines = ["#!/bin/sh", *(f"#SBATCH {directive}" for directive in ours), "set -e"]
        lines += [f"cd {shlex.quote(str(Path.cwd()))}", f"exec {command} {extra}{beam}", ""]
        return "\n".join(lines)


def _passing_secrets(option: list[str]) -> list[str]:
    """Jobs get URLs' secrets through the environment, which the user's --export may cut down."""
    name, _, value = "=".join(option).partition("=")
    if name != "--export" or urls.VARIABLE not in os.environ:
        return option
    kept = [] if value.upper() in ("NONE", "NIL") else [value]
    return [f"--export={','.join([*kept, urls.VARIABLE])}"]


def submit_array(jobs: SlurmJobs) -> str:
    """Return the array's id. Slurm may queue for ever a job that is too large for its nodes."""
    command, resources = jobs.array_command(), jobs.resources()

    def could_run(asked: Sequence[str]) -> bool:
        trial, script = [*command, "--test-only"], jobs.array_script(asked).encode()
        return subprocess.run(trial, input=script, capture_output=True, check=False).returncode == 0

    if resources and not could_run(resources) and could_run([]):
        log.warning(
            f"Warning: Slurm cannot give {' '.join(resources)}, so the tasks get its defaults, "
            "which may be too little. Give what your nodes have with --sbatch."
        )
        resources = []
    return submit(command, jobs.array_script(resources))


def submit(command: Sequence[str], script: str) -> str:
    """Return the new job's id."""
    done = subprocess.run(command, input=script, capture_output=True, text=True, check=False)
    if done.returncode:
        raise VqaPrepError(
            f"Slurm refused the job: {' '.join(done.stderr.split())}\n"
            "Give your cluster's options with --sbatch, or use --device cpu if it has no GPUs."
        )
    return done.stdout.split()[-1].partition(";")[0]
