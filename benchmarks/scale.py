"""Jobs at full size, each against its yardstick in the same run.

    python -m benchmarks.scale [usual] [commit] [embedded] [grid] [task] [plan] [--share 1]

usual     tokens and answers for 1.1 million questions, against the usual script
commit    all three text stages on them, against the first release, which needs ijson and filelock
embedded  50,000 questions on 10,000 pictures inside Parquet, against the same in a folder
grid      `prepare` with `grid` on 200 photographs, against the release without the images stage
task      how soon a `--task` starts on a million tiny images
plan      what the planner holds for each of them, beyond the least that it holds for 1,000
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.support import inputs
from benchmarks.support.data import DATA
from benchmarks.support.measuring import Measured, check_out, measure, measure_command

FIRST_RELEASE, BEFORE_SIGNING = "30b937c", "8043282"


def show(label: str, run: Measured) -> Measured:
    figures = f"{run.seconds:7.1f} s {run.cpu_seconds:7.1f} s of CPU {run.megabytes:7,.0f} MB"
    print(f"  {label:<64}{figures}", flush=True)
    return run


def vqa_job(root: Path, share: float) -> list[object]:
    if not (root / "q.json").exists():
        inputs.apart(inputs.write_vqa, root, int(1_100_000 * share))
    return ["prepare", root / "q.json", "--annotations", root / "a.json"]


def usual(root: Path, share: float) -> None:
    job = [*vqa_job(root, share), "--stages=tokens,answers", "--set=tokens.glove=none"]
    ours = show("vqa-prep", measure_command(*job, "-o", root / "two"))
    files = [root / name for name in ("q.json", "a.json", "usual.pkl")]
    theirs = show("the usual script", measure("-m", "benchmarks.usual", "text", *files))
    print(f"  {theirs.seconds / ours.seconds:.2f} times as fast")


def commit(root: Path, share: float, earlier: str) -> None:
    job = [*vqa_job(root, share), f"--set=tokens.glove={inputs.GLOVE}", "-o"]
    ours = show("this checkout", measure_command(*job, root / "new"))
    show("again, with nothing to do", measure_command(*job, root / "new"))
    old = check_out(earlier, root / "code")
    theirs = show(earlier, measure_command(*job, root / "old", checkout=old))
    differing = 0
    for path in (root / "old/examples").iterdir():
        before, after = pq.read_table(path), pq.read_table(root / "new/examples" / path.name)
        layouts = ["query", "layout", "has_content"]  # the rules have changed since
        assert before.drop_columns(layouts).equals(after.drop_columns(layouts)), path.name
        differing += int((before["query"].to_numpy() != after["query"].to_numpy()).sum())
    for name in ("words.txt", "answers.json", "embeddings.npy"):
        assert (root / "old/vocab" / name).read_bytes() == (root / "new/vocab" / name).read_bytes()
    print(
        f"  {theirs.seconds / ours.seconds:.2f} times as fast; equal but for {differing:,} queries"
    )


def embedded(root: Path, share: float) -> None:
    light, peaks = ["--set=regions.detector=pixels", "--set=tokens.glove=none"], []
    for images in (int(1_000 * share), int(10_000 * share)):
        (place := root / str(images)).mkdir()
        inputs.apart(inputs.write_pictured, place, images)
        job = ["prepare", place / "qa.csv", "--images", place / "photos", *light, "-o", place / "a"]
        apart = show(f"{images:,} images in a folder", measure_command(*job))
        job = ["prepare", place / "hub", *light, "-o", place / "b"]
        inside = show("the same inside Parquet", measure_command(*job))
        held = json.loads((place / "b/manifest.json").read_text())["stages"]["regions"]["images"]
        assert held == images and f"regions {images:,} images" in inside.log, inside.log
        print(f"  each extracted once, in {inside.seconds / apart.seconds:.2f} times the time")
        peaks.append(inside.megabytes)
    print(f"  memory grew {peaks[1] / peaks[0]:.2f} times")


def grid(root: Path, share: float, earlier: str) -> None:
    (photos := root / "photos").mkdir()
    originals, count = sorted(DATA.glob("coco_objects/photos/*.jpg")), max(int(200 * share), 2)
    for n in range(count):  # decoders ignore what follows a JPEG, which makes each file distinct
        (photos / f"{n}.jpg").write_bytes(originals[n % len(originals)].read_bytes() + b"%d" % n)
    rows = (f"{n}.jpg,What is in picture {n}?,a{n % 9}\n" for n in range(count))
    (root / "grid.csv").write_text("image,question,answer\n" + "".join(rows))
    job = ["prepare", root / "grid.csv", "--images", photos, "--set=regions.detector=grid"]
    job += ["--set=tokens.glove=none", "-o"]
    old, ours, theirs = check_out(earlier, root / "before"), [], []
    for turn in range(2 if share >= 1 else 1):
        theirs.append(show(earlier, measure_command(*job, root / f"old-{turn}", checkout=old)))
        ours.append(show("this checkout", measure_command(*job, root / f"new-{turn}")))
    ratio = min(run.seconds for run in ours) / min(run.seconds for run in theirs)
    print(f"  {ratio:.2f} times as long")


def task(root: Path, share: float) -> None:
    inputs.apart(inputs.write_tiny_images, place := root / "task", int(1_000_000 * share))
    job = ["regions", place / "tiny", "-o", place / "out", "--detector=pixels", "--size=3"]
    show("the first task, which plans", measure_command(*job, "--task=999999/1000000"))
    has_started = lambda: any(place.glob("out/.work/heartbeats/*"))  # noqa: E731
    command = ["-m", "vqa_prep", *job, "--task=1/16"]
    show("a task, until its first shard", measure(*command, until=has_started))


def plan(root: Path, share: float) -> None:
    count = int(1_000_000 * share)
    few, many = (dict(planning_steps(root / f"plan-{n}", n)) for n in (1000, count))
    least = min(run.megabytes for run in few.values())
    for name, run in many.items():
        each = (run.megabytes - least) * 1e6 / (count - 1000)
        show(f"{name}: {each:,.0f} bytes an image", run)


def planning_steps(place: Path, count: int) -> Iterator[tuple[str, Measured]]:
    """Yield each planning step's name and cost. Extracting and reading are not measured."""
    inputs.apart(inputs.write_tiny_images, place, count)
    out = ["-o", place / "out"]
    job = ["regions", place / "tiny", *out, "--detector=pixels", "--size=3"]
    yield "the first plan", measure_command(*job, "--task=999999/1000000")
    measure_command(*job, "--task=0/1")
    yield "finishing", measure_command(*job)
    yield "nothing to do", measure_command(*job)
    light = ["--set=regions.detector=pixels", "--set=regions.size=3", "--stages=regions"]
    job = ["prepare", place / "tiny.json", "--images", place / "tiny", *out, *light]
    measure_command(*job, "--overwrite")  # which keeps the features, now for the questions alone
    yield "finding the images of five questions each", measure_command(*job)
    (place / "tiny").rename(place / "moved")
    yield "the same, once they have moved", measure_command(*job[:3], place / "moved", *job[4:])


def main() -> None:
    jobs: dict = {job.__name__: job for job in (usual, commit, embedded, grid, task, plan)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", help=f"some of {', '.join(jobs)}; by default, all")
    parser.add_argument("--share", type=float, default=1, help="of the full size")
    parser.add_argument("--against", help="another commit for `commit` and `grid`")
    options = parser.parse_args()
    jobs["commit"] = partial(commit, earlier=options.against or FIRST_RELEASE)
    jobs["grid"] = partial(grid, earlier=options.against or BEFORE_SIGNING)
    with tempfile.TemporaryDirectory() as root:
        for name in options.jobs or jobs:
            print(name, flush=True)
            jobs[name](Path(root), options.share)


if __name__ == "__main__":
    main()
