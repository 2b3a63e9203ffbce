"""What the pipeline commands share: their cluster options, the run, and its summary."""

from __future__ import annotations

import functools
import inspect
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import typer

from vqa_prep.cli import options
from vqa_prep.cli.summary import print_result
from vqa_prep.core.settings import parse_assignments, without_none
from vqa_prep.pipelines.options import PrepareResult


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


def run(
    function: Callable[..., PrepareResult],
    source: str,
    output: str,
    running: Running,
    settings: Mapping[str, Any],
    **options: Any,
) -> None:
    """Call the API's `prepare` or `prepare_stage`, and print what it did."""
    started, options = time.monotonic(), options | vars(running)
    settings = without_none(settings) | parse_assignments(options.pop("set") or [])
    result = function(source, output, settings=settings, command=sys.argv[1:], **options)
    print_result(result, output, time.monotonic() - started)
    if result.set_aside:
        raise typer.Exit(1)
