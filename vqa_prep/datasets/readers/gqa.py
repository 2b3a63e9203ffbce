"""GQA: an object of questions keyed by id, each with one answer."""

from typing import Any

from vqa_prep.datasets.rows import Row, one_answer

COLUMNS = ("answer",)  # the image and answer keys that this reader handles


def recognises(record: dict[str, Any], key: str | None) -> bool:
    own_keys = record.keys() & {"isbalanced", "types", "fullanswer", "semantic"}
    return record.keys() >= {"imageid", "question_id", "question"} and bool(own_keys)


def to_row(record: dict[str, Any], position: int) -> Row:
    types = record.get("types")
    structure = types.get("structural") if isinstance(types, dict) else None
    return {
        "question_id": record.get("question_id"),
        "image_id": record.get("imageid"),
        "question": record.get("question"),
        "answers": one_answer(record.get("answer")),
        "question_type": structure,
        "answer_type": structure and ("open" if structure == "query" else "binary"),
    }
