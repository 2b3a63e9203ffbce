"""`vqa_prep.load`: one split of a prepared folder as a map-style dataset."""

import bisect
import io
import itertools
import json
import operator
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import Location
from vqa_prep.core.split_names import find_split
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import (
    ANSWERS,
    EMBEDDINGS,
    TEXT_VECTORS,
    TEXTS,
    WORDS,
    Manifest,
    read_manifest,
)
from vqa_prep.store.region_reader import RegionReader

_ARRAYS = {"token_ids": np.int64, "labels": np.int64, "scores": np.float32}
_BATCH_ROWS = 8192


class Examples:
    """Item i is row i of the split: its columns, and the arrays of its image's regions."""

    def __init__(self, folder: Location, split: str, *, regions: bool = True) -> None:
        self.folder = Folder(folder)
        self.manifest = read_manifest(self.folder)
        self.split = split = find_split(split, self.manifest.splits)
        if split not in self.manifest.splits:
            known = ", ".join(self.manifest.splits) or "none, only regions"
            raise VqaPrepError(f"{self.folder} has no split {split!r}. Its splits: {known}.")
        self._regions = RegionReader(self.folder) if regions else None
        self._rows = self.manifest.splits[split]["rows"]
        self._unpack()

    def _unpack(self) -> None:
        """Decode the Parquet once into a mapped file, whose pages all workers share."""
        descriptor, self._path = tempfile.mkstemp(prefix="vqa-prep-", suffix=".arrow")
        weakref.finalize(self, _remove_if_owner, self._path, os.getpid())
        with os.fdopen(descriptor, "wb") as sink:
            batches = read_batches(self.folder, self.manifest, self.split)
            first = next(batches, pa.record_batch({}))
            with pa.ipc.new_file(sink, first.schema) as writer:
                for batch in itertools.chain([first], batches):
                    writer.write_batch(batch)
        self._map()

    def _map(self) -> None:
        self._table = pa.ipc.open_file(pa.memory_map(self._path)).read_all()
        batches = self._table.to_batches()
        self._starts = [0, *itertools.accumulate(map(len, batches))]
        self._batches = [dict(zip(b.schema.names, b.columns, strict=True)) for b in batches]

    def __getstate__(self) -> dict[str, Any]:
        kept = ("folder", "manifest", "split", "_regions", "_rows", "_path")
        return {key: self.__dict__[key] for key in kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        try:
            self._map()
        except FileNotFoundError:  # on another machine, or after the first process ended
            self._unpack()

    def __len__(self) -> int:
        return self._rows

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = operator.index(index)
        if not -self._rows <= index < self._rows:
            raise IndexError(f"{self.split} has {self._rows} rows, so there is no row {index}.")
        index %= self._rows
        batch = bisect.bisect_right(self._starts, index) - 1
        row = index - self._starts[batch]
        item = {name: column[row].as_py() for name, column in self._batches[batch].items()}
        for name, dtype in _ARRAYS.items():
            if name in item:
                item[name] = np.array(item[name] or (), dtype)
        if self._regions and item.get("region_file"):
            item |= self._regions.read(item["region_file"], item["region_row"])
        return item

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """What a DataLoader calls. These items also have dense `targets`.

        transformers.Trainer keeps only the keys that the model names, before Collate sees them.
        """
        items = [self[index] for index in indices]
        if "labels" in self.columns and self.manifest.has(ANSWERS):
            for item, row in zip(items, dense_targets(items, len(self.answers)), strict=True):
                item["targets"] = row
        return items

    def __repr__(self) -> str:
        return f"<{self._rows:,} examples of {self.split} in {self.folder}>"

    @property
    def columns(self) -> list[str]:
        return self._table.column_names

    def column(self, name: str) -> pa.ChunkedArray:
        """Return a whole column without reading any regions."""
        return self._table[name]

    @cached_property
    def words(self) -> list[str]:
        return read_list(self.folder, WORDS)

    @cached_property
    def answers(self) -> list[str]:
        return self.folder.read_json(ANSWERS)

    @cached_property
    def object_names(self) -> list[str] | None:
        """What an item's `object_ids` index, if the names are known."""
        files = self.manifest.region_files()
        return RegionReader(self.folder).object_names(files[0].path) if files else None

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


def dense_targets(items: Sequence[dict[str, Any]], answer_count: int) -> np.ndarray:
    targets = np.zeros((len(items), answer_count), np.float32)
    for target, item in zip(targets, items, strict=True):
        known = item["labels"] < answer_count  # the vocabulary may have grown since training
        target[item["labels"][known]] = item["scores"][known]
    return targets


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


def _remove_if_owner(path: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked worker must leave its parent's file alone
        with suppress(FileNotFoundError):
            os.unlink(path)
