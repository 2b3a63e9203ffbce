"""Choose the splits to train on, order their questions, and turn them into batches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, DataLoader

from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.files import Location
from vqa_prep.core.split_names import find_split, usual_name
from vqa_prep.models.inputs import Batch, DataShape
from vqa_prep.models.programs import program_of
from vqa_prep.models.settings import TrainSettings
from vqa_prep.store.batching import Collate, ShardSampler
from vqa_prep.store.manifest import Manifest
from vqa_prep.store.reader import Examples
from vqa_prep.text.tokens import PAD_ID, UNKNOWN_ID

_COLUMN_OF = {"regions": "region_file", "tokens": "token_ids", "layouts": "layout"}
_MODEL_INPUTS = ("token_ids", "layout", "features", "boxes", "image_size", "labels", "scores")
_SHARDS_AT_ONCE = 64


def choose_splits(
    manifest: Manifest, train: Sequence[str], val: str | None
) -> tuple[list[str], str | None]:
    """Return the splits to train on, and the one to validate on.

    The defaults are train (or the only split), and val if it exists and is not trained on.
    """
    if not train:
        train = list(manifest.splits) if len(manifest.splits) == 1 else ["train"]
    train = [find_split(name, manifest.splits) for name in train]
    val = val and find_split(val, manifest.splits)
    if val in train:
        raise UsageError(f"{val} cannot be both trained on and the --val-split.")
    if val is None:
        others = [s for s in manifest.splits if usual_name(s) == "val" and s not in train]
        val = "val" if "val" in others else max(others, default=None)
    return list(dict.fromkeys(train)), val


def open_split(folder: Location, split: str, settings: TrainSettings) -> Examples:
    """Open a split, or raise if it lacks the output of a stage that the model reads."""
    examples = Examples(folder, split, regions="regions" in settings.stages)
    if not len(examples):
        raise VqaPrepError(f"{folder}: the split {split} has no questions.")
    for stage in settings.stages:
        column = _COLUMN_OF.get(stage)
        lacks = column and (column not in examples.columns or examples.column(column).null_count)
        if lacks or stage not in examples.manifest.stages:
            raise VqaPrepError(
                f"{folder} has no {stage} for {split}, and this model needs them. "
                "Make the folder with `vqa-prep prepare`, from questions, answers and images."
            )
    return examples


def answered_rows(examples: Examples) -> np.ndarray:
    """Return the numbers of the rows that have at least one annotated answer."""
    if "answers" not in examples.columns:
        return np.empty(0, np.int64)
    return np.flatnonzero(pc.list_value_length(examples.column("answers")).fill_null(0).to_numpy())


@dataclass(frozen=True)
class MakeBatch:
    """Collate items into the model's input and its targets [B, answers]."""

    shape: DataShape
    text_vectors: Mapping[str, np.ndarray] | None = None

    def __call__(self, items: Sequence[dict[str, Any]]) -> tuple[Batch, Tensor | None]:
        keys = [key for key in _MODEL_INPUTS if key in items[0]]  # other keys may vary by split
        items = [{key: item[key] for key in keys} for item in items]
        columns = Collate(len(self.shape.answers))(items)
        tokens = columns["token_ids"]
        tokens = tokens[:, : max(int((tokens != PAD_ID).sum(1).max()), 1)]
        # A word that joined the vocabulary after training counts as unknown.
        tokens = tokens.masked_fill(tokens >= self.shape.words, UNKNOWN_ID)
        if "features" in columns:
            features, mask = columns["features"], columns["region_mask"]
            boxes = columns["boxes"].float() / columns["image_size"].repeat(1, 2)[:, None]
        else:
            features = boxes = torch.empty(len(items), 0, 4)
            mask = torch.empty(len(items), 0, dtype=torch.bool)
        layouts, known = tuple(columns.get("layout", ())), self.text_vectors
        vectors = {word: torch.tensor(known[word]) for word in words_of(layouts)} if known else {}
        return Batch(tokens, features, boxes, mask, layouts, vectors), columns.get("targets")


def words_of(layouts: Iterable[str]) -> list[str]:
    """Return the words that need a text vector: those of the attend and classify modules."""
    nodes = (step.node for layout in layouts for step in program_of(layout))
    return sorted({node.name for node in nodes if node.type in ("attend", "classify")})


def epoch_order(splits: Sequence[Examples], seed: int, epoch: int) -> np.ndarray:
    """Return the order in which an epoch visits the answered rows of the concatenated splits.

    Each split is shuffled by shard, and the splits are then interleaved at random.
    """
    sizes = [len(split) for split in splits]
    turns = np.random.default_rng([seed, epoch, 1]).permutation(np.repeat(range(len(sizes)), sizes))
    order = np.empty(len(turns), np.int64)
    answered = np.zeros(len(turns), bool)  # a row without annotations must not teach "all wrong"
    window = max(_SHARDS_AT_ONCE // len(splits), 1)
    for number, split in enumerate(splits):
        # Every process computes the whole order, so that batches do not depend on how many
        # processes there are.
        sampler = ShardSampler(split, seed=seed, window=window, rank=0, world_size=1)
        sampler.set_epoch(epoch)
        start = sum(sizes[:number])
        order[turns == number] = start + np.fromiter(sampler, np.int64)
        answered[start + answered_rows(split)] = True
    return order[answered[order]]


def cut(rows: np.ndarray, size: int) -> list[np.ndarray]:
    """Divide the rows into batches of `size`. The last one may be shorter."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def load_batches(
    splits: Sequence[Examples],
    rows: Iterable[np.ndarray],
    shape: DataShape,
    device: torch.device,
    workers: int | None,
) -> Iterator[tuple[Batch, Tensor | None]]:
    """Yield one batch, on the device, for each array of rows."""
    on_gpu = device.type == "cuda"
    datasets: list[Any] = list(splits)
    loader: DataLoader[Any] = DataLoader(
        datasets[0] if len(datasets) == 1 else ConcatDataset(datasets),
        batch_sampler=[batch.tolist() for batch in rows],
        collate_fn=MakeBatch(shape, splits[0].text_vectors),
        num_workers=(4 if on_gpu else 0) if workers is None else workers,
        pin_memory=on_gpu,
        generator=torch.Generator(),  # without its own, a loader would use dropout's generator
    )
    for batch, targets in loader:
        yield batch.to(device), None if targets is None else targets.to(device)
