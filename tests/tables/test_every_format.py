"""A made-up dataset reads the same in every format and spelling, or is refused with the cause.

`TABLES_EXAMPLES=5000 pytest tests/tables/test_every_format.py` makes a long run.
"""

import base64
import gzip
import hashlib
import json
import os
import tempfile
import zipfile
from pathlib import Path

import datasets
import numpy as np
import openpyxl
import pandas as pd
from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st

from tests.hub.building import png
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.datasets.in_memory import write_parquet
from vqa_prep.datasets.read import read_questions
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.images.in_tables import TableImages

PICTURES = [png(number) for number in range(4)]
WORDS = [
    *("2", "10", "0.1", "007", "1,000", "2,000", "red, dark", "it's", 'a "b"', "None", "nan"),
    *("f'(x) = \\frac{1}{2}", "a\\b", "NA", "Ff", "ff", "né", "a; b", "yes", "(1, 2)"),
]
TEXTS = st.sampled_from(WORDS) | st.text("ab1,'\"\\ ", min_size=1, max_size=5).filter(
    lambda text: text == text.strip()
)
FLAT = ["csv", "tsv", "semicolons", "gzip", "zip", "pandas-excel", "openpyxl", "datasets-csv"]
ARROW = ["pandas-parquet", "feather", "frame", "datasets-parquet", "datasets-arrow", "dataset"]
JSON = ["pandas-json", "pandas-jsonl", "datasets-jsonl"]
PRINTED = {
    "json": json.dumps,
    "python": repr,
    "numpy": lambda texts: str(np.array(texts, object)),
    "python-dict": lambda texts: repr(dict(zip("BCDE", texts, strict=False))),
}
NESTED = {
    "list": list,
    "dict": lambda texts: dict(zip("BCDE", texts, strict=False)),
    "label-and-text": lambda texts: {"label": list("BCDE")[: len(texts)], "text": texts},
    "records": lambda texts: [{"label": "BCDE"[n], "text": t} for n, t in enumerate(texts)][::-1],
}


@st.composite
def examples(draw):
    """Return a writer, the records to write, and each question's text, answers and picture."""
    writer = draw(st.sampled_from(FLAT + ARROW + JSON))
    has_lists = writer not in FLAT
    layout = draw(
        st.sampled_from(["answer", "answers", "choices", "choices", *["turns"] * has_lists])
    )
    spelling = draw(st.sampled_from([*PRINTED, "columns", *(NESTED if has_lists else ())]))
    image = draw(st.sampled_from(["name", "base64", *["bytes"] * (writer in ARROW)]))
    id_column = draw(st.sampled_from(["question_id", "index", None]))
    by_index = spelling in ("json", "python", "list") and draw(st.booleans())
    spelt = draw(st.sampled_from([str, str.title, str.upper]))
    records, expected = [], []
    for number in range(draw(st.integers(1, 5))):
        shown, question = draw(st.integers(0, 3)), f"Is {number} {draw(TEXTS)}?"
        cell = {
            "name": f"{shown}.png",
            "base64": base64.b64encode(PICTURES[shown]).decode(),
            "bytes": PICTURES[shown],
        }[image]
        record = {id_column: 10 + 3 * number} if id_column else {}
        is_answered = number == 0 or draw(st.sampled_from([True, True, False]))
        texts = draw(st.lists(TEXTS, min_size=2, max_size=4, unique=True))
        answers = texts[:1]
        if layout == "turns":
            turns = [("human", f"<image>\n{question}"), ("gpt", texts[0])][: 1 + is_answered]
            record |= {"images": [cell], "turns": [{"from": a, "value": b} for a, b in turns]}
        elif layout == "answers":
            answers, write = texts, list if has_lists else PRINTED.get(spelling[:5], repr)
            record["answers"] = write(texts) if is_answered else None
        elif layout == "answer":
            record["answer"] = texts[0] if is_answered else None
        else:
            if spelling == "columns":
                texts = [text.replace("nan", "none") for text in texts]
                gap = draw(st.sampled_from([None, "nan"]))
                record |= dict.fromkeys("ABCD", gap) | dict(zip("ABCD", texts, strict=False))
            else:
                record["options"] = (PRINTED | NESTED)[spelling](texts)
            right = draw(st.integers(0, len(texts) - 1)) if number else 0
            is_shifted = "dict" in spelling or spelling in ("label-and-text", "records")
            pointer = right if by_index else "ABCDE"[right + is_shifted]
            answers, record["answer"] = [texts[right]], pointer if is_answered else None
        if layout != "turns":
            record |= {"image": cell, "question": question}
        records.append({spelt(name): value for name, value in record.items()})
        identity = 10 + 3 * number if id_column else number
        expected.append((identity, question, answers if is_answered else None, shown))
    key = spelt("answer")
    is_numeric = all(r.get(key) in ("2", "10", "0.1", None) for r in records)
    if layout == "answer" and is_numeric and writer in [*ARROW, "pandas-excel", "openpyxl"]:
        records = [record | {key: record[key] and float(record[key])} for record in records]
    return writer, records, expected


def written(writer, records, folder):
    """Write the records with a library, and return the file."""
    path = folder / "qa"
    if writer == "openpyxl":
        book = openpyxl.Workbook()
        for cells in [records[0], *(record.values() for record in records)]:
            book.active.append(list(cells))
        book.save(path)
    elif writer.startswith("dataset"):
        made = datasets.Dataset.from_list(records)
        if writer == "datasets-arrow":
            made.save_to_disk(path)
            return next(path.glob("*.arrow"))
        {
            "datasets-csv": made.to_csv,
            "datasets-jsonl": made.to_json,
            "datasets-parquet": made.to_parquet,
            "dataset": lambda path: write_parquet(made, path),
        }[writer](path)
    else:
        frame = pd.DataFrame(records)
        {
            "csv": lambda: frame.to_csv(path, index=False),
            "tsv": lambda: frame.to_csv(path, sep="\t"),
            "semicolons": lambda: frame.to_csv(path, sep=";", index=False, encoding="utf-16"),
            "gzip": lambda: path.write_bytes(gzip.compress(frame.to_csv(index=False).encode())),
            "zip": lambda: zipped(path, frame.to_csv(index=False)),
            "pandas-excel": lambda: frame.to_excel(path, index=False, engine="openpyxl"),
            "pandas-parquet": lambda: frame.to_parquet(path),
            "feather": lambda: frame.to_feather(path),
            "frame": lambda: write_parquet(frame, path),
            "pandas-json": lambda: frame.to_json(path, orient="records"),
            "pandas-jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        }[writer]()
    return path


def zipped(path, text):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("qa.csv", text)


def picture_of(row, path):
    """Return the number of a row's picture, which is read as a worker would read it."""
    if not row.get("image_sha256"):
        return int(row["image_name"].removesuffix(".png"))
    images = TableImages(str(path))
    content = images.read(f"{row['image_place']}/{row['image_sha256']}")
    images.close()
    assert hashlib.sha256(content).hexdigest() == row["image_sha256"]
    return PICTURES.index(content)


@settings(
    max_examples=int(os.environ.get("TABLES_EXAMPLES", 300)),
    suppress_health_check=list(HealthCheck),
)
@given(examples())
def test_every_format_and_spelling_gives_the_same_questions(example):
    writer, records, expected = example
    with tempfile.TemporaryDirectory() as folder:
        path = written(writer, records, Path(folder))
        try:
            read = read_questions(str(path), None, InputSettings(), pictures=True)
        except VqaPrepError as error:
            causes = ["base64, which are not read from a workbook", "read in more than one way"]
            (cause,) = [cause for cause in causes if cause in str(error)] or [None]
            assert cause, error
            event(f"refused: {cause}")
            return
        assert not read.set_aside
        assert expected == [
            (row["question_id"], row["question"], row["answers"], picture_of(row, path))
            for row in read.table.to_pylist()
        ]
