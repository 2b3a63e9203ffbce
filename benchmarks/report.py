"""Time `vqa-prep report` on a synthetic folder of a million questions.

    python -m benchmarks.report [--questions 1000000]

The folder has VQA v2's proportions: 5 questions an image, 10 answers each, and 36 labelled
regions. Its features are 4 values wide, since the report reads those of its examples only.
Every photograph is the same 640 x 480 of noise, which JPEG compresses worst.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from benchmarks.support.measuring import measure_command
from vqa_prep.core.records import Regions
from vqa_prep.engine.workspace import write_table
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import ANSWERS, FileEntry, Manifest
from vqa_prep.store.publishing import publish
from vqa_prep.store.receipts import produce, record
from vqa_prep.store.region_files import RegionWriter, StoredImage
from vqa_prep.store.region_summary import record_regions, summarize_regions

QUESTIONS_PER_IMAGE, IMAGES_PER_FILE, ROWS_PER_FILE = 5, 500, 50_000
WORDS = pa.array([f"word{i}" for i in range(20_000)])
random = np.random.default_rng(0)


def lists(values: np.ndarray | pa.Array, lengths: np.ndarray) -> pa.ListArray:
    return pa.ListArray.from_arrays(np.concatenate([[0], np.cumsum(lengths)]), values)


def examples(numbers: np.ndarray) -> pa.Table:
    rows, images = len(numbers), numbers // QUESTIONS_PER_IMAGE

    def words(lengths: np.ndarray) -> pa.ListArray:
        return lists(WORDS.take(random.zipf(1.3, lengths.sum()) % len(WORDS)), lengths)

    tokens, targets = words(random.poisson(4, rows) + 3), random.integers(1, 4, rows)
    pairs = words(np.full(rows, 2)).to_pylist()
    return pa.table(
        {
            "question_id": numbers,
            "image_id": images,
            "question": [" ".join(each) + "?" for each in tokens.to_pylist()],
            "tokens": tokens,
            "token_ids": lists(random.integers(0, 20_000, rows * 14, np.int32), np.full(rows, 14)),
            "query": [f"what(and({a}, {b}))" for a, b in pairs],
            "layout": [f"classify[what](combine[and](attend[{a}], attend[{b}]))" for a, b in pairs],
            "answers": words(np.full(rows, 10)),
            "labels": lists(random.integers(0, 3129, targets.sum(), np.int32), targets),
            "scores": lists(random.random(targets.sum(), np.float32), targets),
            "region_file": [f"regions/{i // IMAGES_PER_FILE:05d}.h5" for i in images.tolist()],
            "region_row": (images % IMAGES_PER_FILE).astype(np.int32),
        }
    )


def write_regions(numbers: range, photos: Path, path: Path) -> None:
    boxes = (np.sort(random.random((36, 2, 2)), axis=1) * [640, 480]).reshape(36, 4)
    labels = random.integers(0, 400, 36), random.random(36)
    regions = Regions(640, 480, boxes, np.ones((36, 4), np.float16), *labels, *labels)
    names = WORDS[:1600].to_pylist()
    with RegionWriter(path.parent) as writer:
        for number in numbers:
            os.symlink("../noise.jpg", photos / f"{number}.jpg")
            writer.add(StoredImage(number, f"{number}.jpg", regions))
        writer.write(path, object_names=names, attribute_names=names[:400])


def build(root: Path, questions: int) -> Folder:
    folder, photos, receipts = Folder(root / "folder"), root / "photos", []
    photos.mkdir()
    Image.fromarray(random.integers(0, 255, (480, 640, 3), np.uint8)).save(root / "noise.jpg")
    images = range(-(-questions // QUESTIONS_PER_IMAGE))
    for start in images[::IMAGES_PER_FILE]:
        name = f"regions/{start // IMAGES_PER_FILE:05d}.h5"
        produce(folder, name, partial(write_regions, images[start:][:IMAGES_PER_FILE], photos))
        receipts.append(record_regions(folder, name, name))
    figures = {
        "regions": {"settings": {}, **summarize_regions(receipts)},
        "tokens": {"settings": {"length": 14}, "words": len(WORDS)},
        "answers": {"settings": {}},
    }
    manifest = Manifest(stages={name: {"identity": {}, **each} for name, each in figures.items()})
    splits = np.split(np.arange(questions), [questions * 7 // 10])
    for split, numbers in zip(("train", "val"), splits, strict=True):
        parts = np.array_split(numbers, -(-len(numbers) // ROWS_PER_FILE))
        for position, part in enumerate(parts):
            name = f"examples/{split}-{position:05d}-of-{len(parts):05d}.parquet"
            produce(folder, name, partial(write_table, examples(part)))
            receipts.append(record(folder, name, "examples", name, len(part)))
        sources = {"images": {"location": str(photos)}}
        manifest.splits[split] = {"rows": len(numbers), "rows_in": len(numbers), "sources": sources}
    folder.write_json(ANSWERS, WORDS[:3129].to_pylist())
    receipts.append(record(folder, ANSWERS, "vocab", "", 3129))
    manifest.files = [FileEntry.of(receipt) for receipt in receipts]
    publish(folder, manifest)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=1_000_000)
    questions = parser.parse_args().questions
    with tempfile.TemporaryDirectory() as root:
        folder, page = build(Path(root), questions), Path(root) / "report.html"
        run = measure_command("report", folder.root, "-o", page)
        print(
            f"{questions:,} questions: {run.seconds:.1f} s ({run.cpu_seconds:.1f} s of CPU), "
            f"{page.stat().st_size / 1e6:.1f} MB, {page.read_text().count('<image ')} photographs"
        )


if __name__ == "__main__":
    main()
