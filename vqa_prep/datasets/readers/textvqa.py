"""TextVQA in its own layout: questions with ten answers each, in a list called `data`."""

from typing import Any

from vqa_prep.datasets.rows import Row

COLUMNS = ("answers",)  # the image and answer keys that this reader handles


def recognises(record: dict[str, Any], key: str | None) -> bool:
    own_keys = record.keys() & {"set_name", "image_classes", "flickr_original_url"}
    has_ids = record.keys() >= {"question_id", "image_id", "question"}
    return key == "data" and has_ids and bool(own_keys)


def to_row(record: dict[str, Any], position: int) -> Row:
    return {name: record.get(name) for name in ("question_id", "image_id", "question", "answers")}
