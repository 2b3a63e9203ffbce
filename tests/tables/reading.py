"""Write a small table, and read it back."""

import json
from pathlib import Path

from vqa_prep.datasets.read import read_questions
from vqa_prep.datasets.settings import InputSettings

TEXT = ["--stages=tokens,answers", "--set=tokens.glove=none"]


def saved(records, name="qa.jsonl"):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def read(name, annotations=None, **settings):
    return read_questions(str(name), annotations, InputSettings(**settings))


def column(name, wanted, **settings):
    return read(name, **settings).table[wanted].to_pylist()
