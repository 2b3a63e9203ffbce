"""Inputs of any size for the benchmarks, made from the real data.

Questions and their ten answers come from $VQA_PREP_DATA/vqa2_text. Its distinct questions come
first; more are made by swapping the word after "the" for another that follows "the" in the data.
The rest repeat earlier ones, so that every size has the same share of distinct questions.
"""

import csv
import gzip
import json
import multiprocessing
import random
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.support.data import DATA

QUESTIONS_PER_IMAGE = 5
GLOVE = DATA / "glove/glove.6B.50d.subset.txt.gz"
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


def write_vqa(directory: Path, count: int, distinct: float = 0.4) -> None:
    """Write q.json and a.json in VQA's layout, with this share of distinct questions."""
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


def write_tables(directory: Path) -> None:
    """Write q.json's questions and main answers as own.csv, own.jsonl and own.parquet."""
    import pandas as pd

    asked = pd.DataFrame(json.loads((directory / "q.json").read_text())["questions"])
    answered = json.loads((directory / "a.json").read_text())["annotations"]
    table = pd.DataFrame(
        {
            "image": [f"{image_id}.jpg" for image_id in asked["image_id"]],
            "question": asked["question"],
            "answer": [each["multiple_choice_answer"] for each in answered],
        }
    )
    table.to_csv(directory / "own.csv", index=False)
    table.to_json(directory / "own.jsonl", orient="records", lines=True)
    table.to_parquet(directory / "own.parquet")


def write_predictions(directory: Path, count: int) -> None:
    guesses = [{"question_id": n, "answer": ("yes", "2", "Red")[n % 3]} for n in range(count)]
    (directory / "p.json").write_text(json.dumps(guesses))


def write_pictured(directory: Path, images: int) -> None:
    """Write questions twice: qa.csv with `photos`, and `hub` with the pictures inside."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    originals = [path.read_bytes() for path in sorted(DATA.glob("vqa2_sample/train2014/*.jpg"))]
    questions = read("v2_OpenEnded_mscoco_train2014_questions.json.gz", "questions")
    annotations = read("v2_mscoco_train2014_annotations.json.gz", "annotations")
    for name in ("photos", "hub"):
        (directory / name).mkdir()
    shards = -(-images // 2500)
    with (directory / "qa.csv").open("w", newline="") as stream:
        table = csv.writer(stream)
        table.writerow(["image", "question", "answer"])
        for shard in range(shards):
            rows = []
            for image in range(shard * 2500, min((shard + 1) * 2500, images)):
                # Decoders ignore what follows a JPEG, so this makes each picture distinct.
                content = originals[image % len(originals)] + b"%d" % image
                (directory / f"photos/{image}.jpg").write_bytes(content)
                for number in range(image * QUESTIONS_PER_IMAGE, (image + 1) * QUESTIONS_PER_IMAGE):
                    question = questions[number % len(questions)]["question"]
                    answer = annotations[number % len(questions)]["multiple_choice_answer"]
                    table.writerow([f"{image}.jpg", question, answer])
                    rows.append(
                        {"image": {"bytes": content}, "question": question, "answer": answer}
                    )
            path = directory / f"hub/train-{shard:05d}-of-{shards:05d}.parquet"
            pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=100)  # as on the hub


def write_tiny_images(directory: Path, count: int) -> None:
    """Write the folder `tiny`, and tiny.json, which asks about each image by its id."""
    (directory / "tiny").mkdir(parents=True)
    for number in range(count):
        path = directory / f"tiny/COCO_train2014_{number:012d}.ppm"
        path.write_bytes(b"P6 1 1 255 " + number.to_bytes(3))
    questions = [
        {"question_id": n, "image_id": n // QUESTIONS_PER_IMAGE, "question": "What is it?"}
        for n in range(count * QUESTIONS_PER_IMAGE)
    ]
    (directory / "tiny.json").write_text(json.dumps({"questions": questions}))


def write_features(directory: Path, images: int) -> None:
    """Write f.tsv with real 36x2048 features, and features.csv with questions about them."""
    published = DATA / "bottom_up/trainval_resnet101_faster_rcnn_genome_36.tsv"
    real = [line.partition(b"\t")[2] for line in published.read_bytes().splitlines(keepends=True)]
    with (directory / "f.tsv").open("wb") as stream:
        stream.writelines(b"%d\t%s" % (row, real[row % len(real)]) for row in range(images))
    with (directory / "features.csv").open("w") as table:
        table.write("image_id,question,answer,split\n")
        for number in range(images * QUESTIONS_PER_IMAGE):
            image = number // QUESTIONS_PER_IMAGE
            split = "train" if image % 5 else "val"
            table.write(f"{image},What color is thing {number % 97}?,shade {number % 7},{split}\n")


def apart(write: Callable[..., None], *arguments: object) -> None:
    """Write in a process of its own, which gives its memory back."""
    maker = multiprocessing.Process(target=write, args=arguments)
    maker.start()
    maker.join()
    if maker.exitcode:
        raise SystemExit(maker.exitcode)
