"""How fast the exports with pictures are, beside the scripts that a user would write.

    python -m benchmarks.exports [--images 10000] [--turns 3]

The photographs have COCO's sizes, each is a different file with two questions, and a tenth are in
val. Every case is a whole process that writes to TMPDIR, with the photographs in the page cache.
"""

import argparse
import csv
import json
import os
import shutil
import statistics
import tempfile
from pathlib import Path

QUESTIONS = ("What is in the picture?", "What color is it?")
SHORT = "\nAnswer the question using a single word or phrase."


def plain_hf(work, output):
    """Write each split with `Dataset.from_generator`, as the library's manual shows."""
    from datasets import Dataset, Features, Image, List, Value

    text = Value("string")
    messages = List({"role": text, "content": text})
    features = Features(images=List(Image()), prompt=messages, completion=messages)

    def examples(split):
        for row in read_rows(work, split):
            yield {
                "images": [{"bytes": Path(work, "photos", row["image"]).read_bytes()}],
                "prompt": [{"role": "user", "content": row["question"] + SHORT}],
                "completion": [{"role": "assistant", "content": row["answer"]}],
            }

    for split in ("train", "val"):
        rows = Dataset.from_generator(
            examples, features, f"{output}/cache", gen_kwargs={"split": split}
        )
        rows.to_parquet(f"{output}/{split}.parquet")


def plain_llava(work, output):
    """Copy each picture once, and write a conversation for it."""
    os.makedirs(f"{output}/images")
    for split in ("train", "val"):
        records = {}
        for row in read_rows(work, split):
            if (name := row["image"]) not in records:
                shutil.copy(f"{work}/photos/{name}", f"{output}/images/{name}")
                records[name] = {"id": name, "image": f"images/{name}", "conversations": []}
            turns = records[name]["conversations"]
            turns.append(
                {"from": "human", "value": "<image>\n" * (not turns) + row["question"] + SHORT}
            )
            turns.append({"from": "gpt", "value": row["answer"]})
        Path(output, f"{split}.json").write_text(json.dumps(list(records.values())))


def read_rows(work, split):
    with open(f"{work}/qa.csv", newline="") as stream:
        return [row for row in csv.DictReader(stream) if row["split"] == split]


def write_inputs(work, count):
    """Write the photographs and their questions, and prepare them as `work/out`."""
    import io

    import numpy as np
    from PIL import Image, ImageOps

    import vqa_prep
    from tests.regions.oracle import photograph

    names = ("coffee.png", "astronaut.png", "motorcycle_left.png", "chelsea.png")
    scenes = [ImageOps.fit(Image.open(photograph(n)).convert("RGB"), (640, 480)) for n in names]
    random, rows = np.random.default_rng(0), [("image", "question", "answer", "split")]
    # Tiles of the scenes in a random order, so that no photograph is a copy of another.
    tiles = np.stack(scenes).reshape(4, 6, 80, 8, 80, 3).swapaxes(2, 3).reshape(-1, 80, 80, 3)
    (work / "photos").mkdir(parents=True)
    for number in range(count):
        pixels = tiles[random.integers(len(tiles), size=(6, 8))].swapaxes(1, 2).reshape(480, 640, 3)
        Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=95)
        (work / f"photos/{number:06d}.jpg").write_bytes(stream.getvalue())
        split = "val" if number % 10 == 9 else "train"
        rows += [(f"{number:06d}.jpg", text, f"thing {number % 7}", split) for text in QUESTIONS]
    with (work / "qa.csv").open("w", newline="") as sink:
        csv.writer(sink).writerows(rows)
    vqa_prep.prepare(work / "qa.csv", work / "out", images=work / "photos", stages="images,answers")


def run_case(name, work):
    """Return the measurement of one case. Its output is removed, and the disk is idle before it."""
    from benchmarks.support.measuring import measure, measure_command

    output = work / "output"
    os.environ["OMP_NUM_THREADS"] = "1" if name == ONE_CORE else str(len(os.sched_getaffinity(0)))
    os.sync()
    if name.startswith("export"):
        found = measure_command(*name.split()[:2], work / "out", "-o", output)
    else:
        found = measure("-m", "benchmarks.exports", "--plain", name, work, output)
    shutil.rmtree(output)
    return found


def copy_tree(work, output):
    os.execvp("cp", ["cp", "-r", f"{work}/photos", output])


PLAIN = {"from_generator": plain_hf, "a loop that copies": plain_llava, "cp -r": copy_tree}
ONE_CORE = "export webdataset on one core"
AGAINST = {
    "export hf": "from_generator",
    "export llava": "a loop that copies",
    "export webdataset": ONE_CORE,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--plain", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.plain:
        return PLAIN[args.plain[0]](*args.plain[1:])
    with tempfile.TemporaryDirectory() as name:
        write_inputs(small := Path(name, "small"), max(args.images // 10, 10))
        write_inputs(large := Path(name, "large"), args.images)
        size = sum(path.stat().st_size for path in (large / "photos").iterdir())
        tenth = {case: run_case(case, small).megabytes for case in AGAINST}
        runs = {case: [] for case in (*AGAINST, ONE_CORE, *PLAIN)}
        for _ in range(args.turns):
            for case, found in runs.items():
                found.append(run_case(case, large))
    print(f"{args.images:,} photographs, {size / 1e6:,.0f} MB; medians of {args.turns}")
    seconds = {case: statistics.median(m.seconds for m in found) for case, found in runs.items()}
    for case, found in runs.items():
        cpu = statistics.median(each.cpu_seconds for each in found)
        print(f"{case:30}{seconds[case]:6.1f} s {cpu:6.1f} CPU s")
    for case, plain in AGAINST.items():
        peak = max(each.megabytes for each in runs[case])
        print(
            f"{case}: {seconds[plain] / seconds[case]:.2f} times as fast as {plain}, "
            f"{seconds[case] / seconds['cp -r']:.1f} times as long as cp -r; {peak:.0f} MB, "
            f"{peak / tenth[case]:.2f} times the memory of a tenth"
        )


if __name__ == "__main__":
    main()
