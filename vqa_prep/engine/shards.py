"""The unit of work: a small description of a shard, which any worker can do."""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

from vqa_prep.core.devices import usable_cores
from vqa_prep.core.errors import VqaPrepError, explained
from vqa_prep.core.processes import in_threads
from vqa_prep.engine.heartbeats import Heartbeat
from vqa_prep.store.folder import Folder
from vqa_prep.store.receipts import produce, read_receipt, record

# A Dask worker may have many threads, but it has one model and one share of the cores.
_ONE_AT_A_TIME = threading.Lock()


class Step(Protocol):
    """What does a shard's work: a stage, or the writer of the examples."""

    name: ClassVar[str]
    unit: ClassVar[str]

    def run(self, shards: Sequence["Shard"]) -> None: ...


@dataclass(frozen=True)
class Shard:
    step: Step
    index: int  # stays the same until the folder is finished; `--task I/N` divides by it
    root: str
    path: str  # the file to make
    fingerprint: str
    rows: int
    input: str  # the file in the folder that says what to work on
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def folder(self) -> Folder:
        return Folder(self.root)

    def deliver(self, write: Callable[[Path], object], **details: Any) -> None:
        """Publish the shard's file, and then its receipt."""
        produce(self.folder, self.path, write)
        record(self.folder, self.path, self.step.name, self.fingerprint, self.rows, **details)
        self.report_done()

    def report_done(self) -> None:
        Heartbeat(self.folder, self.path).beat(self.rows)


def for_each(work: Callable[[Shard], None], shards: Sequence[Shard], suits_threads: bool) -> None:
    in_threads(work, shards, sum(shard.rows for shard in shards) if suits_threads else 0)


def run_shards(shards: Sequence[Shard], workers_per_host: int | None = None) -> list[str]:
    """On a worker: do one step's shards. A runner may hand out the same ones twice."""
    with _ONE_AT_A_TIME, explained(shards[0].root):
        if workers_per_host:  # read by torch when it loads, in the first shard that needs it
            threads = str(max(usable_cores() // workers_per_host, 1))
            os.environ.update(OMP_NUM_THREADS=threads, MKL_NUM_THREADS=threads)
        todo = []
        for shard in shards:
            if read_receipt(shard.folder, shard.path):
                shard.report_done()
            else:
                todo.append(shard)
        try:
            shards[0].step.run(todo)
        except RuntimeError as error:  # how torch reports a lost device, or one out of memory
            raise VqaPrepError(
                f"The {shards[0].step.name} stage failed: {error}\nNo record is at fault. Once "
                "that is mended, the same command goes on from here."
            ) from error
    return [shard.path for shard in shards]
