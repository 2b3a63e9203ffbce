"""VizWiz: a list of questions without ids, each about an image file of its own."""

from typing import Any

from vqa_prep.datasets.rows import Row


def recognises(record: dict[str, Any], key: str | None) -> bool:
    if "question" not in record or record.keys() & {"answer", "question_id", "split"}:
        return False
    image = record.get("image")
    return isinstance(image, str) and (image.startswith("VizWiz_") or "answerable" in record)


def to_row(record: dict[str, Any], position: int) -> Row:
    return {
        "question_id": position,
        "image_id": record.get("image"),
        "image_name": record.get("image"),
        "question": record.get("question"),
        "answers": record.get("answers"),
        "answer_type": record.get("answer_type"),
    }
