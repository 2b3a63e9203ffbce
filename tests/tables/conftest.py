import datasets
import pytest


@pytest.fixture(autouse=True)
def out(tmp_path, monkeypatch):
    """The output folder. Each test runs in a directory of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    datasets.disable_progress_bars()
    return tmp_path / "out"
