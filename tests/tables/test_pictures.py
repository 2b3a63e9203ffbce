"""Each question gets the picture that its turn or its row shows."""

import base64
import io
import random
from pathlib import Path

import datasets
import pytest
from PIL import Image

import vqa_prep
from tests.hub.building import dataset, picture, png, prepare, seen, write_shards
from tests.support import draw, manifest, rows, write_csv
from tests.tables.reading import column, read, saved
from vqa_prep.images.in_tables import TableImages


def chat(*asked):
    turns = [[("user", content), ("assistant", "ok")] for content in asked]
    return [{"role": role, "content": content} for pair in turns for role, content in pair]


def test_pictures_that_turns_name(out):
    def showing(number):
        return [{"type": "image", "image": f"{number}.png"}, {"type": "text", "text": "Q?"}]

    for number in range(8):
        draw(Path(f"img/{number}.png"), number)
    records = [
        {"image": "5.png", "messages": chat(showing(5), "And?", showing(6), "Which of them?")},
        {"messages": chat(showing(3), showing(3))},
        {"image": None, "messages": chat(showing(7))},
    ]
    assert not prepare(saved(records), images="img").set_aside
    assert [number for *_, number in seen(out)] == [5, 5, 6, 3, 3, 7]
    assert manifest(out)["splits"]["train"]["left_out"] == {"with several images": 1}


def test_a_picture_for_each_mark(case):
    case("same-image-each-turn")
    names = ["red", "red", "green", "blue", "red"]
    assert column("train.json", "image_name") == [f"{name}.png" for name in names]


def test_a_picture_inside_the_table_for_each_mark(out):
    records = [
        {"images": [picture(1), picture(2)], "messages": chat("<image>A?", "<image>B?")},
        {"images": [picture(3), picture(3)], "messages": chat("<image><image>C?")},
        {"images": [picture(4), picture(5)], "messages": chat("<image 2>D?", "<image 1>E?")},
        {"images": [picture(6), picture(7)], "messages": chat("<image><image>F?")},
    ]
    prepare(write_shards(dataset(records), "data"))
    assert [number for *_, number in seen(out)] == [1, 2, 3, 5, 4]
    assert vqa_prep.evaluate(dict.fromkeys(range(5), "ok"), "data")["questions"] == 5


def test_qwens_tags(case, out):
    case("img-tag-in-text")
    prepare("train.json", images=".")
    assert [(row["question"], row["image_name"]) for row in rows(out)] == [
        (question, f"img/{name}.png")
        for name in ("red", "green")
        for question in ("What colour is the tile?", "Is it round?")
    ]


def test_a_large_picture_in_base64_and_a_row_that_refers_to_it():
    noise = Image.frombytes("RGB", (500, 500), random.Random(0).randbytes(750_000))
    noise.save(content := io.BytesIO(), "PNG")
    text = base64.b64encode(content.getvalue()).decode()
    write_csv("qa.csv", [(5, text, "A?"), (6, 5, "B?")], ("index", "image", "question"))
    first, second = read("qa.csv").table.to_pylist()
    assert first["image_sha256"] == second["image_sha256"]
    images = TableImages("qa.csv")
    assert images.read(f"{first['image_place']}/{first['image_sha256']}") == content.getvalue()
    images.close()


def test_a_data_url_in_a_turn():
    url = f"data:image/png;base64,{base64.b64encode(png(1)).decode()}"
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Q?"}]
    assert column(saved([{"messages": chat(parts)}]), "image_place") == ["0/base64"]


def test_numbered_columns(out):
    records = [
        {"question": f"{mark}Q?", "answer": "a", "image_1": picture(one), "image_2": picture(two)}
        for one, two, mark in [
            (1, None, ""),
            (2, 3, ""),
            (None, 4, ""),
            (5, 5, ""),
            (6, 7, "<image 2>"),
        ]
    ]
    made = dataset(records, image_1=datasets.Image(), image_2=datasets.Image())
    prepare(write_shards(made, "data"))
    assert [number for *_, number in seen(out)] == [1, 4, 5, 7]


def test_gqas_table_of_pictures(case, out):
    case("lmms-gqa")
    images = "repo/testdev_balanced_images/testdev-00000-of-00001.parquet"
    assert not prepare("repo", subset="testdev_balanced_instructions", images=images).set_aside
    assert [row["image_name"] for row in rows(out, "test_dev")] == [f"n{n}" for n in range(5)]


@pytest.mark.parametrize("images", ["data/*.parquet", "data"])
@pytest.mark.parametrize("key", ["image_id", "image"])
def test_a_table_of_pictures_in_shards(out, key, images):
    pictures = [{"id": n, "image": picture(n, f"{n + 1}.png")} for n in range(4)]
    write_shards(dataset(pictures), "data", shards=2)
    names = {n: n if key == "image_id" else f"{n + 1}.png" for n in (3, 0, 2)}
    name = saved([{key: name, "question": "Q?", "answer": "a"} for name in names.values()])
    prepare(name, images=images)
    assert [number for *_, number in seen(out)] == [3, 0, 2]
