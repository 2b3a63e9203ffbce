"""Beam transforms. An element describes a shard; it is never an image or a feature array."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

from vqa_prep.core.errors import explained
from vqa_prep.jobs.example_shard import write_examples_shard
from vqa_prep.jobs.region_shard import extract_shard
from vqa_prep.jobs.shards import Shard, ShardFunction, carry_out
from vqa_prep.jobs.text_shards import count_answers_shard, parse_shard, read_counts, tokenize_shard
from vqa_prep.jobs.vocabularies import write_sum

SHARD_FUNCTIONS: dict[str, ShardFunction] = {
    "regions": extract_shard,
    "tokens": tokenize_shard,
    "layouts": parse_shard,
    "answers": count_answers_shard,
    "examples": write_examples_shard,
}


@dataclass
class MapShards(beam.PTransform):
    """Shard -> the path of its published file."""

    stage: str
    workers_per_host: int | None = None

    def _carry_out(self, shard: Shard) -> str:
        return carry_out(shard, SHARD_FUNCTIONS[self.stage], self.workers_per_host)

    def expand(self, shards: Any) -> Any:
        return shards | self.stage >> beam.Map(self._carry_out)


def add_counts(parts: Iterable[Counter[str]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part)
    return total


@dataclass
class SumCounts(beam.PTransform):
    """(path of a sum, path of one shard's result) -> the path of each written sum."""

    root: str

    def _read(self, target: str, part: str) -> tuple[str, Counter[str]]:
        with explained(self.root):
            return target, read_counts(self.root, part)

    def _write(self, target: str, counts: Counter[str]) -> str:
        with explained(self.root):
            return write_sum(self.root, target, counts)

    def expand(self, pairs: Any) -> Any:
        return (
            pairs
            | "Read" >> beam.MapTuple(self._read).with_output_types(tuple[str, Any])
            | "Sum" >> beam.CombinePerKey(add_counts)
            | "Write" >> beam.MapTuple(self._write)
        )
