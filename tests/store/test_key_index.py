"""The planner's compact indexes, against plain dicts and lists."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqa_prep.catalog.images import Images
from vqa_prep.core import key_index
from vqa_prep.regions.planning.match import _pairs
from vqa_prep.store.folder import Folder

KEYS = st.text("ab\udc80", max_size=2)


@given(st.lists(st.sets(KEYS)), KEYS, st.booleans())
def test_an_index_finds_what_a_scan_finds_even_if_all_hashes_collide(things, key, collide):
    with pytest.MonkeyPatch.context() as patch:
        if collide:
            patch.setattr(key_index, "hash", lambda _: -5, raising=False)
        found = list(key_index.KeyIndex(len(things), things.__getitem__).find(key))
    expected = [number for number, keys in enumerate(things) if key in keys]
    assert found == expected


@given(*[st.lists(st.sampled_from([b"a", b"b", b"c\0d"]), min_size=1)] * 2)
def test_each_image_takes_the_first_free_row_with_its_key(images, rows):
    free, expected = list(rows), {}
    for number, key in enumerate(images):
        if key in free:
            expected[number] = free.index(key)
            free[free.index(key)] = None
    ours, theirs = _pairs(np.array(images, "S16"), np.array(rows, "S16"))
    assert dict(zip(ours.tolist(), theirs.tolist(), strict=True)) == expected


def test_one_file_under_nested_folders_is_one_image():
    images = Images()
    assert images.add("/photos", "train/a.jpg", "1") == images.add("/photos/train", "a.jpg", "1")
    assert images.add("/photos/train", "b.jpg", "2") == images.add("/photos", "train/b.jpg", "2")
    assert images.add("/photos", "a.jpg", "3") == 2


@pytest.mark.parametrize("count", [0, 1, 4096, 9000])
def test_a_large_note_is_json_and_is_read_back_whole_or_not_at_all(tmp_path, count):
    folder, entries = Folder(tmp_path), {f"{n}\n}}\udc80": ["}", str(n)] for n in range(count)}
    folder.write_large_dict("note", entries.items())
    assert dict(folder.read_large_dict("note")) == folder.read_json("note") == entries
    content = folder.read_bytes("note")
    for end in {0, len(content) // 2 - 1, content.find(b"\n,") + 1}:
        folder.write_bytes("note", content[:end])
        with pytest.raises(ValueError):
            dict(folder.read_large_dict("note"))
