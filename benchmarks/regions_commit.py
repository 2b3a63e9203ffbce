"""Time the whole `vqa-prep regions` command on the CPU, here and at an earlier commit.

    python -m benchmarks.regions_commit 30b937c

Both extract the same photographs with the seeded weights, in float32. They take turns, a part of
them at a time, so that a machine that slows down affects both. Starting up is timed too.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.support.checkpoints import write_checkpoint
from benchmarks.support.measuring import REPOSITORY, check_out, measure_command
from benchmarks.support.photographs import count_shapes, write_photographs


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("commit")
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--parts", type=int, default=4)
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs to crop")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        weights = write_checkpoint("hub", folder / "hub.pth")
        photos = write_photographs(folder / "photos", options.images, options.photos)
        print(f"{options.images} images in {count_shapes(photos)} shapes", flush=True)
        paths = sorted(photos.iterdir())
        checkouts = {
            options.commit: check_out(options.commit, folder / "then"),
            "this checkout": REPOSITORY,
        }
        runs = {label: [] for label in checkouts}
        for number in range(options.parts):
            (part := folder / f"part-{number}").mkdir()
            for path in paths[number :: options.parts]:
                path.rename(part / path.name)
            job = ["regions", part, "--weights", weights, "--device=cpu", "--shard-size=16"]
            for label in [*checkouts][:: -1 if number % 2 else 1]:
                out = folder / f"{label}-{number}"
                runs[label].append(measure_command(*job, "-o", out, checkout=checkouts[label]))
    seconds = {label: sum(run.seconds for run in found) for label, found in runs.items()}
    for label, found in runs.items():
        print(
            f"{label:15} {options.images / seconds[label]:.3f} images a second, "
            f"{seconds[options.commit] / seconds[label]:.2f} times {options.commit}; "
            f"peak {max(run.megabytes for run in found) / 1000:.2f} GB"
        )


if __name__ == "__main__":
    main()
