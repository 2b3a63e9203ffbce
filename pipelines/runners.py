"""Run a Beam pipeline in this process, on Dask, or on the runner that the user names."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.utils import interactive_utils

from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.engine.shards import Shard
from vqa_prep.pipelines.options import RunOptions
from vqa_prep.pipelines.shard_transforms import RunShards, SumCounts

_STEP_NOTE = re.compile(r" \[while running '.*'\]$")
# Shorter lists leave a GPU idle between lists; longer ones leave it idle while others finish.
GPU_SHARDS_IN_A_ROW = 16


class Runner:
    """Runs a job's Beam pipelines. Any workers are started once, and serve all the pipelines."""

    def __init__(self, options: RunOptions, gpus: Sequence[str], stack: ExitStack) -> None:
        # In a notebook, Beam would refuse Dask, and load extras that need an old pandas.
        stack.enter_context(patch.object(interactive_utils, "is_in_ipython", lambda: False))
        self._flags = list(options.beam)
        self._cluster = None
        self.workers_per_host: int | None = None
        named_runner = _check_flags(self._flags)
        self._in_process, self._is_one_worker = not named_runner, options.workers == 1
        workers = options.workers or (1 if named_runner else len(gpus))
        if (options.scheduler or workers > 1) and named_runner:
            raise UsageError("--workers and --scheduler run on Dask; drop them or Beam's --runner.")
        if options.scheduler or workers > 1:
            from vqa_prep.pipelines import dask_cluster

            if options.scheduler:
                self._cluster = stack.enter_context(dask_cluster.existing(options.scheduler))
                self._cluster.share_url_secrets()
                self.workers_per_host = self._cluster.workers_per_host()
            else:
                self._cluster = stack.enter_context(dask_cluster.local(workers, gpus))

    def deal(self, shards: Sequence[Shard]) -> list[list[Shard]]:
        """Divide one stage's shards into lists, each of which one worker does in a row.

        Within a list, the stage can use all the worker's cores.
        """
        count = len(shards)
        if shards[0].step.name == "regions" and self._cluster:
            if workers := self._cluster.count_gpu_workers():
                rounds = -(-len(shards) // (workers * GPU_SHARDS_IN_A_ROW))
                count = min(workers * rounds, len(shards))
        elif self._in_process and not self._cluster:
            count = 1 if shards[0].step.name == "regions" or not self._is_one_worker else count
        return [list(shards[first::count]) for first in range(count)]

    def run_shards(self, shards: Sequence[Shard]) -> None:
        """Compute the shards of one stage, and wait until their files are in the folder."""
        self._run(self.deal(shards), shards[0].step.name >> RunShards(self.workers_per_host))

    def sum_counts(self, root: str, parts: Sequence[tuple[Any, str, str]]) -> None:
        """Sum the shards' counts for the vocabularies. `parts` are the elements of SumCounts."""
        self._run(parts, SumCounts(root))

    def _run(self, elements: Sequence[Any], transform: beam.PTransform) -> None:
        pipeline = self._pipeline()
        _ = pipeline | beam.Create(elements) | transform
        try:
            if self._cluster:
                self._cluster.run(pipeline)
            else:
                pipeline.run().wait_until_finish()
        except VqaPrepError as error:
            raise type(error)(_STEP_NOTE.sub("", str(error))) from error

    def _pipeline(self) -> beam.Pipeline:
        if self._cluster:
            from apache_beam.runners.dask.dask_runner import DaskRunner

            # Without a partition size, Dask would give 128 shards to one worker.
            ours = ["--dask_client_address", self._cluster.address, "--dask_partition_size", "1"]
            return beam.Pipeline(DaskRunner(), PipelineOptions([*ours, *self._flags]))
        # Beam's default, DirectRunner, tries to download Prism and has no time-out.
        return beam.Pipeline(options=PipelineOptions(["--runner=FnApiRunner", *self._flags]))


def _check_flags(flags: list[str]) -> str | None:
    """Refuse Beam options that are unknown or unsafe, and return the runner that they name."""
    if not flags:
        return None
    import apache_beam.runners.dask.dask_runner  # noqa: F401 - declares the --dask_ options

    options = PipelineOptions(flags)
    known = options.get_all_options()
    if unknown := options.get_all_options(retain_unknown_options=True).keys() - known.keys():
        raise UsageError(f"Beam has no option --{min(unknown)}.")
    runner = options.view_as(StandardOptions).runner
    if known["direct_running_mode"] != "in_memory" or "dask" in (runner or "").lower():
        raise UsageError(
            "With these options Beam listens on every interface, and hangs when a worker dies. "
            "Use --workers N or --scheduler ADDRESS."
        )
    return runner
