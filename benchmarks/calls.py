"""One Python call or Beam transform on the inputs of `product.py`, in a process of its own.

python benchmarks/calls.py NAME DIRECTORY
"""

import json
import sys
from collections import deque
from pathlib import Path

import vqa_prep

LIGHT = {"regions.detector": "pixels", "tokens.glove": "none"}


def questions(root: Path) -> list[str]:
    return [each["question"] for each in json.loads((root / "q.json").read_text())["questions"]]


def photographs(root: Path) -> list[str]:
    return sorted(map(str, root.glob("photos/*")))


def prepare(root: Path) -> None:
    import pandas as pd

    frame = pd.read_csv(root / "qa.csv", dtype=str, keep_default_na=False)
    vqa_prep.prepare(frame, root / "out/frame", images=root / "photos", settings=LIGHT)


def load(root: Path) -> None:
    deque(vqa_prep.load(root / "out/text", "train"), 0)


def batches(root: Path) -> None:
    from torch.utils.data import DataLoader

    train = vqa_prep.load(root / "out/joined", "train")
    sampler, collate = vqa_prep.ShardSampler(train), vqa_prep.Collate(len(train.answers))
    deque(DataLoader(train, 128, sampler=sampler, collate_fn=collate), 0)


def add_regions(root: Path) -> None:
    import datasets

    folder = root / "out/joined"
    train = datasets.load_dataset(str(folder), split="train", cache_dir=root / "out/cache")
    deque(train.with_transform(vqa_prep.AddRegions(folder)).iter(128), 0)


def tokenize(root: Path) -> None:
    deque(map(vqa_prep.tokenize, questions(root)), 0)


def lay_out(root: Path) -> None:
    vqa_prep.lay_out(questions(root))


def parse_query(root: Path) -> None:
    queries = vqa_prep.load(root / "out/text", "train").column("query").to_pylist()
    deque(map(vqa_prep.parse_query, queries), 0)


def evaluate(root: Path) -> None:
    guesses = {p["question_id"]: p["answer"] for p in json.loads((root / "p.json").read_text())}
    vqa_prep.evaluate(guesses, root / "out/text")


def extract(root: Path) -> None:
    deque(vqa_prep.extract(photographs(root), detector="pixels"), 0)


def transform(name: str, root: Path) -> None:
    import apache_beam as beam

    from vqa_prep import pipelines

    with beam.Pipeline("FnApiRunner") as pipeline:
        if name == "ExtractRegions":
            images = pipeline | beam.Create([{"image": path} for path in photographs(root)])
            _ = images | pipelines.ExtractRegions(detector="pixels")
        else:
            examples = str(root / "out/text/examples/*.parquet")
            rows = pipeline | beam.io.ReadFromParquet(examples, columns=["question", "answers"])
            _ = rows | getattr(pipelines, name)()


CALLS = [prepare, load, batches, add_regions, tokenize, lay_out, parse_query, evaluate, extract]
TRANSFORMS = ["Tokenize", "ParseLayouts", "ScoreAnswers", "ExtractRegions"]

if __name__ == "__main__":
    name, root = sys.argv[1], Path(sys.argv[2])
    if name in TRANSFORMS:
        transform(name, root)
    else:
        {call.__name__: call for call in CALLS}[name](root)
