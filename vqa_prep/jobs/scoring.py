"""Choose how each split of a folder is scored: as its own file is, unless the user chose."""

from collections.abc import Collection

import pyarrow.compute as pc

from vqa_prep.answers.metrics import default_rule, require_column_for
from vqa_prep.datasets.answer_lists import decide_lists, default_metric, describe_lists, is_own
from vqa_prep.datasets.formats import FORMATS
from vqa_prep.engine.splits import Split
from vqa_prep.engine.stage import StageRecord
from vqa_prep.jobs.job import Job
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import Manifest, find_manifest


def choose_scoring(
    folder: Folder, earlier: Job, job: Job, splits: list[Split], given: Collection[str]
) -> None:
    """Set each split's metric and answer rule. `given` names this command's answer settings."""
    record = job.stages.get("answers") or StageRecord({})
    chosen = {*given, *_chosen_before(folder, earlier.stages.get("answers"), splits)}
    record.for_all_splits = [key for key in ("metric", "normalize") if key in chosen]
    for_all = {key: record.settings.get(key) for key in record.for_all_splits}
    kinds = {split.name: _kind_of_lists(folder, split) for split in splits if is_own(split.format)}
    record.answer_lists = record.answer_lists or decide_lists(kinds.values())
    for split in splits:
        # Lists of one length without repeats could be either, so they follow the folder's first.
        kind = kinds.get(split.name, "varying" if split.answer_lists == "varying" else None)
        lists = record.answer_lists if kind == "even" else decide_lists([kind])
        named = for_all.get("metric") or split.source.metric
        split.metric = named or default_metric(split.format, lists, split.columns)
        split.rule = for_all.get("normalize") or default_rule(
            named, FORMATS[split.format].normalize
        )
        split.has_one_answer = kind is None if split.name in kinds else _has_one(folder, split)
        if "answers" in split.columns:
            require_column_for(split.metric, split.columns, split.source.location)


def _has_one(folder: Folder, split: Split) -> bool:
    """Return whether each question of a known dataset's split has one answer at most."""
    if FORMATS[split.format].metric == "exact" or "answers" not in split.columns:
        return True
    lengths = (pc.list_value_length(rows["answers"]) for rows in split.tables(folder, ["answers"]))
    return all((pc.max(each).as_py() or 0) < 2 for each in lengths)


def _kind_of_lists(folder: Folder, split: Split) -> str | None:
    """Return what `describe_lists` makes of the answers in a split's file."""
    if split.reader != 1:
        return split.answer_lists
    # Stored by an earlier release: version 1 of the readers did not describe a split's lists.
    kinds = set(map(describe_lists, split.tables(folder, ["answers"])))
    return next((kind for kind in ("repeating", "varying", "even") if kind in kinds), None)


def _chosen_before(folder: Folder, before: StageRecord | None, splits: list[Split]) -> list[str]:
    """Return which of `metric` and `normalize` an earlier command set for the whole folder."""
    if before is None or before.for_all_splits is not None:
        return (before.for_all_splits or []) if before else []
    # Stored by an earlier release, which did not note that: the user chose what differs from the
    # rules of the first split with answers.
    published = (find_manifest(folder) or Manifest()).splits.values()
    formats = [entry["format"] for entry in published if "answers" in entry]
    formats += [split.format for split in splits if "answers" in split.columns]
    first, metric = FORMATS[formats[0] if formats else "csv"], before.settings.get("metric")
    usual = {
        "metric": None if first.reader == "own" else first.metric,
        "normalize": default_rule(metric, first.normalize),
    }
    return [key for key, value in usual.items() if before.settings.get(key) not in (None, value)]
