import json

import pytest

from tests.data.server import FileServer


@pytest.fixture
def write(tmp_path):
    """Write text or bytes as they are, or anything else as JSON, and return the path."""

    def write(name, content):
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("vqa_prep.text.glove_files.cache_folder", lambda: tmp_path / "cache")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("vqa_prep.core.transfer.PAUSE_SECONDS", 0)
    with FileServer() as running:
        yield running
