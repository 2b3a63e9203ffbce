"""Random reads through `vqa_prep.load`, against one compressed .npz an image and a memory map.

    python -m benchmarks.reader [--gigabytes 10] [--dtype float32]

The features are the real 36x2048 rows of $VQA_PREP_DATA/bottom_up, repeated, since how well they
compress decides the speed of .npz. Every image has five real questions. All three ways read from
a warm page cache and hand over an array of their own; only `load` also returns text and boxes.
"""

import argparse
import gzip
import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import vqa_prep
from benchmarks.support.data import DATA
from vqa_prep.interop.readers.tsv import read_tsv
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import FileEntry, Manifest
from vqa_prep.store.publishing import publish
from vqa_prep.store.reader import Examples
from vqa_prep.store.region_files import RegionWriter, StoredImage

SHARD, QUESTIONS_PER_IMAGE, SMALL = 256, 5, 256
SIZES = (32, 128, 512)  # of batches


def example(number: int, question: str) -> dict:
    image = number // QUESTIONS_PER_IMAGE
    return {
        "question_id": number,
        "image_id": image,
        "question": question,
        "tokens": question.split(),
        "token_ids": list(range(14)),
        "query": "color(truck)",
        "layout": "classify[color](attend[truck])",
        "has_content": True,
        "answers": ["red"] * 7 + ["dark red"] * 3,
        "labels": [3, 800],
        "scores": [1.0, 0.9],
        "question_type": "what color is the",
        "answer_type": "other",
        "region_file": f"regions/{image // SHARD:05d}.h5",
        "region_row": image % SHARD,
    }


def build(root: Path, shards: int, dtype: str) -> None:
    real = [r for _, r in read_tsv(DATA / "bottom_up/trainval_resnet101_faster_rcnn_genome_36.tsv")]
    for part in ("regions", "examples", "npz"):
        (root / part).mkdir()
    rows = {}
    for shard in range(shards):
        with RegionWriter(root, dtype) as writer:
            for image in range(shard * SHARD, (shard + 1) * SHARD):
                writer.add(StoredImage(image, f"{image}.jpg", real[image % len(real)]))
            writer.write(root / f"regions/{shard:05d}.h5")
        rows[f"regions/{shard:05d}.h5"] = SHARD
    with gzip.open(DATA / "vqa1_val/OpenEnded_mscoco_val2014_questions.json.gz") as stream:
        texts = [record["question"] for record in json.load(stream)["questions"]]
    count, path = shards * SHARD * QUESTIONS_PER_IMAGE, "examples/train-00000-of-00001.parquet"
    examples = [example(number, texts[number % len(texts)]) for number in range(count)]
    pq.write_table(pa.Table.from_pylist(examples), root / path, row_group_size=20_000)
    rows[path] = count
    entries = [
        FileEntry(name, name.partition("/")[0], n, (root / name).stat().st_size, "", "")
        for name, n in rows.items()
    ]
    publish(Folder(root), Manifest({"train": {"rows": count}}, files=entries))
    for image in range(SMALL):  # openvqa's files are float32, and transposed
        regions = real[image % len(real)]
        np.savez_compressed(root / f"npz/{image}.npz", x=regions.features.T, bbox=regions.boxes)


def milliseconds(read: Callable[[int], object], count: int, reads: int) -> float:
    rows = np.random.default_rng(0).integers(count, size=reads).tolist()
    times = []
    for _ in range(3):
        started = time.perf_counter()
        for row in rows:
            read(row)
        times.append(time.perf_counter() - started)
    return sorted(times)[1] / reads * 1000


class BatchTimer:
    """A dataset whose item is a measurement, so that a DataLoader's worker takes it."""

    def __init__(self, examples: Examples, maps: list[np.ndarray]) -> None:
        self.examples, self.maps = examples, [*map(np.asarray, maps)]

    def ours(self, rows: list[int]) -> object:
        return vqa_prep.Collate(3129)(self.examples.__getitems__(rows))

    def bare(self, rows: list[int]) -> object:
        places = (divmod(row // QUESTIONS_PER_IMAGE, SHARD) for row in rows)
        return np.stack([self.maps[file][row] for file, row in places])

    def __getitem__(self, size: int) -> list[float]:
        """Return the milliseconds a row of whole batches, and of their features alone."""
        for each in self.maps:  # so that the bare map meets no page fault
            each[:, :, ::2048].max()
        times: dict[Callable, list[float]] = {self.ours: [], self.bare: []}
        random = np.random.default_rng(0)
        for _ in range(max(min(len(self.examples), 40_000) // size, 1)):
            for way, taken in times.items():
                rows = random.integers(len(self.examples), size=size).tolist()
                started = time.perf_counter()
                way(rows)
                taken.append(time.perf_counter() - started)
        return [float(np.median(taken)) / size * 1000 for taken in times.values()]


def private_megabytes() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) * 1024 / 1e6


def read_everything(examples: Examples, step: int) -> float:
    for row in range(0, len(examples), step):
        examples[row]
    return private_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=10)
    parser.add_argument("--dtype", choices=["float16", "float32"], default="float16")
    options = parser.parse_args()
    image_bytes = 36 * 2048 * np.dtype(options.dtype).itemsize
    shards = int(-(-options.gigabytes * 1e9 // (SHARD * image_bytes)))
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        builder = multiprocessing.Process(target=build, args=(root, shards, options.dtype))
        builder.start()
        builder.join()
        if builder.exitcode:
            raise SystemExit(builder.exitcode)
        examples = vqa_prep.load(root, "train")
        private = read_everything(examples, QUESTIONS_PER_IMAGE)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            worker = pool.apply(read_everything, (examples, QUESTIONS_PER_IMAGE))

        def from_npz(image: int) -> object:
            with np.load(root / f"npz/{image}.npz") as file:
                return file["x"].T, file["bbox"]

        maps = [
            np.memmap(path, options.dtype, "r")[-SHARD * 36 * 2048 :].reshape(SHARD, 36, 2048)
            for path in (root / "regions").iterdir()
        ]
        ours = milliseconds(examples.__getitem__, len(examples), 10_000)
        npz = milliseconds(from_npz, SMALL, 500)
        bare = milliseconds(lambda i: np.array(maps[i // SHARD][i % SHARD]), shards * SHARD, 10_000)
        from torch.utils.data import DataLoader  # only now, since it takes private memory

        timed = DataLoader(BatchTimer(examples, maps), None, sampler=SIZES, num_workers=1)
        batches = dict(zip(SIZES, timed, strict=True))
    print(f"{shards * SHARD * image_bytes / 1e9:.1f} GB, {len(examples):,} questions")
    print(f"vqa_prep.load     {ours:.3f} ms a read")
    print(f"compressed .npz   {npz:.3f} ms: load is {npz / ours:.1f} times as fast")
    print(f"bare memory map   {bare:.3f} ms: load takes {ours / bare:.1f} times as long")
    for size, (collated, gathered) in batches.items():
        print(
            f"batches of {size} in a worker: {collated:.3f} ms a row collated, {gathered:.3f} "
            f"from the map: {collated / gathered:.2f} times as long"
        )
    print(f"private memory at the end: {private:.0f} MB; in a worker, {worker:.0f} MB")


if __name__ == "__main__":
    main()
