"""Read a model's predictions from any table, and find its columns of ids and of replies."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, filterfalse, islice
from typing import Any, Literal

from vqa_prep.core import files, globs
from vqa_prep.core.errors import BadRecord, UsageError, VqaPrepError
from vqa_prep.core.streams import NotText, Source
from vqa_prep.core.urls import without_secrets
from vqa_prep.datasets.arrays import BATCH_ROWS
from vqa_prep.datasets.detect import open_records
from vqa_prep.datasets.for_scoring import TRUTH, ForScoring
from vqa_prep.datasets.own import sample_logs
from vqa_prep.datasets.own.columns import USUAL_NAMES
from vqa_prep.datasets.own.own_table import header_of
from vqa_prep.datasets.record_fields import ABSENT, fold, value_at
from vqa_prep.datasets.rows import SAMPLE_RECORDS, as_id, as_object, as_text

Given = str | Iterable[Any]  # a file, a list of records, or a mapping from question id to answer
NULL = "\0"  # the reply for a null, which is wrong even where the empty text is an answer
# Column names are compared as `fold` writes them: in lower case, without punctuation.
_ID_NAMES = tuple(map(fold, USUAL_NAMES["id"]))
_IMAGE_NAMES = ("image", "imagename", "imageid")
_LOGGED_IDS = ("doc.question_id", "submission.question_id", "doc.id", "doc.index")
PREDICTION = re.compile(
    r"(model)?pred(ict(ion|ed)?)?s?(ans(wer)?|label|text)?|answerpred(ict(ion|ed))?"
    r"|(model|generated)(ans(wer)?|output|response|text)|directanswer"
)
# Each of these may hold the prediction or the truth. `response` and `output` outrank `answer`.
_UNSURE = ("response", "reply", "output", "answer", "text")
# Columns that cannot be a prediction.
_HARMLESS = re.compile(
    "|".join(
        fold(name) for role, names in USUAL_NAMES.items() for name in names if role != "answer"
    )
    + r"|.*(type|score|confidence|probability|logits?|time)|prob|prompt|modelname|metadata"
    + r"|(is)?correct|acc(uracy)?|index|unnamed0|category|multiplechoice|choices|options|[a-j]|"
)
_AN_ID = re.compile(r".*([^A-Za-z](?i:id)|[a-z]I[dD])")  # matches names unfolded, to spare "hybrid"
_HALF = re.compile("[\ud800-\udfff]")  # of a character, at which a reply may have been cut
_FORM = 'Give a JSON list of {"question_id": ..., "answer": ...}.'


@dataclass(frozen=True)
class Results:
    """The columns of a file of predictions that scoring may use, with a cell for each record."""

    source: str  # the file, for messages
    header: list[str]
    column: str  # of the replies
    replies: list[str]
    # By column, the best first. A cell that is no id is a BadRecord.
    ids: dict[str, list[Any]]
    further: dict[str, list[Any]]  # under "split", "question" and "answer", if it has them


@dataclass(frozen=True)
class Predictions:
    """A model's answers, by question id or by image."""

    by: Literal["question id", "image"]  # VizWiz has no ids, and one question an image
    answers: dict[str, str]  # keys are text, so that 7 and "7" are one id
    column: str  # the column that held the answers
    source: str  # the file, for messages
    is_part: bool = False  # a known part of a split, such as LXMERT's minival; only that is scored
    prompts: list[Any] = field(default_factory=list)  # in the order of `answers`, if it has them


def read_results(given: Given, settings: ForScoring, column: str | None) -> Results:
    """Read predictions from a file, a list of records, or a mapping from question id to answer."""
    location = given if isinstance(given, str) else "The list of predictions"
    if isinstance(given, Mapping):
        given = ({"question_id": key, "answer": value} for key, value in given.items())
    records = _records(given, settings) if isinstance(given, str) else iter(given)
    sample = list(islice(records, SAMPLE_RECORDS))
    if not sample:
        raise VqaPrepError(f"{location} holds no predictions. {_FORM}")
    header = header_of(sample)
    column = _choose_column(header, column, sample, location)
    id_columns = _id_columns(header, settings.id_column, sample)
    names = {fold(name): name for name in header if name != column}
    question = (fold(settings.question_column or "question"), "prompt", "input")
    roles = {"split": ("split",), "question": question, "answer": ("answer", "target")}
    further = {
        role: found
        for role, usual in roles.items()
        if (found := next((names[name] for name in usual if name in names), None))
    }
    cells: dict[str, list[Any]] = {name: [] for name in (column, *id_columns, *further.values())}
    records = chain(sample, records)
    while batch := list(islice(records, BATCH_ROWS)):
        if set(map(type, batch)) != {dict}:
            _each(as_object, batch, location, len(cells[column]))
        for name, values in cells.items():
            values += _cells(batch, name)
    replies = cells[column]
    if set(map(type, replies)) != {str} or _HALF.search("".join(filterfalse(str.isascii, replies))):
        replies = _each(lambda cell: _as_reply(cell, column), replies, location)
    ids = {name: _as_ids(cells[name]) for name in id_columns}
    return Results(
        location, header, column, replies, ids, {r: cells[n] for r, n in further.items()}
    )


def are_ids(ids: list[Any]) -> bool:
    """Return whether each of a column's cells is an id, and none repeats."""
    return set(map(type, ids)) == {str} and len(set(ids)) == len(ids)


def is_image_column(name: str) -> bool:
    return fold(name) in _IMAGE_NAMES


def _records(location: str, settings: ForScoring) -> Iterator[Any]:
    try:
        for path in globs.expand(location):
            if files.is_dir(path):
                raise UsageError(f"{path} is a folder. Give the file of predictions first.")
            yield from open_records(Source(path, settings.encoding), settings)
    except NotText as error:
        raise VqaPrepError(f"{error} Or name its encoding with --encoding.") from None


def _cells(records: list[dict[str, Any]], name: str) -> list[Any]:
    try:
        return [record[name] for record in records]
    except KeyError:  # it is a path, or spelt otherwise in some records
        return [value_at(record, name) for record in records]


def _each(convert: Any, values: list[Any], location: str, before: int = 0) -> list[Any]:
    """Return the converted values, or stop at the record of the first that is bad."""
    converted: list[Any] = []
    try:
        converted.extend(map(convert, values))
    except BadRecord as error:
        number = before + len(converted) + 1
        raise VqaPrepError(f"{location}, record {number}: {error}. {_FORM}") from None
    return converted


def _as_reply(cell: Any, column: str) -> str:
    if cell is ABSENT:
        raise BadRecord(f"its {column} is missing")
    cell = _plain(cell)
    while isinstance(cell, list) and len(cell) < 2:  # lmms-eval and pipelines wrap a reply so
        cell = cell[0] if cell else None
    if isinstance(cell, str):
        return _HALF.sub("?", str(cell))
    return NULL if cell is None or cell != cell else as_text(cell, column)


def _as_ids(cells: list[Any]) -> list[Any]:
    if set(map(type, cells)) == {int}:
        return list(map(str, cells))
    ids: list[Any] = []
    for cell in cells:
        try:
            found = as_id(None if cell is ABSENT else _plain(cell), "question id")
            ids.append(without_secrets(str(found).strip()))
        except BadRecord as error:
            ids.append(error)
    return ids


def _id_columns(header: list[str], named: str | None, sample: list[Any]) -> list[str]:
    """Return the columns that could tell which question a record answers, the best first."""

    def is_there(name: str) -> bool:
        return any(value_at(record, name) is not ABSENT for record in sample)

    if named and is_there(named):
        return [named]
    if sample_logs.is_log(header):
        return [sample_logs.ID, *filter(is_there, _LOGGED_IDS)]
    names = {fold(name): name for name in header}
    return [names[name] for name in (*_ID_NAMES, *_IMAGE_NAMES, "index") if name in names]


def _choose_column(header: list[str], given: str | None, sample: list[Any], location: str) -> str:
    """Return the column of predictions, or stop if that is not clear.

    A file may hold the right answers too, and reading those would score 100.
    """
    names = {fold(name): name for name in header}

    def stop(problem: str, columns: list[str]) -> VqaPrepError:
        listed = ", ".join(repr(names[name][:40]) for name in columns[:20])
        return VqaPrepError(
            f"{location} {problem} {listed}. Name the model's with --prediction-column."
        )

    if given:
        if all(value_at(record, given) is ABSENT for record in sample):
            raise stop(f"has no column {given!r}. Its columns are", [*names])
        return names.get(fold(given), given)
    if sample_logs.is_log(header):
        return sample_logs.REPLY
    found = [name for name in names if PREDICTION.fullmatch(name)]
    if not found:
        found = [name for name in _UNSURE if name in names]
        if "answer" in found[1:]:
            found = found[: found.index("answer")]
        # Beside `answer` or `text`, any other column could be the model's.
        if not found or found[0] in ("answer", "text"):
            unknown = [n for n in names if n not in _UNSURE and not _HARMLESS.fullmatch(n)]
            found += [n for n in unknown if not (TRUTH.fullmatch(n) or _AN_ID.fullmatch(names[n]))]
        if found and found[0] not in _UNSURE:
            raise stop("has no column that is known to hold predictions, but has", found)
    if len(found) > 1:
        raise stop("could have its predictions in any of", found)
    return names[found[0]] if found else "answer"


def _plain(value: Any) -> Any:
    """Return a numpy or torch scalar as a Python value, and anything else as it is."""
    return value.item() if getattr(value, "ndim", None) == 0 else value
