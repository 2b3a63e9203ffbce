"""easy-VQA: a list of [question, answer, image number]."""

from typing import Any

from vqa_prep.datasets.rows import Row, one_answer


def is_triple(record: Any) -> bool:
    return isinstance(record, list) and len(record) == 3 and type(record[2]) is int


def to_row(record: Any, position: int) -> Row:
    if not is_triple(record):
        return {"question_id": position, "problem": "it is not [question, answer, image number]"}
    question, answer, image = record
    return {
        "question_id": position,
        "image_id": image,
        "image_name": f"{image}.png",
        "question": question,
        "answers": one_answer(answer),
    }
