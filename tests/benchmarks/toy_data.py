"""Made-up stand-ins for the benchmarks' real data: the same names and layouts, a few rows each."""

import base64
import csv
import gzip
import json
import shutil
from itertools import product

import numpy as np
from PIL import Image

from benchmarks.support.look_alikes import table
from benchmarks.support.shapes import write_split
from scripts.parser_corpus import SOURCES, TEACHER_PARSES, VQA1_VAL
from tests.models.tiny import SHAPES_QUESTIONS
from tests.regions.tiny import picture
from tests.support import NOUNS, ROOT, write_csv, write_vqa

# The benchmarks vary these by swapping the nouns, and need a thousand distinct questions.
QUESTIONS = [f"Is the {a} by the {b} on the {a} or the {b}?" for a, b in product(NOUNS, NOUNS)]


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(content).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)


def write_toy_data(root):
    for write in (_other_datasets, _vqa_text, _parses, _photographs, _vectors, _shapes, _easy_vqa):
        write(root)
    _copies(root)


def _other_datasets(root):
    for name, (files, _) in SOURCES.items():
        for file in files:
            write_json(root / file, [{"question": f"Is the {name} sign red?"}])
    (root / "cocoqa/train/questions.txt").write_text("what is on the plate\n")
    steps = [("select", "cat (1)"), ("select", "dog (2)"), ("same color", "")]
    record = {
        "question": "Do the cat and the dog have the same color?",
        "semantic": [{"operation": name, "argument": argument} for name, argument in steps],
    }
    records = {n: record | {"imageId": f"n{n}"} for n in range(8)}
    write_json(root / "gqa/testdev_balanced_questions.json", records)


def _vqa_text(root):
    asked = [{"question_id": n, "image_id": n, "question": q} for n, q in enumerate(QUESTIONS)]
    kinds = {"question_type": "what color is the", "answer_type": "other"}
    answered = [
        {"question_id": n, "image_id": n, "multiple_choice_answer": answer, **kinds}
        | {"answers": [{"answer": answer, "answer_id": vote} for vote in range(1, 11)]}
        for n, answer in enumerate((["red", "blue"] * len(asked))[: len(asked)])
    ]
    text = root / "vqa2_text"
    write_json(text / "v2_OpenEnded_mscoco_train2014_questions.json.gz", {"questions": asked})
    write_json(text / "v2_mscoco_train2014_annotations.json.gz", {"annotations": answered})
    labelled = [
        {"question_id": int(row[0]), "image_id": 1, "question": "Is the dog asleep?"}
        for path in ROOT.glob("benchmarks/layout_labels/*.tsv")
        for row in list(csv.reader(path.read_text().splitlines(), delimiter="\t"))[1:]
    ]
    write_json(root / VQA1_VAL, {"questions": labelled})


def _parses(root):
    from spacy.tokens import Doc, DocBin
    from spacy.vocab import Vocab

    words, tags = ["Is", "the", "cat", "red", "?"], ["VBZ", "DT", "NN", "JJ", "."]
    tree = {"heads": [0, 2, 0, 0, 0], "deps": ["ROOT", "det", "nsubj", "acomp", "punct"]}
    (root / TEACHER_PARSES).parent.mkdir()
    DocBin(docs=[Doc(Vocab(), words, tags=tags, lemmas=words, **tree)]).to_disk(
        root / TEACHER_PARSES
    )


def _photographs(root):
    sample, rows = root / "vqa2_sample", []
    for split, numbers in {"train": range(6), "val": [6, 7]}.items():
        write_vqa(sample, split, numbers)
        for number, path in zip(numbers, sorted(sample.glob(f"{split}2014/*")), strict=True):
            path.unlink()
            Image.fromarray(picture(48, 32, number)).save(path := path.with_suffix(".jpg"))
            name, answer = path.relative_to(sample), ["red", "blue"][number % 2]
            rows.append((name, QUESTIONS[number], answer, split, "color"))
    rows += _coco_objects(root / "coco_objects", sample)
    (root / "cocoqa_photos").mkdir()
    header = "image", "question", "answer", "split", "question_type"
    write_csv(root / "cocoqa_photos/qa.csv", rows, header)


def _copies(root):
    for folder in ("copies/photos", "copies/tables", "coco_objects/photos"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(sorted(root.glob("vqa2_sample/val2014/*"))):
        shutil.copy(path, root / "copies/photos" / path.name[-16:])
        shutil.copy(path, root / "coco_objects/photos")
        table([number, 7]).save(root / f"copies/tables/{number}.png")


def _coco_objects(folder, sample):
    """Label more photographs for search, and return a question about each."""
    names = [f"more/{number}.jpg" for number in range(16)]
    (sample / "more").mkdir()
    for number, name in enumerate(names):
        Image.fromarray(picture(48, 32, 8 + number)).save(sample / name)
    shutil.copytree(sample / "more", folder / "photos", dirs_exist_ok=True)
    write_csv(folder / "present.csv", [(name, "cat;dog") for name in names], ("image", "objects"))
    things = [("cat", 0, 0, 0.4, 1), ("dog", 0.5, 0, 1, 1)]
    boxes = [(name.removeprefix("more/"), *thing) for name in names for thing in things]
    write_csv(folder / "boxes.csv", boxes, ("image", "object", "x1", "y1", "x2", "y2"))
    return [(name, "What color is the cat?", "red", "train", "color") for name in names]


def _vectors(root):
    random = np.random.default_rng(0)
    arrays = np.tile([0, 0, 9, 9], (36, 1)), random.random((36, 2048))
    cells = [base64.b64encode(each.astype(np.float32).tobytes()).decode() for each in arrays]
    for folder in ("bottom_up", "glove"):
        (root / folder).mkdir()
    row = "\t".join(["1", "640", "480", "36", *cells])
    (root / "bottom_up/trainval_resnet101_faster_rcnn_genome_36.tsv").write_text(f"{row}\n")
    lines = "".join(f"{word} {' '.join(map(str, random.random(50)))}\n" for word in NOUNS)
    (root / "glove/glove.6B.50d.subset.txt.gz").write_bytes(gzip.compress(lines.encode()))


def _shapes(root):
    questions, queries = zip(*SHAPES_QUESTIONS.items(), strict=True)
    for seed, name in enumerate(["train.large", "val", "test"]):
        write_split(root / "shapes" / name, questions * 2, queries * 2, seed)
        (root / f"shapes/{name}.query").write_text("".join(f"{q}\n" for q in queries * 2))


def _easy_vqa(root):
    """The dataset is a Python package, which the tests find through PYTHONPATH."""
    data = root / "easy_vqa/data"
    triples = [["what shape is it?", ["circle", "square"][n % 2], n] for n in (0, 1, 2, 400, 401)]
    write_json(data / "train/questions.json", triples)
    (data / "train/images").mkdir()
    for *_, number in triples:
        Image.fromarray(picture(16, 16, number)).save(data / f"train/images/{number}.png")
    shutil.copytree(data / "train", data / "test")
    (root / "easy_vqa/__init__.py").touch()
