"""Score a file that holds both the replies and the right answers, and never mix the two up."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from vqa_prep.core import files
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.datasets.for_scoring import TRUTH, ForScoring
from vqa_prep.datasets.own import sample_logs
from vqa_prep.datasets.own.columns import with_truth_column
from vqa_prep.datasets.record_fields import fold
from vqa_prep.evaluation.predictions import Given, Results, are_ids, is_image_column


def as_file(given: Given, scratch: str) -> str:
    """Return a file that holds the predictions, so that its right answers can be read too."""
    if isinstance(given, str):
        return given
    if isinstance(given, Mapping):
        raise UsageError("A dict of predictions holds no right answers. Give the annotations too.")
    text = json.dumps(list(given), default=lambda v: v.tolist() if hasattr(v, "tolist") else None)
    (path := Path(scratch, "predictions.json")).write_text(text)
    return str(path)


def is_same(given: Given, location: str) -> bool:
    """Return whether predictions are the file at `location`, under whatever name."""
    if not isinstance(given, str):
        return False
    return len({os.path.realpath(files.absolute(each)) for each in (given, location)}) == 1


def with_other_truth(results: Results, settings: ForScoring) -> ForScoring:
    """Return settings under which a file's right answers are not its predictions, or stop."""
    named = with_truth_column(settings, results.header, results.source).answer_column
    truth = [named] if named else ["answer", "answers"]
    if sample_logs.is_log(results.header):
        truth += ["target", "doc.answer", "doc.answers"]
    if fold(results.column) not in map(fold, truth):
        return settings
    others = [n for n in results.header if TRUTH.fullmatch(fold(n)) and n != results.column]
    if len(others) == 1 and not settings.answer_column:
        return replace(settings, answer_column=others[0])
    raise UsageError(
        f"The column {results.column!r} of {results.source} would be scored against itself. Give "
        "a file of right answers too, or name this one's columns with --prediction-column and "
        "--answer-column."
    )


def id_column(results: Results, settings: ForScoring) -> str:
    """Return the first column that tells a file's rows apart, or "" if their numbers must."""
    if settings.id_column is not None:
        return next(iter(results.ids), "") if settings.id_column else ""
    columns = [name for name in results.ids if not is_image_column(name)]
    unique = (name for name in columns if are_ids(results.ids[name]))
    return next(unique, next((name for name in columns if fold(name) != "index"), ""))


def ids_of(results: Results, column: str) -> list[Any] | None:
    """Return a file's ids in the column that `id_column` chose, or None if it has no such ids."""
    if column:
        return results.ids.get(column)
    has_own = not all(map(is_image_column, results.ids)) and "answer" not in results.further
    return None if has_own else list(map(str, range(len(results.replies))))


def require_same_truth(first: Results, second: Results, column: str) -> None:
    """Stop if two files of results give one id different right answers."""
    ours, theirs = (
        dict(zip(ids_of(each, column) or (), each.further.get("answer", ()), strict=False))
        for each in (first, second)
    )
    for key, answer in ours.items():
        if str(theirs.get(key, answer)) != str(answer):
            raise VqaPrepError(
                f"{first.source} and {second.source} have different right answers for the question "
                f"id {key}. If they are results on the same questions, give their ANNOTATIONS."
            )
