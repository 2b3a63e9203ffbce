"""What a DataLoader fetches: a batch's columns, which pass for a list of its items."""

from collections import UserList
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from vqa_prep.store.region_reader import Found
from vqa_prep.store.rows import ARRAYS, MappedRows


class Ragged(NamedTuple):
    """A column of arrays of any length, each as its bytes."""

    cells: Sequence[bytes]
    dtype: np.dtype

    def joined(self) -> np.ndarray:
        return np.frombuffer(b"".join(self.cells), self.dtype)

    def padded(self) -> np.ndarray:
        size = max(map(len, self.cells))
        content = bytearray().join([cell.ljust(size, b"\0") for cell in self.cells])
        return np.ndarray((len(self.cells), size // self.dtype.itemsize), self.dtype, content)


def dense_targets(labels: Ragged, scores: Ragged, answer_count: int) -> np.ndarray:
    targets = np.zeros((len(labels.cells), answer_count), np.float32)
    size, columns = labels.dtype.itemsize, labels.joined()
    rows = np.arange(len(targets)).repeat([len(cell) // size for cell in labels.cells])
    known = columns < answer_count  # the vocabulary may have grown since training
    targets[rows[known], columns[known]] = scores.joined()[known]
    return targets


class Fetched(UserList[dict[str, Any]]):
    """Its items are made only if someone looks at them. Collate takes `columns` instead."""

    def __new__(cls, text: Any = (), *others: Any) -> Any:
        return super().__new__(cls) if others else list(text)  # a slice or a sum is a plain list

    def __init__(
        self,
        text: MappedRows,
        rows: list[int],
        find_regions: Callable[[], Found | None],
        answers: int | None,
    ) -> None:
        self._text, self._rows, self._answers = text, rows, answers
        self.find_regions = find_regions

    @property
    def is_untouched(self) -> bool:
        return "data" not in vars(self)

    def columns(self) -> dict[str, Any]:
        """Return a list for each column, or a Ragged for those of ARRAYS. It has no regions."""
        cells = zip(*self._text.take(self._rows), strict=True)
        return {
            name: Ragged(column, ARRAYS[name]) if name in ARRAYS else list(column)
            for name, column in zip(self._text.names, cells, strict=False)
        }

    @cached_property
    def data(self) -> list[dict[str, Any]]:  # type: ignore[override]
        items: list[dict[str, Any]] = [{} for _ in self._rows]
        columns = self.columns()
        if found := self.find_regions():
            columns |= found.views()
        if items and self._answers is not None:
            columns["targets"] = dense_targets(columns["labels"], columns["scores"], self._answers)
        for name, cells in columns.items():
            if isinstance(cells, Ragged):
                cells = [np.frombuffer(cell, cells.dtype) for cell in cells.cells]
            for item, cell in zip(items, cells, strict=False):
                item[name] = cell.copy() if isinstance(cell, np.ndarray) else cell
        return items

    def __len__(self) -> int:
        return len(self._rows) if self.is_untouched else len(self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.data,)

    def __copy__(self) -> Any:
        return list(self.data)

    copy = __copy__
