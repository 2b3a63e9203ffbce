import pytest


@pytest.fixture(autouse=True)
def out(tmp_path, monkeypatch):
    """The output folder. Each test runs in a directory of its own."""
    monkeypatch.chdir(tmp_path)
    return tmp_path / "out"
