"""Tiny datasets whose right answers can be seen at a glance, and ways to run the command."""

import csv
import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "vqa_prep"]
PIXELS = ["--set=regions.detector=pixels", "--set=regions.size=4", "--set=regions.cells=2"]
LIGHT = [*PIXELS, "--set=tokens.glove=none"]
SETTINGS = dict(option.removeprefix("--set=").split("=") for option in LIGHT)
NOUNS = ["truck", "cat", "dog", "bus", "kite", "horse", "vase"]


def environment(**more):
    return {**os.environ, "PYTHONPATH": str(ROOT), **more}


def colour(number):
    """Image `number` is filled with this colour, so its features say which image they are of."""
    return number % 256, number // 256, 7


def draw(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 6), colour(number)).save(path)


def scene(number, size=(160, 120)):
    """Return a picture that is as unlike every other number's as two photographs are."""
    cells = np.random.default_rng(number).integers(0, 256, (9, 12, 3), np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)


def number_of(features):
    red, green, _ = np.rint(np.asarray(features[0][:3], float) * 255)
    return int(red + 256 * green)


def write_csv(path, rows, header=("image", "question", "answer")):
    with open(path, "w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([header, *rows])


def write_embedded(path, numbers):
    def png(number):
        Image.new("RGB", (8, 6), colour(number)).save(saved := io.BytesIO(), "PNG")
        return {"bytes": saved.getvalue(), "path": None}

    records = [{"image": png(n), "question": f"Is it {n}?", "answer": f"a{n}"} for n in numbers]
    pq.write_table(pa.Table.from_pylist(records), path)


def make_data(directory, count=6):
    """Write `count` images with two questions each; return the arguments that prepare them."""
    rows = []
    for number in range(count):
        draw(directory / "photos" / f"{number}.png", number)
        noun = NOUNS[number % len(NOUNS)]
        rows.append((f"{number}.png", f"What color is the {noun}?", f"shade {number % 3}"))
        rows.append((f"{number}.png", f"Is there a {noun}{number}?", "yes"))
    write_csv(directory / "qa.csv", rows)
    return ["prepare", directory / "qa.csv", "--images", directory / "photos", *LIGHT]


def write_vqa(root, split, image_ids, answered=True):
    year = "2015" if split == "test" else "2014"
    questions, annotations = [], []
    for image_id in image_ids:
        draw(root / f"{split}{year}" / f"COCO_{split}{year}_{image_id:012d}.png", image_id)
        ids = {"question_id": image_id * 1000, "image_id": image_id}
        questions.append({**ids, "question": f"What color is the {split} truck?"})
        votes = ["Red"] * 4 + ["blue"] * 3 + ["two"] * 2 + ["teal"]
        answers = [{"answer": vote, "answer_id": n} for n, vote in enumerate(votes, 1)]
        kinds = {"question_type": "what color is the", "answer_type": "other"}
        main = ["red", "red", "blue", "2"][image_id % 4]
        annotations.append({**ids, **kinds, "answers": answers, "multiple_choice_answer": main})
    name = f"v2_OpenEnded_mscoco_{split}{year}_questions.json"
    (root / name).write_text(json.dumps({"questions": questions}))
    if answered:
        name = f"v2_mscoco_{split}{year}_annotations.json"
        (root / name).write_text(json.dumps({"annotations": annotations[::-1]}))


def start(*arguments, env=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.Popen(command, env=environment(**(env or {})), **options)


def run(*arguments, timeout=300, **options):
    process = start(*arguments, **options)
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return subprocess.CompletedProcess(arguments, process.returncode, out, err)


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def image_table(folder):
    paths = sorted((folder / "image_table").glob("*.parquet"))
    return [row for path in paths for row in pq.read_table(path).to_pylist()]


def rows(folder, split="train"):
    """Read a split with pyarrow and h5py alone, with what each row points at for its pointers."""
    files = sorted((folder / "examples").glob(f"{split}-*.parquet"))
    result = [row for file in files for row in pq.read_table(file).to_pylist()]
    pictures = image_table(folder)
    for row in result:
        if (number := row.pop("image_row", None)) is not None:
            row["picture"] = pictures[number]["name"], pictures[number]["sha256"]
        if row.get("region_file"):
            with h5py.File(folder / row.pop("region_file")) as file:
                number = row.pop("region_row")
                first, end = file["offsets"][number : number + 2]
                row["features"] = file["features"][first:end].tolist()
                row["boxes"] = file["boxes"][first:end].tolist()
                row["image_name"] = file["image_names"][number].decode()
    return result


def image_names(folder):
    names = []
    for path in folder.glob("regions/*"):
        with h5py.File(path) as file:
            names += file["image_names"].asstr()[:].tolist()
    return sorted(names)


def content(folder):
    """All that a trainer sees of a folder, however it is sharded."""
    return {
        "splits": {split: rows(folder, split) for split in manifest(folder)["splits"]},
        "vocab": {path.name: path.read_bytes() for path in (folder / "vocab").iterdir()},
        "images": image_names(folder),
    }


def written(folder, pattern="*/*"):
    """Tell a rewritten file from one that was left alone."""
    paths = [path for path in folder.glob(pattern) if ".work" not in path.parts]
    return {str(p.relative_to(folder)): (p.stat().st_ino, p.stat().st_mtime_ns) for p in paths}


def wait_until(condition, process, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def listening_on(process):
    return {
        c.laddr.ip for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"
    }
