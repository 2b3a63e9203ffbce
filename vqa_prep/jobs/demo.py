"""The demo's input: photographs that scikit-image ships, with model-labelled questions."""

import csv
import importlib.util
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import atomic_path
from vqa_prep.jobs.request import Request, Source
from vqa_prep.store.folder import Folder
from vqa_prep.store.region_files import read_index

CONFIDENT = 0.7
QUESTIONS = [
    ("chelsea.png", "What animal is this?", "cat"),
    ("chelsea.png", "What color are the cat's eyes?", "green"),
    ("coffee.png", "Is there a spoon next to the cup?", "yes"),
    ("coffee.png", "What is the table made of?", "wood"),
    ("motorcycle_left.png", "What color is the motorcycle?", "red"),
    ("motorcycle_left.png", "Where is the motorcycle?", "garage"),
    ("astronaut.png", "How many people are in the picture?", "1"),
    ("astronaut.png", "Is the woman smiling?", "yes"),
]


def demo_request(inputs: Path) -> Request:
    """Write the photographs and a CSV of questions into `inputs`, as a user would have them."""
    package = importlib.util.find_spec("skimage")
    if package is None or package.origin is None:
        raise VqaPrepError(
            "The demo uses scikit-image's photographs. In the vqa-prep checkout, run "
            'pip install ".[demo]".'
        )
    photos, questions = inputs / "photos", inputs / "questions.csv"
    photos.mkdir(parents=True, exist_ok=True)
    for name in {name for name, _, _ in QUESTIONS}:
        if not (photos / name).exists():
            with atomic_path(photos / name) as path:
                shutil.copyfile(Path(package.origin).parent / "data" / name, path)
    if not questions.exists():  # it may have gained the user's own questions
        with atomic_path(questions) as path, path.open("w", newline="") as stream:
            csv.writer(stream).writerows([("image", "question", "answer"), *QUESTIONS])
    stages = {"regions": {"detector": "detr"}, "tokens": {"glove": "none"}}
    source = Source(questions=str(questions), images=str(photos))
    return Request({"train": source}, stages | {"layouts": {}, "answers": {}})


def objects_found(folder: Folder, example: dict[str, Any]) -> str:
    names = read_index(folder.location(example["region_file"])).object_names or []
    confident = example["object_ids"][example["object_scores"] > CONFIDENT]
    counts = Counter(names[number] for number in confident)
    return ", ".join(name if n == 1 else f"{name} ({n})" for name, n in counts.items()) or "nothing"
