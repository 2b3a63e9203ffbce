"""The `vqa-prep` command: its subcommands, and one message for whatever goes wrong."""

import atexit
import gc
import re
import sys
import traceback
from typing import Annotated, Any

import typer

from vqa_prep.cli import (
    compare,
    copies,
    demo,
    doctor,
    download,
    evaluate,
    inspection,
    interop,
    layouts,
    models,
    search,
    stages,
)
from vqa_prep.cli.help import Command, Program
from vqa_prep.cli.interruption import Interruption
from vqa_prep.cli.running import with_option_groups
from vqa_prep.cli.summary import printable
from vqa_prep.core import urls
from vqa_prep.core.errors import UsageError, VqaPrepError, explain_os_error
from vqa_prep.core.logs import StderrHandler, debugging, log, quiet_libraries
from vqa_prep.core.version import __version__

# The panels of --help: each command, with the arguments of its example.
_COMMANDS: dict[str, dict[Any, str]] = {
    "Prepare": {
        demo.demo: "-o demo-output",
        stages.prepare: "vqa2 --data ROOT -o out",
        stages.regions: "photos -o out --detector detr",
        stages.tokens: "questions.json -o out --glove 6B.300d",
        layouts.layouts: '-q "What color is the truck?"',
        stages.answers: "annotations.json -o out --top 3000",
        download.download: "vqa2 -o data --splits train,val",
    },
    "Look at a folder": {
        inspection.status: "out",
        inspection.verify: "out",
        inspection.report: "out -o report.html",
        search.search: 'out "IS(dog) AND NOT(IS(person))" --html hits.html',
        compare.compare: "out train2014_obj36.tsv",
        copies.copies: "out benchmark.zip --html copies.html",
    },
    "Other projects' files": {
        interop.import_: "anderson-tsv trainval_36.zip -o features",
        interop.export: "hf out -o sft",
    },
    "Models": {
        models.train: "dfaf out -o runs/dfaf --set epochs=5",
        models.predict: "runs/dfaf out --split test -o submission.json",
        evaluate.evaluate: "predictions.json v2_mscoco_val2014_annotations.json",
        models.ask: 'runs/nmn cat.jpg "What color is the cat?" --picture why.png',
    },
    "This machine": {doctor.doctor: ""},
}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"vqa-prep {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Turn images, questions and answers into shards that any VQA trainer reads."""


def build_app() -> typer.Typer:
    """Return the Typer app with every command of `_COMMANDS`."""
    app = typer.Typer(
        name="vqa-prep",
        cls=Program,
        callback=_root,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        epilog="Example: vqa-prep prepare vqa2 --data ROOT -o out",
    )
    for panel, commands in _COMMANDS.items():
        for command, example in commands.items():
            name = command.__name__.rstrip("_")
            add = app.command(
                name,
                cls=Command,
                epilog=f"Example: vqa-prep {name} {example}",
                rich_help_panel=panel,
            )
            add(with_option_groups(command))
    return app


def main() -> None:
    """Run the command line. An error gives one message and exit status 1, or 2 for wrong usage."""
    quiet_libraries()
    atexit.register(gc.freeze)  # skips a last garbage collection, which takes a third of a second
    log.addHandler(handler := StderrHandler())
    log.setLevel("INFO")
    log.propagate = False  # Beam gives the root logger a handler of its own
    interruption = Interruption()
    try:
        sys.argv[1:] = map(_hide_secrets, sys.argv[1:])  # before any message can quote them
        build_app()(prog_name="vqa-prep")
    except BaseException as error:
        interruption.exit_if_asked()  # Beam turns the interrupt into other errors
        if isinstance(error, SystemExit):
            raise
        if debugging():
            log.info(traceback.format_exc())
        log.error("\n".join(map(printable, f"Error: {_explain(error)}".split("\n"))))
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        interruption.restore()
        log.removeHandler(handler)
        log.setLevel("NOTSET")
        log.propagate = True


def _hide_secrets(argument: str) -> str:
    """Return an argument with any secrets of its URL hidden.

    The URL may stand alone, or follow `-o`, `--option=` or `KEY=`.
    """
    before = re.match(r"-o|([\w.-]+=)*", argument)
    start = before.end() if before else 0
    return argument[:start] + urls.hide(argument[start:])


def _explain(error: BaseException) -> str:
    """Return the message to print for an error."""
    if isinstance(error, VqaPrepError):
        return str(error)
    if isinstance(error, OSError):
        return explain_os_error(error)
    if isinstance(error, ModuleNotFoundError):
        return f"This needs {error.name}. For the whole install, run pip install . in the checkout."
    if isinstance(error, MemoryError):
        return "Out of memory. Use fewer workers or a smaller --shard-size."
    return f"{type(error).__name__}: {error}\nSet VQA_PREP_DEBUG=1 to see where this came from."
