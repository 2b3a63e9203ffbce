"""A run: plan, map, finish. Beam is imported only once there is something for it to do."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from vqa_prep.core.devices import count_usable_gpus
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.jobs.example_plan import example_shards
from vqa_prep.jobs.finish import finish, foresee, still_good
from vqa_prep.jobs.heartbeats import watching
from vqa_prep.jobs.plan import Plan, make_plan, settle_regions
from vqa_prep.jobs.request import Request
from vqa_prep.jobs.shards import Shard
from vqa_prep.jobs.status import UNITS
from vqa_prep.jobs.vocabularies import build_vocabulary, is_built, require_targets
from vqa_prep.pipelines.options import RunOptions
from vqa_prep.store.folder import Folder
from vqa_prep.store.locks import locked
from vqa_prep.store.manifest import Manifest

if TYPE_CHECKING:
    from vqa_prep.pipelines.runners import Runner


@dataclass
class Result:
    manifest: Manifest | None = None  # None until the folder is finished
    computed: Counter[str] = field(default_factory=Counter)  # rows by stage, in this run
    shards_left: int = 0
    images_set_aside: int = 0  # by a task, which writes no manifest
    changed: bool = True


def prepare(request: Request, folder: Folder, options: RunOptions) -> Result:
    regions = settle_regions(folder, request)
    with ExitStack() as stack:
        stack.enter_context(locked(folder, shared=options.task is not None))
        if options.task is None:
            folder.clear_scratch()
        with locked(folder, "plan"):
            plan = make_plan(folder, request, regions)
            if options.task is None and not plan.region_shards:
                outcome = foresee(plan)
                if manifest := still_good(plan, outcome):
                    return Result(manifest, changed=False)
            else:
                outcome = None
            pending = plan.pending()
            if pending or options.task is None or request.overwrite:
                plan.announce(pending)
        run = _Run(plan, options, stack)
        if options.steps == "plan":
            return Result(shards_left=len(pending))
        if options.task is not None:
            return run.share(pending, *options.task)
        if options.steps == "finish" and pending:
            raise VqaPrepError(_missing(folder, pending))

        # Text goes first: a fault in its settings should not wait for hours of extraction.
        run.map([shard for shard in pending if shard.stage != "regions"])
        run.build_vocabularies()
        run.map(plan.region_shards)
        outcome = outcome or foresee(plan)
        if manifest := still_good(plan, outcome):  # what was retried failed again
            return Result(manifest, run.computed)
        shards = example_shards(plan, outcome.examples)
        plan.announce(shards)
        run.map(shards)
        return Result(finish(plan, outcome), run.computed)


class _Run:
    def __init__(self, plan: Plan, options: RunOptions, stack: ExitStack) -> None:
        self._plan, self._options, self._stack = plan, options, stack
        self.computed: Counter[str] = Counter()

    @cached_property
    def _runner(self) -> "Runner":
        from vqa_prep.pipelines.runners import Runner

        gpus = []
        if self._plan.region_shards and not self._options.scheduler:
            gpus = visible_gpus(self._plan.job.stages["regions"].settings)
        return Runner(self._options, gpus, self._stack)

    def map(self, shards: Sequence[Shard]) -> None:
        for stage in dict.fromkeys(shard.stage for shard in shards):
            from vqa_prep.pipelines.transforms import MapShards

            runner, mine = self._runner, [shard for shard in shards if shard.stage == stage]
            rows = {shard.path: shard.rows for shard in mine}
            with watching(self._plan.work.folder, stage, UNITS[stage], rows):
                runner.run(runner.deal(mine), MapShards(stage, runner.workers_per_host))
            self.computed[stage] += sum(rows.values())
        if shards:
            self._plan.work.refresh()

    def share(self, pending: Sequence[Shard], task: int, tasks: int) -> Result:
        mine = [shard for shard in pending if shard.index % tasks == task]
        self.map(mine)
        receipts = self._plan.work.receipts
        return Result(
            computed=self.computed,
            images_set_aside=sum(shard.rows - receipts[shard.path].rows for shard in mine),
        )

    def build_vocabularies(self) -> None:
        plan, work = self._plan, self._plan.work
        todo = [each for each in plan.vocabularies if not is_built(work, each)]
        sums = {path: parts for each in todo for path, parts in each.sums.items()}
        if pairs := [
            (p, part) for p, parts in sums.items() if not work.is_done(p) for part in parts
        ]:
            from vqa_prep.pipelines.transforms import SumCounts

            self._runner.run(pairs, SumCounts(work.folder.root))
            work.refresh()
        try:
            for vocabulary in todo:
                build_vocabulary(work, plan.job, vocabulary)
            require_targets(work, plan.job, plan.splits, plan.vocabularies)
        except VqaPrepError:
            plan.abandon()
            raise


def visible_gpus(settings: dict[str, Any]) -> list[str]:
    """Name the GPUs to share among workers. A device that the user numbered is not shared out."""
    if settings["device"] not in ("auto", "cuda") or settings["detector"] == "pixels":
        return []
    count, named = count_usable_gpus(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(number) for number in range(count)]


def _missing(folder: Folder, pending: Sequence[Shard]) -> str:
    names = [f"{shard.stage} {shard.index}" for shard in pending]
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return (
        f"{folder} cannot be finished. Missing shards ({len(names):,}): {listed}. See the tasks' "
        "logs for the cause, then run the same command again; it does only these."
    )
