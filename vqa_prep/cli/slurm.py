"""`--slurm N`: plan and download here, since nodes may be offline, then submit the rest."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from vqa_prep.cli.running import Running
from vqa_prep.core.progress import counted
from vqa_prep.jobs.folder_settings import stored_job, with_folder_settings
from vqa_prep.jobs.request import Request
from vqa_prep.jobs.slurm import SlurmJobs, require_sbatch, submit, submit_array
from vqa_prep.jobs.stages import settings_of
from vqa_prep.pipelines.options import RunOptions
from vqa_prep.pipelines.prepare import Result, prepare
from vqa_prep.store.folder import WORK, Folder

# The plan has already applied --overwrite, and a late task must not apply it again.
_FLAGS = ("--dry-run", "--overwrite")
_WITH_VALUE = ("--slurm", "--sbatch")


def run_on_slurm(
    request: Request, folder: Folder, running: Running, argv: Sequence[str]
) -> Result | None:
    """Return the result if the folder is finished already."""
    logs = Path(folder.location(f"{WORK}/slurm")) if folder.is_local else Path.cwd()
    jobs = SlurmJobs(
        _without_slurm_options(argv),
        running.beam or (),
        running.slurm or 1,
        _task_device(with_folder_settings(request, stored_job(folder))),
        running.sbatch or (),
        logs,
    )
    array_command = jobs.array_command()  # checks --sbatch before any work
    if running.dry_run:
        array_script = jobs.array_script(jobs.resources())
        print(f"{array_script}# Submitted with: {shlex.join(array_command)!r}\n")
        finish_command = shlex.join(jobs.finish_command("ARRAY_ID"))
        print(f"{jobs.finish_script()}# Submitted with: {finish_command!r}")
        return None
    require_sbatch()
    result = prepare(request, folder, RunOptions(steps="plan"))
    if result.manifest:
        return result
    logs.mkdir(parents=True, exist_ok=True)
    array_id = None
    if result.shards_left:
        array_id = submit_array(jobs)
        shards = counted(result.shards_left, "shards")
        print(f"Job {array_id}: {counted(jobs.tasks, 'tasks')} for {shards}.")
    finish_id = submit(jobs.finish_command(array_id), jobs.finish_script())
    print(f"Job {finish_id}: finishes the folder, or names the missing shards.")
    print(f"Logs: {logs}\nProgress: vqa-prep status {shlex.quote(folder.root)}")
    return None


def _task_device(request: Request) -> str | None:
    has_images = request.gallery or any(source.images for source in request.sources.values())
    if "regions" not in request.stages or not has_images:
        return None
    settings = settings_of("regions", request.stages["regions"])
    if settings.from_ or settings.device == "cpu":
        return None
    return "cuda" if settings.device == "auto" else settings.device


def _without_slurm_options(argv: Sequence[str]) -> list[str]:
    kept, words = [], iter(argv)
    for word in words:
        if word == "--":
            break
        if word in _WITH_VALUE:
            next(words)
        elif word not in _FLAGS and word.partition("=")[0] not in _WITH_VALUE:
            kept.append(word)
    return kept
