"""A model of CUDA's streams, which finds races on a machine without a GPU.

Tensors stay on the CPU, but a detector gets its real `Streams`, over the stand-ins here. Every
operation is stamped with its stream's vector clock, and `wait_stream` merges two clocks. A use of
memory must come after the last write to it. A write, and the freeing of memory to the stream that
allocated it, must come after every use.

The model is stricter than a GPU: it takes no credit for the host's own waits, such as `.item()`.
"""

import threading
import weakref
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from vqa_prep.regions.runtime import neural
from vqa_prep.regions.runtime.cuda_streams import Streams

_KERNEL_OUTPUTS = {
    "convolve": ("out_high", "out_low"),
    "pool": ("out_high", "out_low"),
    "suppress": ("kept", "kept_counts"),
}


@dataclass(eq=False)
class Stream:
    model: "StreamModel"
    kind: str  # default, lane or bulk
    clock: Counter = field(default_factory=Counter)  # how many of each stream's steps come before

    def wait_stream(self, other):
        if (self.kind, other.kind) != self.model.missing_wait:
            with self.model.lock:
                self.clock |= other.clock


@dataclass
class Memory:
    owner: Stream
    last_write: dict = field(default_factory=dict)  # one stream, and its step
    last_uses: dict = field(default_factory=dict)  # each stream's step


class StreamModel:
    """`missing_wait` is a pair of kinds: the first no longer waits for the second."""

    def __init__(self, missing_wait=None):
        self.missing_wait, self.lock = missing_wait, threading.RLock()
        self.faults, self.steps = Counter(), Counter()
        self._default, self._thread = Stream(self, "default"), threading.local()
        self._memory = {}

    def current(self, device=None):
        return getattr(self._thread, "stream", None) or self._default

    @contextmanager
    def on(self, stream):
        """Stand in for `torch.cuda.stream`, and watch this thread's operations meanwhile."""
        outer, self._thread.stream = getattr(self._thread, "stream", None), stream
        try:
            with nullcontext() if outer else _Watch(self):
                yield
        finally:
            self._thread.stream = outer

    def record(self, used, written):
        stream = self.current()
        with self.lock:
            self.steps[stream] += 1
            stream.clock[stream] += 1
            for tensor in used:
                if memory := self._memory.get(_address(tensor)):
                    self._require(stream, memory.last_write, "reads what a {} is still writing")
                    memory.last_uses[stream] = stream.clock[stream]
            for tensor in written:
                if (key := _address(tensor)) not in self._memory:
                    self._memory[key] = Memory(stream)
                    weakref.finalize(tensor.untyped_storage(), self._free, key).atexit = False
                memory = self._memory[key]
                self._require(stream, memory.last_uses, "writes what a {} is still using")
                memory.last_write = {stream: stream.clock[stream]}
                memory.last_uses |= memory.last_write

    def _free(self, key):
        with self.lock:
            memory = self._memory.pop(key)
            self._require(memory.owner, memory.last_uses, "gets back what a {} is still using")

    def _require(self, stream, earlier, fault):
        for other, step in list(earlier.items()):
            if stream.clock[other] < step:
                self.faults[f"a {stream.kind} {fault.format(other.kind)}"] += 1

    @contextmanager
    def active(self):
        """Make detectors in this block use two lanes and a bulk stream."""
        stand_ins = {
            "Stream": lambda device, priority=0: Stream(self, "lane" if priority else "bulk"),
            "stream": self.on,
            "device": lambda device: nullcontext(),
            "current_stream": self.current,
            "default_stream": lambda device=None: self._default,
        }
        move = torch.nn.Module.to

        def upload(module, *arguments, **options):  # on the CPU, moving would copy nothing
            self.record([], list(module.parameters()))
            return move(module, *arguments, **options)

        with (
            patch.object(torch.nn.Module, "to", upload),
            patch.multiple(torch.cuda, **stand_ins),
            patch.object(neural, "Streams", lambda _: Streams(torch.device("cuda:0"))),
            self.on(self._default),  # which loads the weights
        ):
            yield

    def triton_kernels(self):
        """Replace each Triton kernel by one that only records its arguments, and gives ones."""
        from vqa_prep.regions.backends.butd import kernels

        return patch.multiple(
            kernels, **{name: _Launch(self, kernels, name) for name in _KERNEL_OUTPUTS}
        )


def _address(tensor):
    return tensor.untyped_storage()._cdata


def _tensors(values):
    return [each for each in tree_leaves(values) if torch.is_tensor(each) and not each.is_mkldnn]


class _Watch(TorchDispatchMode):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **(keywords or {}))
        used, outputs = _tensors((arguments, keywords)), _tensors(result)
        known = set(map(_address, used))
        if not operation._schema.is_mutable:
            if outputs and known.issuperset(map(_address, outputs)):
                return result  # a view touches no memory
            outputs = [each for each in outputs if _address(each) not in known]
        self.model.record(used, outputs)
        return result


class _Launch:
    def __init__(self, model, kernels, name):
        self.model, self.outputs = model, _KERNEL_OUTPUTS[name]
        self.parameters = getattr(kernels, name).arg_names

    def __getitem__(self, grid):
        return self.launch

    def launch(self, *arguments, **options):
        named = dict(zip(self.parameters, arguments, strict=False))
        outputs = _tensors([named[name] for name in self.outputs])
        with _disable_current_modes():
            for each in outputs:
                each.fill_(1)
        self.model.record(_tensors(arguments), outputs)


def extract_under(model, build, images):
    """Build a detector and do a shard and its check, under the model. Return the faults."""
    with model.active():
        detector = build()
        detector.group_size = 1
        results = list(detector.extract(images))
        ran = detector.finish_shard()
        faults = dict(model.faults)  # before the weights are freed, which follows a wait
    busy = Counter(stream.kind for stream in model.steps)
    assert len(results) == len(images) and ran is not None
    assert busy["lane"] >= 2, "the model saw only one lane at work"
    return faults
