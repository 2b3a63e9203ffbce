"""Score predictions by a dataset's own metric."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.answers.metrics import (
    default_rule,
    given_score,
    percent,
    require_column_for,
    title_of,
)
from vqa_prep.answers.scoring import accuracies
from vqa_prep.core import files
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.processes import rarely_collecting
from vqa_prep.datasets import kept
from vqa_prep.datasets.ids import ROW_NUMBER
from vqa_prep.datasets.own.choices import as_listed, choices_in, chosen_texts
from vqa_prep.datasets.record_fields import fold
from vqa_prep.datasets.selection import texts_of
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.evaluation.export_ids import from_export
from vqa_prep.evaluation.predictions import Predictions, read_predictions
from vqa_prep.evaluation.references import References, from_file, from_folder, is_prepared


@rarely_collecting()
def evaluate(
    predictions: str | Iterable[Any],
    annotations: str,
    settings: InputSettings | None = None,
    split: str | None = None,
    normalize: str | None = None,
    metric: str | None = None,
    prediction_column: str | None = None,
    by: Sequence[str] = (),
    subset: str | None = None,
) -> dict[str, Any]:
    """Score predictions, and return what `evaluate --json` prints. Scores are percentages.

    `annotations` is a file with answers, or a prepared folder.
    """
    settings = settings or InputSettings()
    predicted = read_predictions(predictions, settings.encoding, prediction_column)
    is_one_file = files.absolute(predicted.source) == files.absolute(annotations)
    truth = (settings.answer_column,) if settings.answer_column else ("answer", "answers")
    if is_one_file and fold(predicted.column) in map(fold, truth):
        raise UsageError(
            f"{predictions} is given twice, so its column {predicted.column!r} would be scored "
            "against itself. Name the model's answers with --prediction-column."
        )
    by = list(dict.fromkeys(by))
    if is_prepared(annotations):
        references = from_folder(annotations, settings, split, metric, by)
        needed = _needed_ids(references, settings.limit)
        predicted = from_export(predicted, annotations, split, needed)
    else:
        references = from_file(annotations, settings, split, subset, by)
    if ROW_NUMBER in references.table.column_names:
        predicted, references = _settle_index(predicted, references, annotations)
    rule = normalize or default_rule(metric, references.rule)
    references = replace(references, rule=rule, metric=metric or references.metric)
    table = references.table
    require_column_for(references.metric, table.column_names, annotations)
    keys = _keys(table, predicted, annotations)
    lost = [str(record.id) for record in references.set_aside]
    known = {*keys, *lost}
    predicted = _respelt(predicted, known)
    is_predicted = np.fromiter(map(predicted.answers.__contains__, keys), bool, len(keys))
    scored = _scored(references, is_predicted, settings.limit)
    if predicted.is_part:
        scored &= is_predicted
    scored_keys = list(compress(keys, scored))
    if not scored_keys:
        raise VqaPrepError(f"{annotations} has no answered question to score.")
    hint = " To score one split, add --split." if "split" in table.column_names else ""
    if settings.val_fraction is not None:
        hint = " A prepared folder may have divided it otherwise; give that as ANNOTATIONS."
    # A prediction may be for a set-aside question whose image or id is not known. Allow for those.
    unknown = sum(predicted.by == "image" or bad.id is None for bad in references.set_aside)
    spare, names = unknown + references.left_out, (predicted.source, annotations)
    missing = list(compress(keys, scored & ~is_predicted))
    _check_coverage(predicted, len(scored_keys), missing, known, spare, names, hint)

    table = table.filter(scored)
    guesses = [predicted.answers[key] for key in scored_keys]
    scores = _scores(guesses, replace(references, table=table), predicted.source)
    has_one_answer = pc.max(pc.list_value_length(table["answers"])).as_py() == 1
    return {
        "metric": title_of(references.metric, has_one_answer and not metric),
        "normalize": references.rule,
        "questions": len(scores) + len(lost),
        "unscored": len(keys) - len(scores),  # without an answer, or left out by the metric
        "overall": percent(scores + [0.0] * len(lost)),
        "per_answer_type": _by_value(table, "answer_type", scores),
        "per_question_type": _by_value(table, "question_type", scores),
        **{f"per_{name}": _by_value(table, kept.PREFIX + name, scores) for name in by},
        "set_aside": len(lost),  # bad records; they are among `questions`, and score 0
        "prediction_column": predicted.column,
    }


def _settle_index(
    predicted: Predictions, references: References, location: str
) -> tuple[Predictions, References]:
    """Match predictions to a file whose ids are its `index`. They may go by its rows' numbers."""
    table = references.table
    ids, numbers = (table[n].cast(pa.string()).to_pylist() for n in ("question_id", ROW_NUMBER))
    as_ids, as_numbers = (len(predicted.answers.keys() & each) for each in (ids, numbers))
    if predicted.by_index and len(predicted.by_index.keys() & ids) >= as_ids:
        return replace(predicted, by="question id", answers=predicted.by_index), references
    if predicted.by == "image" or ids == numbers or not as_numbers or as_numbers < as_ids:
        return predicted, references
    if as_numbers == as_ids:
        raise UsageError(
            f"The ids in {predicted.source} could be the `index` of {location}, or the numbers of "
            "its rows from 0. Add --id-column index for the one, or --id-column '' for the other."
        )
    table = table.set_column(0, "question_id", table[ROW_NUMBER])
    lost = [replace(record, id=None) for record in references.set_aside]
    return predicted, replace(references, table=table, set_aside=lost)


def _needed_ids(references: References, limit: int | None) -> set[str]:
    """Return the ids of the questions that must have a prediction."""
    needed = _scored(references, np.zeros(len(references.table), bool), limit)
    return set(references.table["question_id"].filter(needed).cast(pa.string()).to_pylist())


def _scored(references: References, is_predicted: np.ndarray, limit: int | None) -> np.ndarray:
    """Return a mask of the questions that count towards the score."""
    table = references.table

    def filled(column: str) -> np.ndarray:
        is_there = column in table.column_names
        return table[column].is_valid().to_numpy() if is_there else np.zeros(len(table), bool)

    # `prepare` leaves out the rows that have no image or several, and so a model may too.
    imageless = filled("image_count")
    present = ~imageless | is_predicted[imageless].any()
    present &= np.cumsum(present) <= (limit or len(table))
    scored = present & (filled("answers") | filled("answer_scores"))
    if "unscored" in table.column_names and references.metric != "choice":
        scored &= ~table["unscored"].fill_null(False).to_numpy()
    return scored


def _scores(guesses: list[str], references: References, source: str) -> list[float]:
    """Return each question's score, from 0 to 1."""
    table, metric, rule = references.table, references.metric, references.rule
    answers = (row or [] for chunk in table["answers"].chunks for row in chunk.to_pylist())
    if metric == "given":
        scores = table["answer_scores"].to_pylist()
        return list(map(partial(given_score, rule=rule), guesses, answers, scores))
    if metric == "choice":
        return _choice_scores(guesses, answers, references, source)
    return accuracies(guesses, table["answers"], metric, rule)


def _choice_scores(
    guesses: list[str], answers: Iterable[list[str]], references: References, source: str
) -> list[float]:
    """Return 1 for each right choice. An answer that is none of the choices is compared as text."""
    table, choices = references.table, choices_in(references.table)
    guesses = chosen_texts(guesses, choices, source)
    apart = table["right_choice"].to_pylist() if "right_choice" in table.column_names else []
    texts = [
        [as_listed(text, listed) for text in ([right] if right else given)]
        for given, listed, right in zip_longest(answers, choices, apart)
    ]
    truth = pa.chunked_array([texts], pa.list_(pa.string()))
    scores = accuracies(guesses, truth, "choice", references.rule)
    for row, (guess, right, listed) in enumerate(zip(guesses, texts, choices, strict=True)):
        if scores[row] and listed and guess not in right:
            # Normalising must not make one choice of two, such as `Ff` and `ff`.
            wrong = {as_listed(text, listed) for text in listed.texts}.difference(right)
            scores[row] *= guess.casefold() not in map(str.casefold, wrong)
    return scores


def _keys(table: pa.Table, predicted: Predictions, location: str) -> list[str]:
    """Return, for each question, the key under which its prediction should be."""
    if predicted.by == "question id":
        return table["question_id"].cast(pa.string()).to_pylist()
    names = [name for name in ("image_name", "image_id") if name in table.column_names]
    choices = [table[name].cast(pa.string()).to_pylist() for name in names]
    keys: list[str] = max(choices or [[]], key=lambda ours: len(predicted.answers.keys() & ours))
    if len(set(keys)) < len(table):
        raise VqaPrepError(
            f"The predictions name only images, but {location} does not have exactly one question "
            "for each image. Give each prediction a question_id."
        )
    return keys


def _respelt(predicted: Predictions, known: set[str]) -> Predictions:
    """Rewrite ids such as `1.0` as the questions spell them.

    pandas writes the id 1 as 1.0 if its column has a gap.
    """

    def whole(key: str) -> str:
        return re.sub(r"^([0-9]+)\.0+$", r"\1", key)

    if predicted.answers.keys() <= known:
        return predicted
    unclaimed = {whole(key): key for key in sorted(known - predicted.answers.keys())}
    answers = {
        key if key in known else unclaimed.pop(whole(key), key): answer
        for key, answer in predicted.answers.items()
    }
    return replace(predicted, answers=answers)


def _check_coverage(
    predicted: Predictions,
    needed: int,
    missing: list[str],
    known: set[str],
    spare: float,
    names: tuple[str, str],
    hint: str,
) -> None:
    """Refuse predictions that miss a question, or that have more than `spare` unknown ids."""
    problems = {"missing": missing, "extra": [key for key in predicted.answers if key not in known]}
    if len(problems["extra"]) <= spare:
        del problems["extra"]
    found = [
        f"{len(keys):,} {kind} ({predicted.by} {', '.join(keys[:3])}{', ...' * (len(keys) > 3)})"
        for kind, keys in problems.items()
        if keys
    ]
    if found:
        raise VqaPrepError(
            f"{names[0]} must have one prediction for each of the {needed:,} questions of "
            f"{names[1]}, but has {' and '.join(found)}.{hint}"
        )


def _by_value(table: pa.Table, column: str, scores: list[float]) -> dict[str, float]:
    """Return the score for each value of a column. A list counts under each of its items."""
    if column not in table.column_names:
        return {}
    groups: dict[str, list[float]] = defaultdict(list)
    cells = table[column].to_pylist()
    for cell, score in zip(cells, scores, strict=True):
        for text in [cell.strip()] if type(cell) is str else set(texts_of(cell)):
            groups[text].append(score)
    groups.pop("", None)
    return {text: percent(groups[text]) for text in sorted(groups)}
