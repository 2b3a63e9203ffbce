"""How many of `grid`'s images a worker can store in a second, if the network takes no time.

    python -m benchmarks.writer [--images 4096]

A stand-in detector hands over ready features of grid's size, 803 kB an image. They go through the
worker's own shards, syncs, hashes and receipts, on the disk of TMPDIR.
"""

import argparse
import hashlib
import os
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.regions import write_folder
from vqa_prep.core.boxes import grid_boxes
from vqa_prep.core.records import Regions
from vqa_prep.regions import worker
from vqa_prep.regions.detectors import Detector
from vqa_prep.store import region_files

FEATURES = np.random.default_rng(0).random((196, 2048)).astype(np.float16)
WAYS = {
    "the worker": [],
    "with one shard at a time": [patch.object(worker, "SHARDS_WRITTEN_AT_ONCE", 1)],
}
WAYS["and NumPy's own check for NaN"] = [
    *WAYS["with one shard at a time"],
    patch.object(region_files, "_all_finite", lambda values: np.isfinite(values).all()),
]


class ReadyFeatures(Detector):
    def extract_shards(self, shards, dtype):
        for image in (image for images in shards for image in images):
            image.read()
            yield Regions(1, 1, grid_boxes(1, 1, 14, 14), FEATURES)

    def ran(self):
        return {"precision": "float32", "device": "cpu"}


def bare_rate(path, count):
    """Return the images a second of a thread that only writes, hashes and syncs those bytes."""
    started, digest = time.perf_counter(), hashlib.sha256()
    with path.open("wb") as stream:
        for _ in range(count):
            stream.write(FEATURES.data)
            digest.update(FEATURES.data)
        os.fsync(stream.fileno())
    seconds = time.perf_counter() - started
    path.unlink()
    return count / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=4096)
    count = parser.parse_args().images
    rates = {way: [] for way in (*WAYS, "a bare write, hash and sync")}
    with tempfile.TemporaryDirectory() as name:
        (photos := Path(name, "photos")).mkdir()
        for number in range(count):
            (photos / f"{number}.ppm").write_bytes(b"P6 1 1 255 " + number.to_bytes(3))
        for _ in range(3):
            for way, changes in WAYS.items():
                with ExitStack() as changed:
                    for change in changes:
                        changed.enter_context(change)
                    rates[way].append(write_folder(ReadyFeatures(), photos, {"detector": "pixels"}))
            rates["a bare write, hash and sync"].append(bare_rate(Path(name, "bare"), count))
    for way, found in rates.items():
        print(f"{way:32}{statistics.median(found):7,.0f} images a second")


if __name__ == "__main__":
    main()
