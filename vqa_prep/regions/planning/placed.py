"""Where images lie in the region files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from vqa_prep.catalog.lookup import Lookup
from vqa_prep.core.records import SetAside
from vqa_prep.store.receipts import Receipt

NO_ROW = -1


class StoredRows:
    """The rows of several region files, numbered through from the first file to the last."""

    def __init__(self, receipts: Sequence[Receipt] = ()) -> None:
        self.receipts = receipts
        self._starts = np.cumsum([0, *(receipt.rows for receipt in receipts)])
        self.first = {r.path: int(n) for r, n in zip(receipts, self._starts, strict=False)}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def values(self, key: str) -> Iterator[Any]:
        """Yield each row's entry of `names`, `ids` or `sha256s`."""
        return chain.from_iterable(receipt.details[key] for receipt in self.receipts)

    def locate(self, numbers: np.ndarray) -> list[tuple[str, int] | tuple[None, None]]:
        """Return each number's file and its row there, or two Nones for a negative number."""
        files = self._starts.searchsorted(numbers, "right") - 1
        rows = zip(files.tolist(), (numbers - self._starts[files]).tolist(), strict=True)
        return [
            (self.receipts[file].path, row) if file >= 0 else (None, None) for file, row in rows
        ]


@dataclass
class Placed:
    """The outcome of the regions stage: the files to publish, and where each image lies."""

    files: list[Receipt] = field(default_factory=list)
    rows: StoredRows = field(default_factory=StoredRows)
    splits: dict[str, Lookup] = field(default_factory=dict)  # their numbers are those of `rows`
    set_aside: list[SetAside] = field(default_factory=list)
