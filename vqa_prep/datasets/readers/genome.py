"""Visual Genome QA: a list of images, each with its own list of questions."""

from collections.abc import Iterable, Iterator
from typing import Any

from vqa_prep.datasets.rows import Row, one_answer


def recognises(record: dict[str, Any], key: str | None) -> bool:
    return "qas" in record


def questions(images: Iterable[Any]) -> Iterator[Any]:
    for image in images:
        if isinstance(image, dict) and isinstance(image.get("qas"), list):
            for qa in image["qas"]:
                yield {"image_id": image.get("id"), **qa} if isinstance(qa, dict) else qa
        else:
            yield image  # set aside further on


def to_row(record: dict[str, Any], position: int) -> Row:
    return {
        "question_id": record.get("qa_id"),
        "image_id": record.get("image_id"),
        "question": record.get("question"),
        "answers": one_answer(record.get("answer")),
    }
