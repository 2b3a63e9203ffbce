"""Go over a folder's examples and region indexes, for the counts to plot and the rows to show."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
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
    """The counts that the report plots, and the rows that it shows."""

    rows: int = 0  # how many were read; a very large folder has more
    lengths: Counter[int] = field(default_factory=Counter)  # how many questions have each length
    # How many questions have each layout, ignoring the words in its brackets.
    shapes: Counter[str] = field(default_factory=Counter)
    scores: Counter[int] = field(default_factory=Counter)  # each label's scores, summed
    answered: int = 0
    examples: list[dict[str, Any]] = field(default_factory=list)


def survey_folder(
    folder: Folder,
    manifest: Manifest,
    examples: int,
    seed: int,
    columns: Sequence[str] | None = None,
) -> Survey:
    """Count over a folder's questions, and draw `examples` rows at random.

    If `columns` is given, only those are read, and the counts that need others stay empty.
    """
    survey, draw = Survey(), random.Random(seed)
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
        start = 0
        for batch in _batches(folder, replace(manifest, files=entries), split, rows, columns):
            _count(batch, survey)
            here = picks[(picks >= start) & (picks < start + len(batch))] - start
            if len(here):
                survey.examples += [row | {"split": split} for row in batch.take(here).to_pylist()]
            start += len(batch)
        survey.rows += start
    if not any(row.get("region_file") for row in survey.examples):
        survey.examples += _pick_images(
            manifest.region_files(), examples // (1 + bool(splits)), draw
        )
    # Unshuffled, the page would open with a single split, and several questions on one image.
    draw.shuffle(survey.examples)
    del survey.examples[examples:]
    return survey


def count_regions(folder: Folder, manifest: Manifest) -> Counter[int]:
    """Return how many images have each number of regions."""
    counts: Counter[int] = Counter()
    for entry in limits.spread(manifest.region_files(), limits.SCANNED_FILES):
        with open_region_file(folder.location(entry.path)) as file:
            counts.update(np.diff(file["offsets"][:]).tolist())
    return counts


def _share(total: int, sizes: dict[str, int]) -> dict[str, int]:
    """Divide `total` evenly, and pass on what a small split cannot use."""
    shares = {}
    for position, name in enumerate(sorted(sizes, key=sizes.__getitem__)):
        shares[name] = min(sizes[name], total // (len(sizes) - position))
        total -= shares[name]
    return shares


def _batches(
    folder: Folder, manifest: Manifest, split: str, rows: int, columns: Sequence[str] | None
) -> Iterator[pa.RecordBatch]:
    """Yield the first `rows` rows of a split."""
    for batch in read_batches(folder, manifest, split, columns):
        yield batch.slice(0, rows)
        if (rows := rows - len(batch)) <= 0:
            return


def _count(batch: pa.RecordBatch, survey: Survey) -> None:
    """Add a batch's question lengths, layouts and answer scores to the survey."""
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


def _pick_images(entries: list[FileEntry], count: int, draw: random.Random) -> list[dict[str, Any]]:
    """Draw images at random, as examples for a folder in which no question has regions."""
    ends = np.cumsum([0, *(entry.rows for entry in entries)])
    picks = draw.sample(range(ends[-1]), min(count, ends[-1]))
    places = np.searchsorted(ends, picks, side="right") - 1
    return [
        {"region_file": entries[place].path, "region_row": int(pick - ends[place])}
        for pick, place in zip(picks, places, strict=True)
    ]
