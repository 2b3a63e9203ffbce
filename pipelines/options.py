"""How a job is to be run, and what it reports back."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from vqa_prep.core.errors import UsageError
from vqa_prep.core.records import SetAside

if TYPE_CHECKING:
    from vqa_prep.jobs.estimate import Estimate
    from vqa_prep.store.manifest import Manifest

_CONFLICTS = {
    "slurm": ("task", "scheduler", "finish"),
    "task": ("finish",),
    "scheduler": ("workers",),
}


@dataclass(frozen=True)
class RunOptions:
    """How to run a job. Each field is the command's option of the same name."""

    workers: int | None = None  # None: one for each visible GPU
    shard_size: int | None = None
    scheduler: str | None = None
    task: str | None = None  # "I/N": do only the shards whose index mod N is I
    finish: bool = False
    slurm: int | None = None
    sbatch: tuple[str, ...] = ()
    dry_run: bool = False
    overwrite: bool = False
    keep_rest: bool = False  # `overwrite` replaces only what conflicts with the command
    allow_missing: bool = False
    beam: tuple[str, ...] = ()
    command: tuple[str, ...] = ()  # the command's own arguments, which Slurm's jobs repeat

    def __post_init__(self) -> None:
        if self.beam and not self.beam[0].startswith("--"):
            raise UsageError(
                f"Unexpected argument {self.beam[0]}. Give one input, and Beam options after `--`."
            )
        for name in ("workers", "shard_size", "slurm"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise UsageError(f"{name} is {value}, but must be at least 1.")
        for one, others in _CONFLICTS.items():
            if getattr(self, one) and (
                other := next((o for o in others if getattr(self, o)), None)
            ):
                raise UsageError(f"--{one} and --{other} do not go together. Choose one.")
        if self.sbatch and not self.slurm:
            raise UsageError("--sbatch needs --slurm N.")
        if self.slurm and not self.command:
            raise UsageError('Only the command submits to Slurm. In your own job, use task="I/N".')
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", self.task or "")
        if self.task is not None and not (match and int(match[1]) < int(match[2])):
            raise UsageError(f"--task {self.task}: write I/N with I from 0 to N-1, such as 0/4.")


@dataclass
class PrepareResult:
    """What `prepare` did. Until the folder is finished, `manifest` is None and `splits` empty."""

    folder: str
    splits: dict[str, int] = field(default_factory=dict)  # the questions in each
    computed: Counter[str] = field(default_factory=Counter)  # rows by stage, in this call
    set_aside: list[SetAside] = field(default_factory=list)
    findings: list[str] = field(default_factory=list, repr=False)  # what looks wrong
    notes: list[str] = field(default_factory=list, repr=False)  # such as files that were not read
    changed: bool = True
    manifest: "Manifest | None" = field(default=None, repr=False)
    estimate: "Estimate | None" = field(default=None, repr=False)  # of a dry run
    submitted: str = field(default="", repr=False)  # Slurm's jobs or, in a dry run, its scripts
    without_regions: bool = field(default=False, repr=False)  # wanted, but there was no image
    shards_left: int = field(default=0, repr=False)
