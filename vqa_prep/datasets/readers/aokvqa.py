"""A-OKVQA: a list of questions on COCO 2017 images. Each has direct answers and choices."""

from typing import Any

from vqa_prep.datasets.rows import Row

COLUMNS = ("direct_answers",)  # the image and answer keys that this reader handles


def recognises(record: dict[str, Any], key: str | None) -> bool:
    has_ids = record.keys() >= {"question_id", "image_id", "question"}
    has_answers = record.keys() >= {"direct_answers", "choices", "rationales"}
    return has_ids and (has_answers or "difficult_direct_answer" in record)


def to_row(record: dict[str, Any], position: int) -> Row:
    return {
        "question_id": record.get("question_id"),
        "image_id": record.get("image_id"),
        "question": record.get("question"),
        "answers": record.get("direct_answers"),
        "choices": record.get("choices"),
        "right_choice": record.get("correct_choice_idx"),
        "unscored": record.get("difficult_direct_answer") is True,
    }
