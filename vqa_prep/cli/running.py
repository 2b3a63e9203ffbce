"""What the pipeline commands share: their cluster options, the run, and its summary."""

import functools
import inspect
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Annotated, Any

import typer

from vqa_prep.cli import options
from vqa_prep.cli.summary import print_result
from vqa_prep.core.settings import parse_assignments
from vqa_prep.pipelines.options import PrepareResult

Text = str | None
Number = int | None


def _input(text: str, metavar: str = "NAME") -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Reading the input")


def _running(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel="Running")


@dataclass(frozen=True)
class Reading:
    """The options that say how to read a file of questions or answers."""

    split: Annotated[Text, _input("The split to read, or the name to give it.")] = None
    subset: Annotated[
        Text, _input("The subset to read, if a Hugging Face dataset has several.")
    ] = None
    where: Annotated[
        list[str] | None,
        _input(
            "Keep only the rows whose COLUMN is A or B; COLUMN!=A,B drops them. May be repeated.",
            "COLUMN=A,B",
        ),
    ] = None
    keep: Annotated[Text, _input("Copy these columns of the input into the output.", "A,B")] = None
    limit: Annotated[Text, _input("Read only the first N questions of each split.", "N")] = None
    input_format: Annotated[
        Text, _input("The input's format, such as csv or gqa, if it is not recognised.")
    ] = None
    image_column: Annotated[Text, _input("The column of image files.")] = None
    question_column: Annotated[Text, _input("The column of questions.")] = None
    answer_column: Annotated[Text, _input("The column of answers.")] = None
    id_column: Annotated[Text, _input("The column of question ids.")] = None
    split_column: Annotated[Text, _input("The column of split names.")] = None
    encoding: Annotated[Text, _input("The text encoding, if it is not Unicode.")] = None
    val_fraction: Annotated[
        Text, _input("Put this share of the images in val, such as 0.2.", "SHARE")
    ] = None
    split_by: Annotated[
        Text,
        _input("With --val-fraction: keep rows that share a value of this column in one split."),
    ] = None


@dataclass(frozen=True)
class Running:
    """The options of every command that writes a prepared folder."""

    beam: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="MORE", help="More input files, if any. After --, options for Apache Beam."
        ),
    ] = None
    set: options.Set = None
    workers: Annotated[
        Number,
        _running("How many processes to use; by default, what suits the machine.", metavar="N"),
    ] = None
    shard_size: Annotated[
        Number, _running("How many images or questions go in one output file.", metavar="N")
    ] = None
    scheduler: Annotated[Text, _running("Run on this Dask cluster.", metavar="ADDRESS")] = None
    task: Annotated[
        Text, _running("Do only part I of N of the work, counting from 0.", metavar="I/N")
    ] = None
    finish: Annotated[
        bool, _running("Only complete the folder, after all --task runs have ended.", "--finish")
    ] = False
    slurm: Annotated[Number, _running("Submit a Slurm array of N tasks.", metavar="N")] = None
    sbatch: Annotated[
        list[str] | None,
        _running('Options for sbatch, such as "--time=4:00:00".', metavar="OPTIONS"),
    ] = None
    dry_run: Annotated[
        bool,
        _running("Show what would be done, and do nothing.", "--dry-run"),
    ] = False
    overwrite: Annotated[
        bool,
        _running(
            "Replace what the folder holds, where it conflicts with this command.", "--overwrite"
        ),
    ] = False
    keep_rest: Annotated[
        bool,
        _running(
            "With --overwrite: keep the folder's other splits, its settings, its val and its ids.",
            "--keep-rest",
        ),
    ] = False
    allow_missing: Annotated[
        bool, _running("Go on even if most images are missing.", "--allow-missing")
    ] = False


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that each field of its `Reading` and `Running` is an option for Typer."""
    own = inspect.signature(command).parameters.values()
    groups = {p.name: p.annotation for p in own if p.annotation in (Reading, Running)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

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
    reading: Reading | None = None,
    **options: Any,
) -> None:
    """Call the API's `prepare` or `prepare_stage` with a command's options, and print a summary."""
    started, options = time.monotonic(), options | vars(running) | vars(reading or Reading())
    settings = parse_assignments(options.pop("set") or [])
    more = list(takewhile(lambda word: not word.startswith("--"), running.beam or []))
    options |= {"beam": (running.beam or [])[len(more) :], "where": options["where"] or None}
    result = function([source, *more], output, settings=settings, command=sys.argv[1:], **options)
    print_result(result, output, time.monotonic() - started)
    if result.set_aside:
        raise typer.Exit(1)
