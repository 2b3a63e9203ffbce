"""Finish a job: move the results to their public names, and write the manifest last."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from vqa_prep.catalog.others import OTHERS, stored_paths
from vqa_prep.catalog.plan import SIGNING_LISTS, TablePlan
from vqa_prep.catalog.signatures import SIGNED
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import fingerprint
from vqa_prep.core.records import SetAside
from vqa_prep.core.split_names import is_training
from vqa_prep.engine.heartbeats import HEARTBEATS
from vqa_prep.engine.splits import Split
from vqa_prep.engine.vocabulary import copy_path, write_vocabulary_file
from vqa_prep.jobs.examples import ExamplePlan, plan_examples
from vqa_prep.jobs.job import TABLES, describe_source, save_job
from vqa_prep.jobs.plan import Plan
from vqa_prep.jobs.regions import finish_regions, finishing_key, listing_paths, tidy_regions
from vqa_prep.jobs.status import PLANNED
from vqa_prep.regions.planning.placed import Placed
from vqa_prep.store.folder import WORK
from vqa_prep.store.manifest import CARD, MANIFEST, FileEntry, Manifest, find_manifest
from vqa_prep.store.publishing import mark_unfinished, publish
from vqa_prep.store.receipts import Receipt, install

_WORK_DIRECTORIES = (
    *(HEARTBEATS, SIGNED, SIGNING_LISTS, OTHERS, TABLES),
    *(f"{WORK}/{name}" for name in ("inputs", "listings", "layouts", "joined", "staged", "lists")),
)


@dataclass
class Outputs:
    """What the finished folder will hold. It is known before any example is written."""

    placed: Placed
    table: TablePlan
    examples: ExamplePlan
    set_aside: list[SetAside]
    fingerprint: str


def plan_outputs(plan: Plan) -> Outputs:
    """Work out what the finished folder will hold. The shards of images must be done."""
    placed = plan.regions.place(plan.abandon)
    if plan.images.signing and (plan.images.shards or plan.region_shards):
        plan.images.signing.refresh()
    table = plan.images.place(plan.regions.extraction, plan.abandon)
    examples = plan_examples(plan, placed, table)
    set_aside = [*placed.set_aside, *table.set_aside, *examples.set_aside]
    key = fingerprint(
        [(receipt.path, receipt.sha256) for receipt in placed.files],
        [(file.path, file.fingerprint) for file in examples.files],
        [asdict(record) for record in set_aside],
        {name: (stage.identity, stage.vocabulary_steps) for name, stage in plan.job.stages.items()},
        *finishing_key(plan.job),
        *table.files,
    )
    return Outputs(placed, table, examples, set_aside, key)


def manifest_if_up_to_date(plan: Plan, outputs: Outputs) -> Manifest | None:
    """Return the manifest if the folder already holds these outputs whole, or else None.

    If it does, the manifest's sources and settings are brought up to date and .work/ is tidied.
    """
    work, manifest = plan.work, find_manifest(plan.work.folder)
    if manifest is None or manifest.fingerprint != outputs.fingerprint:
        return None
    listed = [entry for entry in manifest.files if entry.path != CARD]  # users may edit the card
    if not work.folder.exists(CARD) or not all(
        work.is_intact(e.path) and work.receipts[e.path].sha256 == e.sha256 for e in listed
    ):
        return None
    _add_job(plan, manifest)  # the same content may now come from another place
    if manifest.to_json() != work.folder.read_json(MANIFEST):
        work.folder.write_json(MANIFEST, manifest.to_json(), indent=1)
    _tidy(plan, manifest)
    return manifest


def finish(plan: Plan, outputs: Outputs) -> Manifest:
    """Publish the outputs, delete the files that they replace, and return the new manifest."""
    work = plan.work
    keys = {path: each.fingerprint for each in plan.vocabularies for path in each.paths}
    keys |= {file.path: file.fingerprint for file in outputs.examples.files}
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
    for file in outputs.examples.files:
        by_split[file.split.name].append(results[file.path])

    manifest = Manifest(set_aside=outputs.set_aside, fingerprint=outputs.fingerprint)
    for split in plan.splits:
        manifest.splits[split.name] = _split_entry(plan, split, by_split[split.name], outputs)
    for stage in plan.text_stages:
        counted = [split for step in stage.record.vocabulary_steps for split in step]
        paths = [path for each in plan.vocabularies if each.stage is stage for path in each.paths]
        if final := stage.final_file(_totals([r for split in counted for r in by_split[split]])):
            made, rows = final
            key = hashlib.sha256(made.content).hexdigest()[:16]
            results[made.path] = write_vocabulary_file(work, made, rows, key)
            paths.append(made.path)
        figures = {key: value for path in paths for key, value in results[path].details.items()}
        manifest.stages[stage.name] = {"vocabulary_splits": counted} | figures
    grounded, entry = finish_regions(work, plan.job, outputs.placed, results)
    results |= grounded
    save_job(work.folder, plan.job)
    if signing := plan.images.signing:
        files = outputs.table.files
        results |= {path: signing.write(path, numbers) for path, numbers in files.items()}
        counts = {"images": sum(map(len, files.values())), "unsigned": outputs.table.unsigned}
        entry = {"images": counts} | entry
    manifest.stages = entry | manifest.stages
    _add_job(plan, manifest)

    mark_unfinished(work.folder)
    for path, receipt in results.items():
        if receipt.path != path:
            del work.receipts[receipt.path]
            results[path] = work.add(install(work.folder, receipt, path))
    manifest.files = [FileEntry.of(r) for r in [*results.values(), *outputs.placed.files]]
    _remove_unlisted(plan, manifest)  # before publishing, so a finished folder has no stray shard
    manifest = publish(work.folder, manifest)
    _tidy(plan, manifest)
    return manifest


def _totals(examples: Sequence[Receipt]) -> dict[str, Counter[str]]:
    """Sum the counts in the receipts of files of examples, group by group."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for receipt in examples:
        for group, figures in receipt.details.items():
            totals[group].update(figures)
    return totals


def _split_entry(
    plan: Plan, split: Split, examples: list[Receipt], outputs: Outputs
) -> dict[str, Any]:
    """Return a split's counts for the manifest."""
    entry: dict[str, Any] = {
        "rows": sum(receipt.rows for receipt in examples),
        "rows_in": split.rows + len(split.set_aside),
    }
    for key, lookups in {"images": outputs.placed.splits, "pictures": outputs.table.splits}.items():
        if split.name in lookups:
            entry[key] = lookups[split.name].count_found()
    totals = _totals(examples)
    for stage in plan.text_stages:
        if totals[stage.name]:
            entry[stage.name] = stage.split_figures(dict(totals[stage.name]))
    return entry


def _add_job(plan: Plan, manifest: Manifest) -> None:
    """Copy the job's sources and settings into the manifest."""
    manifest.image_sources = plan.job.galleries
    for split in plan.splits:
        manifest.splits[split.name] |= {"format": split.format, "metric": split.metric}
        manifest.splits[split.name] |= {"normalize": split.rule, "one_answer": split.has_one_answer}
        manifest.splits[split.name].pop("left_out", None)
        manifest.splits[split.name] |= {"left_out": split.left_out} if split.left_out else {}
        manifest.splits[split.name].pop("exclude", None)
        if plan.job.excluded and is_training(split.name):
            manifest.splits[split.name]["exclude"] = plan.job.excluded
        manifest.splits[split.name] |= describe_source(split.origin, split.source)
    for name, stage in plan.job.stages.items():
        manifest.stages[name] |= asdict(stage)


def _remove_unlisted(plan: Plan, manifest: Manifest) -> None:
    """Delete the public files that we wrote earlier and that `manifest` no longer lists."""
    listed = {CARD, *(entry.path for entry in manifest.files)}
    for path in list(plan.work.receipts):
        if not path.startswith(WORK) and path not in listed:
            plan.work.forget(path)


def _tidy(plan: Plan, manifest: Manifest) -> None:
    """Delete the work files that no later run can use."""
    work, job = plan.work, plan.job
    _remove_unlisted(plan, manifest)
    useful = listing_paths(job)
    useful.update(path for split in plan.splits for path in (split.note, *split.chunks))
    # A source's note also lists its replaced splits and its excluded questions, and needs them.
    for note in {split.note for split in plan.splits}:
        useful.update(path for each in work.folder.read_json(note) for path in each["chunks"])
    useful.update(copy_path(entry.sha256) for entry in manifest.files if entry.stage == "vocab")
    useful.update(f"{TABLES}/{s.location.rpartition('/')[2]}" for s in job.sources.values())
    useful.update(shard.path for shard in plan.text_shards)
    useful.update(path for each in plan.vocabularies for path in each.sums)
    useful.update(path for other in job.excluded for path in stored_paths(work.folder, other))
    if "images" not in job.stages:  # otherwise the table of pictures has them now
        useful.update(work.folder.names(SIGNED))
    for path in [path for path in work.receipts if path.startswith(WORK) and path not in useful]:
        work.forget(path)
    tidy_regions(work.folder)
    for directory in _WORK_DIRECTORIES:
        for path in set(work.folder.names(directory)) - useful:
            work.folder.remove(path)
    save_job(work.folder, job)
    work.folder.remove(PLANNED)
