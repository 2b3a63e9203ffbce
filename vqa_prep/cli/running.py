"""What the pipeline commands share: their cluster options, the run, and its summary."""

from __future__ import annotations

import functools
import inspect
import re
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import typer

from vqa_prep.cli import options
from vqa_prep.core.errors import UsageError
from vqa_prep.core.settings import parse_assignments
from vqa_prep.pipelines.options import RunOptions

if TYPE_CHECKING:
    from vqa_prep.jobs.request import Request


@dataclass(frozen=True)
class Reading:
    """How to read a file of questions or answers."""

    split: options.Split = None
    input_format: options.InputFormat = None
    image_column: options.ImageColumn = None
    question_column: options.QuestionColumn = None
    answer_column: options.AnswerColumn = None
    id_column: options.IdColumn = None
    split_column: options.SplitColumn = None
    encoding: options.Encoding = None
    val_fraction: options.ValFraction = None
    split_by: options.SplitBy = None

    def values(self) -> dict[str, Any]:
        """Return those that were given, as InputSettings names them."""
        named = {key.removeprefix("input_"): value for key, value in vars(self).items()}
        return {key: value for key, value in named.items() if value is not None and key != "split"}


@dataclass(frozen=True)
class Running:
    """The options of every command that writes a prepared folder."""

    beam: options.BeamOptions = None
    set: options.Set = None
    workers: options.Workers = None
    shard_size: options.ShardSize = None
    scheduler: options.Scheduler = None
    task: options.Task = None
    finish: options.Finish = False
    slurm: options.Slurm = None
    sbatch: options.Sbatch = None
    dry_run: options.DryRun = False
    overwrite: options.Overwrite = False
    allow_missing: options.AllowMissing = False


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Spread a command's `Reading` and `Running` parameters into their fields, for typer."""
    own = inspect.signature(command, eval_str=True).parameters.values()
    groups = {p.name: p.annotation for p in own if p.annotation in (Reading, Running)}
    fields = {
        name: inspect.signature(group, eval_str=True).parameters for name, group in groups.items()
    }

    @functools.wraps(command)
    def spread(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{key: values.pop(key) for key in fields[name]})
        command(**values)

    parameters = [p for p in own if p.name not in groups]
    parameters += [p for group in fields.values() for p in group.values()]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in parameters]
    spread.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    spread.__annotations__ = {p.name: p.annotation for p in parameters}
    return spread


def changes(running: Running, **sections: Mapping[str, Any]) -> dict[str, Any]:
    """Gather the options that were given, and `--set`, as SECTION.KEY values."""
    given = {
        f"{section}.{key}": value
        for section, values in sections.items()
        for key, value in values.items()
        if value is not None
    }
    return given | parse_assignments(running.set or [])


def run_stage(
    stage: str,
    location: str,
    output: str,
    settings: Mapping[str, Any],
    running: Running,
    reading: Reading | None = None,
) -> None:
    from vqa_prep.jobs.config import stage_request

    reading = reading or Reading()
    given = changes(running, input=reading.values(), **{stage: settings})
    given = {key if "." in key else f"{stage}.{key}": value for key, value in given.items()}
    run(stage_request(stage, location, reading.split, given), output, running)


def run(request: Request, output: str, running: Running) -> None:
    from vqa_prep.cli.summary import print_estimate, print_result
    from vqa_prep.jobs.estimate import estimate
    from vqa_prep.pipelines.prepare import prepare
    from vqa_prep.store.folder import Folder

    started, folder, run_options = time.monotonic(), Folder(output), _run_options(running)
    request = replace(
        request,
        sources={
            name: replace(source, shard_size=running.shard_size)
            for name, source in request.sources.items()
        },
        shard_size=running.shard_size,
        overwrite=running.overwrite,
        allow_missing=running.allow_missing,
    )
    result = None
    if running.slurm:
        from vqa_prep.cli.slurm import run_on_slurm

        result = run_on_slurm(request, folder, running, sys.argv[1:])
    elif running.dry_run:
        print_estimate(estimate(request, folder))
    else:
        result = prepare(request, folder, run_options)
    if result:
        print_result(result, folder, output, time.monotonic() - started)
        if result.images_set_aside or (result.manifest and result.manifest.set_aside):
            raise typer.Exit(1)


def _run_options(running: Running) -> RunOptions:
    if running.beam and not running.beam[0].startswith("--"):
        raise UsageError(
            f"Unexpected argument {running.beam[0]}. Give one input, and Beam options after `--`."
        )
    for one, others in (("slurm", ("task", "scheduler", "finish")), ("task", ("finish",)),
                        ("scheduler", ("workers",))):  # fmt: skip
        for other in others:
            if getattr(running, one) and getattr(running, other):
                raise UsageError(f"--{one} and --{other} do not go together. Choose one.")
    if running.sbatch and not running.slurm:
        raise UsageError("--sbatch needs --slurm N.")
    task = None
    if running.task is not None:
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", running.task)
        if not match or int(match[1]) >= int(match[2]):
            raise UsageError(f"--task {running.task}: write I/N with I from 0 to N-1, such as 0/4.")
        task = int(match[1]), int(match[2])
    beam = tuple(running.beam or ())
    steps = "finish" if running.finish else "all"
    return RunOptions(running.workers, running.scheduler, beam, task, steps)  # type: ignore[arg-type]
