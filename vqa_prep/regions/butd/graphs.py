"""CUDA graphs for the backbone, whose 350 small kernels take longer to launch than to run."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

Outputs = tuple[Tensor, ...]
SIGHTINGS = 3  # a shape that comes this often is worth recording
MAX_GRAPHS = 32


class GraphCache:
    """Calls `function`, or replays its recording once the first input's shape is a common one.

    The function must not wait for the device. Rare shapes run as they are, so none is tuned for.
    """

    def __init__(self, function: Callable[..., Outputs]) -> None:
        self.function = function
        self.seen: Counter[torch.Size] = Counter()
        self.graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Outputs, Outputs]] = {}

    def __call__(self, *inputs: Tensor) -> Outputs:
        shape = inputs[0].shape
        if shape in self.graphs:
            graph, fixed_inputs, fixed_outputs = self.graphs[shape]
            for fixed, given in zip(fixed_inputs, inputs, strict=True):
                fixed.copy_(given)
            graph.replay()
            # The graphs share their memory, so the next replay may overwrite these.
            return tuple(output.clone() for output in fixed_outputs)
        if inputs[0].is_cuda and len(self.graphs) < MAX_GRAPHS:
            self.seen[shape] += 1
            if self.seen[shape] == SIGHTINGS:
                self._record(tuple(given.clone() for given in inputs))
        return self.function(*inputs)

    def _record(self, inputs: Outputs) -> None:
        pool = next((graph.pool() for graph, *_ in self.graphs.values()), None)
        graph = torch.cuda.CUDAGraph()
        # thread_local lets the decoding threads go on pinning memory meanwhile.
        with torch.cuda.graph(graph, pool=pool, capture_error_mode="thread_local"):
            outputs = self.function(*inputs)
        self.graphs[inputs[0].shape] = graph, inputs, outputs
