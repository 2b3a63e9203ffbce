"""The text stages on 110,000 and 1,100,000 questions, and parsing with one worker and with two.

    python -m benchmarks.scale [--sizes 110000,1100000] [--distinct 0.4] [--parse 200000]

Questions and their ten answers come from $VQA_PREP_DATA/vqa2_text. Its distinct questions come
first; more are made by swapping the word after "the" for another that follows "the" in the data.
The rest repeat earlier ones, so that both sizes have the same share of distinct questions.
"""

import argparse
import gzip
import json
import multiprocessing
import random
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.data import DATA
from benchmarks.measuring import measure_command

AFTER_THE = re.compile(r"(?<=\bthe )[a-z]+")


def read(name: str, key: str) -> list[dict]:
    with gzip.open(DATA / "vqa2_text" / name) as stream:
        return json.load(stream)[key]


def varied(real: list[str], count: int, distinct: float) -> Iterator[tuple[int, str]]:
    """Yield the index of a real question, and its text or a variation."""
    chance = random.Random(0)
    words = [word for text in real for word in AFTER_THE.findall(text)]
    made = {text: index for index, text in enumerate(real)}
    wanted = round(count * distinct)
    while len(made) < wanted:
        index = chance.randrange(len(real))
        made.setdefault(AFTER_THE.sub(lambda _: chance.choice(words), real[index]), index)
    texts = list(made)[:wanted]
    texts += chance.choices(texts, k=count - wanted)
    chance.shuffle(texts)
    return ((made[text], text) for text in texts)


def write_data(directory: Path, count: int, distinct: float) -> None:
    questions = read("v2_OpenEnded_mscoco_train2014_questions.json.gz", "questions")
    annotations = read("v2_mscoco_train2014_annotations.json.gz", "annotations")
    by_id = {a.pop("question_id"): json.dumps(a)[1:] for a in annotations}
    with (directory / "q.json").open("w") as asked, (directory / "a.json").open("w") as answered:
        asked.write('{"questions": [')
        answered.write('{"annotations": [')
        texts = varied([question["question"] for question in questions], count, distinct)
        for number, (index, text) in enumerate(texts):
            comma, real = ", " if number else "", questions[index]
            asked.write(comma + json.dumps(real | {"question_id": number, "question": text}))
            answered.write(f'{comma}{{"question_id": {number}, {by_id[real["question_id"]]}')
        asked.write("]}")
        answered.write("]}")


def make_data(directory: Path, count: int, distinct: float) -> None:
    """In a process of its own: a child's peak memory starts at its parent's."""
    maker = multiprocessing.Process(target=write_data, args=(directory, count, distinct))
    maker.start()
    maker.join()
    if maker.exitcode:
        raise SystemExit(maker.exitcode)


def text_stages(count: int, distinct: float) -> float:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        make_data(directory, count, distinct)
        glove = f"tokens.glove={DATA}/glove/glove.6B.50d.subset.txt.gz"
        job = ["prepare", directory / "q.json", "--annotations", directory / "a.json"]
        job += ["--set", glove, "-o", directory / "out"]
        seconds, megabytes, _ = measure_command(*job)
        again, _, _ = measure_command(*job)
        size = sum(path.stat().st_size for path in (directory / "out").rglob("*") if path.is_file())
    print(
        f"{count:>9,} questions, {distinct:.0%} distinct: {seconds:6.1f} s, "
        f"peak {megabytes:,.0f} MB, folder {size / 1e6:,.0f} MB, rerun {again:.1f} s"
    )
    return seconds


def parsing(count: int) -> None:
    rates, times = [], []
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        make_data(directory, count, 1.0)
        for workers in (1, 2):
            job = ["layouts", directory / "q.json", "-o", directory / f"out{workers}"]
            seconds, _, log = measure_command(*job, "--workers", workers)
            rate = re.findall(r"layouts: .* ([\d,.]+)/s\n", log)[-1]
            rates.append(float(rate.replace(",", "")))
            times.append(seconds)
            print(f"{workers} worker(s): parsing at {rate}/s; whole command {seconds:.1f} s")
    print(
        f"two workers against one, on {count:,} distinct questions: parsing "
        f"{rates[1] / rates[0]:.2f} times as fast, whole command {times[0] / times[1]:.2f}"
    )


def planning(count: int) -> None:
    """A rerun with nothing to do is all planning, which every `--task` repeats."""
    with tempfile.TemporaryDirectory() as name:
        photos = Path(name, "photos")
        photos.mkdir()
        for number in range(count):
            pixel = number.to_bytes(3)
            (photos / f"COCO_train2014_{number:012d}.ppm").write_bytes(b"P6 1 1 255 " + pixel)
        job = ["regions", photos, "-o", Path(name, "out"), "--detector=pixels", "--size=3"]
        measure_command(*job)
        seconds, megabytes, _ = measure_command(*job)
    print(f"planning {count:,} images: {seconds:.1f} s, peak {megabytes:,.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", default="110000,1100000")
    parser.add_argument("--distinct", type=float, default=0.4)
    parser.add_argument("--parse", type=int, default=200_000, help="questions; 0 skips it")
    parser.add_argument("--images", type=int, default=0, help="also plan this many images")
    options = parser.parse_args()
    times = [text_stages(int(size), options.distinct) for size in options.sizes.split(",") if size]
    if len(times) > 1:
        print(f"time grew {times[-1] / times[0]:.1f} times")
    if options.parse:
        parsing(options.parse)
    if options.images:
        planning(options.images)


if __name__ == "__main__":
    main()
