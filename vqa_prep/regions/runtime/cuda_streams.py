"""CUDA streams that keep a GPU busy while the host decides what comes next.

A group of images needs many small kernels, and the host must wait for some of their results. So
two groups are in flight at once, each in a thread with a stream of its own (a *lane*). The long
kernels of both go, in turn, to one *bulk* stream of lower priority. That stream has work queued
whenever a lane waits, and a lane's small kernels overtake it.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue

import torch

GPU_LANES = 2


class Streams:
    """A detector's CUDA streams: one for each computing thread, and one for all long kernels.

    On a CPU, `lane` and `bulk` do nothing.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._on_gpu = device, device.type == "cuda"
        self.lanes = GPU_LANES if self._on_gpu else 1
        if self._on_gpu:
            # torch caches memory for each stream, so these last as long as the detector.
            self._bulk, self._bulk_lock = torch.cuda.Stream(device), threading.Lock()
            self._free: SimpleQueue[torch.cuda.Stream] = SimpleQueue()
            for _ in range(self.lanes + 1):  # one more, for the check of a finished shard
                self._free.put(torch.cuda.Stream(device, priority=-1))

    @contextmanager
    def lane(self) -> Iterator[None]:
        """Run the block on the detector's GPU, in a stream that no other thread is using."""
        if not self._on_gpu:
            yield
            return
        stream = self._free.get()
        try:
            with torch.cuda.device(self._device), torch.cuda.stream(stream):
                stream.wait_stream(torch.cuda.default_stream())  # which loaded the weights
                yield
        finally:
            self._free.put(stream)

    @contextmanager
    def bulk(self) -> Iterator[None]:
        """Queue the block's kernels on the stream for long kernels. Call this inside `lane`.

        Allocate the kernels' results before the block, and keep their inputs until after it. Memory
        that is allocated inside belongs to the shared stream, which may hand it to the other
        thread.
        """
        if not self._on_gpu:
            yield
            return
        lane = torch.cuda.current_stream()
        with self._bulk_lock, torch.cuda.stream(self._bulk):
            self._bulk.wait_stream(lane)
            try:
                yield
            finally:
                lane.wait_stream(self._bulk)
