"""Choose the questions that the built-in parser learns from, and those that measure it.

This imports only spaCy, so that it also runs where the teacher model is installed.
"""

import gzip
import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

TEACHER_PARSES = "parses/vqa1_val_40k.spacy"
VQA1_VAL = "vqa1_val/OpenEnded_mscoco_val2014_questions.json.gz"
SET_ASIDE = 4000
MEASURED_PER_SOURCE = 300

# name: (files under the data folder, how many questions to learn from at most)
SOURCES = {
    "gqa": (["gqa/testdev_balanced_questions.json"], 2000),
    "vizwiz": (["vizwiz/val.json", "vizwiz/test.json"], 2000),
    "okvqa": (["okvqa/OpenEnded_mscoco_val2014_questions.json"], 3000),
    "aokvqa": (["aokvqa/aokvqa_v1p0_val.json", "aokvqa/aokvqa_v1p0_test.json"], 700),
    "textvqa": (["textvqa/val_questions_vqa_format.json"], 1000),
    "cocoqa": (["cocoqa/train/questions.txt"], 2500),
    "vqa2": (["vqa2_text/v2_OpenEnded_mscoco_train2014_questions.json.gz"], 4000),
}


def key(question: str) -> str:
    """Return a hash that ignores case, spaces and punctuation. Sorting by it shuffles questions."""
    return hashlib.sha256(re.sub(r"[^a-z0-9]", "", question.lower()).encode()).hexdigest()


def distinct(questions: Iterable[str]) -> dict[str, str]:
    """Return one question for each key, sorted by key."""
    return dict(sorted({key(question): question for question in questions}.items()))


def read_records(path: Path) -> list[dict[str, Any]]:
    if path.suffix == ".txt":
        return [{"question": line} for line in path.read_text().splitlines()]
    content = json.loads(
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    )
    return content if isinstance(content, list) else content.get("questions") or [*content.values()]


def read_docs(path: Path) -> list[Any]:
    from spacy.tokens import DocBin
    from spacy.vocab import Vocab

    return list(DocBin().from_disk(path).get_docs(Vocab()))


def divide_teacher_parses(data: Path) -> tuple[list[Any], list[Any]]:
    """Return the parses to learn from and the 4,000 set aside, which share no key."""
    docs = sorted(read_docs(data / TEACHER_PARSES), key=lambda doc: key(doc.text))
    aside = {key(doc.text) for doc in docs[:SET_ASIDE]}
    return [doc for doc in docs if key(doc.text) not in aside], docs[:SET_ASIDE]


def divide_sources(data: Path) -> dict[str, tuple[list[str], list[str]]]:
    """Return each source's questions to learn from and to measure on.

    No key is used twice, and none occurs in VQA v1 val, so the questions of that file which have
    no teacher's parse stay unseen.
    """
    used = {key(record["question"]) for record in read_records(data / VQA1_VAL)}
    parts = {}
    for name, (files, count) in SOURCES.items():
        found = distinct(r["question"] for file in files for r in read_records(data / file))
        keys = [k for k in found if k not in used][: MEASURED_PER_SOURCE + count]
        used.update(keys)
        questions = [found[k] for k in keys]
        parts[name] = questions[MEASURED_PER_SOURCE:], questions[:MEASURED_PER_SOURCE]
    return parts
