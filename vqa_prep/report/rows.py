"""Read whole columns of a split, or a few of its rows, and tell which picture each row is about."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.report.wording import Row
from vqa_prep.store.folder import Folder
from vqa_prep.store.image_table import read_image_table
from vqa_prep.store.manifest import Manifest
from vqa_prep.store.reader import read_batches
from vqa_prep.store.region_files import open_region_file

POINTERS = ["image_id", "image_row", "region_file", "region_row"]


@dataclass(frozen=True)
class PictureNumbers:
    """For each split, a number for the picture of each question, or -1 if it has none."""

    # Equal files have one number. It is a row of the table of pictures, if they are in it.
    by_file: dict[str, np.ndarray]  # only the splits that have pictures or regions
    by_id: dict[str, np.ndarray]  # all splits, unless they are all in `by_file`


def number_pictures(folder: Folder, manifest: Manifest) -> PictureNumbers:
    """Number the picture of every question, alike in all splits."""
    splits = [name for name, split in manifest.splits.items() if split["rows"]]
    by_file = _by_file(folder, manifest, splits)
    if len(by_file) == len(splits):
        return PictureNumbers(by_file, {})
    columns = [read_texts(folder, manifest, split, "image_id") for split in splits]
    ids = pa.chunked_array([chunk for column in columns for chunk in column.chunks])
    parts = np.split(_first_places(ids), np.cumsum([*map(len, columns)])[:-1])
    return PictureNumbers(by_file, dict(zip(splits, parts, strict=True)))


def read_texts(folder: Folder, manifest: Manifest, split: str, name: str) -> pa.ChunkedArray:
    """Return a whole column of a split as text. It is null if the folder lacks it."""
    batches = read_batches(folder, manifest, split, [name])
    return pa.chunked_array([column(batch, name, pa.string()) for batch in batches], pa.string())


def column(batch: pa.RecordBatch, name: str, kind: pa.DataType) -> pa.Array:
    """Return a batch's column as the type `kind`. It is null if the folder lacks it."""
    return batch[name].cast(kind) if name in batch.schema.names else pa.nulls(len(batch), kind)


def right_answers(batch: pa.RecordBatch, by_choice: bool) -> pa.Array:
    """Return each row's answers. With `by_choice`, its right choice replaces its direct answers."""
    answers = column(batch, "answers", pa.list_(pa.string()))
    if not by_choice or "right_choice" not in batch.schema.names:
        return answers
    right = batch["right_choice"]
    alone = pa.ListArray.from_arrays(np.arange(len(batch) + 1), right).cast(answers.type)
    return pc.if_else(right.is_valid(), alone, answers)


def answer_rule(manifest: Manifest, split: str) -> str:
    """Return the name of the normaliser by which a split's answers are compared."""
    # Stored by an earlier release: one rule for all splits.
    for_all = manifest.stages.get("answers", {}).get("settings", {}).get("normalize")
    return manifest.splits[split].get("normalize") or for_all or "plain"


def read_rows(
    folder: Folder, manifest: Manifest, split: str, places: Sequence[int], columns: Sequence[str]
) -> list[Row]:
    """Return the rows at some places in a split. Only the files that hold them are read."""
    found: dict[int, Row] = {}
    end = 0
    for entry in manifest.example_files(split):
        start, end = end, end + entry.rows
        if own := [place for place in places if start <= place < end]:
            batches = read_batches(folder, replace(manifest, files=[entry]), split, columns)
            rows = pa.Table.from_batches(batches).take([place - start for place in own])
            found |= dict(zip(own, rows.to_pylist(), strict=True))
    return [found[place] | {"split": split} for place in places]


def _by_file(folder: Folder, manifest: Manifest, splits: list[str]) -> dict[str, np.ndarray]:
    """Number the pictures by their hashes: the table's, and then those of the region files."""
    pointers = {split: _pointers(folder, manifest, split) for split in splits}
    digests = read_image_table(folder, manifest, ["sha256"])["sha256"]
    in_table = len(digests)
    if any(((rows < 0) & (regions >= 0)).any() for rows, regions in pointers.values()):
        more = [_region_digests(folder, entry.path) for entry in manifest.region_files()]
        digests = pa.chunked_array([*digests.chunks, *more])
    first = _first_places(digests)
    same = np.where(first < 0, np.arange(len(first)), first)
    if len(same) > in_table:  # imported regions have no hash, but a question may name their picture
        for rows, regions in pointers.values():
            has_both = (rows >= 0) & (regions >= 0)
            same[in_table + regions[has_both]] = same[rows[has_both]]
    numbers = {}
    for split, (rows, regions) in pointers.items():
        places = np.where((rows < 0) & (regions >= 0), in_table + regions, rows)
        if (places >= 0).any():
            numbers[split] = np.where(places >= 0, same[places], -1)
    return numbers


def _pointers(folder: Folder, manifest: Manifest, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each question's row in the table of pictures, and among all regions; -1 if none."""
    entries = manifest.region_files()
    paths = pa.array([entry.path for entry in entries], pa.string())
    starts = pa.array(np.cumsum([0, *(entry.rows for entry in entries)]))
    rows, regions = [], []
    for batch in read_batches(folder, manifest, split, POINTERS[1:]):
        start = starts.take(pc.index_in(column(batch, "region_file", pa.string()), paths))
        regions.append(pc.add(start, column(batch, "region_row", pa.int32())).fill_null(-1))
        rows.append(column(batch, "image_row", pa.int32()).fill_null(-1))
    return np.concatenate(rows), np.concatenate(regions)


def _region_digests(folder: Folder, path: str) -> pa.Array:
    with open_region_file(folder.location(path)) as file:
        digests = file["image_sha256"][:].astype("S64").tolist()
    return pa.array([digest or None for digest in digests], pa.string())


def _first_places(values: pa.ChunkedArray) -> np.ndarray:
    """Return the place at which each value first occurs, or -1 for a null."""
    return pc.index_in(values, values, skip_nulls=True).fill_null(-1).to_numpy()
