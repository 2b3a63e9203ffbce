"""VizWiz: a list of questions without ids, each about an image file of its own."""

from typing import Any

from vqa_prep.datasets.rows import Row

COLUMNS = ("image", "answers")  # the image and answer keys that this reader handles


def recognises(record: dict[str, Any], key: str | None) -> bool:
    image = record.get("image")
    if not isinstance(image, str) or "question" not in record or "question_id" in record:
        return False
    answers = record.get("answers")
    is_annotated = record.keys() >= {"answerable", "answer_type"} and isinstance(answers, list)
    return image.startswith("VizWiz_") or (is_annotated and len(record["answers"]) == 10)


def to_row(record: dict[str, Any], position: int) -> Row:
    return {
        "question_id": position,
        "image_id": record.get("image"),
        "image_name": record.get("image"),
        "question": record.get("question"),
        "answers": record.get("answers"),
        "answer_type": record.get("answer_type"),
    }
