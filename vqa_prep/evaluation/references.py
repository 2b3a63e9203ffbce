"""The questions and answers that predictions are scored against, from a file or a folder."""

from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.core import files
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.records import SetAside
from vqa_prep.core.split_names import choose_split, find_split
from vqa_prep.datasets import kept
from vqa_prep.datasets.answer_lists import decide_lists, default_metric, describe_lists
from vqa_prep.datasets.formats import FORMATS
from vqa_prep.datasets.hub import select_split
from vqa_prep.datasets.read import read_questions, without_lone_split
from vqa_prep.datasets.record_fields import ABSENT, first_steps, fold, value_at
from vqa_prep.datasets.selection import Filter, no_such_column
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.datasets.splits import divide
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.manifest import MANIFEST, read_manifest
from vqa_prep.store.reader import read_batches

_SCORED = (  # those that a folder lacks are skipped
    *("question_id", "image_id", "answers", "answer_scores", "choices", "right_choice"),
    *("answer_type", "question_type", "image_name", "image_count", "unscored", "choice_labels"),
)


@dataclass(frozen=True)
class References:
    """The questions to score, with their right answers, metric and rule for normalising."""

    table: pa.Table
    metric: str
    rule: str
    set_aside: list[SetAside]
    left_out: float  # how many questions were filtered out, and so may have a prediction too


def is_prepared(location: str) -> bool:
    """Tell whether `location` is a prepared folder, finished or not."""
    return files.is_dir(location) and any(map(Folder(location).exists, (MANIFEST, WORK)))


def from_file(
    location: str, settings: InputSettings, split: str | None, subset: str | None, by: list[str]
) -> References:
    """Read one split's questions and answers from a dataset's own files."""
    location, declared = select_split(location, "train" if settings.val_fraction else split, subset)
    settings = replace(settings, keep=tuple(by))
    pictures = settings.val_fraction is not None
    read = read_questions(None, location, settings, pictures, declared)
    table, set_aside = without_lone_split(read), read.set_aside
    for name in set(by) - set(kept.kept_names(table.column_names)):
        raise no_such_column("--by", name, location, read.header)
    metric = default_metric(read.format, decide_lists([describe_lists(table)]), table.column_names)
    if split is not None or settings.val_fraction is not None:
        parts = divide(table, settings, split or "train")
        split = choose_split(parts, split, location)
        if "split" in table.column_names:
            set_aside = [bad for bad in set_aside if find_split(bad.split or split, parts) == split]
        if settings.val_fraction is not None and split == "val":
            set_aside = []  # as in `prepare`, they count as train's
        table = table.filter(pc.is_in(table["question_id"], parts[split]["question_id"]))
        table = table.select([name for name in table.column_names if name != "split"])
    left_out = float("inf") if settings.limit else read.not_chosen.total()
    return References(table, metric, FORMATS[read.format].normalize, set_aside, left_out)


def from_folder(
    location: str, settings: InputSettings, split: str | None, metric: str | None, by: list[str]
) -> References:
    """Read one split's questions and answers from a prepared folder."""
    folder = Folder(location)
    manifest = read_manifest(folder)
    if "answers" not in manifest.stages:
        raise VqaPrepError(f"{location} was prepared without answers. Give the annotations file.")
    split = choose_split(manifest.splits, split, location)
    entry = manifest.splits[split]
    if (metric := metric or entry["metric"]) == "aokvqa":
        raise UsageError(
            "A-OKVQA's metric leaves out the questions marked as difficult, which a prepared "
            "folder does not record. Give the dataset's own JSON file."
        )
    if not entry.get("answers", {}).get("answered"):
        raise VqaPrepError(f"The split {split} of {location} has no answered question to score.")
    columns = None if settings.where or by else _SCORED
    table = pa.Table.from_batches(read_batches(folder, manifest, split, columns))
    if (chooser := Filter(settings.where)).wanted:
        cells = {name: _values(table, name, "--where", location) for name in chooser.wanted}
        table = table.filter(chooser.choose(cells, location, table.column_names))
    for name in by:
        values = kept.kept_array(_values(table, name, "--by", location))
        table = table.append_column(kept.PREFIX + name, values)
    lost = [bad for bad in manifest.set_aside if bad.kind == "question" and bad.split == split]
    left_out = entry["rows"] - len(table) + sum(entry.get("left_out", {}).values())
    is_trial = settings.limit or entry["input"].get("limit")
    # Stored by an earlier release: one rule for all splits.
    rule = entry.get("normalize", manifest.stages["answers"]["settings"]["normalize"])
    return References(table, metric, rule, lost, float("inf") if is_trial else left_out)


def _values(table: pa.Table, name: str, option: str, location: str) -> list[Any]:
    """Return each row's value of the column or path that `--where` or `--by` names."""
    columns = [column for column in table.column_names if fold(column) in first_steps(name)]
    values = [value_at(row, name) for row in table.select(columns).to_pylist()]
    if all(value is ABSENT for value in values):
        error = no_such_column(option, name, location, table.column_names)
        raise UsageError(f"{error} Prepare it with --keep {name}, or give the dataset's own file.")
    return [None if value is ABSENT else value for value in values]
