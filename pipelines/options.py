"""How a job is to be run. Nothing here changes what it produces."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class RunOptions:
    workers: int | None = None  # None: one for each visible GPU
    scheduler: str | None = None
    beam: tuple[str, ...] = ()
    task: tuple[int, int] | None = None  # (I, N): map only the shards whose index mod N is I
    steps: Literal["all", "plan", "finish"] = "all"
