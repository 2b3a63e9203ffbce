"""The `layouts` command: print each question's query, or write them to a folder."""

import json
import sys
from dataclasses import asdict, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from vqa_prep.cli import options
from vqa_prep.cli.running import Reading, Running, changes, run_stage, with_option_groups
from vqa_prep.cli.summary import SET_ASIDE_SHOWN, print_table, printable
from vqa_prep.core.errors import UsageError
from vqa_prep.core.progress import counted, say

if TYPE_CHECKING:
    from vqa_prep.jobs.parse import LaidOut
    from vqa_prep.layouts.statistics import Statistics

Text = str | None
ROWS_SHOWN = 20


class Format(StrEnum):
    jsonl = "jsonl"
    table = "table"
    nmn2 = "nmn2"


def register(app: typer.Typer) -> None:
    example = 'Example: vqa-prep layouts -q "What color is the truck?"'
    app.command(epilog=example)(with_option_groups(layouts))


def layouts(
    questions: Annotated[
        Text,
        Argument(
            metavar="QUESTIONS",
            help="A dataset's file, text with one question a line, CSV, JSON Lines, CoNLL-U, "
            "or - for standard input.",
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
        Text, Option(metavar="NAME", help="builtin (the default), spacy:MODEL, stanza or shapes.")
    ] = None,
    detail: Annotated[
        Text, Option(metavar="paper|full", help="The nearest words (the default), or all of them.")
    ] = None,
    roots: Annotated[
        Text,
        Option(metavar="typed|classify", help="classify: use it for yes/no and counting too."),
    ] = None,
    output_format: Annotated[
        Format | None, Option("--format", help="By default, jsonl to a pipe and table otherwise.")
    ] = None,
    with_parse: Annotated[
        bool, Option("--with-parse", help="Add words, heads and deps to each JSON line.")
    ] = False,
    stats: Annotated[
        bool, Option("--stats", help="Print the paper's statistics instead of the rows.")
    ] = False,
    as_json: options.Json = False,
    reading: Reading,
    running: Running,
) -> None:
    """Turn questions into queries and neural module layouts."""
    if (questions is None) == (not question):
        raise UsageError('Give either a file of questions, or -q "one question".')
    if as_json:
        if output_format not in (None, Format.jsonl):
            raise UsageError("--json is --format jsonl. Leave one of them out.")
        output_format = Format.jsonl
    settings = {"parser": parser, "detail": detail, "roots": roots}
    if output is not None:
        if questions is None or output_format or with_parse:
            raise UsageError(
                "-q, --format, --json and --with-parse are for printing. Leave out -o."
            )
        _write_folder(questions, output, settings, reading, running, stats)
        return
    if with_parse and (stats or output_format not in (None, Format.jsonl)):
        raise UsageError("--with-parse adds to JSON lines. Leave out --format and --stats.")
    laid_out = _lay_out(questions, question or [], settings, reading, running, with_parse)
    if stats:
        from vqa_prep.layouts.statistics import summarize

        results = [result for _, _, result in laid_out.rows]
        figures = summarize([r.layout for r in results], [r.has_content for r in results])
        _print_statistics(figures, as_json=output_format == Format.jsonl)
    elif output_format == Format.nmn2:
        _print_nmn2(laid_out)
    elif output_format == Format.table or not (output_format or with_parse or _is_piped()):
        _print_rows(laid_out)
    else:
        _print_json_lines(laid_out)
    _report_foreign(laid_out)
    _report_set_aside(laid_out)


def _is_piped() -> bool:
    return not sys.stdout.isatty()


def _write_folder(
    location: str,
    output: str,
    settings: dict[str, Any],
    reading: Reading,
    running: Running,
    stats: bool,
) -> None:
    from vqa_prep.jobs.parse import folder_statistics, is_conllu

    if stats and (running.task or running.slurm or running.dry_run):
        raise UsageError("--stats needs a finished folder. Add it to the run that finishes it.")
    given = changes(running, input=reading.values(), layouts=settings)
    inputs = {key.removeprefix("input."): v for key, v in given.items() if key.startswith("input.")}
    if given.keys().isdisjoint(["parser", "layouts.parser"]) and is_conllu(location, inputs):
        settings = settings | {"parser": "conllu", "parses": location}
    run_stage("layouts", location, output, settings, running, reading)
    if stats:
        print()
        _print_statistics(folder_statistics(output), as_json=False)


def _lay_out(
    location: str | None,
    typed: list[str],
    settings: dict[str, Any],
    reading: Reading,
    running: Running,
    with_parse: bool,
) -> "LaidOut":
    from vqa_prep.jobs import parse

    if running.beam and not running.beam[0].startswith("--"):
        raise UsageError(f"Unexpected argument {running.beam[0]}. Give one file, or use -q.")
    for name, value in vars(replace(running, set=None, workers=None, shard_size=None)).items():
        if value:
            named = "Beam options are" if name == "beam" else f"--{name.replace('_', '-')} is"
            raise UsageError(f"{named} for writing a folder. Add -o DIR.")
    values: dict[str, dict[str, Any]] = {"input": {}, "layouts": {}}
    for key, value in changes(running, input=reading.values(), layouts=settings).items():
        section, _, name = key.rpartition(".")
        if (section or "layouts") not in values:
            raise UsageError(f"--set {key}: only layouts.* and input.* apply here.")
        values[section or "layouts"][name] = value
    found = parse.read_file(location, values["input"]) if location else parse.typed_questions(typed)
    chosen = parse.settings_for(values["layouts"], found, location or "")
    return parse.lay_out_questions(found, chosen, with_parse, running.workers, running.shard_size)


def _print_json_lines(laid_out: "LaidOut") -> None:
    for question_id, question, result in laid_out.rows:
        row: dict[str, Any] = {
            "question_id": question_id,
            "question": question,
            "query": result.query,
            "layout": result.layout,
            "has_content": result.has_content,
        }
        if parse := result.parse:
            row |= {"words": parse.words, "heads": parse.heads, "deps": parse.deps}
        sys.stdout.write(json.dumps(row) + "\n")


def _print_nmn2(laid_out: "LaidOut") -> None:
    from vqa_prep.layouts.nmn2 import nmn2_line

    if laid_out.set_aside:
        say("Nothing is printed: nmn2 lines have no ids, so a gap would shift all that follow it.")
        return
    sys.stdout.writelines(nmn2_line(result.layout) + "\n" for _, _, result in laid_out.rows)


def _print_rows(laid_out: "LaidOut") -> None:
    from rich.console import Console
    from rich.table import Column, Table

    # Layouts are too wide for a column, and follow from the queries.
    names = ("id", "question", "query")
    table = Table(*(Column(name, overflow="fold") for name in names), box=None, pad_edge=False)
    for question_id, question, result in laid_out.rows[:ROWS_SHOWN]:
        query = result.query + ("" if result.has_content else "  (no content word)")
        table.add_row(*map(printable, (question_id, question, query)))
    Console(markup=False, highlight=False, emoji=False).print(table)
    count = len(laid_out.rows)
    if count == 1:
        print(f"layout: {laid_out.rows[0][2].layout}")
    more = f"; these are the first {ROWS_SHOWN}. Redirect to a file for all, or add -o DIR"
    print(f"{counted(count, 'questions')}{more * (count > ROWS_SHOWN)}.")


def _print_statistics(figures: "Statistics", as_json: bool) -> None:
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


def _report_foreign(laid_out: "LaidOut") -> None:
    from vqa_prep.layouts.stage import count_foreign

    rows = laid_out.rows
    if count := count_foreign((row[1] for row in rows), (row[2].has_content for row in rows)):
        sys.stdout.flush()
        say(f"Not English, so laid out without content: {counted(count, 'questions')}.")


def _report_set_aside(laid_out: "LaidOut") -> None:
    if not laid_out.set_aside:
        return
    sys.stdout.flush()
    say(f"Set aside ({len(laid_out.set_aside):,}):")
    for bad in laid_out.set_aside[:SET_ASIDE_SHOWN]:
        named = bad.kind if bad.id is None else f"{bad.kind} {bad.id}"
        say(printable(f"  {named} ({bad.source}): {bad.reason}"))
    if (others := len(laid_out.set_aside) - SET_ASIDE_SHOWN) > 0:
        say(f"  and {others:,} more; with -o DIR, manifest.json lists them all.")
    raise typer.Exit(1)
