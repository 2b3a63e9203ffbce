"""CLEVR, and the output of its question generator."""

from typing import Any

from vqa_prep.datasets.rows import Row, one_answer

# The image and answer keys that this reader handles.
COLUMNS = ("image", "image_filename", "answer")


def recognises(record: dict[str, Any], key: str | None) -> bool:
    own_keys = record.keys() & {"question_index", "question_family_index", "program"}
    return record.keys() >= {"image_index", "image_filename"} and bool(own_keys)


def to_row(record: dict[str, Any], position: int) -> Row:
    answer = record.get("answer")
    if isinstance(answer, bool):  # the generator's form of the release's yes and no
        answer = "yes" if answer else "no"
    return {
        "question_id": record.get("question_index", position),
        "image_id": record.get("image_index"),
        "image_name": record.get("image_filename"),
        "question": record.get("question"),
        "answers": one_answer(answer),
        "question_type": _last_function(record.get("program")),
    }


def _last_function(program: Any) -> Any:
    step = program[-1] if isinstance(program, list) and program else None
    return step.get("function", step.get("type")) if isinstance(step, dict) else None
