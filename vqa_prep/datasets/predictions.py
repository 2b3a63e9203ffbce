"""Read a model's predictions, in the forms that the datasets' own servers take."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.streams import Source
from vqa_prep.datasets import delimited, json_stream
from vqa_prep.datasets.columns import fold
from vqa_prep.datasets.json_stream import Shape
from vqa_prep.datasets.rows import as_id, as_object, as_text
from vqa_prep.datasets.settings import InputSettings

# Folded names, best first: a file with both `prediction` and `answer` has the truth in `answer`.
_ANSWER_NAMES = ("prediction", "predictedanswer", "pred", "directanswer", "answer")
_ID_NAMES = ("questionid", "qid", "id")
_IMAGE_NAMES = ("image", "imagename", "imageid")
_FORM = 'Give a JSON list of {"question_id": ..., "answer": ...}.'


@dataclass(frozen=True)
class Predictions:
    by: Literal["question id", "image"]  # VizWiz has no ids, and one question an image
    answers: dict[str, str]  # keys are text, so that 7 and "7" are one id


def read_predictions(location: str, encoding: str | None = None) -> Predictions:
    answers: dict[str, str] = {}
    by_image = None
    for number, record in enumerate(_records(location, encoding), 1):
        try:
            fields = _fields(record)
            if by_image is None:
                by_image = _first(fields, _ID_NAMES) is None and bool(fields.keys() & _IMAGE_NAMES)
            name = "image" if by_image else "question id"
            key = str(as_id(_first(fields, _IMAGE_NAMES if by_image else _ID_NAMES), name))
            answer = as_text(_first(fields, _ANSWER_NAMES), "answer")
        except BadRecord as error:
            raise VqaPrepError(f"{location}, record {number}: {error}. {_FORM}") from None
        if key in answers:
            raise VqaPrepError(f"{location} has two predictions for the {name} {key}. Keep one.")
        answers[key] = answer
    if not answers:
        raise VqaPrepError(f"{location} holds no predictions. {_FORM}")
    return Predictions("image" if by_image else "question id", answers)


def _records(location: str, encoding: str | None) -> Iterator[Any]:
    """`encoding` is for a spreadsheet's table. JSON is always Unicode."""
    source, table = Source(location), Source(location, encoding)
    with Source(location, "latin-1").text() as stream:  # any bytes decode, and brackets stay
        start = stream.read(1 << 16).lstrip()[:1]
    if start == "[" or (start != "{" and source.name.lower().endswith(".json")):
        yield from json_stream.records(source, Shape("list"))
    elif start == "{":
        yield from _from_objects(source)
    elif header := delimited.find_header(table, InputSettings(answer_column="prediction")):
        yield from delimited.records(table, header)


def _from_objects(source: Source) -> Iterator[Any]:
    first = next(json_stream.records(source, Shape("objects")))
    lists = [value for value in first.values() if isinstance(value, list)]
    if _fields(first).keys() & _ANSWER_NAMES:  # JSON Lines
        yield from json_stream.records(source, Shape("objects"))
    elif len(lists) == 1:  # such as {"predictions": [...]}
        yield from lists[0]
    else:  # id to answer, or to A-OKVQA's {"direct_answer": ...}
        for key, value in json_stream.pairs(source):
            yield {**(value if isinstance(value, dict) else {"answer": value}), "question_id": key}


def _fields(record: Any) -> dict[str, Any]:
    return {fold(key): value for key, value in as_object(record).items()}


def _first(fields: dict[str, Any], names: tuple[str, ...]) -> Any:
    return next((fields[name] for name in names if name in fields), None)
