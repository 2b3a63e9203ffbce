"""A collate function and a sampler for torch's DataLoader."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc

from vqa_prep.core.errors import UsageError
from vqa_prep.store.reader import ARRAYS, Examples, dense_targets
from vqa_prep.store.region_reader import PER_REGION

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Collate:
    """Turn items into a batch of torch tensors; text and ids stay lists.

        DataLoader(train, 32, collate_fn=Collate(len(train.answers), dtype=torch.float32))

    Regions are padded with zeros, and `region_mask` [B, K] marks the real ones, as `question_mask`
    does for `token_ids`. Given `answer_count`, the batch has dense `targets` [B, answer_count].
    Features keep their stored type unless `dtype` is given; on a GPU, casting there is cheaper.
    A Hugging Face `tokenizer` adds its `input_ids` and `attention_mask` for the questions.
    """

    answer_count: int | None = None
    dtype: torch.dtype | None = None
    tokenizer: Callable[..., Mapping[str, Any]] | None = None

    def __call__(self, items: Sequence[dict[str, Any]]) -> dict[str, Any]:
        import torch

        batch: dict[str, Any] = {key: [item[key] for item in items] for key in items[0]}
        if batch.keys() >= {"labels", "scores"}:
            batch.pop("targets", None)
            if self.answer_count is not None:
                batch["targets"] = dense_targets(
                    batch["labels"], batch["scores"], self.answer_count
                )
        if "features" in batch:
            counts = np.array([*map(len, batch["features"])])
            batch["region_mask"] = np.arange(counts.max()) < counts[:, None]
        for key, values in batch.items():
            if isinstance(values, list) and isinstance(values[0], np.ndarray):
                batch[key] = (
                    _pad(values) if key in PER_REGION or key in ARRAYS else np.array(values)
                )
        if "token_ids" in batch:
            batch["question_mask"] = np.asarray(batch["token_ids"]) != 0
        batch = {
            k: torch.from_numpy(v) if isinstance(v, np.ndarray) else v for k, v in batch.items()
        }
        if self.dtype and "features" in batch:
            batch["features"] = batch["features"].to(self.dtype)
        if self.tokenizer and "question" not in batch:
            raise UsageError(
                "Collate has a tokenizer, but the items have no question. With "
                "transformers.Trainer, set remove_unused_columns=False."
            )
        if self.tokenizer:
            options = {"padding": True, "truncation": True, "return_tensors": "pt"}
            batch.update(self.tokenizer(batch["question"], **options))
        return batch


collate = Collate()


def _pad(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Stack arrays, adding zeros to the shorter ones."""
    lengths = set(map(len, arrays))
    shape = (len(arrays), max(lengths), *arrays[0].shape[1:])
    if len(lengths) == 1:
        block: Any = arrays[0].base if _lie_end_to_end(arrays) else np.concatenate(arrays)
        return np.reshape(block, shape)
    padded = np.zeros(shape, arrays[0].dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return padded


def _lie_end_to_end(arrays: Sequence[np.ndarray]) -> bool:
    """Tell whether equally long arrays are consecutive slices of one array in memory."""
    block, length = arrays[0].base, len(arrays[0])
    if not isinstance(block, np.ndarray) or block.shape[:1] != (length * len(arrays),):
        return False
    # An array's interface has its address, shape, strides and type.
    parts = (block[n * length : (n + 1) * length] for n in range(len(arrays)))
    return all(
        a.__array_interface__ == b.__array_interface__ for a, b in zip(arrays, parts, strict=True)
    )


class ShardSampler:
    """Shuffles the shards, then the rows within each `window` of them, so reads stay local.

        DataLoader(train, 32, sampler=ShardSampler(train, seed=0), collate_fn=Collate())

    It takes a split from `load`, or any nesting of torch's Subset and ConcatDataset over splits.
    Each rank takes an equal, contiguous share of that order; up to `world_size - 1` rows repeat
    to make the shares equal. Rank and world size default to torchrun's environment.
    """

    def __init__(
        self,
        examples: Any,
        *,
        seed: int = 0,
        window: int = 16,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self.rank = int(os.environ.get("RANK", 0)) if rank is None else rank
        self.world_size = world_size or int(os.environ.get("WORLD_SIZE", 1))
        if not 0 <= self.rank < self.world_size or window < 1:
            raise UsageError("ShardSampler needs 0 <= rank < world_size and a window of 1 or more.")
        self.seed, self.window = seed, window
        self._shards = _shard_of_rows(examples)
        self.set_epoch(0)

    def set_epoch(self, epoch: int, start: int = 0) -> None:
        """Choose the epoch's order. To resume, `start` is how many rows this rank has trained on.

        The trainer counts them, because a DataLoader draws rows ahead of their use.
        """
        self.epoch, self.start = epoch, start

    def __len__(self) -> int:
        return max(self._share() - self.start, 0)

    def __iter__(self) -> Iterator[int]:
        random = np.random.default_rng([self.seed, self.epoch])
        windows = random.permutation(self._shards.max(initial=0) + 1) // self.window
        order = random.permutation(len(self._shards))
        order = order[np.argsort(windows[self._shards[order]], kind="stable")]
        shares = np.resize(order, (self.world_size, self._share()))
        return map(int, shares[self.rank, self.start :])

    def _share(self) -> int:
        return -(-len(self._shards) // self.world_size)


def _shard_of_rows(examples: Any) -> np.ndarray:
    """Return the number of each row's region file or, without regions, of its example file."""
    if hasattr(examples, "indices"):  # a Subset
        return _shard_of_rows(examples.dataset)[np.asarray(examples.indices, np.int64)]
    if hasattr(examples, "datasets"):  # a ConcatDataset
        parts = [_shard_of_rows(part) for part in examples.datasets]
        firsts = np.cumsum([0, *(part.max(initial=-1) + 1 for part in parts)])
        return np.concatenate([part + first for part, first in zip(parts, firsts, strict=False)])
    if not isinstance(examples, Examples):
        raise UsageError(
            f"ShardSampler takes what `load` returns, not a {type(examples).__name__}."
        )
    if "region_file" in examples.columns and not examples.column("region_file").null_count:
        names = examples.column("region_file")
        return pc.index_in(names, pc.unique(names)).to_numpy()
    rows = [entry.rows for entry in examples.manifest.example_files(examples.split)]
    return np.repeat(np.arange(len(rows)), rows)
