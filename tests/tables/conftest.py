import shutil
from pathlib import Path

import datasets
import pytest


@pytest.fixture(autouse=True)
def out(tmp_path, monkeypatch):
    """The output folder. Each test runs in a directory of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    datasets.disable_progress_bars()
    return tmp_path / "out"


@pytest.fixture
def case(tmp_path):
    """Copy a case's made-up files, which have the shapes of real ones, to the test's directory."""
    files = Path(__file__).parents[1] / "cases/files/tables"
    return lambda name: shutil.copytree(files / name, tmp_path, dirs_exist_ok=True)
