"""Write datasets as the hub has them, with the `datasets` library itself."""

import io
from pathlib import Path

import datasets
from PIL import Image

import vqa_prep
from tests.support import SETTINGS, colour, number_of, rows

TEXT_ONLY = {"tokens.glove": "none"}
QUICK = "regions,tokens,answers"


def png(number):
    Image.new("RGB", (8, 6), colour(number)).save(saved := io.BytesIO(), "PNG")
    return saved.getvalue()


def picture(number, path=None):
    return None if number is None else {"bytes": png(number), "path": path}


def dataset(records, **features):
    made = datasets.Dataset.from_list(records)
    for name, feature in {
        "image": datasets.Image(),
        "images": [datasets.Image()],
        **features,
    }.items():
        if name in made.column_names:
            made = made.cast(datasets.Features({**made.features, name: feature}))
    return made


def write_shards(made, folder, split="train", shards=1):
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = [f"{folder}/{split}-{n:05d}-of-{shards:05d}.parquet" for n in range(shards)]
    for number, path in enumerate(paths):
        made.shard(shards, number, contiguous=True).to_parquet(path, batch_size=2)
    return paths


def simple(numbers):
    return [{"image": picture(n), "question": f"Is it {n}?", "answer": f"a{n}"} for n in numbers]


def expected(numbers):
    return [(f"Is it {n}?", [f"a{n}"], n) for n in numbers]


def prepare(source, output="out", **options):
    return vqa_prep.prepare(source, output, **{"settings": SETTINGS, "stages": QUICK, **options})


def seen(folder, split="train"):
    """Each row's question, its answers, and the number of the picture that its features show."""
    return [(r["question"], r["answers"], number_of(r["features"])) for r in rows(folder, split)]
