"""Score predictions by a dataset's own metric: read them, match them, mark them and sum up."""

import tempfile
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.answers.metrics import NORMALIZING, default_rule, require_column_for, title_of
from vqa_prep.core import files
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.processes import rarely_collecting
from vqa_prep.datasets.for_scoring import ForScoring
from vqa_prep.datasets.record_fields import fold
from vqa_prep.evaluation import one_file
from vqa_prep.evaluation.choice_rows import with_listed_choices
from vqa_prep.evaluation.marking import mark
from vqa_prep.evaluation.matching import Matched, match
from vqa_prep.evaluation.predictions import PREDICTION, Given, Results, read_results
from vqa_prep.evaluation.references import References, from_file
from vqa_prep.evaluation.summary import Summary
from vqa_prep.store.folder import Folder
from vqa_prep.store.publishing import is_prepared


@dataclass(frozen=True)
class Options:
    """The options of `evaluate`, apart from those that say how to read a table."""

    split: str | None = None
    subset: str | None = None
    by: tuple[str, ...] = ()
    metric: str | None = None
    normalize: str | None = None
    prediction_column: str | None = None
    verbatim: bool = False
    questions: str | None = None
    html: str | None = None
    images: str | None = None
    overwrite: bool = False


@rarely_collecting()
def evaluate(
    predictions: Given,
    annotations: str | None,
    settings: ForScoring,
    options: Options,
    versus: Given | None = None,
) -> dict[str, Any]:
    """Score predictions, and return what `evaluate --json` prints. Scores are percentages.

    `annotations` is a file with answers, a prepared folder, or None if the predictions hold them.
    """
    if options.html:
        from vqa_prep.evaluation import page

        page.check_target(options.html, options.images, options.overwrite)
    elif options.images:
        raise UsageError("--images gives the pictures for --html. Give both.")
    with tempfile.TemporaryDirectory() as scratch:
        if annotations is None:
            annotations = predictions = one_file.as_file(predictions, scratch)
        models = [predictions] if versus is None else [predictions, versus]
        references, matched = _read(models, annotations, settings, options)
        references, scored = _only_scored(references, matched)
        references = _with_metric(references, options)
        marks = [mark(m.replies[scored], references, m.source, options.verbatim) for m in matched]
        summary = Summary(references, marks, options.by)
        most = pc.max(pc.list_value_length(references.table["answers"])).as_py()
        _note_doubts(references, most, options)
        result = {
            "metric": title_of(references.metric, most == 1 and not options.metric),
            "normalize": references.rule,
            "prediction_column": matched[0].column,
            **summary.figures(),
        }
        if options.html:
            names = [each.source for each in matched]
            page.write_page(options.html, names, result, summary, settings, options.images)
    return result


def _read(
    models: list[Given], annotations: str, settings: ForScoring, options: Options
) -> tuple[References, list[Matched]]:
    """Return the questions, and each model's replies to them."""
    holds_truth = [one_file.is_same(each, annotations) for each in models]
    results = []
    for given, is_truth in zip(models, holds_truth, strict=True):
        is_alike = is_truth or holds_truth[0]
        reading = settings if is_alike else _for_predictions(settings, annotations, options)
        results.append(read_results(given, reading, options.prediction_column))
    for each in compress(results, holds_truth):
        settings = one_file.with_other_truth(each, settings)
    ids: list[list[Any] | None] = [None] * len(results)
    if holds_truth[0]:
        column = one_file.id_column(results[0], settings)
        if column not in ("", next(iter(results[0].ids), "")):
            settings = replace(settings, id_column=column)
        for each in results[1:]:
            one_file.require_same_truth(results[0], each, column)
        ids = [one_file.ids_of(each, column) for each in results]
    references = _references(annotations, settings, options, results)
    return references, [
        match(each, references, own) for each, own in zip(results, ids, strict=True)
    ]


def _only_scored(references: References, models: list[Matched]) -> tuple[References, np.ndarray]:
    """Return the questions that count towards the score, and a mask of them among all."""
    scored = references.scored(np.any([each.is_predicted for each in models], axis=0))
    for each in models:
        scored &= each.is_predicted | (not each.is_part)
    if not scored.any():
        raise VqaPrepError(f"{references.location} has no answered question to score.")
    table = references.table
    if "question" not in table.column_names and (prompts := models[0].prompts):
        texts = [each.encode(errors="replace") if type(each) is str else None for each in prompts]
        table = table.append_column("question", pa.array(texts, pa.string()))
    table = table if scored.all() else table.filter(scored)
    return replace(references, table=table, unscored=int((~scored).sum())), scored


def _references(
    location: str, settings: ForScoring, options: Options, results: list[Results]
) -> References:
    split, by = options.split, list(options.by)
    if not (files.is_dir(location) and is_prepared(Folder(location))):
        pictures = bool(options.html)
        found = from_file(
            location, options.questions, settings, split, options.subset, by, pictures
        )
    elif options.questions:
        raise UsageError(f"{location} is a prepared folder with its questions. Drop --questions.")
    else:
        from vqa_prep.evaluation.folder_references import from_folder  # it imports h5py

        ids = {key for each in results for column in each.ids.values() for key in column}
        found = from_folder(location, settings, split, options.metric, by, ids)
    rule = options.normalize or default_rule(options.metric, found.rule)
    return replace(found, rule=rule, metric=options.metric or found.metric)


def _with_metric(references: References, options: Options) -> References:
    """Score as multiple choice the questions that list their choices, and check the metric."""
    if options.metric == "choice" or (not options.metric and references.metric == "consensus"):
        table = with_listed_choices(references.table)
        if table is not references.table:
            references = replace(references, table=table, metric="choice")
    require_column_for(references.metric, references.table.column_names, references.location)
    return references


def _note_doubts(references: References, most_answers: int, options: Options) -> None:
    """Warn of answers that no reply can be fully right against."""
    table = references.table
    if references.metric in NORMALIZING and 1 < most_answers < 4:
        log.warning(
            f"Note: this metric needs about ten votes, and no question has over {most_answers}. "
            "If each of a question's answers is right, add --metric any."
        )
    if "right_position" in table.column_names:
        odd = table.filter(pc.less(table["right_position"], 0))
        if len(odd):
            log.warning(
                f"Note: a right answer that points at no choice is compared as text. Such answers: "
                f"{len(odd):,}, the first at the question id {odd['question_id'][0]}."
            )


def _for_predictions(settings: ForScoring, annotations: str, options: Options) -> ForScoring:
    """Return the settings without those that can only describe the file of annotations."""
    wanted = fold(options.prediction_column or "prediction")
    has_replies = any(PREDICTION.fullmatch(n) or n == wanted for n in map(fold, settings.columns))
    is_workbook = annotations.lower().endswith((".xlsx", ".xlsm", ".xls", ".ods"))
    return replace(
        settings,
        columns=settings.columns if has_replies else (),
        sheet=None if is_workbook else settings.sheet,
        answer_column=options.prediction_column or "prediction",  # it marks the header
    )
