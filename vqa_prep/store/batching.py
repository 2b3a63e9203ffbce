"""A collate function and a sampler for torch's DataLoader."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow.compute as pc

from vqa_prep.core.errors import UsageError
from vqa_prep.store.fetched import Fetched, Ragged, dense_targets
from vqa_prep.store.reader import Examples
from vqa_prep.store.region_reader import PER_REGION
from vqa_prep.store.rows import ARRAYS

if TYPE_CHECKING:
    import torch

T = TypeVar("T")
_SMALL = [key for key in PER_REGION if key != "features"]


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

        if not isinstance(items, Fetched) or not items.is_untouched:
            batch = self._tensors(_columns(items))
        elif (found := items.find_regions()) is None or found.downloaded:
            batch = self._tensors(items.columns() | (found.views() if found else {}))
        else:
            gather_features = found.feature_gatherer()
            the_rest = _meanwhile(
                lambda: self._tensors(items.columns() | found.views(_SMALL), mask_of="boxes")
            )
            batch = {"features": torch.from_numpy(gather_features())} | the_rest()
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

    def _tensors(self, batch: dict[str, Any], mask_of: str = "features") -> dict[str, Any]:
        import torch

        if batch.keys() >= {"labels", "scores"}:
            batch.pop("targets", None)
            if self.answer_count is not None:
                batch["targets"] = dense_targets(
                    batch["labels"], batch["scores"], self.answer_count
                )
        if mask_of in batch:
            marks = [b"\1" * len(regions) for regions in batch[mask_of]]
            batch["region_mask"] = Ragged(marks, np.dtype(bool)).padded()
        for key, values in batch.items():
            if isinstance(values, Ragged):
                batch[key] = values.padded()
            elif isinstance(values, list) and isinstance(values[0], np.ndarray):
                batch[key] = _pad(values) if key in PER_REGION else np.array(values)
        if "token_ids" in batch:
            batch["question_mask"] = np.asarray(batch["token_ids"]) != 0
        return {
            k: torch.from_numpy(v) if isinstance(v, np.ndarray) else v for k, v in batch.items()
        }


collate = Collate()


def _columns(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
    columns: dict[str, Any] = {key: [item[key] for item in items] for key in items[0]}
    for key in ARRAYS:
        if isinstance(first := items[0].get(key), np.ndarray):
            cells = [np.asarray(cell, first.dtype).tobytes() for cell in columns[key]]
            columns[key] = Ragged(cells, first.dtype)
    return columns


def _pad(arrays: Sequence[np.ndarray]) -> np.ndarray:
    lengths = set(map(len, arrays))
    shape = (len(arrays), max(lengths), *arrays[0].shape[1:])
    if len(lengths) == 1:
        return np.concatenate(arrays).reshape(shape)
    padded = np.zeros(shape, arrays[0].dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return padded


def _meanwhile(work: Callable[[], T]) -> Callable[[], T]:
    """Start `work` on a second core, unless torch is held to one, as in a DataLoader's worker.

    Call the result to get its value.
    """
    import torch

    return _helper(os.getpid()).submit(work).result if torch.get_num_threads() > 1 else work


@cache
def _helper(process: int) -> ThreadPoolExecutor:
    """Each process has its own, since a thread does not survive a fork."""
    return ThreadPoolExecutor(1, "collate")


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
    """Number each row's region file or, without regions, its example file."""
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
