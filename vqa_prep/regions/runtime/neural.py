"""The base class of detectors with a network, which chooses how to run it and checks the choice.

A *path* is one way to run the network, such as Triton kernels in mixed precision. The *reference*
path is plain float32. A fast path runs only after it has matched the reference on this machine, on
the package's photograph of a cat, and only for as long as it still does. A *group* is a batch of
images.
"""

import threading
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from vqa_prep.core.devices import describe_device
from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.records import ImageInput, Regions
from vqa_prep.images.decode import decode_image
from vqa_prep.regions.detectors import Detector
from vqa_prep.regions.feed import extract_in_groups
from vqa_prep.regions.runtime import compute_paths, devices
from vqa_prep.regions.runtime.agreement import Detection, Verdict, judge_features
from vqa_prep.regions.runtime.compute_paths import (
    PHOTOGRAPH,
    PLAIN_MIXED,
    REFERENCE,
    ComputePath,
    Trial,
)
from vqa_prep.regions.runtime.cuda_streams import Streams
from vqa_prep.regions.runtime.devices import NotFinite
from vqa_prep.regions.settings import RegionSettings

Prepared = TypeVar("Prepared")  # a decoded and resized image
Network = TypeVar("Network")  # whatever a detector needs to run on one path
Result = TypeVar("Result")
# How many batches in a row must overflow before a path is dropped; one odd image is not enough.
MAX_OVERFLOWS_IN_A_ROW = 3
NOT_FINITE = "it gives NaN or infinite values"


@dataclass
class _Done(Generic[Prepared]):
    """One image's result, with its input and the way it was computed, for a later check."""

    image: Prepared
    detection: Detection
    path: ComputePath
    overflowed: bool  # if so, `detection` comes from the reference path


class NeuralDetector(Detector, Generic[Prepared, Network]):
    """A detector that runs a torch network in the fastest way that still matches float32.

    A subclass supplies `prepare` and `detect`, and ends its __init__ by calling `start`.
    """

    packages: tuple[str, ...] = ()  # whose versions the manifest records
    fast_paths: tuple[ComputePath, ...] = (PLAIN_MIXED,)
    batch_sizes: tuple[str, ...] = ("group_size",)  # the attributes that `use_less_memory` halves

    def __init__(self, settings: RegionSettings, device: torch.device, group_size: int) -> None:
        self.settings, self.device, self.group_size = settings, device, group_size
        self.trial_settings = replace(settings, dtype="float32")
        self.streams = Streams(device)
        self.networks: dict[ComputePath, Network] = {}
        self.paths: list[ComputePath] = []  # the first one runs
        self.trials: list[Trial] = []
        self.failures: dict[ComputePath, str] = {}
        self._lock = threading.Lock()
        self._overflows_in_a_row = 0
        # The next three describe the shard whose results are being yielded.
        self._shard_path = REFERENCE
        self._sample: _Done[Prepared] | None = None
        self._overflowed = False

    @abstractmethod
    def prepare(self, image: ImageInput, pixels: np.ndarray, settings: RegionSettings) -> Prepared:
        """Resize an image, in a decoding thread. May raise BadRecord."""

    @abstractmethod
    def detect(
        self, network: Network, group: list[Prepared], settings: RegionSettings, /
    ) -> Sequence[Detection | BadRecord]:
        """Return each image's regions, with features in `settings.dtype`. May raise NotFinite."""

    def judge_features(self, image: Prepared, found: Detection) -> Verdict:
        """Compute the features of the `found` regions again in plain float32, and compare."""
        (expected,) = self.run(REFERENCE, [image], self.trial_settings)
        assert isinstance(expected, Detection)
        return judge_features(found.regions.features, expected.regions.features)

    def judge_photograph(self, image: Prepared, found: Detection, expected: Detection) -> Verdict:
        """Compare a fast result on the test photograph with plain float32's, `expected`."""
        return self.judge_features(image, found)

    def use_less_memory(self) -> bool:
        """Halve the batches. Return False if they cannot shrink."""
        could_shrink = self.group_size > 1
        self.group_size = max(self.group_size // 2, 1)
        return could_shrink

    def start(self, build: Callable[[ComputePath], Network]) -> None:
        """Build the network for each way to run it. If there are several, check and time them."""
        devices.use_exact_arithmetic()
        on_gpu = self.device.type == "cuda"
        self.paths = compute_paths.candidate_paths(
            self.settings.precision, on_gpu, [*self.fast_paths]
        )
        for path in dict.fromkeys([REFERENCE, self.paths[-1]]):
            with self._without_autocast():
                self.networks[path] = build(path)
        where = describe_device(self.device)
        if len(self.paths) > 1:
            log.info(f"Checking the fast paths on {where}. Compiling them may take minutes, once.")
            with self._sizes_restored():
                image, expected = self.detect_photograph()
            for path in list(self.paths):
                with self._sizes_restored():
                    self.trials.append(self._try_path(path, build, image, expected))
            self.paths = compute_paths.rank_paths(self.trials)
            torch.cuda.empty_cache()  # what the slower paths needed
        self._shard_path = self.paths[0]
        log.info(f"{self.settings.detector} runs on {where}, with {self.paths[0]}.")

    @contextmanager
    def _sizes_restored(self) -> Iterator[None]:
        """Restore the batch sizes after the block: a fast path may fit where float32 did not."""
        sizes = {name: getattr(self, name) for name in self.batch_sizes}
        yield
        vars(self).update(sizes)

    def detect_photograph(self) -> tuple[Prepared, Detection]:
        """Return the test photograph, and the regions that plain float32 finds in it."""
        image = self.prepare(PHOTOGRAPH, decode_image(PHOTOGRAPH.read()), self.trial_settings)
        (found,) = self._run_reference([image], self.trial_settings)
        if isinstance(found, BadRecord):
            raise VqaPrepError(f"The detector fails on a photograph of a cat: {found}.")
        return image, found

    def _try_path(
        self,
        path: ComputePath,
        build: Callable[[ComputePath], Network],
        image: Prepared,
        expected: Detection,
    ) -> Trial:
        """Build, check and time one way to run the network, and drop it if it fails."""
        trial, group = Trial(path), [image] * self.group_size
        run = partial(self.run, path, group, self.trial_settings)
        try:
            if path not in self.networks:
                self.networks[path] = build(path)
            verdicts = [
                self.judge_photograph(image, found, expected)
                if isinstance(found, Detection)
                else Verdict(1.0, "it finds no regions")
                for found in run()  # the first call also compiles and tunes
            ]
            worst = max(verdicts, key=lambda verdict: (bool(verdict.fault), verdict.error))
            trial.error, trial.failure = worst.error, worst.fault
            trial.images_a_second = len(group) / compute_paths.best_seconds(run)
        except NotFinite:
            trial.failure = NOT_FINITE
        except Exception as error:  # Triton and its compilers raise many kinds
            if path == self.paths[-1]:
                raise
            trial.failure = compute_paths.describe_failure(error)
        if trial.failure and path != self.paths[-1]:
            self._drop(path, trial.failure)
        return trial

    def _drop(self, path: ComputePath, reason: str) -> None:
        """Stop using one way to run the network, and warn once with the reason."""
        with self._lock:  # two threads may find the same fault
            if path in self.paths:
                self.failures[path] = reason
                self.paths = [other for other in self.paths if other != path]
                log.warning(f"Warning: the {path} path failed, and is not used: {reason}.")

    def run(
        self, path: ComputePath, group: list[Prepared], settings: RegionSettings
    ) -> list[Detection | BadRecord]:
        """Run a batch of images on `path`, in as many parts as the device's memory calls for."""
        results: list[Detection | BadRecord] = []

        def next_part() -> Sequence[Detection | BadRecord]:
            part = group[len(results) : len(results) + self.group_size]
            return self.detect(self.networks[path], part, settings)

        while len(results) < len(group):
            results += self.within_memory(next_part)
        return results

    def within_memory(self, compute: Callable[[], Result]) -> Result:
        """Call `compute` on a free CUDA stream, with smaller batches while memory runs out."""
        while True:
            try:
                with self.streams.lane(), torch.inference_mode(), self._without_autocast():
                    return compute()
            except RuntimeError as error:
                if self.failures and devices.is_fatal(error):
                    raise VqaPrepError(
                        f"A fast path broke this process's use of the GPU ({error!s:.60}). Run "
                        "the command again with --set regions.precision=float32; it goes on from "
                        "here. Please report this, with the output of `vqa-prep doctor`."
                    ) from None
                if not devices.is_out_of_memory(error):
                    raise
                if not self.use_less_memory():
                    raise VqaPrepError(
                        f"The GPU has no memory left for even one image ({error!s:.100}). "
                        "Stop other programs that use it, or run one worker a GPU."
                    ) from None
            log.warning("Out of GPU memory: going on in smaller batches.")

    def _without_autocast(self) -> torch.autocast:
        """Return a context that turns off any autocast of the caller's."""
        return torch.autocast(self.device.type, enabled=False)

    def _run_reference(
        self, group: list[Prepared], settings: RegionSettings
    ) -> list[Detection | BadRecord]:
        try:
            return self.run(REFERENCE, group, settings)
        except NotFinite:
            raise VqaPrepError(
                f"The {self.settings.detector} detector gives NaN or infinite values, even in "
                "float32. Check its weights."
            ) from None

    def _compute(
        self, settings: RegionSettings, group: list[Prepared]
    ) -> list[_Done[Prepared] | BadRecord]:
        """Run a batch of images in the fastest way that still works."""
        remaining = self.paths
        path, has_successor, overflowed = remaining[0], len(remaining) > 1, False
        try:
            run = self._run_reference if path == REFERENCE else partial(self.run, path)
            results = run(group, settings)
            self._overflows_in_a_row = 0
        except NotFinite:
            overflowed = True
        except Exception as error:
            if not has_successor:
                raise
            self._drop(path, compute_paths.describe_failure(error))
        if path in self.failures:
            return self._compute(settings, group)
        if overflowed:
            results = self._run_reference(group, settings)
            log.warning(
                f"The {path} path gave NaN or infinity, so those images were redone in float32."
            )
            self._overflows_in_a_row += 1
            if has_successor and self._overflows_in_a_row >= MAX_OVERFLOWS_IN_A_ROW:
                self._drop(path, NOT_FINITE)
        return [
            found if isinstance(found, BadRecord) else _Done(image, found, path, overflowed)
            for image, found in zip(group, results, strict=True)
        ]

    def extract_shards(
        self, shards: Iterable[Iterable[ImageInput]], dtype: str
    ) -> Generator[Regions | BadRecord, None, None]:
        devices.use_exact_arithmetic()
        settings = replace(self.settings, dtype=dtype)  # type: ignore[arg-type]
        self._shard_path, self._sample, self._overflowed = self.paths[0], None, False
        results = extract_in_groups(
            shards,
            partial(self.prepare, settings=settings),
            partial(self._compute, settings),
            self.group_size,
            devices.decode_threads(self.device),
            self.streams.lanes,
        )
        with closing(results):
            for done in results:
                if isinstance(done, BadRecord):
                    yield done
                    continue
                self._overflowed |= done.overflowed
                if not done.overflowed:
                    self._sample = done
                yield done.detection.regions

    def finish_shard(self) -> dict[str, Any] | None:
        """Check the shard's last image against plain float32, if a faster way computed it.

        Return how the shard was computed, or None if the check failed.
        """
        path = self._shard_path
        # A fault that began anywhere within the shard still shows in its last image.
        if self._sample and path in self.paths[:-1]:
            fault = self.judge_features(self._sample.image, self._sample.detection).fault
            if fault:
                self._drop(path, fault)
        ran = None if path in self.failures else self.ran()
        self._sample, self._overflowed = None, False
        return ran

    def ran(self) -> dict[str, Any]:
        path = self.paths[0] if self._shard_path in self.failures else self._shard_path
        ran: dict[str, Any] = {"precision": path.precision, "kernels": path.kernels}
        ran["device"] = self.device.type
        if self.device.type == "cuda":
            ran["gpu"] = torch.cuda.get_device_name(self.device)
        if self._overflowed:
            ran["overflows_redone_in"] = "float32"
        if failures := dict(self.failures):
            ran["failed_paths"] = [f"{each}: {reason}" for each, reason in failures.items()]
        return ran | {package: version(package) for package in ("torch", "pillow", *self.packages)}
