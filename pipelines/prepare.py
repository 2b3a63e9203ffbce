"""Run a job: plan its shards, compute them, and finish the folder.

Beam is imported only once there is something for it to do.
"""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

from vqa_prep.core.devices import count_usable_gpus
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.processes import rarely_collecting
from vqa_prep.engine.heartbeats import watching
from vqa_prep.engine.shards import Shard
from vqa_prep.engine.stage import Stage, StageRecord
from vqa_prep.engine.workspace import Workspace
from vqa_prep.jobs.examples import example_shards
from vqa_prep.jobs.finish import finish, manifest_if_up_to_date, plan_outputs
from vqa_prep.jobs.plan import Plan, check_and_download, make_plan
from vqa_prep.jobs.request import Request
from vqa_prep.pipelines.options import PrepareResult, RunOptions
from vqa_prep.pipelines.stored_plan import STORED_PLAN, store_plan, stored_share
from vqa_prep.regions.planning.shards import failures_in
from vqa_prep.store.folder import Folder
from vqa_prep.store.locks import locked
from vqa_prep.store.manifest import Manifest
from vqa_prep.store.reader import read_list

if TYPE_CHECKING:
    from vqa_prep.pipelines.runners import Runner


def run_job(request: Request, folder: Folder, options: RunOptions) -> PrepareResult:
    """Bring a folder up to date. With `options.slurm` it only plans, for Slurm's tasks to do."""
    if options.task:
        return _run_task(request, folder, options, *map(int, options.task.split("/")))
    regions = check_and_download(folder, request)
    with ExitStack() as stack:
        stack.enter_context(locked(folder))
        folder.clear_scratch()
        folder.remove(STORED_PLAN)
        run = _Run(folder, options, stack)
        plan = make_plan(folder, request, regions, run.map_at_once)
        outputs = None if plan.images.shards or plan.region_shards else plan_outputs(plan)
        if outputs and (manifest := manifest_if_up_to_date(plan, outputs)):
            return run.finished(manifest, changed=False)
        plan.save(pending := plan.pending())
        if pending and (options.slurm or options.finish):
            store_plan(folder, request, plan.job, pending)
        if options.slurm:
            return PrepareResult(folder.root, shards_left=len(pending))
        if options.finish and pending:
            raise VqaPrepError(_missing(folder, pending))

        run.extracts(plan.region_shards)
        run.map(plan.pending_text(), plan.work)
        run.build_vocabularies(plan)  # a bad GloVe file fails here, before the hours of extraction
        run.map(plan.images.shards + plan.region_shards, plan.work)
        outputs = outputs or plan_outputs(plan)
        if manifest := manifest_if_up_to_date(plan, outputs):  # retried images failed again
            return run.finished(manifest)
        shards = example_shards(plan, outputs.examples)
        plan.save(shards)
        run.map(shards, plan.work)
        return run.finished(finish(plan, outputs))


def _run_task(
    request: Request, folder: Folder, options: RunOptions, task: int, tasks: int
) -> PrepareResult:
    """Compute the share of one `--task`. The first task to start plans for all of them."""
    check = cache(partial(check_and_download, folder, request))
    if not stored_share(folder, request, task, tasks):
        check()  # before the folder is touched
    with ExitStack() as stack:
        stack.enter_context(locked(folder, shared=True))
        run = _Run(folder, options, stack)
        with locked(folder, "plan"):
            if not (mine := stored_share(folder, request, task, tasks)):
                pending = _plan_for_tasks(folder, request, check(), run)
                mine = [shard for shard in pending if shard.index % tasks == task]
        run.extracts(extracted := [shard for shard in mine if shard.step.name == "regions"])
        run.map(mine)
        return PrepareResult(folder.root, computed=run.computed, set_aside=failures_in(extracted))


def _plan_for_tasks(
    folder: Folder, request: Request, regions: StageRecord | None, run: "_Run"
) -> list[Shard]:
    folder.remove(STORED_PLAN)
    plan = make_plan(folder, request, regions, run.map_at_once)
    if (pending := plan.pending()) or request.overwrite:
        plan.save(pending)
        store_plan(folder, request, plan.job, pending)
    return pending


class _Run:
    """Computes shards on workers that start at first use, and counts what was computed."""

    def __init__(self, folder: Folder, options: RunOptions, stack: ExitStack) -> None:
        self._folder, self._options, self._stack = folder, options, stack
        self._region_settings: dict[str, Any] | None = None
        self.computed: Counter[str] = Counter()

    def extracts(self, shards: Sequence[Shard]) -> None:
        """Note the settings of the region shards to come, so that the workers get their GPUs.

        Call it before any work, since the workers start only once.
        """
        if shards and isinstance(stage := shards[0].step, Stage):
            self._region_settings = stage.record.settings

    @cached_property
    def _runner(self) -> "Runner":
        self._stack.enter_context(_root_logger_kept())
        with rarely_collecting():
            from vqa_prep.pipelines.runners import Runner

        gpus = []
        if self._region_settings and not self._options.scheduler:
            gpus = visible_gpus(self._region_settings)
        return Runner(self._options, gpus, self._stack)

    def map(self, shards: Sequence[Shard], work: Workspace | None = None) -> None:
        """Compute the shards, stage by stage, and refresh `work`'s receipts of their files."""
        for step in {shard.step.name: shard.step for shard in shards}.values():
            own = [shard for shard in shards if shard.step.name == step.name]
            runner, rows = self._runner, {shard.path: shard.rows for shard in own}
            with watching(self._folder, step.name, step.unit, rows):
                runner.run_shards(own)
            self.computed[step.name] += sum(rows.values())
        if work:
            work.refresh(shard.path for shard in shards)

    def map_at_once(self, shards: Sequence[Shard]) -> None:
        """Compute shards on workers of their own, before it is known whether GPUs are needed."""
        with ExitStack() as stack:
            early = _Run(self._folder, self._options, stack)
            early.map(shards)
        self.computed += early.computed

    def finished(self, manifest: Manifest, changed: bool = True) -> PrepareResult:
        splits = {name: split["rows"] for name, split in manifest.splits.items()}
        root, bad = self._folder.root, manifest.set_aside
        return PrepareResult(root, splits, self.computed, bad, changed=changed, manifest=manifest)

    def build_vocabularies(self, plan: Plan) -> None:
        """Sum the shards' counts, then build and check each vocabulary."""
        work = plan.work
        todo = [each for each in plan.vocabularies if not each.is_built(work)]
        sums = [(each.stage, *pair) for each in todo for pair in each.sums.items()]
        if parts := [(s, path, p) for s, path, ps in sums if not work.is_done(path) for p in ps]:
            self._runner.sum_counts(work.folder.root, parts)
            work.refresh({path for _, path, _ in parts})
        try:
            for each in todo:
                each.build(work)
            for each in plan.vocabularies:
                entries = read_list(work.folder, each.list_path(work))
                each.stage.check_vocabulary(work.folder, entries, plan.splits)
        except VqaPrepError:
            plan.abandon()
            raise


@contextmanager
def _root_logger_kept() -> Iterator[None]:
    """Keep Beam from adding a handler to the caller's root logger, and from warning there."""
    root = logging.getLogger()
    handlers, is_not_beams = [*root.handlers], lambda record: "apache_beam" not in record.pathname
    root.addFilter(is_not_beams)
    root.handlers = list(handlers or filter(None, [logging.lastResort]))  # so that it adds none
    try:
        yield
    finally:
        root.removeFilter(is_not_beams)
        root.handlers = handlers


def visible_gpus(settings: dict[str, Any]) -> list[str]:
    """Name the GPUs to share among workers. A device that the user numbered is not shared out."""
    if settings["device"] not in ("auto", "cuda") or settings["detector"] == "pixels":
        return []
    count, named = count_usable_gpus(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(number) for number in range(count)]


def _missing(folder: Folder, pending: Sequence[Shard]) -> str:
    names = [f"{shard.step.name} {shard.index}" for shard in pending]
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return (
        f"{folder} cannot be finished. Missing shards ({len(names):,}): {listed}. See the tasks' "
        "logs for the cause, then run the same command again; it does only these."
    )
