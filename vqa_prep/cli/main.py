"""The `vqa-prep` command: its subcommands, and one message for whatever goes wrong."""

import importlib
import re
import sys
import traceback
from typing import Annotated

import typer

from vqa_prep.cli.interruption import Interruption
from vqa_prep.cli.summary import printable
from vqa_prep.core import urls
from vqa_prep.core.errors import UsageError, VqaPrepError, explain_os_error
from vqa_prep.core.logs import StderrHandler, debugging, log, quiet_libraries
from vqa_prep.core.version import __version__

_MODULES = "demo stages layouts inspection report download interop compare models evaluate doctor"
_PANELS = {
    "Prepare": ("demo", "prepare", "regions", "tokens", "layouts", "answers", "download"),
    "Look at a folder": ("status", "verify", "report", "compare"),
    "Other projects' files": ("import", "export"),
    "Models": ("train", "predict", "evaluate", "ask"),
    "This machine": ("doctor",),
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
    app = typer.Typer(
        name="vqa-prep",
        callback=_root,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        epilog="Example: vqa-prep prepare vqa2 --data ROOT -o out",
    )
    for name in _MODULES.split():
        importlib.import_module(f"vqa_prep.cli.{name}").register(app)
    commands = {c.name or getattr(c.callback, "__name__", ""): c for c in app.registered_commands}
    app.registered_commands = []
    for panel, names in _PANELS.items():
        for name in names:
            commands[name].rich_help_panel = panel
            app.registered_commands.append(commands.pop(name))
    app.registered_commands += commands.values()  # one without a panel is listed last
    return app


def main() -> None:
    quiet_libraries()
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
    """A URL may stand alone, or follow `-o`, `--option=` or `KEY=`."""
    before = re.match(r"-o|([\w.-]+=)*", argument)
    start = before.end() if before else 0
    return argument[:start] + urls.hide(argument[start:])


def _explain(error: BaseException) -> str:
    if isinstance(error, VqaPrepError):
        return str(error)
    if isinstance(error, OSError):
        return explain_os_error(error)
    if isinstance(error, ModuleNotFoundError):
        return f"This needs {error.name}. For the whole install, run pip install . in the checkout."
    if isinstance(error, MemoryError):
        return "Out of memory. Use fewer workers or a smaller --shard-size."
    return f"{type(error).__name__}: {error}\nSet VQA_PREP_DEBUG=1 to see where this came from."
