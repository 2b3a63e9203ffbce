"""The transforms of `prepare`. An element describes shards; it is never an image or an array."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

from vqa_prep.core.errors import explained
from vqa_prep.engine.shards import run_shards
from vqa_prep.engine.vocabulary import VocabularyStage, write_sum
from vqa_prep.store.folder import Folder


@dataclass
class RunShards(beam.PTransform):
    """A list of shards, for one worker to do in a row -> the path of each published file."""

    workers_per_host: int | None = None

    def expand(self, shards: Any) -> Any:
        return shards | beam.FlatMap(run_shards, self.workers_per_host)


def add_counts(parts: Iterable[Any]) -> Any:
    total: Counter[Any] = Counter()
    for part in parts:
        total.update(part)
    return total


@dataclass
class SumCounts(beam.PTransform):
    """(stage, path of a sum, path of one shard's result) -> the path of each written sum."""

    root: str

    def _read(
        self, stage: VocabularyStage[Any], target: str, part: str
    ) -> tuple[str, Counter[str]]:
        with explained(self.root):
            return target, stage.read_counts(Folder(self.root), part)

    def _write(self, target: str, counts: Counter[str]) -> str:
        with explained(self.root):
            return write_sum(self.root, target, counts)

    def expand(self, parts: Any) -> Any:
        return (
            parts
            | "Read" >> beam.MapTuple(self._read).with_output_types(tuple[str, Any])
            | "Sum" >> beam.CombinePerKey(add_counts)
            | "Write" >> beam.MapTuple(self._write)
        )
