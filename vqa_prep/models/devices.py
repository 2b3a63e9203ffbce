"""Choose a model's precision, and coordinate the processes that torchrun starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist

from vqa_prep.core.errors import UsageError


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """Return the dtype to train in. On a GPU, `auto` is bfloat16 if supported, else float16."""
    if device.type == "cpu":
        if name not in ("auto", "float32"):
            raise UsageError(f"precision={name} needs a GPU. Use auto or float32 on the CPU.")
        return torch.float32
    if name == "auto":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return getattr(torch, name)


@dataclass(frozen=True)
class Team:
    """The processes that train together, as one of them sees them."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the leader: the one process that writes files and reports progress."""
        return self.rank == 0

    def total(self, value: float) -> float:
        """Return the sum of `value` over all processes."""
        if self.size == 1:
            return value
        tensor = torch.tensor(value, dtype=torch.float64, device=self.device)
        dist.all_reduce(tensor)
        return tensor.item()

    def wait(self) -> None:
        """Block until every process has reached this point."""
        self.total(0.0)

    def share_buffers(self, model: torch.nn.Module) -> None:
        """Give every process the leader's batch-norm statistics, which the checkpoint will hold."""
        for buffer in model.buffers() if self.size > 1 else ():
            dist.broadcast(buffer, 0)

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)


@contextmanager
def join_team(device: torch.device) -> Iterator[Team]:
    """Yield the processes that train together: all that torchrun started, or this one alone."""
    # A cluster may set WORLD_SIZE for every job; only a launcher sets LOCAL_RANK too.
    if "LOCAL_RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team(device)
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Team(device, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
