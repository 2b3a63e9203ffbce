"""Write questions and answers in VQA's own forms, which several trainers load."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from vqa_prep.answers.settings import AnswerSettings
from vqa_prep.interop.contents import Contents, ExportSplit
from vqa_prep.interop.encoding import json_list_file
from vqa_prep.interop.target import Output
from vqa_prep.store.manifest import Manifest


def asked_splits(contents: Contents) -> list[ExportSplit]:
    """Return the splits that have question text."""
    return [split for split in contents.splits if split.source and "question" in contents.columns]


def vqa_header(subtype: str) -> dict[str, Any]:
    """Return the first fields of a VQA file. The official evaluation code needs them."""
    return {
        "info": {"description": "Exported by vqa-prep"},
        "license": {},
        "task_type": "Open-Ended",
        "data_type": "mscoco",
        "data_subtype": subtype,
    }


def vqa_questions(
    contents: Contents, split: ExportSplit, directory: str = "", *, answered_only: bool = False
) -> Output:
    """Return a split's questions as a file with VQA v2's name and form."""

    def records() -> Iterator[dict[str, Any]]:
        for row in contents.questions(split, *["answers"] * answered_only):
            if not answered_only or row["answers"]:
                yield {**vqa_ids(row), "question": row["question"]}

    name = f"{directory}{questions_file(split.coco_name)}"
    return json_list_file(name, records, "questions", vqa_header(split.coco_name))


def questions_file(coco_name: str) -> str:
    return f"v2_OpenEnded_mscoco_{coco_name}_questions.json"


def vqa_ids(row: dict[str, Any]) -> dict[str, int]:
    """Return the exported ids of a question and of its image."""
    return {"question_id": row["number"], "image_id": row["image"].number}


def ten_answers(answers: Sequence[str]) -> list[str]:
    """Repeat a question's answers until there are at least ten.

    A trainer that counts votes would otherwise score a lone answer 0 or 0.3.
    """
    return list(itertools.islice(itertools.cycle(answers), max(10, len(answers))))


def answer_rule(manifest: Manifest) -> AnswerSettings:
    """Return settings that normalise answers as this folder does."""
    return AnswerSettings(normalize=manifest.stages["answers"]["settings"]["normalize"])
