import sqlite3

import pytest

import vqa_prep
from vqa_prep.engine.image_hashes import ImageHashes
from vqa_prep.images.sources import ImageFile
from vqa_prep.store.folder import Folder


def test_hashes_are_kept_by_whole_path_and_stamp(tmp_path):
    folder, names = Folder(tmp_path), ["a.jpg", "sub/\udc80.jpg"]
    images = [ImageFile(place, name, "1") for place in ("/p", "/p0", "/p.old") for name in names]
    first = ImageHashes(folder)
    first.add((image, f"hash{number}") for number, image in enumerate(images))
    first.add([(images[0], "other")], replace=False)
    first.save()
    hashes = ImageHashes(folder)
    assert [*map(hashes.digest_of, images)] == [f"hash{number}" for number in range(6)]
    assert hashes.digest_of(images[0]._replace(stamp="2")) is None
    assert hashes.gone_from("/p", {"a.jpg"}) == {names[1]: "hash1"}


def test_no_room_for_the_hashes_is_explained_and_costs_no_extraction(tmp_path, monkeypatch):
    (photos := tmp_path / "photos").mkdir()
    for number in range(60):
        (photos / f"{number}.ppm").write_bytes(b"P6 1 1 255 " + number.to_bytes(3))
    lines = (f"{number}.ppm,Why?\n" for number in range(60))
    (tmp_path / "qa.csv").write_text("image,question\n" + "".join(lines))
    settings = {"regions.detector": "pixels", "regions.size": 3}
    job = {"images": photos, "stages": "regions", "settings": settings}

    def with_two_pages(*arguments, connect=sqlite3.connect, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 2")
        return database

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", with_two_pages)
        with pytest.raises(vqa_prep.VqaPrepError, match="another disk in TMPDIR"):
            vqa_prep.prepare(tmp_path / "qa.csv", tmp_path / "out", **job)
    result = vqa_prep.prepare(tmp_path / "qa.csv", tmp_path / "out", **job)
    assert result.splits == {"train": 60} and "regions" not in result.computed
