"""`vqa_prep.load`: one split of a prepared folder as a map-style dataset."""

import io
import json
import operator
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import Location
from vqa_prep.core.split_names import find_split
from vqa_prep.store.fetched import Fetched
from vqa_prep.store.folder import Folder
from vqa_prep.store.label_names import read_label_names
from vqa_prep.store.manifest import (
    ANSWERS,
    EMBEDDINGS,
    TEXT_VECTORS,
    TEXTS,
    WORDS,
    Manifest,
    read_manifest,
)
from vqa_prep.store.region_reader import OPEN_FOR_TRAINING, Found, RegionReader
from vqa_prep.store.rows import ARRAYS, MappedRows

_BATCH_ROWS, _ROWS_AT_ONCE = 8192, 256


class Examples:
    """Item i is row i of the split: its columns, and the arrays of its image's regions."""

    def __init__(self, folder: Location, split: str, *, regions: bool = True) -> None:
        self.folder = Folder(folder)
        self.manifest = read_manifest(self.folder)
        self.split = split = find_split(split, self.manifest.splits)
        if split not in self.manifest.splits:
            known = ", ".join(self.manifest.splits) or "none, only regions"
            raise VqaPrepError(f"{self.folder} has no split {split!r}. Its splits: {known}.")
        self._regions = RegionReader(self.folder, OPEN_FOR_TRAINING) if regions else None
        self._rows = self.manifest.splits[split]["rows"]
        self._unpack()

    def _unpack(self) -> None:
        self._text = MappedRows.write(read_batches(self.folder, self.manifest, self.split))

    def __getstate__(self) -> dict[str, Any]:
        kept = ("folder", "manifest", "split", "_regions", "_rows")
        return {key: self.__dict__[key] for key in kept} | {"path": self._text.path}

    def __setstate__(self, state: dict[str, Any]) -> None:
        path = state.pop("path")
        self.__dict__.update(state)
        try:
            self._text = MappedRows(path)
        except FileNotFoundError:  # on another machine, or after the first process ended
            self._unpack()

    def __len__(self) -> int:
        return self._rows

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for start in range(0, self._rows, _ROWS_AT_ONCE):
            rows = range(start, min(start + _ROWS_AT_ONCE, self._rows))
            yield from map(self._item, self._text.take(rows))

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._item(*self._text.take([self._checked(index)]))

    def _checked(self, index: int) -> int:
        if not -self._rows <= (index := operator.index(index)) < self._rows:
            raise IndexError(f"{self.split} has {self._rows} rows, so there is no row {index}.")
        return index % self._rows

    def _item(self, cells: list[Any]) -> dict[str, Any]:
        item = dict(zip(self._text.names, cells, strict=True))
        for name, dtype in ARRAYS.items():
            if name in item:
                item[name] = np.frombuffer(item[name], dtype).copy()
        if self._regions and item.get("region_file"):
            item |= self._regions.read(item["region_file"], item["region_row"])
        return item

    def __getitems__(self, indices: Sequence[int]) -> Fetched:
        """What a DataLoader calls. These items also have dense `targets`.

        transformers.Trainer keeps only the keys that the model names, before Collate sees them.
        """
        rows = [*map(operator.index, indices)]
        if rows and not 0 <= min(rows) <= max(rows) < self._rows:
            rows = [*map(self._checked, rows)]
        return Fetched(self._text, rows, partial(self._find_regions, rows), self._answer_count)

    def _find_regions(self, rows: list[int]) -> Found | None:
        if not (rows and self._regions and self._pointers):
            return None
        names, files, places = self._pointers
        return self._regions.find([names[files[r]] for r in rows], [places[r] for r in rows])

    @cached_property
    def _pointers(self) -> tuple[list[str], memoryview, memoryview] | None:
        """The region files' names; for each row, which of them is its own, and its row there."""
        if "region_file" not in self.columns or self.column("region_file").null_count:
            return None
        files = self.column("region_file").dictionary_encode().combine_chunks()
        places = self.column("region_row").to_numpy()
        return files.dictionary.to_pylist(), files.indices.to_numpy().data, places.data

    @cached_property
    def _answer_count(self) -> int | None:
        return (
            len(self.answers) if "labels" in self.columns and self.manifest.has(ANSWERS) else None
        )

    def __repr__(self) -> str:
        return f"<{self._rows:,} examples of {self.split} in {self.folder}>"

    @property
    def columns(self) -> list[str]:
        return list(self._text.names)

    def column(self, name: str) -> pa.ChunkedArray:
        """Return a whole column without reading any regions."""
        return self._text.table[name]

    @cached_property
    def words(self) -> list[str]:
        return read_list(self.folder, WORDS)

    @cached_property
    def answers(self) -> list[str]:
        return self.folder.read_json(ANSWERS)

    @cached_property
    def object_names(self) -> list[str] | None:
        """What an item's `object_ids` index, if the names are known."""
        return read_label_names(self.folder, self.manifest).objects

    @cached_property
    def attribute_names(self) -> list[str] | None:
        """What an item's `attribute_ids` index, if the names are known."""
        return read_label_names(self.folder, self.manifest).attributes

    @cached_property
    def embeddings(self) -> np.ndarray | None:
        """Row i is the vector of `words[i]`. None if the folder was made without GloVe."""
        if not self.manifest.has(EMBEDDINGS):
            return None
        return np.load(io.BytesIO(self.folder.read_bytes(EMBEDDINGS)))

    @cached_property
    def text_vectors(self) -> dict[str, np.ndarray] | None:
        """The vector of each answer, module word and name. None unless made by `open-vocab`."""
        if not self.manifest.has(TEXTS):
            return None
        vectors = np.load(io.BytesIO(self.folder.read_bytes(TEXT_VECTORS)))
        return dict(zip(self.folder.read_json(TEXTS), vectors, strict=True))


def read_list(folder: Folder, path: str) -> list[str]:
    """Read a vocabulary: a JSON list of answers, or a word on each line from `<pad>` on."""
    content = folder.read_bytes(path)
    return json.loads(content) if content.startswith(b"[") else content.decode().split("\n")[:-1]


def read_batches(
    folder: Folder, manifest: Manifest, split: str, columns: Sequence[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Stream a split's rows in order."""
    for entry in manifest.example_files(split):
        try:
            with folder.open(entry.path) as stream:
                file = pq.ParquetFile(stream, page_checksum_verification=True, pre_buffer=False)
                if file.metadata.num_rows != entry.rows:
                    raise ValueError(f"{file.metadata.num_rows} rows, not {entry.rows}")
                yield from file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False)
        except (ValueError, OSError) as error:
            raise VqaPrepError(
                f"{folder.location(entry.path)} cannot be read ({error}). "
                "Run `vqa-prep verify` on its folder."
            ) from None
