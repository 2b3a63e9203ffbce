"""Name splits, and divide one table into several."""

import hashlib
import posixpath
import re
import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.datasets.columns import fold
from vqa_prep.datasets.settings import InputSettings

MAX_SPLITS = 100

_SPLIT_WORDS = {
    "train": "train(?:ing|val)?",
    "test_dev": "test[-_]?dev",
    "val": "val|valid|validation|dev",
    "test": "test",
}
_VALIDATION_NAMES = {"val", "valid", "validation", "dev"}


def guess_split(location: str) -> str:
    """Return the split that a file's name, or its folder's whole name, tells; or else train."""
    folder, name = posixpath.split(location.lower().rstrip("/"))
    for split, words in _SPLIT_WORDS.items():
        if re.search(rf"(?<![a-z])(?:{words})(?![a-z])", name):
            return split
    if re.match(r"(questions|answers)\.", name):  # COCO-QA and easy-VQA
        for split, words in _SPLIT_WORDS.items():
            if re.fullmatch(words, posixpath.basename(folder)):
                return split
    return "train"


def split_name(value: object) -> str | None:
    """Return a cell of a split column as a name that suits a file, or None if it cannot be one."""
    if not isinstance(value, str):
        return None
    letters = (c for c in unicodedata.normalize("NFKD", value) if not unicodedata.combining(c))
    name = re.sub(r"[\W_]+", "_", "".join(letters).lower()).strip("_")
    if name == "training":  # without `train`, the vocabularies would see the other splits too
        return "train"
    is_reserved = name == "all"  # by Hugging Face's datasets
    return name if re.fullmatch("[a-z0-9_]{1,60}", name) and not is_reserved else None


def divide(table: pa.Table, settings: InputSettings, default_split: str) -> dict[str, pa.Table]:
    """Return each split's rows, in input order.

    A `split` column is honoured. `val_fraction` moves part of its train rows to val or, without
    such a column, divides the whole table into train and val.
    """
    if "split" in table.column_names:
        parts = _by_column(table)
    else:
        parts = {default_split if settings.val_fraction is None else "train": table}
    if settings.val_fraction is not None:
        if "train" not in parts or parts.keys() & _VALIDATION_NAMES:
            raise UsageError(
                f"--val-fraction takes val from train, but the split column has "
                f"{', '.join(parts)}. Leave it out, or ignore the column with --split-column ''."
            )
        parts["train"], parts["val"] = _hold_out(parts["train"], settings.val_fraction, settings)
    extras = [name for name in ("split", "group", "unscored") if name in table.column_names]
    return {name: part.drop_columns(extras) for name, part in parts.items()}


def _by_column(table: pa.Table) -> dict[str, pa.Table]:
    spellings: dict[str, list[str]] = {}
    for value in table["split"].unique().to_pylist():
        name = split_name(value)
        if name is None:
            raise VqaPrepError(
                f"The split column holds {value!r}. Name each row's split with up to 60 Latin "
                "letters and digits, other than `all`, or ignore the column with --split-column ''."
            )
        spellings.setdefault(name, []).append(value)
    if len(spellings) > MAX_SPLITS:
        raise VqaPrepError(
            f"The split column has {len(spellings):,} values; the limit is {MAX_SPLITS}. "
            "To keep groups together, name the column with --split-by instead."
        )
    return {
        name: table.filter(pc.is_in(table["split"], pa.array(values)))
        for name, values in spellings.items()
    }


def _hold_out(
    table: pa.Table, fraction: float, settings: InputSettings
) -> tuple[pa.Table, pa.Table]:
    """Return train and val. The result depends on the groups and the seed, not on row order."""
    groups = pc.utf8_lower(table[_group_column(table, settings)].cast(pa.string()).fill_null(""))
    distinct = groups.unique().to_pylist()
    if len(distinct) < 2:
        what = settings.split_by or "image"
        raise VqaPrepError(f"--val-fraction cannot divide questions that all share one {what}.")
    distinct.sort(key=lambda group: hashlib.sha256(f"{settings.seed}:{group}".encode()).digest())
    count = min(max(round(fraction * len(distinct)), 1), len(distinct) - 1)
    held_out = pc.is_in(groups, pa.array(distinct[:count]))
    return table.filter(pc.invert(held_out)), table.filter(held_out)


def _group_column(table: pa.Table, settings: InputSettings) -> str:
    names = [name for name in table.column_names if name not in ("answers", "unscored")]
    if settings.split_by is None or fold(settings.split_by) == "image":
        return next(name for name in ("image_name", "image_id", "question_id") if name in names)
    for name in names:
        if name == "group" or fold(name) == fold(settings.split_by):
            return name
    raise UsageError(f"--split-by {settings.split_by}: use one of {', '.join(names)}.")
