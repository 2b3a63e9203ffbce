"""Beam transforms. An element describes shards; it is never an image or a feature array."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

from vqa_prep.core.errors import explained
from vqa_prep.jobs.example_shard import write_examples_shard
from vqa_prep.jobs.region_shard import extract_shards
from vqa_prep.jobs.shards import Shard, ShardFunction, carry_out, one_by_one
from vqa_prep.jobs.text_shards import count_answers_shard, parse_shard, read_counts, tokenize_shard
from vqa_prep.jobs.vocabularies import write_sum

SHARD_FUNCTIONS: dict[str, ShardFunction] = {
    "regions": extract_shards,
    "tokens": one_by_one(tokenize_shard),
    "layouts": one_by_one(parse_shard),
    "answers": one_by_one(count_answers_shard),
    "examples": one_by_one(write_examples_shard),
}


@dataclass
class MapShards(beam.PTransform):
    """A list of shards, for one worker to do in a row -> the path of each published file."""

    stage: str
    workers_per_host: int | None = None

    def _carry_out(self, shards: list[Shard]) -> list[str]:
        return carry_out(shards, SHARD_FUNCTIONS[self.stage], self.workers_per_host)

    def expand(self, shards: Any) -> Any:
        return shards | self.stage >> beam.FlatMap(self._carry_out)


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
