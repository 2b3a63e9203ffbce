"""VQA v1 and v2, OK-VQA, and other datasets converted to their two-file layout."""

from typing import Any

from vqa_prep.datasets.rows import Row

_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")

COLUMNS = ("answers",)  # those of images and answers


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
    """VQA and OK-VQA know their images by COCO's numbers; other datasets use names."""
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
