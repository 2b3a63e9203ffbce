"""What a reader yields, and the checks that every row passes whatever its format."""

import datetime
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from vqa_prep.core.errors import BadRecord
from vqa_prep.core.records import Id

# Column name to value, as the file has it. A row that cannot be used has a "problem" instead.
# A column that the row names must be filled, apart from `answers` and those in _OPTIONAL.
# "record" is what the row was made from, for --where and --keep.
Row = dict[str, Any]

SAMPLE_RECORDS = 100  # to recognise a file by, so that a malformed first record does not hide it

_OPTIONAL = ("main_answer", "right_choice", "question_type", "answer_type")
FILLED = ("image_name", "split", "group")  # text columns that may not be empty
_NAMES = {"image_name": "image", "group": "value to split by"}


@dataclass(frozen=True)
class Unreadable:
    """Stands in for a record that could not be parsed, so that later ones keep their position."""

    reason: str


class Flawed(dict[str, Any]):
    """A workbook's row in which some cells have no value. Those cells are empty."""

    flaws: dict[str, str]  # what is wrong, by column


def as_object(record: Any) -> dict[str, Any]:
    """Return a record that is a dict, or raise BadRecord."""
    if isinstance(record, dict):
        return record
    raise BadRecord(record.reason if isinstance(record, Unreadable) else "it is not an object")


def check(row: Row, max_question_length: int) -> None:
    """Give each value of `row` its column's type, in place, or raise BadRecord."""
    if "problem" in row:
        raise BadRecord(row["problem"])
    row["question_id"] = as_id(row["question_id"], "question id")
    if "question" in row:
        _check_question(row["question"], max_question_length)
    for key in FILLED:
        if key in row:
            name = _NAMES.get(key, key)
            row[key] = "" if row[key] is None else as_text(row[key], name).strip()
            if not row[key]:
                raise BadRecord(f"it has no {name}")
    if "image_id" in row:
        row["image_id"] = as_id(row["image_id"], "image id")
    for key in _OPTIONAL:
        if row.get(key) is not None:
            row[key] = as_text(row[key], key)
    if row.get("choices") is not None:
        row["choices"] = answer_texts(row["choices"])
    if row.get("answers") is not None:
        row["answers"] = answer_texts(row["answers"]) or None


def as_id(value: Any, name: str) -> Id:
    """Return a value as an id, which is a 64-bit integer or text, or raise BadRecord."""
    if type(value) is int:
        return value if -(2**63) <= value < 2**63 else str(value)
    if value is None or (isinstance(value, str) and not value.strip()):
        raise BadRecord(f"it has no {name}")
    if isinstance(value, str):
        return as_text(value, name)
    # pandas turns a column of whole numbers into floats as soon as one is missing.
    if isinstance(value, float | Decimal) and abs(float(value)) < 2**53 and value == int(value):
        return int(value)
    raise BadRecord(f"its {name} is {_describe(value)}, not a whole number or text")


def as_text(value: Any, name: str) -> str:
    """Return text as it is, and a number or a date as a CSV file would have it."""
    if isinstance(value, str):
        if not value.isascii() and any("\ud800" <= c <= "\udfff" for c in value):
            raise BadRecord(f"its {name} holds half of a Unicode character")
        return str(value)  # a plain one, if it is numpy's
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))  # pandas turns 2 into 2.0 in a column with a gap
    if isinstance(value, int | float | Decimal):
        return str(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat().removesuffix("T00:00:00")
    raise BadRecord(f"its {name} is {_describe(value)}, not text")


def one_answer(answer: Any) -> list[Any] | None:
    """Return a single answer as a list of answers."""
    return None if answer is None else [answer]


def _check_question(question: Any, max_length: int) -> None:
    if question is not None and not isinstance(question, str):
        raise BadRecord(f"its question is {_describe(question)}, not text")
    if not question or question.isspace():
        raise BadRecord("it has no question")
    if len(question) > max_length:
        raise BadRecord(
            f"its question has {len(question):,} characters; "
            f"input.max_question_length is {max_length:,}"
        )
    as_text(question, "question")


def answer_texts(answers: Any) -> list[str]:
    """Return the texts in a list of answers, which may be VQA's {"answer": text} objects."""
    if not isinstance(answers, list):
        raise BadRecord(f"its answers are {_describe(answers)}, not a list")
    if {*map(type, answers)} == {str} and all(map(str.isascii, answers)):
        return answers
    return [as_text(_unwrap(answer), "answer") for answer in answers]


def _unwrap(answer: Any) -> Any:
    if isinstance(answer, dict):
        fields = {key.lower(): value for key, value in answer.items()}
        return fields.get("answer", fields.get("text"))  # the second is SQuAD's
    return answer


def _describe(value: Any) -> str:
    if value is None:
        return "missing"
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return ascii(value)[:40] if isinstance(value, str | bytes) else str(value)[:40]
