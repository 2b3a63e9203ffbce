"""`load(..., images=True)` gives each row its picture, wherever that lies."""

import pickle
import shutil

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import ExifTags, Image
from torch.utils.data import DataLoader

import vqa_prep
from tests.support import colour, draw, write_csv

COUNT = 40
COLOURS = [colour(number) for number in range(COUNT)]


def prepared(root, kind):
    for number in range(COUNT):
        draw(root / f"photos/{number}.png", number)
    rows = [(f"{number}.png", "What?", "a") for number in range(COUNT)]
    write_csv(source := root / "qa.csv", rows)
    images = root / "photos"
    if kind == "zip":
        images = shutil.make_archive(images, "zip", images)
    elif kind == "store":
        fsspec.filesystem("memory").put(str(images), f"/{root.name}", recursive=True)
        images = f"memory://{root.name}"
    elif kind == "table":
        cells = [{"bytes": (images / name).read_bytes(), "path": None} for name, _, _ in rows]
        table = pa.table({"image": cells, "question": ["What?"] * COUNT, "answer": ["a"] * COUNT})
        pq.write_table(table, source := root / "train.parquet", row_group_size=7)
        images = None
    vqa_prep.prepare(source, root / "out", images=images, stages="images,answers")
    return root / "out"


@pytest.mark.parametrize(
    ("kind", "start"),
    [("folder", "fork"), ("zip", "fork"), ("table", "fork"), ("store", "fork"), ("zip", "spawn")],
)
def test_each_row_has_its_picture_also_in_workers(tmp_path, kind, start):
    train = vqa_prep.load(prepared(tmp_path, kind), "train", images=True)
    assert [row["image"].getpixel((0, 0)) for row in train] == COLOURS  # opens the source here
    assert pickle.loads(pickle.dumps(train))[-1]["image"].getpixel((0, 0)) == COLOURS[-1]
    workers = {"num_workers": 2 if start == "fork" else 1, "multiprocessing_context": start}
    loader = DataLoader(train, 4, collate_fn=vqa_prep.Collate(1), **workers)
    assert [image.getpixel((0, 0)) for batch in loader for image in batch["image"]] == COLOURS


def test_a_picture_is_upright_rgb_and_unchanged(tmp_path):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    (tmp_path / "photos").mkdir()
    Image.new("L", (8, 6)).save(tmp_path / "photos/a.jpg", exif=exif)
    write_csv(source := tmp_path / "qa.csv", [("a.jpg", "What?", "a")])
    vqa_prep.prepare(source, tmp_path / "out", images=tmp_path / "photos", stages="images")
    train = vqa_prep.load(tmp_path / "out", "train", images=True)
    assert (train[0]["image"].size, train[0]["image"].mode) == ((6, 8), "RGB")
    assert "image" not in vqa_prep.load(tmp_path / "out", "train")[0]
    draw(tmp_path / "photos/a.jpg", 1)
    with pytest.raises(vqa_prep.VqaPrepError, match=r"a\.jpg.*has changed"):
        train[0]


def test_a_folder_without_pictures_says_how_to_add_them(tmp_path):
    write_csv(tmp_path / "qa.csv", [("a.jpg", "What?", "a")])
    vqa_prep.prepare(tmp_path / "qa.csv", tmp_path / "out", stages="answers")
    with pytest.raises(vqa_prep.VqaPrepError, match="--stages images --images"):
        vqa_prep.load(tmp_path / "out", "train", images=True)
