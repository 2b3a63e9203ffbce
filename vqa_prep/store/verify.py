"""Check a finished folder against its manifest."""

import io
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from vqa_prep.core import files
from vqa_prep.core.progress import progress
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import (
    ANSWERS,
    CARD,
    EMBEDDINGS,
    WORDS,
    FileEntry,
    Manifest,
    read_manifest,
)
from vqa_prep.store.reader import read_list
from vqa_prep.store.receipts import read_receipt, write_receipt
from vqa_prep.store.region_files import read_index


def verify(folder: Folder) -> tuple[Manifest, dict[str, str]]:
    """Check every listed file. Return the manifest, and what is wrong with each damaged file."""
    manifest = read_manifest(folder)
    faults = {}
    with progress("verify", sum(entry.bytes for entry in manifest.files), "bytes") as advance:
        for entry in manifest.files:
            if fault := _check_bytes(folder, entry) or _check_content(folder, manifest, entry):
                faults[entry.path] = fault
                _force_rehash(folder, entry.path)
            advance(entry.bytes)
    for name, split in manifest.splits.items():
        listed = sum(entry.rows for entry in manifest.example_files(name))
        aside = sum(bad.kind == "question" and bad.split == name for bad in manifest.set_aside)
        if listed != split["rows"] or listed + aside != split["rows_in"]:
            faults["manifest.json"] = (
                f"split {name} had {split['rows_in']:,} rows, but {listed:,} are listed and "
                f"{aside:,} set aside; delete the manifest to have it written again"
            )
    return manifest, faults


def _check_bytes(folder: Folder, entry: FileEntry) -> str | None:
    """Say whether a file is missing or has another hash, or return None."""
    if not folder.exists(entry.path):
        return "missing"
    if entry.path != CARD and files.sha256(folder.location(entry.path)) != entry.sha256:
        return "its SHA-256 is not the manifest's"  # the card is the user's to edit
    return None


def _check_content(folder: Folder, manifest: Manifest, entry: FileEntry) -> str | None:
    """Say what is wrong with a file's row count or its references to regions, or return None."""
    rows = entry.rows
    if entry.stage == "regions":
        rows = len(read_index(folder.location(entry.path)).image_ids)
    elif entry.stage in ("examples", "images"):
        with folder.open(entry.path) as stream:
            file = pq.ParquetFile(stream, pre_buffer=False)
            rows = file.metadata.num_rows
            if fault := _check_pointers(file, manifest):
                return fault
    elif entry.path in (WORDS, ANSWERS):
        rows = len(read_list(folder, entry.path))
    elif entry.path == EMBEDDINGS:
        rows = len(np.load(io.BytesIO(folder.read_bytes(EMBEDDINGS))))
    return None if rows == entry.rows else f"it has {rows:,} rows, not {entry.rows:,}"


def _check_pointers(file: pq.ParquetFile, manifest: Manifest) -> str | None:
    """Return a message if an example refers to a row that does not exist, or else None."""
    if "image_row" in file.schema_arrow.names:
        last = pc.max(file.read(["image_row"], use_threads=False)["image_row"]).as_py()
        if last is not None and last >= sum(entry.rows for entry in manifest.image_files()):
            return f"it points at row {last} of the table of pictures, which has fewer"
    if "region_file" not in file.schema_arrow.names:
        return None
    sizes = {entry.path: entry.rows for entry in manifest.region_files()}
    table = file.read(["region_file", "region_row"], use_threads=False).drop_null()
    spans = table.group_by("region_file").aggregate([("region_row", "min"), ("region_row", "max")])
    for span in spans.to_pylist():
        path, last = span["region_file"], span["region_row_max"]
        if span["region_row_min"] < 0 or last >= sizes.get(path, 0):
            return f"it points at row {last} of {path}, which the manifest does not have"
    return None


def _force_rehash(folder: Folder, path: str) -> None:
    """Clear the size and time recorded for a file, so that the next `prepare` hashes it again.

    A bad disk can damage a file without changing its size or time.
    """
    with suppress(OSError):  # a read-only copy can still be checked
        if receipt := read_receipt(folder, path):
            write_receipt(folder, replace(receipt, stamp=""))
