"""Feed res5 the grids of several images in chunks of a fixed size."""

from typing import Protocol

import torch
from torch import Tensor

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.progress import say


class Res5(Protocol):
    multiple: int  # chunks are padded to a multiple of this many grids

    def __call__(self, cells: Tensor, grids: Tensor) -> Tensor: ...


class ChunkedRes5:
    """Runs each distinct grid once: in `half` if there is one, and in `full` if that overflows."""

    def __init__(self, full: Res5, half: Res5 | None, chunk_size: int) -> None:
        self.full, self.half, self.chunk_size = full, half, chunk_size
        self.overflows = 0

    def __call__(self, cells: Tensor, grids: Tensor) -> Tensor:
        """Return the features [..., D] of grids [..., 49]."""
        # Grids repeat where RoIs round to the same cells, and within a RoI 7 cells across.
        distinct, places = grids.flatten(0, -2).unique(dim=0, return_inverse=True)
        results = []
        done = 0
        while done < len(distinct):
            chunk = distinct[done : done + self.chunk_size]
            try:
                results.append(self._run(cells, chunk))
                done += len(chunk)
            except torch.OutOfMemoryError:
                self._shrink(len(chunk))
        return torch.cat(results)[places.view(grids.shape[:-1])]

    def _run(self, cells: Tensor, chunk: Tensor) -> Tensor:
        count = len(chunk)
        padding = min(-count % (self.half or self.full).multiple, self.chunk_size - count)
        chunk = torch.cat([chunk, chunk[-1:].expand(padding, -1)])
        if self.half:
            features = self.half(cells, chunk)
            if features.isfinite().all():
                return features[:count]
        features = self.full(cells, chunk)
        self.overflows += self.half is not None
        return features[:count]

    def _shrink(self, failed: int) -> None:
        if self.chunk_size == 1:
            raise VqaPrepError(
                "The GPU has no memory left for even one region. "
                "Stop other programs that use it, or run one worker a GPU."
            ) from None
        self.chunk_size = max(1, failed // 2)
        say(f"Out of GPU memory: going on with chunks of {self.chunk_size} grids.")
