"""Run `--slurm N`: plan and download here, then submit an array of tasks and a finishing job."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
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
_OURS = re.compile(r"--array|-a|--wrap")
_ASKS_FOR_MEMORY = re.compile(r"--mem(-per-[cg]pu)?[= ]")
# The cores and memory that a task asks for to keep its GPU fed, unless one of the user's options
# matches the key. Decoding takes about 2.6 cores at 250 images a second, and the two threads that
# wait for the GPU one each. The smaller amounts are for clusters that cannot give the first.
_FOR_A_GPU = {
    re.compile(r"--cpus-per|-c"): [f"--cpus-per-task={cores}" for cores in (6, 4, 3, 2)],
    _ASKS_FOR_MEMORY: [f"--mem={gigabytes}G" for gigabytes in (16, 12, 8, 4)],
}
_FOR_A_CPU = {_ASKS_FOR_MEMORY: ["--mem=4G"]}
# Options that the jobs do not repeat. Planning has applied --overwrite, and a task must not.
_FLAGS, _WITH_VALUE = ("--dry-run", "--overwrite"), ("--slurm", "--sbatch")
_CHECK_OPTIONS = "Give your cluster's options with --sbatch, or use --device cpu if it has no GPUs."


def run_on_slurm(request: Request, folder: Folder, options: RunOptions) -> PrepareResult:
    """Plan a job and submit it to Slurm. A dry run only returns the scripts."""
    logs = Path(folder.location(f"{WORK}/slurm")) if folder.is_local else Path.cwd()
    device = _task_device(complete(request, load_job(folder)))
    arguments = _without_slurm_options(options.command)
    jobs = SlurmJobs(arguments, options.beam, options.slurm or 1, device, options.sbatch, logs)
    resources = [amounts[0] for amounts in jobs.needs()]
    # Building the command and the script checks --sbatch before any work is done.
    array_command, array_script = jobs.array_command(), jobs.array_script(resources)
    if options.dry_run:
        return PrepareResult(
            folder.root,
            submitted=f"{array_script}# Submitted with: "
            f"{shlex.join(array_command)!r}\n\n{jobs.finish_script(resources)}# Submitted with: "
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
    resources, array_id = affordable_resources(jobs), None
    if result.shards_left:
        array_id = submit(array_command, jobs.array_script(resources), _CHECK_OPTIONS)
        shards = counted(result.shards_left, "shards")
        result.submitted = f"Job {array_id}: {counted(jobs.tasks, 'tasks')} for {shards}.\n"
    advice = _CHECK_OPTIONS
    if array_id:  # a limit on a user's jobs may refuse only this last one
        advice = f"The tasks of job {array_id} go on. When they end, run this command again."
    finish_id = submit(jobs.finish_command(array_id), jobs.finish_script(resources), advice)
    result.submitted += (
        f"Job {finish_id}: finishes the folder, or names the missing shards.\nLogs: {logs}\n"
        f"Progress: vqa-prep status {shlex.quote(folder.root)}"
    )
    return result


def _task_device(request: FullRequest) -> str | None:
    """Return the GPU device that the tasks must use, or None if they need no GPU."""
    regions = request.stages.get("regions") if request.image_locations() else None
    if regions is None or regions.settings.from_ or regions.settings.device == "cpu":
        return None
    return "cuda" if regions.settings.device == "auto" else regions.settings.device


def _without_slurm_options(arguments: Sequence[str]) -> list[str]:
    """Return the arguments that the jobs repeat: all before `--`, less those for submitting."""
    kept, words = [], takewhile("--".__ne__, arguments)
    for word in words:
        if word in _WITH_VALUE:
            next(words)
        elif word not in _FLAGS and word.partition("=")[0] not in _WITH_VALUE:
            kept.append(word)
    return kept


@dataclass(frozen=True)
class SlurmJobs:
    """The scripts and `sbatch` commands of the array of tasks and of the finishing job."""

    arguments: Sequence[str]  # of the vqa-prep command, without its Slurm options
    beam: Sequence[str]
    tasks: int
    device: str | None  # for the tasks; None if they need no GPU
    sbatch: Sequence[str]  # the user's options
    logs: Path

    def needs(self) -> list[list[str]]:
        """Return the options for cores and for memory to try, each from most to least.

        A resource that the user's own options ask for is left out.
        """
        wanted = _FOR_A_GPU if self.device else _FOR_A_CPU
        return [amounts for theirs, amounts in wanted.items() if not self._is_given(theirs)]

    def array_script(self, resources: Sequence[str]) -> str:
        """Return the script of the array, in which each task runs `--task I/N`."""
        directives = [f"--array=0-{self.tasks - 1}", *resources, *self._gpu()]
        # A named device fails without a GPU, where `auto` would spend days on the CPU.
        device = f" --set regions.device={self.device}" if self.device else ""
        share = f'--task "$SLURM_ARRAY_TASK_ID/{self.tasks}"{device}'
        return self._script("vqa-prep", directives, share)

    def finish_script(self, resources: Sequence[str]) -> str:
        """Return the script of the job that finishes the folder.

        It asks for a task's resources, because GPU partitions refuse or never start a job with no
        GPU.
        """
        return self._script("vqa-prep-finish", [*resources, *self._gpu()], "--finish")

    def array_command(self) -> list[str]:
        return self._sbatch("task-%A-%a.log")

    def finish_command(self, array_id: str | None) -> list[str]:
        after = [f"--dependency=afterany:{array_id}"] if array_id else []
        return self._sbatch("finish-%j.log") + after

    def _gpu(self) -> list[str]:
        """Return the option that asks for a GPU, unless none is needed or the user has asked."""
        if not self.device or self._is_given(_ASKS_FOR_GPUS):
            return []
        if self._is_given(re.compile("--gres[= ]")):
            raise UsageError("--gres in --sbatch replaces the GPU request. Add gpu:1 to it.")
        return ["--gres=gpu:1"]

    def _is_given(self, pattern: re.Pattern[str]) -> bool:
        return any(pattern.match(" ".join(option)) for option in self._options())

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

    def _sbatch(self, log: str) -> list[str]:
        if "\\" in str(self.logs):  # Slurm drops it from a log's name, and has no escape for it
            raise UsageError(f"Slurm cannot write logs under {self.logs}: avoid the backslash.")
        output = f"--output={str(self.logs).replace('%', '%%')}/{log}"
        words = [word for option in self._options() for word in _passing_secrets(option)]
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
    """Return an sbatch option, with the variable of URL secrets added if it is --export.

    Jobs get the secrets through the environment, which the user's --export may cut down.
    """
    name, _, value = "=".join(option).partition("=")
    if name != "--export" or urls.VARIABLE not in os.environ:
        return option
    kept = [] if value.upper() in ("NONE", "NIL") else [value]
    return [f"--export={','.join([*kept, urls.VARIABLE])}"]


def affordable_resources(jobs: SlurmJobs) -> list[str]:
    """Return the options for the most cores and memory that Slurm says it could give.

    Slurm may accept a job that fits no node, and then keep it in the queue for ever.
    """

    def could_run(asked: Sequence[str]) -> bool:
        trial, script = [*jobs.array_command(), "--test-only"], jobs.array_script(asked).encode()
        return subprocess.run(trial, input=script, capture_output=True, check=False).returncode == 0

    wanted = [amounts[0] for amounts in jobs.needs()]
    if not wanted or could_run(wanted):
        return wanted
    granted: list[str] = []
    for amounts in jobs.needs():
        granted += islice((each for each in amounts if could_run([*granted, each])), 1)
    if not granted and not could_run([]):
        return wanted  # refused for another reason, which submitting will show
    log.warning(
        f"Warning: Slurm cannot give {' '.join(wanted)}, so the tasks get "
        f"{' '.join(granted) or 'its defaults'}, which may be too little. To choose, use --sbatch."
    )
    return granted


def submit(command: Sequence[str], script: str, advice: str) -> str:
    """Submit a script with sbatch, and return the job's id. `advice` ends a refusal's message."""
    done = subprocess.run(command, input=script, capture_output=True, text=True, check=False)
    if done.returncode:
        raise VqaPrepError(f"Slurm refused the job: {' '.join(done.stderr.split())}\n{advice}")
    return done.stdout.split()[-1].partition(";")[0]
