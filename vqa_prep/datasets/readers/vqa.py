"""VQA v1 and v2, OK-VQA, and other datasets converted to their two-file layout."""

from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from vqa_prep.datasets.arrays import Columns, clean_arrays
from vqa_prep.datasets.rows import Row

_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")

COLUMNS = ("answers",)  # the image and answer keys that this reader handles


def recognises(record: dict[str, Any], key: str | None) -> bool:
    if "question_id" not in record:
        return False
    if "question" in record:
        return key == "questions" and "image_id" in record and "answers" not in record
    answers = record.get("answers")
    if not isinstance(answers, list) or not all(isinstance(each, dict) for each in answers):
        return False
    return "multiple_choice_answer" in record or (key == "annotations" and len(answers) == 10)


def is_converted(records: list[dict[str, Any]]) -> bool:
    """Return whether most image ids are names, where VQA and OK-VQA have COCO's numbers."""
    ids = [record.get("image_id") for record in records]
    return 2 * sum(isinstance(each, str) and not each.isdigit() for each in ids) > len(ids)


def question_row(record: dict[str, Any], position: int) -> Row:
    image_id = record.get("image_id")
    row = {
        "question_id": record.get("question_id"),
        "image_id": image_id,
        "question": record.get("question"),
    }
    if isinstance(image_id, str) and image_id.lower().endswith(_IMAGE_SUFFIXES):
        row["image_name"] = image_id  # converted VizWiz
    return row


def annotation_row(record: dict[str, Any], position: int) -> Row:
    row = {
        "question_id": record.get("question_id"),
        "answers": record.get("answers"),
        "main_answer": record.get("multiple_choice_answer"),
        "question_type": record.get("question_type"),
        "answer_type": record.get("answer_type"),
    }
    if "image_id" in record:
        row["image_id"] = record["image_id"]
    if not row["answers"]:
        row["problem"] = "its annotation has no answers"
    return row


class _Asked(msgspec.Struct, gc=False):
    question_id: int
    image_id: int
    question: str
    split: None = None  # a record that has one must become a row


class _Vote(msgspec.Struct, gc=False):
    answer: str


class _Annotation(msgspec.Struct, gc=False):
    question_id: int
    image_id: int
    answers: list[_Vote]
    main_answer: str | None = msgspec.field(name="multiple_choice_answer")
    question_type: str | None
    answer_type: str | None
    split: None = None


def official_columns(content: bytes, has_questions: bool, max_length: int) -> Columns | None:
    """Read a run of records that are exactly like the official ones, without a dict for each.

    That is three times as fast. For any other records this gives None, and they become rows.
    """
    kind: Any = _Asked if has_questions else _Annotation
    try:
        records = msgspec.json.decode(content, type=list[kind])
        values: dict[str, Any] = {
            name: list(map(attrgetter(name), records)) for name in kind.__struct_fields__[:-1]
        }
        if votes := values.get("answers"):
            texts = pa.array([vote.answer for each in votes for vote in each], pa.string())
            values["answers"] = pa.ListArray.from_arrays(np.cumsum([0, *map(len, votes)]), texts)
        return clean_arrays(values, max_length)
    except (msgspec.ValidationError, OverflowError):
        return None
