"""What a DataLoader fetches: a batch's columns, which pass for a list of its items."""

from collections import UserList
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from vqa_prep.store.region_reader import RegionReader

ARRAYS = {"token_ids": np.int64, "labels": np.int64, "scores": np.float32}


class Ragged(NamedTuple):
    """A column of lists: all their values, and the length of each."""

    values: np.ndarray
    lengths: np.ndarray

    @classmethod
    def from_arrow(cls, column: pa.ListArray, dtype: Any) -> "Ragged":
        offsets = column.offsets.to_numpy()
        values = column.values.to_numpy()[offsets[0] : offsets[-1]]
        return cls(values.astype(dtype), offsets[1:] - offsets[:-1])

    @classmethod
    def from_arrays(cls, arrays: Sequence[np.ndarray]) -> "Ragged":
        return cls(np.concatenate(arrays), np.array([*map(len, arrays)]))

    def padded(self) -> np.ndarray:
        is_real = np.arange(self.lengths.max()) < self.lengths[:, None]
        padded = np.zeros(is_real.shape, self.values.dtype)
        padded[is_real] = self.values
        return padded


def arrays_of(item: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: np.array(item[name] or (), kind) for name, kind in ARRAYS.items() if name in item}


def dense_targets(labels: Ragged, scores: Ragged, answer_count: int) -> np.ndarray:
    targets = np.zeros((len(labels.lengths), answer_count), np.float32)
    rows = np.arange(len(targets)).repeat(labels.lengths)
    known = labels.values < answer_count  # the vocabulary may have grown since training
    targets[rows[known], labels.values[known]] = scores.values[known]
    return targets


class Fetched(UserList[dict[str, Any]]):
    """Its items are made only if someone looks at them. Collate takes `columns` instead."""

    def __new__(cls, text: Any = (), *others: Any) -> Any:
        return super().__new__(cls) if others else list(text)  # a slice or a sum is a plain list

    def __init__(
        self, text: pa.RecordBatch, reader: RegionReader | None, answers: int | None
    ) -> None:
        self._text, self._reader, self._answers = text, reader, answers

    @property
    def is_untouched(self) -> bool:
        return "data" not in vars(self)

    def columns(self) -> dict[str, Any]:
        """Return a list for each column, or a Ragged for those of ARRAYS. Regions are views."""
        columns: dict[str, Any] = {
            name: Ragged.from_arrow(column, ARRAYS[name]) if name in ARRAYS else column.to_pylist()
            for name, column in zip(self._text.schema.names, self._text.columns, strict=True)
        }
        if self._reader and (names := columns.get("region_file")) and all(names):
            columns |= self._reader.views(names, columns["region_row"])
        return columns

    @cached_property
    def data(self) -> list[dict[str, Any]]:  # type: ignore[override]
        items: list[dict[str, Any]] = [{} for _ in range(len(self._text))]
        columns = self.columns()
        if self._answers is not None:
            columns["targets"] = dense_targets(columns["labels"], columns["scores"], self._answers)
        for name, cells in columns.items():
            if isinstance(cells, Ragged):
                cells = np.split(cells.values, cells.lengths.cumsum()[:-1])
            for item, cell in zip(items, cells, strict=False):
                item[name] = cell.copy() if isinstance(cell, np.ndarray) else cell
        return items

    def __len__(self) -> int:
        return len(self._text) if self.is_untouched else len(self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.data,)

    def __copy__(self) -> Any:
        return list(self.data)

    copy = __copy__
