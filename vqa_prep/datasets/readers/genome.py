"""Visual Genome QA: a list of images, each with its own list of questions."""

from collections.abc import Iterable, Iterator
from typing import Any

from vqa_prep.datasets.rows import Row, one_answer

COLUMNS = ("qas",)  # the image and answer keys that this reader handles


def recognises(record: dict[str, Any], key: str | None) -> bool:
    qas = record.get("qas")
    return isinstance(qas, list) and "id" in record and all(map(_has_qa_id, qas[:1]))


def _has_qa_id(qa: Any) -> bool:
    return isinstance(qa, dict) and "qa_id" in map(str.lower, qa)


def questions(images: Iterable[Any]) -> Iterator[Any]:
    """Yield each image's questions, with that image's id."""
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
