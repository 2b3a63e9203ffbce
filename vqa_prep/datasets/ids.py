"""Choose between a table's `index` and its row numbers as the ids of its questions."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.datasets.arrays import id_array
from vqa_prep.datasets.collect import QuestionTable, are_unique

ROW_NUMBER = "row_number"  # a column beside ids that are the file's `index`, for `evaluate`
Held = Callable[[], Iterable[pa.Table]]  # gives the rows that a folder has of the same source


def uses_index(read: QuestionTable, held: Held | None, location: str) -> bool:
    """Return whether the file's `index` is to be the id. A stored split keeps its ids."""
    if not read.index:
        return False
    filled = [each for each in read.index if each is not None]
    is_usable = are_unique(filled) and all(read.index[n] is not None for n in _numbers(read))
    stored = {pair for table in (held() if held else ()) for pair in _questions(table).items()}
    if not stored:
        return is_usable
    numbered = _questions(read.table)
    indexed = {str(read.index[int(number)]): question for number, question in numbered.items()}
    if _agreement(indexed, stored) <= _agreement(numbered, stored):
        return False
    if not is_usable:
        raise VqaPrepError(
            f"{location}: the folder's ids come from the column `index`, which has a repeated or "
            "an empty cell. Give each row its own index, or use a new folder, whose rows will be "
            "numbered from 0."
        )
    return True


def with_index(read: QuestionTable, index: list[Any]) -> QuestionTable:
    """Return what was read with each row's number replaced by its `index`."""
    ids = id_array([index[number] for number in _numbers(read)])
    table = read.table.append_column(ROW_NUMBER, read.table["question_id"])
    set_aside = [replace(bad, id=index[int(bad.id or 0)]) for bad in read.set_aside]
    return replace(read, table=table.set_column(0, "question_id", ids), set_aside=set_aside)


def _numbers(read: QuestionTable) -> list[int]:
    return read.table["question_id"].to_pylist()


def _questions(table: pa.Table) -> dict[str, str | None]:
    """Return the question of each id, or None in a file of answers alone."""
    ids = table["question_id"].cast(pa.string()).to_pylist() if len(table) else []
    if "question" not in table.column_names:
        return dict.fromkeys(ids)
    return dict(zip(ids, table["question"].to_pylist(), strict=True))


def _agreement(new: Mapping[str, str | None], stored: set[tuple[str, Any]]) -> tuple[int, int]:
    """Count the stored ids that keep their questions, and those that are there at all."""
    return len(stored & new.items()), sum(each in new for each, _ in stored)
