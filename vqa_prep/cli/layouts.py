"""The `layouts` command: print each question's query, or write them to a folder."""

import json
import sys
from collections import defaultdict
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from vqa_prep import api
from vqa_prep.cli import options
from vqa_prep.cli.running import Reading, Running, run
from vqa_prep.cli.summary import print_set_aside, print_table, printable
from vqa_prep.core import files
from vqa_prep.core.errors import UsageError
from vqa_prep.core.logs import log
from vqa_prep.core.progress import counted
from vqa_prep.core.records import Id, SetAside
from vqa_prep.core.settings import build, parse_assignments
from vqa_prep.core.streams import Source, input_exists
from vqa_prep.datasets.formats import FORMATS
from vqa_prep.layouts.nmn2 import nmn2_line
from vqa_prep.layouts.statistics import summarize

if TYPE_CHECKING:
    from vqa_prep.layouts.lay_out import QuestionLayout

Text = str | None
Rows = list[tuple[Id, str, "QuestionLayout"]]  # each question's id, text and result
Copied = dict[Id, dict[str, Any]]  # each question's columns of --keep
ROWS_SHOWN = 20


def layouts(
    questions: Annotated[
        Text,
        Argument(
            metavar="QUESTIONS",
            help="A file of questions: a dataset's own, CSV, JSON Lines, CoNLL-U, or text with "
            "one on each line. Give - for standard input.",
        ),
    ] = None,
    *,
    question: Annotated[
        list[str] | None,
        Option("-q", "--question", metavar="TEXT", help="One question; may be repeated."),
    ] = None,
    output: Annotated[
        Text, Option("-o", "--output", metavar="DIR", help="Write a folder instead of printing.")
    ] = None,
    parser: Annotated[
        Text,
        Option(
            metavar="NAME", help="The parser: builtin (the default), spacy:MODEL, stanza or shapes."
        ),
    ] = None,
    detail: Annotated[
        Text,
        Option(
            metavar="paper|full",
            help="Which words a query keeps: those nearest the question word (paper, the default), "
            "or every content word (full).",
        ),
    ] = None,
    roots: Annotated[
        Text,
        Option(
            metavar="typed|classify",
            help="The top module of yes/no and counting questions: measure (typed, the default), "
            "or classify.",
        ),
    ] = None,
    output_format: Annotated[
        Literal["jsonl", "table", "nmn2"] | None,
        Option(
            "--format",
            metavar="NAME",
            help="Print as jsonl, table or nmn2. By default, a terminal gets a table, and a file "
            "or pipe gets jsonl.",
        ),
    ] = None,
    with_parse: Annotated[
        bool, Option("--with-parse", help="Add the dependency parse to each JSON line.")
    ] = False,
    stats: Annotated[
        bool, Option("--stats", help="Print only statistics of the layouts, as in the NMN paper.")
    ] = False,
    as_json: options.Json = False,
    reading: Reading,
    running: Running,
) -> None:
    """Turn questions into queries and neural module layouts."""
    if (questions is None) == (not question):
        raise UsageError('Give either a file of questions, or -q "one question".')
    if as_json:
        if output_format not in (None, "jsonl"):
            raise UsageError("--json is --format jsonl. Leave one of them out.")
        output_format = "jsonl"
    settings = {"parser": parser, "detail": detail, "roots": roots}
    if output is not None:
        if questions is None or output_format or with_parse:
            raise UsageError(
                "-q, --format, --json and --with-parse are for printing. Leave out -o."
            )
        _write_folder(questions, output, settings, reading, running, stats)
        return
    if with_parse and (stats or output_format not in (None, "jsonl")):
        raise UsageError("--with-parse adds to JSON lines. Leave out --format and --stats.")
    rows, set_aside, copied = _lay_out(
        questions, question or [], settings, reading, running, with_parse
    )
    if stats:
        layouts, has_content = [r.layout for *_, r in rows], [r.has_content for *_, r in rows]
        _print_statistics(layouts, has_content, as_json=output_format == "jsonl")
    elif output_format == "nmn2" and set_aside:
        log.info("Nothing is printed: nmn2 lines have no ids, so a gap would shift all after it.")
    elif output_format == "nmn2":
        sys.stdout.writelines(nmn2_line(result.layout) + "\n" for *_, result in rows)
    elif output_format == "table" or (
        sys.stdout.isatty() and not (output_format or with_parse or copied)
    ):
        _print_rows(rows)
    else:
        _print_json_lines(rows, copied)
    _report_foreign(rows)
    if set_aside:
        print_set_aside(set_aside, in_folder=False)
        raise typer.Exit(1)


def _write_folder(
    location: str,
    output: str,
    settings: dict[str, Any],
    reading: Reading,
    running: Running,
    stats: bool,
) -> None:
    """Run the layouts stage into a folder, and print its statistics if asked."""
    from vqa_prep.datasets.detect import open_rows
    from vqa_prep.store.folder import Folder
    from vqa_prep.store.manifest import read_manifest
    from vqa_prep.store.reader import read_batches

    if stats and (running.task or running.slurm or running.dry_run):
        raise UsageError("--stats needs a finished folder. Add it to the run that finishes it.")
    how, given = _sections(settings, reading, running)
    is_file = (
        files.exists(location) and not files.is_dir(location) and not location.endswith(".zip")
    )
    if (
        is_file
        and "parser" not in given
        and open_rows(Source(location, how.encoding), how)[0] == "conllu"
    ):
        settings = settings | _default_parser("conllu", location)
    run(api.prepare_stage, location, output, running, reading, stage="layouts", **settings)
    if stats:
        folder, columns = Folder(output), ["layout", "has_content"]
        manifest = read_manifest(folder)
        splits = [name for name, split in manifest.splits.items() if "layouts" in split]
        batches = [b for name in splits for b in read_batches(folder, manifest, name, columns)]
        layouts, has_content = ([v for b in batches for v in b[c].to_pylist()] for c in columns)
        print()
        _print_statistics(layouts, has_content, as_json=False)


def _lay_out(
    location: str | None,
    texts: list[str],
    settings: dict[str, Any],
    reading: Reading,
    running: Running,
    with_parse: bool,
) -> tuple[Rows, list[SetAside], Copied]:
    """Lay out a file's questions, or those of `-q`, for printing.

    Return the rows, the questions that were set aside, and the columns of `--keep`.
    """
    if running.beam and not running.beam[0].startswith("--"):
        raise UsageError(f"Unexpected argument {running.beam[0]}. Give one file, or use -q.")
    for name, value in vars(replace(running, set=None, workers=None, shard_size=None)).items():
        if value:
            named = "Beam options are" if name == "beam" else f"--{name.replace('_', '-')} is"
            raise UsageError(f"{named} for writing a folder. Add -o DIR.")
    how, chosen = _sections(settings, reading, running)
    if not all(map(str.strip, texts)):
        raise UsageError('-q is empty. Write -q "What color is the truck?"')
    ids, name, set_aside = list(range(len(texts))), "-q", []
    copied: Copied = defaultdict(dict)
    if location:
        from vqa_prep.datasets import kept
        from vqa_prep.datasets.hub import select_split
        from vqa_prep.datasets.read import read_questions
        from vqa_prep.datasets.selection import no_such_column
        from vqa_prep.datasets.splits import first_of_each_split

        if location != "-" and not input_exists(location):
            hint = "For one question, use -q." if " " in location else "Check the path."
            raise UsageError(f"{location} does not exist. {hint}")
        place, declared = select_split(location, reading.split, reading.subset)
        read = read_questions(place, None, how, declared=declared)
        table = first_of_each_split(read.table, how.limit)
        ids, texts = (table[column].to_pylist() for column in ("question_id", "question"))
        for column in how.keep:
            if kept.PREFIX + column not in table.column_names:
                raise no_such_column("--keep", column, location, read.header)
            for question_id, value in zip(
                ids, table[kept.PREFIX + column].to_pylist(), strict=True
            ):
                copied[question_id][column] = value
        name, set_aside = Source(location).name, read.set_aside
        chosen = chosen if "parser" in chosen else _default_parser(read.format, location) | chosen
    found = api.lay_out(
        texts,
        with_parse=with_parse,
        workers=running.workers,
        shard_size=running.shard_size,
        **chosen,
    )
    rows: Rows = list(zip(ids, texts, found, strict=True))
    set_aside += [SetAside("question", i, r.refused, name) for i, _, r in rows if r.refused]
    return [row for row in rows if not row[2].refused], set_aside, copied


def _sections(
    settings: dict[str, Any], reading: Reading, running: Running
) -> tuple[Any, dict[str, Any]]:
    """Return the settings for reading the input, and those of the layouts that were given."""
    from vqa_prep.datasets.settings import InputSettings

    typed, options = (
        parse_assignments(running.set or []),
        vars(replace(reading, split=None, subset=None)),
    )
    given: dict[str, dict[str, Any]] = {"input": {}, "layouts": {}}
    for key, value in api.sort_options(typed, options | settings, "layouts")[0].items():
        if (section := key.partition(".")[0]) not in given:
            raise UsageError(f"--set {key}: only layouts.* and input.* apply here.")
        given[section][key.partition(".")[2]] = value
    return build(InputSettings, given["input"], "input"), given["layouts"]


def _default_parser(format: str, location: str) -> dict[str, Any]:
    """Return the parser settings that an input format implies.

    SHAPES has its own grammar, and a CoNLL-U file holds its own parses.
    """
    own_trees = {"parser": "conllu", "parses": location}
    return own_trees if format == "conllu" else FORMATS[format].defaults("layouts")


def _print_json_lines(rows: Rows, copied: Copied) -> None:
    for question_id, question, result in rows:
        row: dict[str, Any] = {
            "question_id": question_id,
            "question": question,
            "query": result.query,
            "layout": result.layout,
            "has_content": result.has_content,
        }
        if parse := result.parse:
            row |= {"words": parse.words, "heads": parse.heads, "deps": parse.deps}
        sys.stdout.write(json.dumps(row | copied.get(question_id, {}), default=str) + "\n")


def _print_rows(rows: Rows) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    # Layouts are too wide for a column, and follow from the queries.
    names = ("id", "question", "query")
    table = Table(*(Column(name, overflow="fold") for name in names), box=None, pad_edge=False)
    for question_id, question, result in rows[:ROWS_SHOWN]:
        query = result.query + ("" if result.has_content else "  (no content word)")
        table.add_row(*map(printable, (question_id, question, query)))
    Console(markup=False, highlight=False, emoji=False).print(table)
    count = len(rows)
    if count == 1:
        print(f"layout: {rows[0][2].layout}")
    more = f"; these are the first {ROWS_SHOWN}. Redirect to a file for all, or add -o DIR"
    print(f"{counted(count, 'questions')}{more * (count > ROWS_SHOWN)}.")


def _print_statistics(layouts: list[str], has_content: list[bool], as_json: bool) -> None:
    figures = summarize(layouts, has_content)
    if as_json:
        print(json.dumps(asdict(figures)))
        return
    share = figures.no_content / max(figures.questions, 1)
    rows = [
        ["questions", f"{figures.questions:,}"],
        ["module types", ", ".join(figures.module_types)],
        ["instances", f"{figures.instances:,}"],
        ["layouts", f"{figures.layouts:,}"],
        ["max depth", str(figures.max_depth)],
        ["max size", str(figures.max_size)],
        ["no content word", f"{share:.2%} ({figures.no_content:,})"],
    ]
    print_table(rows, left=2)


def _report_foreign(rows: Rows) -> None:
    """Say how many questions have an empty layout because they are not English."""
    from vqa_prep.layouts.lay_out import count_foreign

    if count := count_foreign(text for _, text, result in rows if not result.has_content):
        sys.stdout.flush()
        log.info(f"Not English, so laid out without content: {counted(count, 'questions')}.")
