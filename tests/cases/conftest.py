import shutil
from pathlib import Path

import pytest


@pytest.fixture
def out(tmp_path, monkeypatch):
    """The output folder. Each test runs in a directory of its own."""
    monkeypatch.chdir(tmp_path)
    return tmp_path / "out"


@pytest.fixture
def case(out, tmp_path):
    """Copy a case's made-up files, which have the shapes of real ones, to the test's directory."""
    return lambda name: shutil.copytree(
        Path(__file__).with_name("files") / name, tmp_path, dirs_exist_ok=True
    )
