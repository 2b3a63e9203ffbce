"""Score predictions by a dataset's own metric."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.answers.metrics import NORMALIZING, TITLES, accuracy, percent
from vqa_prep.core import files
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.records import SetAside
from vqa_prep.core.split_names import find_split
from vqa_prep.datasets.answer_lists import decide_lists, default_metric, describe_lists
from vqa_prep.datasets.columns import fold
from vqa_prep.datasets.formats import FORMATS
from vqa_prep.datasets.predictions import Predictions, read_predictions
from vqa_prep.datasets.read import read_questions, without_lone_split
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.datasets.splits import divide
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.manifest import MANIFEST, read_manifest
from vqa_prep.store.reader import read_batches


@dataclass(frozen=True)
class _References:
    table: pa.Table
    metric: str
    rule: str
    set_aside: list[SetAside]


def evaluate(
    predictions: str | Iterable[Any],
    annotations: str,
    settings: InputSettings | None = None,
    split: str | None = None,
    normalize: str | None = None,
    metric: str | None = None,
    prediction_column: str | None = None,
) -> dict[str, Any]:
    """`annotations` is an annotated file or a prepared folder. Scores are percentages."""
    settings = settings or InputSettings()
    predicted = read_predictions(predictions, settings.encoding, prediction_column)
    is_one_file = files.absolute(predicted.source) == files.absolute(annotations)
    truth = (settings.answer_column,) if settings.answer_column else ("answer", "answers")
    if is_one_file and fold(predicted.column) in map(fold, truth):
        raise UsageError(
            f"{predictions} is given twice, so its column {predicted.column!r} would be scored "
            "against itself. Name the model's answers with --prediction-column."
        )
    if _is_prepared(annotations):
        references = _from_folder(annotations, split, metric)
    else:
        references = _from_file(annotations, settings, split)
    rule = normalize or ("vqa" if metric in NORMALIZING else references.rule)
    references = replace(references, rule=rule, metric=metric or references.metric)
    table = references.table
    keys = _keys(table, predicted, annotations)
    lost = [str(record.id) for record in references.set_aside]
    predicted = _respelt(predicted, [*keys, *lost])
    scored = table["answers"].is_valid()
    if "unscored" in table.column_names:
        scored = pc.and_(scored, pc.invert(table["unscored"]))
    scored_keys = [key for key, counts in zip(keys, scored.to_pylist(), strict=True) if counts]
    if not scored_keys:
        raise VqaPrepError(f"{annotations} has no answered question to score.")
    hint = " To score one split, add --split." if "split" in table.column_names else ""
    if settings.val_fraction is not None:
        hint = " A prepared folder may have divided it otherwise; give that as ANNOTATIONS."
    # Only the id of a question that was set aside is known, and sometimes not even that.
    unknown = sum(predicted.by == "image" or bad.id is None for bad in references.set_aside)
    _check_coverage(
        predicted, scored_keys, [*keys, *lost], unknown, (predicted.source, annotations), hint
    )

    table = table.filter(scored)
    answers = (row for chunk in table["answers"].chunks for row in chunk.to_pylist())
    scores = [
        accuracy(predicted.answers[key], given, references.metric, references.rule)
        for key, given in zip(scored_keys, answers, strict=True)
    ]
    has_one_answer = pc.max(pc.list_value_length(table["answers"])).as_py() == 1
    return {
        "metric": TITLES["exact" if has_one_answer and not metric else references.metric],
        "normalize": references.rule,
        "questions": len(scores) + len(lost),
        "unscored": len(keys) - len(scores),  # without an answer, or left out by the metric
        "overall": percent(scores + [0.0] * len(lost)),
        "per_answer_type": _by_type(table, "answer_type", scores),
        "per_question_type": _by_type(table, "question_type", scores),
        "set_aside": len(lost),  # bad records; they are among `questions`, and score 0
        "prediction_column": predicted.column,
    }


def _is_prepared(location: str) -> bool:
    return files.is_dir(location) and any(map(Folder(location).exists, (MANIFEST, WORK)))


def _from_file(location: str, settings: InputSettings, split: str | None) -> _References:
    read = read_questions(None, location, settings)
    table, set_aside = without_lone_split(read), read.set_aside
    metric = default_metric(read.format, decide_lists([describe_lists(table)]))
    if split is not None or settings.val_fraction is not None:
        parts = divide(table, settings, split or "train")
        split = _choose(list(parts), split, location)
        if "split" in table.column_names:
            set_aside = [bad for bad in set_aside if find_split(bad.split or split, parts) == split]
        if settings.val_fraction is not None and split == "val":
            set_aside = []  # as in `prepare`, they count as train's
        table = table.filter(pc.is_in(table["question_id"], parts[split]["question_id"]))
        table = table.select([name for name in table.column_names if name != "split"])
    return _References(table, metric, FORMATS[read.format].normalize, set_aside)


def _from_folder(location: str, split: str | None, chosen_metric: str | None) -> _References:
    folder = Folder(location)
    manifest = read_manifest(folder)
    if "answers" not in manifest.stages:
        raise VqaPrepError(f"{location} was prepared without answers. Give the annotations file.")
    split = _choose(list(manifest.splits), split, location)
    metric = chosen_metric or manifest.splits[split]["metric"]
    if metric == "aokvqa":
        raise UsageError(
            "A-OKVQA's metric leaves out the questions marked as difficult, which a prepared "
            "folder does not record. Give the dataset's own JSON file."
        )
    if not manifest.splits[split].get("answers", {}).get("answered"):
        raise VqaPrepError(f"The split {split} of {location} has no answered question to score.")
    table = pa.Table.from_batches(read_batches(folder, manifest, split))
    lost = [bad for bad in manifest.set_aside if bad.kind == "question" and bad.split == split]
    return _References(table, metric, manifest.stages["answers"]["settings"]["normalize"], lost)


def _choose(splits: list[str], wanted: str | None, location: str) -> str:
    if wanted is None and len(splits) == 1:
        return splits[0]
    if wanted is None or (wanted := find_split(wanted, splits)) not in splits:
        raise UsageError(f"{location} has the splits {', '.join(splits)}. Name one with --split.")
    return wanted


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


def _respelt(predicted: Predictions, known: list[str]) -> Predictions:
    """pandas writes the id 1 as 1.0 in a column with a gap. Spell such ids as the questions do."""

    def whole(key: str) -> str:
        return re.sub(r"^([0-9]+)\.0+$", r"\1", key)

    if predicted.answers.keys() <= set(known):
        return predicted
    unclaimed = {whole(key): key for key in known if key not in predicted.answers}
    exact = set(known)
    answers = {
        key if key in exact else unclaimed.pop(whole(key), key): answer
        for key, answer in predicted.answers.items()
    }
    return replace(predicted, answers=answers)


def _check_coverage(
    predicted: Predictions,
    needed: list[str],
    known: list[str],
    spare: int,
    names: tuple[str, str],
    hint: str,
) -> None:
    allowed = set(known)
    problems = {
        "missing": [key for key in needed if key not in predicted.answers],
        "extra": [key for key in predicted.answers if key not in allowed],
    }
    if len(problems["extra"]) <= spare:
        del problems["extra"]
    found = [
        f"{len(keys):,} {kind} ({predicted.by} {', '.join(keys[:3])}{', ...' * (len(keys) > 3)})"
        for kind, keys in problems.items()
        if keys
    ]
    if found:
        raise VqaPrepError(
            f"{names[0]} must have one prediction for each of the {len(needed):,} questions of "
            f"{names[1]}, but has {' and '.join(found)}.{hint}"
        )


def _by_type(table: pa.Table, column: str, scores: list[float]) -> dict[str, float]:
    if column not in table.column_names:
        return {}
    groups: dict[str, list[float]] = defaultdict(list)
    for kind, score in zip(table[column].to_pylist(), scores, strict=True):
        if kind is not None:
            groups[kind].append(score)
    return {kind: percent(groups[kind]) for kind in sorted(groups)}
