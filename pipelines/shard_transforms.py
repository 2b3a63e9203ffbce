"""The Beam transforms of `prepare`. Their elements describe shards, and hold no image or array."""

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
    """A transform that does each list of shards on one worker, and gives the files' paths."""

    workers_per_host: int | None = None

    def expand(self, shards: Any) -> Any:
        return shards | beam.FlatMap(run_shards, self.workers_per_host)


def add_counts(parts: Iterable[Any]) -> Any:
    """Return the sum of several Counters."""
    total: Counter[Any] = Counter()
    for part in parts:
        total.update(part)
    return total


@dataclass
class SumCounts(beam.PTransform):
    """A transform that sums the counts of many shards into files, and gives the files' paths.

    An element is a stage, the path of the sum to write, and the path of one shard's result.
    """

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
