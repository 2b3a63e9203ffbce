"""Read the questions and answers of a prepared folder, to score predictions against."""

from collections.abc import Set
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.core import files
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.records import SetAside
from vqa_prep.core.settings import build
from vqa_prep.core.split_names import choose_split
from vqa_prep.core.streams import input_exists
from vqa_prep.datasets import kept
from vqa_prep.datasets.declared import Declared
from vqa_prep.datasets.for_scoring import ForScoring
from vqa_prep.datasets.read import input_files, read_questions
from vqa_prep.datasets.record_fields import ABSENT, first_steps, fold, value_at
from vqa_prep.datasets.selection import Filter, no_such_column
from vqa_prep.evaluation.groups import MODULE
from vqa_prep.evaluation.references import References
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import read_manifest
from vqa_prep.store.reader import read_batches

_SCORED = (  # those that a folder lacks are skipped
    *("question_id", "image_id", "question", "answers", "answer_scores", "choices", "right_choice"),
    *("answer_type", "question_type", "choice_labels", "image_row"),
)


def from_folder(
    location: str,
    settings: ForScoring,
    split: str | None,
    metric: str | None,
    by: list[str],
    predicted: Set[str],
) -> References:
    """Read one split's questions and answers from a prepared folder.

    `predicted` has the predictions' ids. A question among them that was set aside is read again.
    """
    folder = Folder(location)
    manifest = read_manifest(folder)
    if "answers" not in manifest.stages:
        raise VqaPrepError(f"{location} was prepared without answers. Give the annotations file.")
    split = choose_split(manifest.splits, split, location)
    entry = manifest.splits[split]
    if not entry.get("answers", {}).get("answered"):
        raise VqaPrepError(f"The split {split} of {location} has no answered question to score.")
    columns = None if settings.where or by else _SCORED
    table = pa.Table.from_batches(read_batches(folder, manifest, split, columns))
    lost = [bad for bad in manifest.set_aside if bad.kind == "question" and bad.split == split]
    metric = metric or entry["metric"]
    if metric == "aokvqa" or any(str(bad.id) in predicted for bad in lost):
        table, lost = _completed(table, lost, entry, metric, location)
    rows = len(table)
    if (chooser := Filter(settings.where)).wanted:
        cells = {name: _values(table, name, "--where", location) for name in chooser.wanted}
        table = table.filter(chooser.choose(cells, location, table.column_names))
    for name in by:
        if name != MODULE or MODULE in table.column_names:
            values = kept.kept_array(_values(table, name, "--by", location))
            table = table.append_column(kept.PREFIX + name, values)
    left_out: float = rows - len(table) + sum(entry.get("left_out", {}).values())
    left_out = float("inf") if settings.limit or entry["input"].get("limit") else left_out
    # Stored by an earlier release: one rule for all splits.
    rule = entry.get("normalize", manifest.stages["answers"]["settings"]["normalize"])
    found = (table, entry["format"], metric, rule, lost, left_out)
    return References(location, *found, split, settings.limit, folder)


def _completed(
    table: pa.Table, lost: list[SetAside], entry: dict[str, Any], metric: str, location: str
) -> tuple[pa.Table, list[SetAside]]:
    """Add what a folder does not store from the files that it was made from.

    That is the questions that it set aside, and A-OKVQA's marks on the difficult ones.
    """
    sources = {role: each for role, each in entry["sources"].items() if role != "images"}
    if changed := [each["location"] for each in sources.values() if not _is_unchanged(each)]:
        problem = f"{location} was made from {changed[0]}, which is gone or has changed"
        if metric == "aokvqa":
            raise UsageError(
                f"A-OKVQA's metric leaves out the questions marked as difficult, but {problem}. "
                "Give the dataset's own JSON file."
            )
        log.warning(f"Note: {problem}, so the questions that it set aside cannot be scored.")
        return table, lost
    asked, answered = (sources.get(r, {}).get("location") for r in ("questions", "annotations"))
    settings = build(ForScoring, entry["input"] | {"val_fraction": None, "split_by": None})
    declared = Declared(**entry.get("declared", {}))
    whole = read_questions(asked, answered, settings, False, declared, lambda: [table]).table
    whole = whole.rename_columns([name.removeprefix(kept.PREFIX) for name in whole.column_names])
    ids = whole["question_id"].cast(pa.string())
    if "unscored" in whole.column_names:
        rows = pc.index_in(table["question_id"].cast(pa.string()), ids)
        table = table.append_column("unscored", whole["unscored"].take(rows))
    found = whole.filter(pc.is_in(ids, pa.array([str(bad.id) for bad in lost], pa.string())))
    names = [
        name for name in table.column_names if name in found.column_names and name != "image_id"
    ]
    columns = {n: found.column(found.column_names.index(n)).cast(table[n].type) for n in names}
    added = pa.table(columns | {"unprepared": pa.repeat(True, len(found))})
    back = set(found["question_id"].cast(pa.string()).to_pylist())
    table = pa.concat_tables([table, added], promote_options="default")
    return table, [bad for bad in lost if str(bad.id) not in back]


def _is_unchanged(source: dict[str, Any]) -> bool:
    """Return whether the files of a manifest's source still have the hash that it records."""
    if not input_exists(source["location"]):
        return False
    digests = [*map(files.sha256, input_files(source["location"]))]
    return source["sha256"] in (digests[0], files.fingerprint(digests))


def _values(table: pa.Table, name: str, option: str, location: str) -> list[Any]:
    """Return each row's value of the column or path that `--where` or `--by` names."""
    columns = [column for column in table.column_names if fold(column) in first_steps(name)]
    values = [value_at(row, name) for row in table.select(columns).to_pylist()]
    if all(value is ABSENT for value in values):
        error = no_such_column(option, name, location, table.column_names)
        raise UsageError(f"{error} Prepare it with --keep {name}, or give the dataset's own file.")
    return [None if value is ABSENT else value for value in values]
