"""Finish: move the results to their public names, and write the manifest last."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import fingerprint
from vqa_prep.jobs.example_plan import ExamplePlan, plan_examples
from vqa_prep.jobs.heartbeats import HEARTBEATS
from vqa_prep.jobs.images import listing_path
from vqa_prep.jobs.inputs import Split
from vqa_prep.jobs.job import describe_source, remember
from vqa_prep.jobs.plan import Plan
from vqa_prep.jobs.region_plan import WORK_LISTS, Placed
from vqa_prep.jobs.status import PLANNED
from vqa_prep.jobs.vocabularies import copy_path
from vqa_prep.jobs.workspace import staged_path
from vqa_prep.layouts.stage import modules_json
from vqa_prep.store.folder import WORK
from vqa_prep.store.manifest import CARD, MANIFEST, MODULES, FileEntry, Manifest, find_manifest
from vqa_prep.store.publishing import publish, withdraw
from vqa_prep.store.receipts import Receipt, install
from vqa_prep.store.region_summary import summarize_regions

_WORK_DIRECTORIES = ("inputs", "listings", "layouts", "joined", "staged", "lists")


@dataclass
class Outcome:
    """What the finished folder will hold. It is known before any example is written."""

    placed: Placed
    examples: ExamplePlan
    fingerprint: str


def foresee(plan: Plan) -> Outcome:
    placed = plan.place_regions()
    examples = plan_examples(plan, placed)
    key = fingerprint(
        [(receipt.path, receipt.sha256) for receipt in placed.files],
        [(file.path, file.fingerprint) for file in examples.files],
        [asdict(record) for record in [*placed.set_aside, *examples.set_aside]],
        {name: (stage.identity, stage.vocabulary_steps) for name, stage in plan.job.stages.items()},
    )
    return Outcome(placed, examples, key)


def still_good(plan: Plan, outcome: Outcome) -> Manifest | None:
    """Return the folder's manifest if it already holds the outcome, whole."""
    work, manifest = plan.work, find_manifest(plan.work.folder)
    if manifest is None or manifest.fingerprint != outcome.fingerprint:
        return None
    listed = [entry for entry in manifest.files if entry.path != CARD]  # users may edit the card
    if not work.folder.exists(CARD) or not all(
        work.is_intact(e.path) and work.receipts[e.path].sha256 == e.sha256 for e in listed
    ):
        return None
    _note_job(plan, manifest)  # the same content may now come from another place
    if manifest.to_json() != work.folder.read_json(MANIFEST):
        work.folder.write_json(MANIFEST, manifest.to_json(), indent=1)
    _tidy(plan, manifest)
    return manifest


def finish(plan: Plan, outcome: Outcome) -> Manifest:
    work = plan.work
    keys = {path: each.fingerprint for each in plan.vocabularies for path in each.paths}
    keys |= {file.path: file.fingerprint for file in outcome.examples.files}
    results = {}
    for path, key in keys.items():
        receipt = work.current(path, key)
        if receipt is None:
            raise VqaPrepError(
                f"The workers did not deliver {path}. Every worker needs {work.folder} at the "
                "same path. Run the command again."
            )
        results[path] = receipt
    by_split: dict[str, list[Receipt]] = {split.name: [] for split in plan.splits}
    for file in outcome.examples.files:
        by_split[file.split.name].append(results[file.path])
    if "layouts" in plan.job.stages:
        steps = plan.job.stages["layouts"].vocabulary_steps
        results[MODULES] = _modules(plan, [r for step in steps for s in step for r in by_split[s]])

    manifest = Manifest(fingerprint=outcome.fingerprint)
    manifest.set_aside = [*outcome.placed.set_aside, *outcome.examples.set_aside]
    for split in plan.splits:
        manifest.splits[split.name] = _split_figures(split, by_split[split.name], outcome.placed)
    manifest.stages = _stage_figures(plan, outcome.placed, results)
    _note_job(plan, manifest)

    remember(work.folder, plan.job)
    withdraw(work.folder)
    for path, receipt in results.items():
        if receipt.path != path:
            del work.receipts[receipt.path]
            results[path] = work.add(install(work.folder, receipt, path))
    manifest.files = [FileEntry.of(r) for r in [*results.values(), *outcome.placed.files]]
    _remove_unlisted(plan, manifest)  # first, so that a finished folder has no stray shard
    manifest = publish(work.folder, manifest)
    _tidy(plan, manifest)
    return manifest


def _modules(plan: Plan, examples: Sequence[Receipt]) -> Receipt:
    counts = _total(examples, "modules")
    text = json.dumps(modules_json(counts), indent=1)
    key = fingerprint(text)
    return plan.work.current(MODULES, key) or plan.work.write(
        staged_path(MODULES, key),
        "vocab",
        key,
        len(counts),
        lambda path: path.write_text(text),
        instances=len(counts),
    )


def _total(examples: Sequence[Receipt], figure: str) -> Counter[str]:
    total: Counter[str] = Counter()
    for receipt in examples:
        total.update(receipt.details.get(figure, {}))
    return total


def _split_figures(split: Split, examples: Sequence[Receipt], placed: Placed) -> dict[str, Any]:
    figures: dict[str, Any] = {
        "rows": sum(receipt.rows for receipt in examples),
        "rows_in": split.rows + len(split.set_aside),
    }
    if split.name in placed.splits:
        figures["images"] = len(set(placed.splits[split.name].found.values()))
    for stage in ("tokens", "layouts", "answers"):
        if total := _total(examples, stage):
            figures[stage] = dict(total)
    if answers := figures.get("answers"):
        answers["best_accuracy"] = round(answers.pop("best_score") / max(answers["answered"], 1), 6)
    return figures


def _stage_figures(plan: Plan, placed: Placed, results: dict[str, Receipt]) -> dict[str, Any]:
    paths = {each.stage: each.paths for each in plan.vocabularies} | {"layouts": [MODULES]}
    stages: dict[str, dict[str, Any]] = {}
    for name, stage in plan.job.stages.items():
        if name == "regions":
            stages[name] = summarize_regions(placed.files)
            continue
        stages[name] = {"vocabulary_splits": [s for step in stage.vocabulary_steps for s in step]}
        for path in paths[name]:
            stages[name] |= results[path].details
    return stages


def _note_job(plan: Plan, manifest: Manifest) -> None:
    manifest.image_sources = plan.job.galleries
    for split in plan.splits:
        manifest.splits[split.name] |= {"format": split.format, "metric": split.metric}
        manifest.splits[split.name] |= describe_source(split.origin, plan.job.sources[split.origin])
    for name, stage in plan.job.stages.items():
        manifest.stages[name] |= asdict(stage)


def _remove_unlisted(plan: Plan, manifest: Manifest) -> None:
    listed = {CARD, *(entry.path for entry in manifest.files)}
    for path in list(plan.work.receipts):
        if not path.startswith(WORK) and path not in listed:
            plan.work.forget(path)


def _tidy(plan: Plan, manifest: Manifest) -> None:
    """Drop the work files that no later run can use. With the lists go the failures in them."""
    work, job = plan.work, plan.job
    _remove_unlisted(plan, manifest)
    useful = set(map(listing_path, job.image_locations()))
    useful.update(path for split in plan.splits for path in (split.note, *split.chunks))
    useful.update(copy_path(entry.sha256) for entry in manifest.files if entry.stage == "vocab")
    useful.update(shard.path for shard in plan.text_shards)
    useful.update(path for each in plan.vocabularies for path in each.sums)
    for path in [path for path in work.receipts if path.startswith(WORK) and path not in useful]:
        work.forget(path)
    for directory in (WORK_LISTS, HEARTBEATS, *(f"{WORK}/{name}" for name in _WORK_DIRECTORIES)):
        for path in set(work.folder.names(directory)) - useful:
            work.folder.remove(path)
    remember(work.folder, job)
    work.folder.remove(PLANNED)
