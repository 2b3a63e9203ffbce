"""`vqa_prep.load`: one split of a prepared folder as a map-style dataset."""

import io
import json
import operator
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import Location
from vqa_prep.core.split_names import find_split
from vqa_prep.store.folder import Folder
from vqa_prep.store.image_table import PictureReader
from vqa_prep.store.label_names import LabelNames, read_label_names
from vqa_prep.store.listed_files import changed_error, read_listed
from vqa_prep.store.manifest import (
    ANSWERS,
    EMBEDDINGS,
    MANIFEST,
    TEXT_VECTORS,
    TEXTS,
    WORDS,
    Manifest,
    find_manifest,
    read_manifest,
)
from vqa_prep.store.region_reader import RegionReader
from vqa_prep.store.rows import MappedRows

ARRAYS = {"token_ids": np.int64, "labels": np.int64, "scores": np.float32}  # items' numpy columns
_BATCH_ROWS, _ROWS_AT_ONCE = 8192, 256


class Examples:
    """A loaded split. Item i has row i's columns, its regions' arrays and, if asked, its `image`.

    The object gives what the folder held when it was loaded, or raises an error that says that the
    folder has changed.
    """

    def __init__(
        self, folder: Location, split: str, *, regions: bool = True, images: bool = False
    ) -> None:
        self.folder = Folder(folder)
        self.manifest = read_manifest(self.folder)
        self.split = split = find_split(split, self.manifest.splits)
        if split not in self.manifest.splits:
            known = ", ".join(self.manifest.splits) or "none, only regions"
            raise VqaPrepError(f"{self.folder} has no split {split!r}. Its splits: {known}.")
        self._regions = RegionReader(self.folder, self.manifest) if regions else None
        self._rows = self.manifest.splits[split]["rows"]
        # Read the vocabularies now, so that they match the ids even if the folder changes.
        lists = filter(self.manifest.has, (WORDS, ANSWERS))
        self._lists = {path: self.folder.read_bytes(path) for path in lists}
        self._text = self._read_text()
        self._pictures = self._open_pictures() if images else None

    def _open_pictures(self) -> PictureReader:
        reader = PictureReader(self.folder, self.manifest)
        if self._rows and ("image_row" not in self.columns or self.column("image_row").null_count):
            raise VqaPrepError(
                f"The split {self.split} of {self.folder} has no pictures. Prepare it with "
                "--images, or load it without images=True."
            )
        if "image" in self.columns:
            raise VqaPrepError(
                f"{self.folder} keeps a column `image`, which images=True would hide. Prepare it "
                "without that column in --keep."
            )
        return reader

    def _read_text(self) -> MappedRows:
        try:
            return MappedRows.write(read_batches(self.folder, self.manifest, self.split))
        finally:  # `prepare` removes the manifest before it changes a file, and writes it last
            now = find_manifest(self.folder) or Manifest()
            if now.example_files(self.split) != self.manifest.example_files(self.split):
                raise changed_error(self.folder.location(MANIFEST))

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle: a handle to the text's file, and no text or large arrays."""
        state = {k: v for k, v in vars(self).items() if k not in ("embeddings", "text_vectors")}
        return state | {"_text": self._text.handle}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._text = MappedRows.reopen(state["_text"]) or self._read_text()

    def __len__(self) -> int:
        return self._rows

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for start in range(0, self._rows, _ROWS_AT_ONCE):
            for row in self._text.table.slice(start, _ROWS_AT_ONCE).to_pylist():
                yield from self._items([row])  # singly, so that a kept item holds no others' memory

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._items(self._text.take([self._checked(index)]))[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """Return a batch's items for a DataLoader, each with dense `targets` too.

        The targets are added here because transformers.Trainer drops `labels` and `scores` before
        Collate sees them, unless the model names them.
        """
        items = self._items(self._text.take([*map(self._checked, indices)]))
        if items and "labels" in items[0] and ANSWERS in self._lists:
            labels, scores = ([item[key] for item in items] for key in ("labels", "scores"))
            targets = dense_targets(labels, scores, len(self.answers))
            for item, row in zip(items, targets, strict=True):
                item["targets"] = row
        return items

    def _checked(self, index: int) -> int:
        if not -self._rows <= (index := operator.index(index)) < self._rows:
            raise IndexError(f"{self.split} has {self._rows} rows, so there is no row {index}.")
        return index % self._rows

    def _items(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Add the numpy arrays, regions and picture to each row's dict, and return the dicts."""
        for row in rows:
            for name, dtype in ARRAYS.items():
                if name in row:
                    row[name] = np.array(row[name] or (), dtype)
        if self._regions and (pictured := [row for row in rows if row.get("region_file")]):
            names = [row["region_file"] for row in pictured]
            images = self._regions.read_many(names, [row["region_row"] for row in pictured])
            for row, arrays in zip(pictured, images, strict=True):
                row.update(arrays)
        if self._pictures:
            from PIL import Image

            from vqa_prep.images.decode import decode_image

            for row in rows:
                row["image"] = Image.fromarray(decode_image(self._pictures.read(row["image_row"])))
        return rows

    def __repr__(self) -> str:
        return f"<{self._rows:,} examples of {self.split} in {self.folder}>"

    @property
    def columns(self) -> list[str]:
        return self._text.table.column_names

    def column(self, name: str) -> pa.ChunkedArray:
        """Return a whole column without reading any regions."""
        return self._text.table[name]

    @cached_property
    def words(self) -> list[str]:
        """The words that `token_ids` index."""
        return parse_list(self._lists.get(WORDS) or self._read(WORDS))

    @cached_property
    def answers(self) -> list[str]:
        """The answers that `labels` index."""
        return parse_list(self._lists.get(ANSWERS) or self._read(ANSWERS))

    @property
    def object_names(self) -> list[str] | None:
        """The names that `object_ids` index, if they are known."""
        return self._label_names.objects

    @property
    def attribute_names(self) -> list[str] | None:
        """The names that `attribute_ids` index, if they are known."""
        return self._label_names.attributes

    @cached_property
    def _label_names(self) -> LabelNames:
        return read_label_names(self.folder, self.manifest)

    @cached_property
    def embeddings(self) -> np.ndarray | None:
        """The GloVe vectors: row i is that of `words[i]`. None if the folder has none."""
        if not self.manifest.has(EMBEDDINGS):
            return None
        return np.load(io.BytesIO(self._read(EMBEDDINGS)))

    @cached_property
    def text_vectors(self) -> dict[str, np.ndarray] | None:
        """The text vector of each answer, word of a layout, and region name.

        None unless the folder was made with the `open-vocab` detector.
        """
        if not self.manifest.has(TEXTS):
            return None
        vectors = np.load(io.BytesIO(self._read(TEXT_VECTORS)))
        return dict(zip(parse_list(self._read(TEXTS)), vectors, strict=True))

    def _read(self, path: str) -> bytes:
        return read_listed(self.folder, self.manifest, path)


def dense_targets(
    labels: Sequence[np.ndarray], scores: Sequence[np.ndarray], answer_count: int
) -> np.ndarray:
    """Return soft targets [B, answer_count], from each question's labels and their scores."""
    targets = np.zeros((len(labels), answer_count), np.float32)
    rows = np.arange(len(labels)).repeat([*map(len, labels)])
    columns = np.concatenate(labels).astype(np.int64)
    known = columns < answer_count  # the vocabulary may have grown since training
    targets[rows[known], columns[known]] = np.concatenate(scores)[known]
    return targets


def read_list(folder: Folder, path: str) -> list[str]:
    """Read a vocabulary of words or answers, as the folder has it now."""
    return parse_list(folder.read_bytes(path))


def parse_list(content: bytes) -> list[str]:
    """Parse a vocabulary: a JSON list, or a word on each line from `<pad>` on."""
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
