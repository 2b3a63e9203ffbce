"""Divide one table into splits: by its split column, and by `val_fraction`."""

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.split_names import FORM, clean_name, name_splits, usual_name
from vqa_prep.datasets.record_fields import fold
from vqa_prep.datasets.settings import InputSettings

MAX_SPLITS = 100
# The columns by which a row is found in a stored train or val, from the surest to the weakest.
_SIGNS = (("question_id", "image_id", "question"), ("image_id", "question"), ("image_id",))
_GROUPING = (
    *("question_id", "image_id", "image_name", "question", "main_answer"),
    *("question_type", "answer_type", "split", "group"),
)


@dataclass(frozen=True)
class Known:
    """What dividing a table needs to know of the output folder and of the images."""

    stored: Collection[str] = ()  # the names of this input's splits in the folder
    taken: Collection[str] = ()  # the names of other inputs' splits
    division: Mapping[str, pa.Table] = field(default_factory=dict)  # the stored train and val
    # For each row: None, or a value shared by the rows whose images are copies under other names.
    find_twins: Callable[[pa.Table], list[Hashable]] | None = None


def divide(
    table: pa.Table, settings: InputSettings, default_split: str, known: Known | None = None
) -> dict[str, pa.Table]:
    """Return each split's rows, in input order.

    A `split` column is honoured. `val_fraction` moves part of its train rows to val or, without
    such a column, divides the whole table into train and val.
    """
    known = known or Known()
    if "split" in table.column_names:
        parts = _by_column(table, known)
    else:
        parts = {default_split if settings.val_fraction is None else "train": table}
    if settings.val_fraction is not None:
        if "train" not in parts or "val" in map(usual_name, parts):
            raise UsageError(
                f"--val-fraction takes val from train, but the split column has "
                f"{', '.join(parts)}. To use those splits, leave it out, in a new folder if yours "
                "remembers it. With --split-column '', all of their rows would be divided anew."
            )
        held_out = _hold_out(parts["train"], settings.val_fraction, settings, known)
        parts["val"] = parts["train"].filter(held_out)
        parts["train"] = parts["train"].filter(pc.invert(held_out))
    extras = [name for name in ("split", "group", "unscored") if name in table.column_names]
    return {name: part.drop_columns(extras) for name, part in parts.items()}


def first_of_each_split(table: pa.Table, limit: int | None) -> pa.Table:
    """Return the first `limit` rows of each split, in a table that is not yet divided."""
    if limit is None or "split" not in table.column_names:
        return table.slice(0, limit)
    counters: dict[str | None, Iterator[int]] = defaultdict(itertools.count)
    return table.filter([next(counters[clean_name(s)]) < limit for s in table["split"].to_pylist()])


def without_imageless(table: pa.Table) -> tuple[pa.Table, dict[str, int]]:
    """Leave out the rows that have no image by design, or several. Also return their counts."""
    if "image_count" not in table.column_names:
        return table, {}
    counts = table["image_count"].drop_null().to_pylist()
    reasons = Counter("with several images" if count else "with no image" for count in counts)
    return table.filter(table["image_count"].is_null()).drop_columns("image_count"), reasons


def _by_column(table: pa.Table, known: Known) -> dict[str, pa.Table]:
    """Divide a table by its `split` column."""
    spellings: dict[str, list[str]] = {}
    for value in table["split"].unique().to_pylist():
        name = clean_name(value)
        if name is None:
            raise VqaPrepError(
                f"The split column holds {value!r}. Name each row's split with {FORM}, or ignore "
                "the column with --split-column '', which puts all rows in one split."
            )
        spellings.setdefault(name, []).append(value)
    if len(spellings) > MAX_SPLITS:
        raise VqaPrepError(
            f"The split column has {len(spellings):,} values; the limit is {MAX_SPLITS}. "
            "If they are groups to keep together, add --split-column '' --val-fraction 0.2, and "
            "name the column with --split-by."
        )
    names = name_splits(spellings, known.stored, known.taken)
    return {
        names[name]: table.filter(pc.is_in(table["split"], pa.array(values)))
        for name, values in spellings.items()
    }


def _hold_out(table: pa.Table, fraction: float, settings: InputSettings, known: Known) -> pa.Array:
    """Return which rows go to val. A new division depends on the seed, and not on row order."""
    column = table[_group_column(table, settings)].cast(pa.string())
    if column.null_count:  # a question without an image is a group by itself
        column = pc.coalesce(column, table["question_id"].cast(pa.string()))
    column = pc.utf8_lower(column)
    groups = column.to_pylist()
    ranked = sorted(
        set(groups), key=lambda group: hashlib.sha256(f"{settings.seed}:{group}".encode()).digest()
    )
    leader = _join_twins(ranked, groups, known.find_twins(table) if known.find_twins else [])
    leaders = [group for group in ranked if leader[group] == group]
    if len(leaders) < 2:
        what = settings.split_by or "image"
        raise VqaPrepError(f"--val-fraction cannot divide questions that all share one {what}.")
    count = min(max(round(fraction * len(leaders)), 1), len(leaders) - 1)
    in_val = {group: rank < count for rank, group in enumerate(leaders)}
    # A model may have been trained on the stored division, so no group changes sides, and a new
    # twin joins the side that has its picture.
    stored = _stored_sides(table, groups, known.division)
    in_val |= {leader[group]: side for group, side in stored.items()}
    held_out = [group for group in ranked if stored.get(group, in_val[leader[group]])]
    return pc.is_in(column, pa.array(held_out, pa.string()))


def _join_twins(ranked: list[str], groups: list[str], twins: list[Hashable]) -> dict[str, str]:
    """Map each group to the first in rank of all the groups that share a picture with it."""
    parent, rank = {g: g for g in ranked}, {group: number for number, group in enumerate(ranked)}

    def root(group: str) -> str:
        while parent[group] != group:
            parent[group] = parent[parent[group]]
            group = parent[group]
        return group

    first_seen: dict[Hashable, str] = {}
    for group, picture in zip(groups, twins, strict=False):
        if picture is not None:
            pair = root(group), root(first_seen.setdefault(picture, group))
            earlier, later = sorted(pair, key=rank.__getitem__)
            parent[later] = earlier
    return {group: root(group) for group in ranked}


def _stored_sides(
    table: pa.Table, groups: list[str], division: Mapping[str, pa.Table]
) -> dict[str, bool]:
    """Return, for each group that the stored division had, whether it was in val."""
    sides: dict[str, bool] = {}
    for sign in _SIGNS if division else ():
        names = [n for n in sign if all(n in t.column_names for t in (table, *division.values()))]
        train, val = (set(_keys(division.get(side), names)) for side in ("train", "val"))
        votes: dict[str, Counter[bool]] = defaultdict(Counter)
        for group, key in zip(groups, _keys(table, names), strict=False):
            if group not in sides and (key in train) != (key in val):
                votes[group][key in val] += 1
        sides |= {group: counts[True] > counts[False] for group, counts in votes.items()}
    return sides


def _keys(table: pa.Table | None, names: list[str]) -> Iterator[tuple[str, ...]]:
    columns = [table[name].cast(pa.string()).to_pylist() for name in names if table is not None]
    return zip(*columns, strict=True)


def _group_column(table: pa.Table, settings: InputSettings) -> str:
    """Return the column whose values must each stay on one side of --val-fraction."""
    names = [name for name in table.column_names if name in _GROUPING]
    if settings.split_by is None or fold(settings.split_by) == "image":
        best_first = ("image_sha256", "image_name", "image_id", "question_id")
        return next(name for name in best_first if name in table.column_names)
    for name in names:
        if name == "group" or fold(name) == fold(settings.split_by):
            return name
    raise UsageError(f"--split-by {settings.split_by}: use one of {', '.join(names)}.")
