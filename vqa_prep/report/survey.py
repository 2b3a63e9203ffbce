"""One pass over a folder's examples and region indexes: the counts to plot, and rows to show."""

import random
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.core.tables import value_counts
from vqa_prep.report import limits
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import FileEntry, Manifest
from vqa_prep.store.reader import read_batches
from vqa_prep.store.region_files import open_region_file


@dataclass
class Survey:
    rows: int = 0  # read, which is fewer than the folder has if it is very large
    lengths: Counter[int] = field(default_factory=Counter)  # tokens -> questions
    shapes: Counter[str] = field(default_factory=Counter)  # layout without names -> questions
    scores: Counter[int] = field(default_factory=Counter)  # label -> its scores, summed
    answered: int = 0
    regions: Counter[int] = field(default_factory=Counter)  # regions -> images
    images: dict[str, set[Hashable]] = field(default_factory=dict)  # by split
    examples: list[dict[str, Any]] = field(default_factory=list)


def survey_folder(
    folder: Folder,
    manifest: Manifest,
    examples: int,
    seed: int,
    columns: Sequence[str] | None = None,
) -> Survey:
    """Given `columns`, it reads only those, and counts only what they tell."""
    survey, draw = Survey(), random.Random(seed)
    contents = _survey_regions(folder, manifest, survey)
    splits = [name for name, split in manifest.splits.items() if split["rows"]][: limits.SPLITS]
    sizes = {split: manifest.splits[split]["rows"] for split in splits}
    budgets, wanted = _share(limits.SCANNED_ROWS, sizes), _share(examples, sizes)
    for split in splits:
        entries = manifest.example_files(split)
        most = min(
            limits.SCANNED_FILES // len(splits), len(entries) * budgets[split] // sizes[split]
        )
        entries = limits.spread(entries, max(most, 1))
        rows = min(budgets[split], sum(entry.rows for entry in entries))
        picks = np.sort(draw.sample(range(rows), min(wanted[split], rows)))
        images, start = survey.images.setdefault(split, set()), 0
        for batch in _batches(folder, replace(manifest, files=entries), split, rows, columns):
            _count(batch, survey)
            images.update(_images(batch, contents))
            here = picks[(picks >= start) & (picks < start + len(batch))] - start
            if len(here):
                survey.examples += [row | {"split": split} for row in batch.take(here).to_pylist()]
            start += len(batch)
        survey.rows += start
    if not any(row.get("region_file") for row in survey.examples):
        survey.examples += _pick_images(
            manifest.region_files(), examples // (1 + bool(splits)), draw
        )
    # Neighbours in a file ask about the same image, and one split would fill the first screens.
    draw.shuffle(survey.examples)
    del survey.examples[examples:]
    return survey


def _share(total: int, sizes: dict[str, int]) -> dict[str, int]:
    """Divide `total` evenly, and pass on what a small split cannot use."""
    shares = {}
    for position, name in enumerate(sorted(sizes, key=sizes.__getitem__)):
        shares[name] = min(sizes[name], total // (len(sizes) - position))
        total -= shares[name]
    return shares


def _survey_regions(folder: Folder, manifest: Manifest, survey: Survey) -> dict[str, list[bytes]]:
    """Count regions, and return each file's hashes of its photographs."""
    hashes = {}
    for entry in limits.spread(manifest.region_files(), limits.SCANNED_FILES):
        with open_region_file(folder.location(entry.path)) as file:
            survey.regions.update(np.diff(file["offsets"][:]).tolist())
            hashes[entry.path] = file["image_sha256"][:].astype("S16").tolist()
    return hashes


def _batches(
    folder: Folder, manifest: Manifest, split: str, rows: int, columns: Sequence[str] | None
) -> Iterator[pa.RecordBatch]:
    for batch in read_batches(folder, manifest, split, columns):
        yield batch.slice(0, rows)
        if (rows := rows - len(batch)) <= 0:
            return


def _count(batch: pa.RecordBatch, survey: Survey) -> None:
    columns = batch.schema.names
    if "tokens" in columns:
        survey.lengths.update(value_counts(pc.list_value_length(batch["tokens"])))
    if "layout" in columns:
        shapes = pc.replace_substring_regex(batch["layout"], r"\[[^\]]*\]", "")
        survey.shapes.update(value_counts(shapes))
    if "labels" in columns:
        labels, scores = (batch[name].flatten().to_numpy() for name in ("labels", "scores"))
        sums = np.bincount(labels, scores)
        survey.scores.update({label: sums[label] for label in np.flatnonzero(sums).tolist()})
        survey.answered += len(batch) - batch["labels"].null_count


def _images(batch: pa.RecordBatch, hashes: dict[str, list[bytes]]) -> Iterator[Hashable]:
    """Know an image by its content where possible, so that a renamed copy counts as the same."""
    if "region_file" in batch.schema.names:
        files, rows = batch["region_file"].to_pylist(), batch["region_row"].to_pylist()
        for file, row in set(zip(files, rows, strict=True)):
            if file is not None:
                yield (file in hashes and hashes[file][row]) or (file, row)
    elif "image_id" in batch.schema.names:
        yield from batch["image_id"].drop_null().unique().to_pylist()


def _pick_images(entries: list[FileEntry], count: int, draw: random.Random) -> list[dict[str, Any]]:
    ends = np.cumsum([0, *(entry.rows for entry in entries)])
    picks = draw.sample(range(ends[-1]), min(count, ends[-1]))
    places = np.searchsorted(ends, picks, side="right") - 1
    return [
        {"region_file": entries[place].path, "region_row": int(pick - ends[place])}
        for pick, place in zip(picks, places, strict=True)
    ]
