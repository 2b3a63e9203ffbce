"""`--help`, of the program and of every command, is written for users."""

import re
import subprocess
import sys

import pytest
import typer

from tests.support import environment
from vqa_prep.cli.main import build_app
from vqa_prep.interop.formats import EXPORTS

COMMANDS = typer.main.get_command(build_app()).commands


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_shows_no_python_type_and_cuts_no_word(cli, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "80")
    said = cli(*command.split(), "--help")
    assert "Show this message and exit" in said
    assert not re.findall(r"<\w\S*|{\S+}|\S*…", said.replace("{question}", ""))


@pytest.mark.parametrize("command", COMMANDS)
def test_every_parameter_has_a_sentence_and_every_value_a_placeholder(cli, command):
    said = cli(command, "--help")
    for parameter in (each for each in COMMANDS[command].params if not each.hidden):
        assert parameter.help.endswith("."), parameter.name
        if not getattr(parameter, "is_flag", False):
            assert parameter.metavar and parameter.metavar in said, parameter.name


def test_help_names_every_export_and_imports_none():
    command = [sys.executable, "-X", "importtime", "-m", "vqa_prep", "export", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(), check=True)
    assert set(EXPORTS) <= set(re.findall(r"[\w-]+", done.stdout))
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "vqa_prep.interop.formats" in imported
    assert not imported & {"vqa_prep.interop.trainers", "numpy", "pyarrow", "h5py"}
