"""Read a model's predictions, in the forms that the datasets' own servers take."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import Any, Literal

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.streams import Source
from vqa_prep.core.urls import without_secrets
from vqa_prep.datasets.files import delimited, json_stream, workbooks
from vqa_prep.datasets.files.json_stream import Shape
from vqa_prep.datasets.own.columns import USUAL_NAMES
from vqa_prep.datasets.record_fields import fold
from vqa_prep.datasets.rows import as_id, as_object, as_text
from vqa_prep.datasets.settings import InputSettings

SAMPLE_RECORDS = 100
# Column names are compared as `fold` writes them: in lower case, without punctuation.
_ID_NAMES = ("questionid", "qid", "id")
_IMAGE_NAMES = ("image", "imagename", "imageid")
_PREDICTION = re.compile(
    r"(model)?pred(ict(ion|ed))?s?(ans(wer)?|label|text)?|answerpred(ict(ion|ed))?"
    r"|(model|generated)(ans(wer)?|output|response|text)|directanswer"
)
# Each of these may hold the prediction or the truth. `response` and `output` outrank `answer`.
_UNSURE = ("response", "output", "answer", "text")
_TRUTH = re.compile(r"(gt|gold|true|correct|reference|expected)(ans(wer)?s?)?|groundtruth|answers")
# Columns that cannot be a prediction.
_HARMLESS = re.compile(
    "|".join(
        fold(name) for role, names in USUAL_NAMES.items() for name in names if role != "answer"
    )
    + r"|.*(type|score|confidence|probability|logits?|time)|prob|prompt|modelname|metadata"
    + r"|(is)?correct|acc(uracy)?|index|unnamed0|category|multiplechoice|"
)
_AN_ID = re.compile(r".*([^A-Za-z](?i:id)|[a-z]I[dD])")  # matches names unfolded, to spare "hybrid"
_FORM = 'Give a JSON list of {"question_id": ..., "answer": ...}.'


@dataclass(frozen=True)
class Predictions:
    """A model's answers, by question id or by image."""

    by: Literal["question id", "image"]  # VizWiz has no ids, and one question an image
    answers: dict[str, str]  # keys are text, so that 7 and "7" are one id
    column: str  # the column that held the answers
    source: str  # the file, for messages
    is_part: bool = False  # a known part of a split, such as LXMERT's minival; only that is scored
    by_index: dict[str, str] | None = None  # the answers by the file's `index`, if it is unique


def read_predictions(
    given: str | Iterable[Any], encoding: str | None = None, column: str | None = None
) -> Predictions:
    """Read predictions from a file, a list of records, or a mapping from question id to answer."""
    location = given if isinstance(given, str) else "The list of predictions"
    if isinstance(given, Mapping):
        given = ({"question_id": key, "answer": value} for key, value in given.items())
    records = _records(given, encoding, column) if isinstance(given, str) else iter(given)
    sample = list(islice(records, SAMPLE_RECORDS))
    if not sample:
        raise VqaPrepError(f"{location} holds no predictions. {_FORM}")
    names = {fold(key): key for each in sample if isinstance(each, dict) for key in each}
    chosen = _choose_column(names, column, location)
    by_image = names.keys().isdisjoint(_ID_NAMES) and not names.keys().isdisjoint(_IMAGE_NAMES)
    if by_image and "index" in names:  # it serves if the images do not tell the questions apart
        column = _first(names, _IMAGE_NAMES)
        images = [str(each.get(column) or "") for each in sample if isinstance(each, dict)]
        by_image = all(images) and len(set(images)) == len(images)
    by: Literal["question id", "image"] = "image" if by_image else "question id"
    answers: dict[str, str] = {}
    by_index: dict[str, str] = {}

    @lru_cache(maxsize=256)
    def keys_of(keys: tuple[str, ...]) -> tuple[Any, Any]:
        """Return which of a record's keys holds its id, and which its answer."""
        spelt = {fold(key): key for key in keys}
        return _first(spelt, _IMAGE_NAMES if by_image else (*_ID_NAMES, "index")), spelt.get(chosen)

    for number, record in enumerate(chain(sample, records), 1):
        try:
            id_key, answer_key = keys_of(tuple(as_object(record)))
            key = str(as_id(_plain(record.get(id_key)), by))
            answer = as_text(_plain(record.get(answer_key)), "answer")
        except BadRecord as error:
            raise VqaPrepError(f"{location}, record {number}: {error}. {_FORM}") from None
        if (key := without_secrets(key)) in answers:
            raise VqaPrepError(f"{location} has two predictions for the {by} {key}. Keep one.")
        answers[key] = answer
        if "index" in names:
            with suppress(BadRecord):
                by_index[str(as_id(_plain(record.get(names["index"])), "index"))] = answer
    is_unique = len(by_index) == len(answers)
    return Predictions(
        by, answers, names[chosen], location, by_index=by_index if is_unique else None
    )


def _choose_column(names: dict[str, str], given: str | None, location: str) -> str:
    """Return the folded name of the column of predictions, or stop if that is not clear.

    A file may hold the right answers too, and reading those would score 100.
    """

    def stop(problem: str, columns: list[str]) -> VqaPrepError:
        listed = ", ".join(repr(names[name][:40]) for name in columns[:20])
        return VqaPrepError(
            f"{location} {problem} {listed}. Name the model's with --prediction-column."
        )

    if given:
        if fold(given) not in names:
            raise stop(f"has no column {given!r}. Its columns are", [*names])
        return fold(given)
    found = [name for name in names if _PREDICTION.fullmatch(name)]
    if not found:
        found = [name for name in _UNSURE if name in names]
        if "answer" in found[1:]:
            found = found[: found.index("answer")]
        unknown = [name for name in names if name not in _UNSURE and not _HARMLESS.fullmatch(name)]
        found += [
            name
            for name in unknown
            if not (_TRUTH.fullmatch(name) or _AN_ID.fullmatch(names[name]))
        ]
        if found and found[0] not in _UNSURE:
            raise stop("has no column that is known to hold predictions, but has", found)
    if len(found) > 1:
        raise stop("could have its predictions in any of", found)
    return found[0] if found else "answer"


def _records(location: str, encoding: str | None, column: str | None) -> Iterator[Any]:
    """Yield the records of a workbook, a JSON file or a CSV file.

    `encoding` applies only to CSV and its like. JSON is always Unicode.
    """
    source, table = Source(location), Source(location, encoding)
    settings = InputSettings(answer_column=column or "prediction")
    if source.magic().startswith(workbooks.MAGIC):
        yield from workbooks.read_sheet(source, settings)[1]
        return
    # Bytes that do not decode are reported below, by the reader of the file's format.
    start = Source(location, errors="replace").head(1 << 16).lstrip()[:1]
    if start == "[" or (start != "{" and source.name.lower().endswith(".json")):
        yield from json_stream.records(source, Shape("list"))
    elif start == "{":
        yield from _from_objects(source)
    elif header := delimited.find_header(table, settings):
        yield from delimited.records(table, header)


def _from_objects(source: Source) -> Iterator[Any]:
    """Yield the records of a JSON file that starts with an object."""
    first = next(json_stream.records(source, Shape("objects")))
    lists = [value for value in first.values() if isinstance(value, list)]
    if not set(map(fold, first)).isdisjoint(
        (*_ID_NAMES, *_IMAGE_NAMES, "answer", "index")
    ):  # JSON Lines
        yield from json_stream.records(source, Shape("objects"))
    elif len(lists) == 1:  # such as {"predictions": [...]}
        yield from lists[0]
    else:  # id to answer, or to A-OKVQA's {"direct_answer": ...}
        for key, value in json_stream.pairs(source):
            yield {**(value if isinstance(value, dict) else {"answer": value}), "question_id": key}


def _plain(value: Any) -> Any:
    """Return a numpy or torch scalar as a Python value, and anything else as it is."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _first(fields: dict[str, Any], names: tuple[str, ...]) -> Any:
    return next((fields[name] for name in names if name in fields), None)
