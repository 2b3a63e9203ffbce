"""The unit of work: a small description of a shard, which any worker can carry out."""

import os
import threading
from collections.abc import Callable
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


ShardFunction = Callable[[Shard], None]


def carry_out(shard: Shard, function: ShardFunction, workers_per_host: int | None = None) -> str:
    """Do a shard unless it is done: a runner may hand out the same one twice."""
    with _ONE_AT_A_TIME, explained(shard.root):
        if workers_per_host:  # read by torch when it loads, in the first shard that needs it
            threads = str(max(usable_cores() // workers_per_host, 1))
            os.environ.update(OMP_NUM_THREADS=threads, MKL_NUM_THREADS=threads)
        try:
            if read_receipt(shard.folder, shard.path) is None:
                function(shard)
            Heartbeat(shard.folder, shard.path).beat(shard.rows)
        except RuntimeError as error:  # how torch reports a lost device, or one out of memory
            raise VqaPrepError(
                f"The {shard.stage} stage failed: {error}\nNo record is at fault. Once that is "
                "mended, the same command goes on from here."
            ) from error
    return shard.path


def usable_cores() -> int:
    """The cores that a batch system or `taskset` left to this process."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
