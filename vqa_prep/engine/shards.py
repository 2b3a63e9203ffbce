"""Describe shards, the units of work, and run them on a worker."""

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

# A Dask worker may have many threads, but only one model, so it does one list of shards at a time.
_ONE_AT_A_TIME = threading.Lock()


class Step(Protocol):
    """Whatever does a shard's work: a stage, or the writer of the examples."""

    name: ClassVar[str]
    unit: ClassVar[str]

    def run(self, shards: Sequence["Shard"]) -> None: ...


@dataclass(frozen=True)
class Shard:
    """A small description of one file to make, from which any worker can make it."""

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
        """Make the shard's file with `write`, publish it, and then write its receipt."""
        produce(self.folder, self.path, write)
        record(self.folder, self.path, self.step.name, self.fingerprint, self.rows, **details)
        self.report_done()

    def report_done(self) -> None:
        """Tell the driver's progress display that all the shard's rows are done."""
        Heartbeat(self.folder, self.path).beat(self.rows)


def for_each(work: Callable[[Shard], None], shards: Sequence[Shard], suits_threads: bool) -> None:
    """Call `work` on each shard; in several threads if `suits_threads` and there are many rows."""
    in_threads(work, shards, sum(shard.rows for shard in shards) if suits_threads else 0)


def run_shards(shards: Sequence[Shard], workers_per_host: int | None = None) -> list[str]:
    """Do one step's shards on a worker, and return their paths.

    Shards that are done already are skipped, since a runner may hand out the same ones twice.
    """
    with _ONE_AT_A_TIME, explained(shards[0].root):
        if workers_per_host:  # torch reads these variables when a shard first imports it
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
