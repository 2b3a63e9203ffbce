"""TextVQA in its own layout: questions with ten answers each, in a list called `data`."""

from typing import Any

from vqa_prep.datasets.rows import Row


def recognises(record: dict[str, Any], key: str | None) -> bool:
    return (
        key == "data"
        and record.keys() >= {"question_id", "image_id", "question"}
        and not record.keys() & {"image", "answer", "split"}
    )


def to_row(record: dict[str, Any], position: int) -> Row:
    return {name: record.get(name) for name in ("question_id", "image_id", "question", "answers")}
