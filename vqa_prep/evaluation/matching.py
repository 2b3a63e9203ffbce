"""Match each prediction to its question, and refuse predictions that do not fit the questions."""

import re
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from vqa_prep.core.errors import BadRecord, UsageError, VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.split_names import clean_name, usual_name
from vqa_prep.datasets.ids import ROW_NUMBER
from vqa_prep.datasets.own import sample_logs
from vqa_prep.datasets.record_fields import fold
from vqa_prep.evaluation.predictions import Predictions, Results, are_ids, is_image_column
from vqa_prep.evaluation.references import References


@dataclass(frozen=True)
class Matched:
    """A model's replies, with an item for each question."""

    source: str
    column: str
    replies: np.ndarray  # None where it has no prediction
    is_predicted: np.ndarray
    prompts: list[Any]  # empty, unless they are needed in place of the questions
    is_part: bool  # only the questions that it predicts are scored


def match(results: Results, references: References, own_ids: list[Any] | None) -> Matched:
    """Return each question's reply. `own_ids` are the records' ids, if they hold the truth too."""
    if own_ids is None:
        predicted, keys = _by_best_ids(results, references)
    else:
        predicted, keys = _keyed(results, own_ids), references.keys
    replies, extra = list(map(predicted.answers.get, keys)), []
    if len(replies) - replies.count(None) < len(predicted.answers):
        known = {*keys, *(str(record.id) for record in references.set_aside)}
        predicted = _respelt(predicted, known)
        replies = list(map(predicted.answers.get, keys))
        extra = [key for key in predicted.answers if key not in known]
    is_predicted = np.array([reply is not None for reply in replies])
    needed = references.needed(is_predicted) & (not predicted.is_part)
    missing = [keys[row] for row in np.flatnonzero(needed & ~is_predicted)]
    # A prediction may be for a set-aside question whose image or id is not known. Allow for those.
    unknown = sum(predicted.by == "image" or bad.id is None for bad in references.set_aside)
    is_allowed = len(extra) <= unknown + references.left_out or own_ids is not None
    _refuse(predicted, references, needed.sum(), missing, [] if is_allowed else extra)
    prompts = []
    if predicted.prompts and "question" not in references.table.column_names:
        prompts = list(map(dict(zip(predicted.answers, predicted.prompts, strict=False)).get, keys))
    texts = np.array(replies, object)
    return Matched(results.source, results.column, texts, is_predicted, prompts, predicted.is_part)


def _by_best_ids(results: Results, references: References) -> tuple[Predictions, list[str]]:
    """Return the predictions, and for each question the key under which its own should be."""
    results = _of_this_split(results, references)
    keys, table = references.keys, references.table
    if all(map(is_image_column, results.ids)) and _asks_the_same(results, table):
        return _keyed(results, keys), keys
    if not results.ids:
        raise VqaPrepError(
            f"{results.source}, record 1: it has no question id. Name its column of ids with "
            f"--id-column; it has {', '.join(map(repr, results.header[:20]))}."
        )
    usable = [name for name, ids in results.ids.items() if len(results.ids) == 1 or are_ids(ids)]
    column = first = next(iter(results.ids))
    index = next((name for name in usable if fold(name) == "index"), None)
    if is_log := sample_logs.is_log(results.header) and first == sample_logs.ID:
        column = next((name for name in usable[1:] if {*results.ids[name]} <= {*keys}), first)
    elif index and is_image_column(first) and first not in usable:
        column = index  # the images do not tell the questions apart
    elif index and ROW_NUMBER in table.column_names:
        fits = {name: len({*results.ids[name]} & {*keys}) for name in (index, first)}
        column = max(fits, key=fits.__getitem__)
    predicted = _keyed(results, results.ids[column])
    if is_image_column(column):
        predicted = replace(predicted, by="image")
    if references.folder:
        from vqa_prep.evaluation.export_ids import from_export  # it imports every export

        needed = compress(keys, references.needed(np.zeros(len(keys), bool)))
        predicted = from_export(predicted, references.location, references.split, set(needed))
    if predicted.by == "image":
        return predicted, _image_keys(predicted, references)
    if ROW_NUMBER in table.column_names and column != index:
        numbers = table[ROW_NUMBER].cast(pa.string()).to_pylist()
        is_logged_row = is_log and column == first
        return predicted, numbers if is_logged_row else _index_or_rows(
            predicted, references, numbers
        )
    is_whole = len(predicted.answers) == len(keys) and not references.left_out
    if is_log and column == first and is_whole and predicted.answers.keys() != set(keys):
        log.warning(f"Note: doc_id is taken as the number of a row of {references.location}.")
        return predicted, list(map(str, range(len(keys))))
    return predicted, keys


def _asks_the_same(results: Results, table: pa.Table) -> bool:
    """Return whether predictions repeat the questions, and any images, in the same order."""
    if "question" not in table.column_names:
        return False
    columns = [*results.ids.values()][:1]
    images = (
        table["image_id"].cast(pa.string()).to_pylist()
        if "image_id" in table.column_names
        else None
    )
    is_same = results.further.get("question") == table["question"].to_pylist()
    return is_same and columns in ([], [images])


def _keyed(results: Results, ids: list[Any]) -> Predictions:
    """Return the replies by these ids, or stop at an id that is unusable or repeats."""
    answers = dict(zip(ids, results.replies, strict=True))
    if len(answers) < len(ids) or set(map(type, ids)) != {str}:
        seen = set()
        for number, key in enumerate(ids, 1):
            if isinstance(key, BadRecord):
                raise VqaPrepError(f"{results.source}, record {number}: {key}. Give each its id.")
            if key in seen:
                raise VqaPrepError(
                    f"{results.source} has two predictions for the question id {key}. Keep one"
                    f"{', choose a --split' * ('split' in results.further)}, or name another "
                    "--id-column."
                )
            seen.add(key)
    prompts = results.further.get("question", [])
    return Predictions("question id", answers, results.column, results.source, prompts=prompts)


def _of_this_split(results: Results, references: References) -> Results:
    """Leave out the predictions of other splits: those not named, or with none of these ids."""
    if "split" not in results.further or not results.ids:
        return results
    splits = [usual_name(clean_name(str(each)) or "") for each in results.further["split"]]
    wanted = {usual_name(clean_name(references.split) or "")} & set(splits)
    if not wanted:
        known, first = set(references.keys), next(iter(results.ids.values()))
        wanted = {split for split, key in zip(splits, first, strict=True) if key in known}
    if not wanted or wanted == set(splits):
        return results
    log.warning(f"Note: of {results.source}, only {', '.join(sorted(wanted))} is scored.")
    chosen = [split in wanted for split in splits]
    ids, further = (
        {name: list(compress(cells, chosen)) for name, cells in columns.items()}
        for columns in (results.ids, results.further)
    )
    return replace(results, replies=[*compress(results.replies, chosen)], ids=ids, further=further)


def _index_or_rows(predicted: Predictions, references: References, numbers: list[str]) -> list[str]:
    """Return the keys of a file whose ids are its `index`. Predictions may go by rows' numbers."""
    ids = references.keys
    as_ids, as_numbers = (len(predicted.answers.keys() & each) for each in (ids, numbers))
    if ids == numbers or not as_numbers or as_numbers < as_ids:
        return ids
    if as_numbers == as_ids:
        raise UsageError(
            f"The ids in {predicted.source} could be the `index` of {references.location}, or the "
            "numbers of its rows from 0. Add --id-column index for the one, or --id-column '' for "
            "the other."
        )
    return numbers


def _image_keys(predicted: Predictions, references: References) -> list[str]:
    """Return each question's image, by the name or the id that the predictions use."""
    table = references.table
    names = [name for name in ("image_name", "image_id") if name in table.column_names]
    choices = [table[name].cast(pa.string()).to_pylist() for name in names]
    keys: list[str] = max(choices or [[]], key=lambda ours: len(predicted.answers.keys() & ours))
    if len(set(keys)) < len(table):
        raise VqaPrepError(
            f"The predictions name only images, but {references.location} does not have exactly "
            "one question for each image. Give each prediction a question_id."
        )
    return keys


def _respelt(predicted: Predictions, known: set[str]) -> Predictions:
    """Rewrite ids such as `1.0` as the questions spell them.

    pandas writes the id 1 as 1.0 if its column has a gap.
    """

    def whole(key: str) -> str:
        return re.sub(r"^([0-9]+)\.0+$", r"\1", str(key))

    unclaimed = {whole(key): key for key in sorted(known - predicted.answers.keys(), key=str)}
    answers = {
        key if key in known else unclaimed.pop(whole(key), key): answer
        for key, answer in predicted.answers.items()
    }
    return replace(predicted, answers=answers)


def _refuse(
    predicted: Predictions,
    references: References,
    needed: int,
    missing: list[str],
    extra: list[str],
) -> None:
    """Stop if any prediction is missing or extra."""
    found = [
        f"{len(keys):,} {kind} ({predicted.by} {', '.join(first)}{', ...' * (len(keys) > 3)})"
        for kind, keys in (("missing", missing), ("extra", extra))
        if (first := [*map(str, keys[:3])])
    ]
    if found:
        raise VqaPrepError(
            f"{predicted.source} must have one prediction for each of the {needed:,} questions of "
            f"{references.location}, but has {' and '.join(found)}.{references.hint}"
        )
