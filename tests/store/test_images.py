import shutil
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.images.decode import decode_image
from vqa_prep.images.names import ImageFinder, id_from_name
from vqa_prep.images.sources import open_images

NAMES = [
    "train2014/COCO_train2014_000000000009.jpg",
    "000000000086.jpg",
    "n235859.jpg",
    "007.png",
    "1.2.840.7.png",
    "cats/1.jpg",
    "dogs/1.jpg",
    "dogs/rex.jpg",
    unicodedata.normalize("NFD", "Café.JPG"),
]
FINDER = ImageFinder(NAMES, "/data/photos")


@pytest.mark.parametrize(
    ("image_id", "found"),
    [(9, 0), (86, 1), ("86", 1), ("n235859", 2), ("007", 3), ("1.2.840.7", 4), ("rex.jpg", 7)],
)
def test_by_id(image_id, found):
    assert FINDER.by_id(image_id) == NAMES[found]


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("cats\\1.jpg", 5),
        ("./dogs/1.jpg", 6),
        ("photos/cats/1.jpg", 5),
        ("C:\\Users\\me\\photos\\007.png", 3),
        ("café.jpg", 8),
        (" rex ", 7),
    ],
)
def test_names_as_people_type_them(name, found):
    assert FINDER.by_name(name) == NAMES[found]


@pytest.mark.parametrize("name", ["1.jpg", "cats/rex.jpg", "007.jpg", "7", "1.2.840"])
def test_no_guess_at_another_image(name):
    with pytest.raises(BadRecord):
        FINDER.by_name(name)


@given(st.integers(0, 10**12 - 1))
def test_coco_ids(number):
    name = f"val2014/COCO_val2014_{number:012d}.jpg"
    assert id_from_name(name) == number
    assert ImageFinder([name]).by_id(number) == name


def test_a_folder_and_its_zip_list_the_same_images(tmp_path):
    for name in ("a.JPG", "sub/b.png", "notes.txt", "._a.JPG", "__MACOSX/a.JPG", ".git/c.png"):
        (tmp_path / "photos" / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / "photos" / name).write_text(name)
    archive = shutil.make_archive(tmp_path / "photos", "zip", tmp_path / "photos")
    (tmp_path / "photos/sub/loop").symlink_to(tmp_path / "photos")
    for location in (str(tmp_path / "photos"), archive):
        source = open_images(location)
        assert list(source.stamps()) == ["a.JPG", "sub/b.png"]
        assert source.read("sub/b.png") == b"sub/b.png"
        with pytest.raises(BadRecord):
            source.read("gone.png")
        source.close()
    with pytest.raises(VqaPrepError, match="neither a folder nor a whole zip"):
        open_images(str(tmp_path / "photos/notes.txt"))


def test_shapes_arrays_are_bgr(tmp_path):
    np.save(tmp_path / "x.npy", np.tile(np.uint8([1, 2, 3]), (2, 4, 4, 1)))
    assert decode_image(open_images(str(tmp_path / "x.npy")).read("1.png"))[0, 0].tolist() == [
        3,
        2,
        1,
    ]


def test_a_number_at_the_end_of_another_name_is_not_the_id():
    finder = ImageFinder(["1.png", "3_1.png", "0_9.png"])
    assert finder.by_id(1) == "1.png"
    with pytest.raises(BadRecord):
        finder.by_id(9)
    assert ImageFinder(["CLEVR_val_000009.png"]).by_id(9) == "CLEVR_val_000009.png"
