"""Time `vqa-prep report`, and the findings that end a `prepare`, on a million synthetic questions.

    python -m benchmarks.report [--questions 1000000] [--commit COMMIT]

The folder has VQA v2's proportions: 5 questions an image, 10 answers each, and 36 labelled
regions. Its features are 4 values wide, since the report reads those of its examples only.
Every photograph is the same 640 x 480 of noise, which JPEG compresses worst, but each has its
own random signature. One picture in 100 is a copy of another, and one question in 100 is repeated.
With --commit, that commit's code runs on the same folder too.
"""

import argparse
import hashlib
import io
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.support.measuring import REPOSITORY, Measured, check_out, measure
from vqa_prep.core.records import Regions
from vqa_prep.engine.workspace import write_table
from vqa_prep.images.signature import HEADER, OUTLINE_BYTES, THUMBNAIL_START, sign
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.image_table import SCHEMA
from vqa_prep.store.manifest import ANSWERS, FileEntry, Manifest
from vqa_prep.store.publishing import publish
from vqa_prep.store.receipts import produce, record
from vqa_prep.store.region_files import RegionWriter, StoredImage
from vqa_prep.store.region_summary import record_regions, summarize_regions

QUESTIONS_PER_IMAGE, IMAGES_PER_FILE, ROWS_PER_FILE = 5, 500, 50_000
PICTURES_PER_FILE = 65_536
WORDS = pa.array([f"word{i}" for i in range(20_000)])
FINDINGS = """
import sys
from vqa_prep.report.findings import cached_findings
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import read_manifest
folder = Folder(sys.argv[1])
for finding in cached_findings(folder, read_manifest(folder)):
    print(finding.title)
"""
random = np.random.default_rng(0)


def lists(values: np.ndarray | pa.Array, lengths: np.ndarray) -> pa.ListArray:
    return pa.ListArray.from_arrays(np.concatenate([[0], np.cumsum(lengths)]), values)


def examples(numbers: np.ndarray) -> pa.Table:
    rows, images = len(numbers), numbers // QUESTIONS_PER_IMAGE

    def words(lengths: np.ndarray) -> pa.ListArray:
        return lists(WORDS.take(random.zipf(1.3, lengths.sum()) % len(WORDS)), lengths)

    tokens, targets = words(random.poisson(4, rows) + 3), random.integers(1, 4, rows)
    pairs = words(np.full(rows, 2)).to_pylist()
    table = pa.table(
        {
            "image_id": images,
            "question": [" ".join(each) + "?" for each in tokens.to_pylist()],
            "tokens": tokens,
            "token_ids": lists(random.integers(0, 20_000, rows * 14, np.int32), np.full(rows, 14)),
            "query": [f"what(and({a}, {b}))" for a, b in pairs],
            "layout": [f"classify[what](combine[and](attend[{a}], attend[{b}]))" for a, b in pairs],
            "answers": words(np.full(rows, 10)),
            "labels": lists(random.integers(0, 3129, targets.sum(), np.int32), targets),
            "scores": lists(random.random(targets.sum(), np.float32), targets),
            "image_row": images.astype(np.int32),
            "region_file": [f"regions/{i // IMAGES_PER_FILE:05d}.h5" for i in images.tolist()],
            "region_row": (images % IMAGES_PER_FILE).astype(np.int32),
        }
    )
    repeating = np.arange(rows) - (np.arange(rows) % 100 == 1)
    return table.take(repeating).add_column(0, "question_id", [numbers])


def pictures(numbers: range, photos: Path, count: int) -> pa.Table:
    """Return some rows of the table of pictures. Each hundredth has a copy, half the table away."""
    Image.open(photos.parent / "noise.jpg").resize((64, 48)).save(small := io.BytesIO(), "JPEG")
    signature, rows = sign(small.getvalue()).signature, []
    for number in numbers:
        seed = number % max(count // 2, 1) if number % 100 == 0 else number
        outline = bytearray(hashlib.shake_128(b"%d" % seed).digest(OUTLINE_BYTES))
        outline[0] ^= seed != number
        own = signature[: HEADER.itemsize] + outline + signature[THUMBNAIL_START:]
        digest = hashlib.sha256(own).hexdigest()
        cells = str(photos), f"{number}.jpg", digest, 640, 480, None, own
        rows.append(dict(zip(SCHEMA.names, cells, strict=True)))
    return pa.Table.from_pylist(rows, SCHEMA)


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
        "layouts": {"settings": {}},
    }
    manifest = Manifest(stages={name: {"identity": {}, **each} for name, each in figures.items()})
    for start in images[::PICTURES_PER_FILE]:
        name, own = f"image_table/{start:07d}.parquet", images[start:][:PICTURES_PER_FILE]
        write = partial(pq.write_table, pictures(own, photos, len(images)), row_group_size=8192)
        produce(folder, name, write)
        receipts.append(record(folder, name, "images", name, len(own)))
    splits = np.split(np.arange(questions), [questions * 7 // 10])
    for split, numbers in zip(("train", "val"), splits, strict=True):
        parts = np.array_split(numbers, -(-len(numbers) // ROWS_PER_FILE))
        for position, part in enumerate(parts):
            name = f"examples/{split}-{position:05d}-of-{len(parts):05d}.parquet"
            produce(folder, name, partial(write_table, examples(part)))
            receipts.append(record(folder, name, "examples", name, len(part)))
        sources = {"images": {"location": str(photos)}}
        rows = len(numbers)
        answers = {"answered": rows, "covered": rows, "best_accuracy": 1}
        manifest.splits[split] = {"rows": rows, "rows_in": rows, "sources": sources}
        manifest.splits[split] |= {"answers": answers, "metric": "vqa", "normalize": "vqa"}
    folder.write_json(ANSWERS, WORDS[:3129].to_pylist())
    receipts.append(record(folder, ANSWERS, "vocab", "", 3129))
    manifest.files = [FileEntry.of(receipt) for receipt in receipts]
    publish(folder, manifest)
    return folder


def run(folder: Folder, page: Path, checkout: Path) -> dict[str, Measured]:
    """Measure the findings of a new folder, those after a change to its text, and its report."""
    for name in folder.names(WORK):
        if name.endswith(".json"):
            folder.remove(name)
    runs = {"findings": measure("-c", FINDINGS, folder.root, checkout=checkout)}
    folder.remove(f"{WORK}/findings.json")
    runs["findings, same pictures"] = measure("-c", FINDINGS, folder.root, checkout=checkout)
    runs["report"] = measure("-m", "vqa_prep", "report", folder.root, "-o", page, checkout=checkout)
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=1_000_000)
    parser.add_argument("--commit", help="also run this commit's code")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        folder, page = build(Path(root), options.questions), Path(root) / "report.html"
        then = {}
        if options.commit:
            then = run(folder, page, check_out(options.commit, Path(root) / "code"))
        now = run(folder, page, REPOSITORY)
        print(now["findings"].log)
        for name, each in now.items():
            print(
                f"{name}, {options.questions:,} questions: {each.seconds:.1f} s "
                f"({each.cpu_seconds:.1f} s of CPU), {each.megabytes:.0f} MB"
            )
            if old := then.get(name):
                print(
                    f"    {each.cpu_seconds / old.cpu_seconds:.2f} times the CPU and "
                    f"{each.megabytes / old.megabytes:.2f} times the memory of {options.commit}"
                )
        photographs = page.read_text().count("<image ")
        print(f"The page: {page.stat().st_size / 1e6:.1f} MB, {photographs} photographs")


if __name__ == "__main__":
    main()
