"""The columns that a question can have, and a batch of rows as Arrow arrays."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.datasets.rows import FILLED, Row

BATCH_ROWS = 1024  # few enough for a batch's records to stay in the processor's cache
ID_COLUMNS = ("question_id", "image_id")
_TYPES = {
    "image_name": pa.string(),
    "image_sha256": pa.string(),  # the hash of an embedded picture
    "image_place": pa.string(),  # where an embedded picture lies in its table
    "image_count": pa.int32(),  # only if it is not 1
    "question": pa.string(),
    "answers": pa.list_(pa.string()),
    "answer_scores": pa.list_(pa.float32()),  # where the file scores each answer itself
    "choices": pa.list_(pa.string()),
    "choice_labels": pa.list_(pa.string()),  # only if they are not A, B, C and so on
    "right_choice": pa.string(),  # only if `answers` holds answers in words as well
    "main_answer": pa.string(),
    "question_type": pa.string(),
    "answer_type": pa.string(),
    "split": pa.string(),
    "group": pa.string(),
    "unscored": pa.bool_(),  # the dataset's metric leaves this question out
    "has_alternatives": pa.bool_(),  # its cell marks its answers as all right, and not as votes
    # These two are only read for scoring.
    "unprepared": pa.bool_(),  # `prepare` would set it aside, for its question or its picture
    "right_position": pa.int32(),  # of the right one among its choices
}
COLUMNS = (*ID_COLUMNS, *_TYPES)

_REQUIRED = (*ID_COLUMNS, "question", *FILLED)  # in a row that has them at all
_PYTHON_TYPES = {pa.string(): str, pa.int64(): int, pa.int32(): int, pa.bool_(): bool}
_VOTES = pa.list_(pa.struct({"answer": pa.string()}))  # VQA's; Arrow skips their other keys
# Text that is empty, or has white space (Python's, and some more) at either end.
_LOOSE = r"^$|^[\pZ\pC]|[\pZ\pC]$"


class Columns(dict[str, pa.Array]):
    """A batch of checked rows, as an array for each column. A reader may yield it among rows."""


def clean_arrays(values: dict[str, Any], max_length: int) -> Columns | None:
    """Return a batch as Columns, or None if any of its rows needs `rows.check`.

    `values` has an array or a list for each column, of the right types; ids are numbers.
    """
    arrays = {name: pa.array(each, _TYPES.get(name, pa.int64())) for name, each in values.items()}
    is_clean = all(_is_clean(name, array, max_length) for name, array in arrays.items())
    return Columns(arrays) if is_clean else None


def checked_columns(rows: list[Row]) -> dict[str, pa.Array]:
    """Return rows that have passed `rows.check` as an array for each column."""
    names = set().union(*rows)
    return {n: _array(n, [row.get(n) for row in rows]) for n in COLUMNS if n in names}


def clean_columns(rows: list[Row], max_length: int) -> dict[str, pa.Array] | None:
    """Return unchecked rows as arrays, if `rows.check` would plainly pass each one unchanged.

    Most batches are like that, and this is many times faster. Any doubt gives None.
    """
    names = set().union(*rows)
    if "problem" in names or "shares_id" in names:
        return None
    columns = {}
    for name in (name for name in COLUMNS if name in names):
        try:
            array = _strictly(name, [row.get(name) for row in rows])
        except (pa.ArrowException, OverflowError, UnicodeError):
            return None
        if array is None or not _is_clean(name, array, max_length):
            return None
        columns[name] = array
    return columns


def _strictly(name: str, values: list[Any]) -> pa.Array | None:
    """Return the values as their column's array, or None if any has the wrong Python type.

    Arrow alone would take bytes for text, and a text for a list of letters.
    """
    types = set(map(type, values)) - {type(None)}
    kind = _TYPES.get(name, pa.string() if str in types else pa.int64())
    if not types <= {_PYTHON_TYPES.get(kind, list)}:
        return None
    if name == "answers" and isinstance(next(filter(None, values), [None])[0], dict):
        votes = pa.array(values, _VOTES)
        texts = pc.struct_field(votes.values, 0)
        return pa.ListArray.from_arrays(votes.offsets, texts, mask=votes.is_null())
    return pa.array(values, kind)


def _is_clean(name: str, array: pa.Array, max_length: int) -> bool:
    if pa.types.is_list(array.type):
        return not array.values.null_count and pc.min(pc.list_value_length(array)).as_py() != 0
    if name not in _REQUIRED or array.null_count or array.type != pa.string():
        return name not in _REQUIRED or not array.null_count
    if name == "question":  # a question keeps the spaces round it
        is_short = pc.max(pc.utf8_length(array)).as_py() <= max_length
        return is_short and pc.all(pc.match_substring_regex(array, r"[^\pZ\pC]")).as_py()
    return not pc.any(pc.match_substring_regex(array, _LOOSE)).as_py()


def _array(name: str, values: list[Any]) -> pa.Array:
    return id_array(values) if name in ID_COLUMNS else pa.array(values, _TYPES[name])


def id_array(values: list[Any]) -> pa.Array:
    """Return ids as an array of integers or, if any of them is text, of text."""
    if any(type(value) is str for value in values):
        return pa.array([None if value is None else str(value) for value in values], pa.string())
    return pa.array(values, pa.int64())
