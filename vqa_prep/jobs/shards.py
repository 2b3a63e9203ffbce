"""The unit of work: a small description of a shard, which any worker can carry out."""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vqa_prep.core.errors import VqaPrepError, explained
from vqa_prep.jobs.heartbeats import Heartbeat
from vqa_prep.jobs.job import Stage
from vqa_prep.store.folder import Folder
from vqa_prep.store.receipts import produce, read_receipt, record

# A Dask worker may have many threads, but it has one model and one share of the cores.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Shard:
    stage: str
    index: int  # stays the same until the folder is finished; `--task I/N` divides by it
    root: str
    path: str  # the file to make
    fingerprint: str
    rows: int
    inputs: dict[str, str]  # files in the folder, by role
    stages: dict[str, Stage] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def folder(self) -> Folder:
        return Folder(self.root)

    def deliver(self, write: Callable[[Path], object], **details: Any) -> None:
        """Publish the shard's file, and then its receipt."""
        produce(self.folder, self.path, write)
        record(self.folder, self.path, self.stage, self.fingerprint, self.rows, **details)
        self.report_done()

    def report_done(self) -> None:
        Heartbeat(self.folder, self.path).beat(self.rows)


# It gets the shards of one stage that a worker will do in a row, and publishes each in turn.
ShardFunction = Callable[[Sequence[Shard]], None]


def one_by_one(function: Callable[[Shard], None]) -> ShardFunction:
    def do_each(shards: Sequence[Shard]) -> None:
        for shard in shards:
            function(shard)

    return do_each


def carry_out(
    shards: Sequence[Shard], function: ShardFunction, workers_per_host: int | None = None
) -> list[str]:
    """Do the shards that are not done: a runner may hand out the same ones twice."""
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
            function(todo)
        except RuntimeError as error:  # how torch reports a lost device, or one out of memory
            raise VqaPrepError(
                f"The {shards[0].stage} stage failed: {error}\nNo record is at fault. Once that "
                "is mended, the same command goes on from here."
            ) from error
    return [shard.path for shard in shards]


def usable_cores() -> int:
    """The cores that a batch system or `taskset` left to this process."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
