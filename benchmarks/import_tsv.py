"""Time `vqa-prep import` and `export` on a 2 GB TSV, against the usual csv and base64 loop.

    python benchmarks/import_tsv.py [--gigabytes 2] [--repeats 3]

The loop only decodes: it writes and checks nothing. Each command runs in a process of its own,
with the TSV in the page cache; the median run is shown. It needs 6 GB in the temporary folder.
"""

import argparse
import base64
import filecmp
import os
import random
import shutil
import sys
import tempfile
import time
from array import array
from pathlib import Path

USUAL_LOOP = """
import base64, csv, sys
import numpy as np
csv.field_size_limit(sys.maxsize)
names = ["image_id", "image_w", "image_h", "num_boxes", "boxes", "features"]
with open(sys.argv[1]) as stream:
    for row in csv.DictReader(stream, names, delimiter="\\t"):
        for name in names[4:]:
            values = np.frombuffer(base64.b64decode(row[name]), np.float32)
            row[name] = values.reshape(int(row["num_boxes"]), -1)
"""


def write_tsv(path: Path, size: float) -> int:
    draw = random.Random(0)
    boxes, features = (
        base64.b64encode(array("f", (draw.uniform(0, 400) for _ in range(36 * width))))
        for width in (4, 2048)
    )
    rows = int(size // (len(boxes) + len(features))) + 1
    with path.open("wb") as stream:
        for row in range(rows):
            stream.write(b"%d\t640\t480\t36\t%s\t%s\r\n" % (row, boxes, features))
        os.fsync(stream.fileno())
    return rows


def measure(arguments: list[str]) -> tuple[float, float, float]:
    """Return wall seconds, CPU seconds and peak resident megabytes."""
    quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    started = time.perf_counter()
    child = os.posix_spawn(
        sys.executable, [sys.executable, *arguments], os.environ, file_actions=quiet
    )
    _, status, usage = os.wait4(child, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        tsv, folder, back = f"{root}/in.tsv", f"{root}/folder", f"{root}/back.tsv"
        rows = write_tsv(Path(tsv), options.gigabytes * 1e9)
        commands = {
            "csv and base64 loop": ["-c", USUAL_LOOP, tsv],
            "vqa-prep import": ["-m", "vqa_prep", "import", "anderson-tsv", tsv, "-o", folder],
            "vqa-prep export": ["-m", "vqa_prep", "export", "anderson-tsv", folder, "-o", back],
        }
        runs: dict[str, list[tuple[float, float, float]]] = {name: [] for name in commands}
        for _ in range(options.repeats):
            for name, arguments in commands.items():
                runs[name].append(measure(arguments))
            if not filecmp.cmp(tsv, back, shallow=False):
                raise SystemExit("The exported TSV differs from the imported one.")
            shutil.rmtree(folder)
            os.remove(back)
        print(f"{os.path.getsize(tsv) / 1e9:.2f} GB, {rows:,} images, identical after export")
    for name, results in runs.items():
        wall, cpu, peak = sorted(results)[len(results) // 2]
        print(f"{name:20} {wall:6.1f} s {cpu:6.1f} s of CPU {peak:5.0f} MB")


if __name__ == "__main__":
    main()
