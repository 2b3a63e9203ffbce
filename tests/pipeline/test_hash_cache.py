"""A large input is hashed once, and again only when it changes."""

import json

import pytest

from vqa_prep.core import files
from vqa_prep.store.folder import Folder

ABC = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"  # FIPS 180's example
EMPTY = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"


@pytest.fixture(params=["", "memory://"])
def folder(request, tmp_path):
    return Folder(f"{request.param}{tmp_path}/cache")


@pytest.mark.parametrize("stored", [None, b"{torn"])
def test_a_large_file_is_read_again_only_when_it_changes(folder, tmp_path, monkeypatch, stored):
    monkeypatch.setattr(files, "_ALWAYS_HASHED_BYTES", 0)
    (file := tmp_path / "a").write_text("abc")
    if stored:
        folder.write_bytes("hashes.json", stored)
    first = files.HashCache(folder.location("hashes.json"))
    assert first.sha256(str(file)) == ABC
    first.save()
    with monkeypatch.context() as patch:
        patch.setattr(files, "sha256", lambda _: pytest.fail("it was read again"))
        assert files.HashCache(folder.location("hashes.json")).sha256(str(file)) == ABC
    file.write_text("")
    assert files.HashCache(folder.location("hashes.json")).sha256(str(file)) == EMPTY


def test_saving_drops_secrets_and_files_that_are_gone(folder, tmp_path):
    places = ["https://host/a.csv", "https://host/a.csv?sig=secret", str(tmp_path / "gone")]
    folder.write_json("hashes.json", {place: ["3:1", ABC] for place in places})
    files.HashCache(folder.location("hashes.json")).save()
    assert list(json.loads(folder.read_bytes("hashes.json"))) == ["https://host/a.csv"]
