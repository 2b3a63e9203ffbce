"""Score predictions by a dataset's own metric."""

from collections import defaultdict
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.answers.metrics import TITLES, accuracy, percent
from vqa_prep.core import files
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.progress import counted
from vqa_prep.datasets.formats import FORMATS
from vqa_prep.datasets.predictions import Predictions, read_predictions
from vqa_prep.datasets.read import divide, read_questions
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.manifest import MANIFEST, read_manifest
from vqa_prep.store.reader import read_batches


@dataclass(frozen=True)
class Evaluation:
    """Scores are percentages, to two decimals."""

    metric: str
    normalize: str
    questions: int  # that were scored
    unscored: int  # without an answer, or left out by the metric
    overall: float
    per_answer_type: dict[str, float]
    per_question_type: dict[str, float]


@dataclass(frozen=True)
class _References:
    table: pa.Table
    metric: str
    rule: str


def evaluate(
    predictions: str,
    annotations: str,
    settings: InputSettings | None = None,
    split: str | None = None,
    normalize: str | None = None,
) -> Evaluation:
    """`annotations` is an annotated file of any format, or a prepared folder."""
    settings = settings or InputSettings()
    predicted = read_predictions(predictions, settings.encoding)
    if _is_prepared(annotations):
        references = _from_folder(annotations, split)
    else:
        references = _from_file(annotations, settings, split)
    references = replace(references, rule=normalize or references.rule)
    table = references.table
    keys = _keys(table, predicted, annotations)
    scored = table["answers"].is_valid()
    if "unscored" in table.column_names:
        scored = pc.and_(scored, pc.invert(table["unscored"]))
    scored_keys = [key for key, counts in zip(keys, scored.to_pylist(), strict=True) if counts]
    if not scored_keys:
        raise VqaPrepError(f"{annotations} has no answered question to score.")
    hint = " To score one split, add --split." if "split" in table.column_names else ""
    _check_coverage(predicted, scored_keys, keys, (predictions, annotations), hint)

    table = table.filter(scored)
    answers = (row for chunk in table["answers"].chunks for row in chunk.to_pylist())
    scores = [
        accuracy(predicted.answers[key], given, references.metric, references.rule)
        for key, given in zip(scored_keys, answers, strict=True)
    ]
    has_one_answer = pc.max(pc.list_value_length(table["answers"])).as_py() == 1
    return Evaluation(
        metric=TITLES["exact" if has_one_answer else references.metric],
        normalize=references.rule,
        questions=len(scores),
        unscored=len(keys) - len(scores),
        overall=percent(scores),
        per_answer_type=_by_type(table, "answer_type", scores),
        per_question_type=_by_type(table, "question_type", scores),
    )


def _is_prepared(location: str) -> bool:
    return files.is_dir(location) and any(map(Folder(location).exists, (MANIFEST, WORK)))


def _from_file(location: str, settings: InputSettings, split: str | None) -> _References:
    read = read_questions(None, location, settings)
    if read.set_aside:  # a score over the rest would not be the dataset's
        first = read.set_aside[0]
        raise VqaPrepError(
            f"{location} has {counted(len(read.set_aside), 'malformed records')}; the first "
            f"(id {first.id}) is {first.reason}. Mend or remove them."
        )
    table = read.table
    if split is not None or settings.val_fraction is not None:
        parts = divide(table, settings, split or "train")
        ids = parts[_choose(list(parts), split, location)]["question_id"]
        table = table.filter(pc.is_in(table["question_id"], ids))
        table = table.select([name for name in table.column_names if name != "split"])
    return _References(table, FORMATS[read.format].metric, FORMATS[read.format].normalize)


def _from_folder(location: str, split: str | None) -> _References:
    folder = Folder(location)
    manifest = read_manifest(folder)
    if "answers" not in manifest.stages:
        raise VqaPrepError(f"{location} was prepared without answers. Give the annotations file.")
    split = _choose(list(manifest.splits), split, location)
    metric = manifest.splits[split]["metric"]
    if metric == "aokvqa":
        raise UsageError(
            "A-OKVQA's metric leaves out the questions marked as difficult, which a prepared "
            "folder does not record. Give the dataset's own JSON file."
        )
    table = pa.Table.from_batches(read_batches(folder, manifest, split))
    return _References(table, metric, manifest.stages["answers"]["settings"]["normalize"])


def _choose(splits: list[str], wanted: str | None, location: str) -> str:
    if wanted is None and len(splits) == 1:
        return splits[0]
    if wanted is None or wanted not in splits:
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


def _check_coverage(
    predicted: Predictions, needed: list[str], known: list[str], names: tuple[str, str], hint: str
) -> None:
    allowed = set(known)
    problems = {
        "missing": [key for key in needed if key not in predicted.answers],
        "extra": [key for key in predicted.answers if key not in allowed],
    }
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
