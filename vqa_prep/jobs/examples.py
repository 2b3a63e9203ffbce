"""Plan and write the files of examples: each is a chunk of questions with all stages' columns."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.catalog.lookup import Lookup
from vqa_prep.catalog.plan import TablePlan
from vqa_prep.catalog.stage import ImageStage
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import fingerprint
from vqa_prep.core.records import SetAside
from vqa_prep.datasets import kept
from vqa_prep.engine.shards import Shard, for_each
from vqa_prep.engine.splits import Split
from vqa_prep.engine.stage import TextStage
from vqa_prep.engine.workspace import read_table, staged_path, write_table
from vqa_prep.jobs.plan import Plan
from vqa_prep.regions.planning.placed import Placed, StoredRows
from vqa_prep.regions.stage import RegionStage
from vqa_prep.store.folder import Folder
from vqa_prep.store.reader import read_list

VERSION = 1
_FROM_INPUT = {
    "question_id": None,  # any type
    "image_id": None,
    "question": pa.string(),
    "choices": pa.list_(pa.string()),
    "choice_labels": pa.list_(pa.string()),
    "right_choice": pa.string(),
    "answer_scores": pa.list_(pa.float32()),
}


@dataclass
class ExampleFile:
    """The plan for one file in examples/."""

    split: Split
    chunk: str
    # Each question's row in `ExamplePlan.stored`, and in the table of pictures; negative if none.
    region_rows: np.ndarray | None
    image_rows: np.ndarray | None
    rows: int
    fingerprint: str
    path: str = ""


@dataclass
class ExamplePlan:
    """The plan for all of examples/, and the questions that are left out of it."""

    columns: dict[str, pa.DataType | None]  # the same in every split, as `datasets` requires
    stored: StoredRows
    files: list[ExampleFile] = field(default_factory=list)
    set_aside: list[SetAside] = field(default_factory=list)


def plan_examples(plan: Plan, placed: Placed, table: TablePlan) -> ExamplePlan:
    """Decide the examples' columns, and the name, size and fingerprint of each file."""
    present = {column for split in plan.splits for column in split.columns}
    result = ExamplePlan({n: kind for n, kind in _FROM_INPUT.items() if n in present}, placed.rows)
    stages: list[Any] = list(plan.text_stages)
    stages += [ImageStage] * bool(table.splits) + [RegionStage] * bool(placed.splits)
    for stage in stages:
        if taken := result.columns.keys() & stage.columns.keys():
            raise VqaPrepError(f"The {stage.name} stage adds a second column {min(taken)!r}.")
        result.columns |= stage.columns
    own = _kept_columns(plan, result.columns)
    shared = (
        VERSION,
        [*result.columns, *(f"{name}: {kind}" for name, kind in own.items())],
        [vocabulary.fingerprint for vocabulary in plan.vocabularies],
        {stage.name: stage.record.identity for stage in plan.text_stages},
    )
    result.columns |= own
    for split in plan.splits:
        result.set_aside += split.set_aside
        files: list[ExampleFile] = []
        lookups = placed.splits.get(split.name), table.splits.get(split.name)
        for number, (chunk, rows) in enumerate(zip(split.chunks, split.chunk_rows, strict=True)):
            region_rows, image_rows = (each.chunks[number] if each else None for each in lookups)
            key = "" if region_rows is None else fingerprint(placed.rows.locate(region_rows))
            key += "" if image_rows is None else fingerprint(image_rows.clip(-1).tolist())
            if lookup := lookups[0] or lookups[1]:  # regions are enough for a question to stay
                rows = int((lookup.chunks[number] >= 0).sum())
                result.set_aside += _without_image(plan.work.folder, split, number, lookup)
            if rows:  # `datasets` cannot open an empty shard
                key = fingerprint(shared, split.name, split.metric, len(files), chunk, key)
                files.append(ExampleFile(split, chunk, region_rows, image_rows, rows, key))
        for number, file in enumerate(files):
            path = f"examples/{split.name}-{number:05d}-of-{len(files):05d}.parquet"
            result.files.append(replace(file, path=path))
    return result


def _kept_columns(plan: Plan, ours: Collection[str]) -> dict[str, pa.DataType]:
    """Return the user's columns that --keep names, each with a type that fits all splits."""
    kinds: dict[str, set[pa.DataType]] = defaultdict(set)
    for split in plan.splits:
        for name in kept.kept_names(split.columns) if split.chunks else ():
            if name not in ours:  # a column that we write anyway is not kept twice
                kinds[name].add(
                    next(split.tables(plan.work.folder, [kept.PREFIX + name])).schema.types[0]
                )
    return {name: kept.common_type(each) for name, each in kinds.items()}


def _without_image(folder: Folder, split: Split, chunk: int, lookup: Lookup) -> list[SetAside]:
    """Return the questions of one chunk that are set aside because they have no usable image."""
    images, file_name = lookup.chunks[chunk], split.source.location.rpartition("/")[2]
    if (images >= 0).all():
        return []
    ids = read_table(folder, split.chunks[chunk], ["question_id"])[0].filter(images < 0)
    return [
        SetAside("question", question_id, lookup.reasons[~number], file_name, split.name)
        for question_id, number in zip(ids.to_pylist(), images[images < 0], strict=True)
    ]


def example_shards(plan: Plan, examples: ExamplePlan) -> list[Shard]:
    """Return the shards still to write. The text stages and vocabularies must be done."""
    work, results = plan.work, []
    todo = [file for file in examples.files if not work.current(file.path, file.fingerprint)]
    for stage in plan.text_stages:
        if chunks := [file.chunk for file in todo if stage.reads in file.split.columns]:
            own = [shard for shard in plan.text_shards if shard.step is stage]
            results.append(stage.results(work, own, chunks))
    lists = {each.stage.name: each.list_path(work) for each in plan.vocabularies}
    writer, shards = ExampleWriter(plan.text_stages, lists, examples.columns), []
    for index, file in enumerate(todo):
        joined = [paths[file.chunk] for paths in results if file.chunk in paths]
        if pointers := _pointers(file, examples.stored):
            joined.append(work.write_joined(pa.table(pointers), "pointers", file.fingerprint))
        path, key = staged_path(file.path, file.fingerprint), file.fingerprint
        options = {"joined": joined, "metric": file.split.metric}
        shards.append(
            Shard(writer, index, work.folder.root, path, key, file.rows, file.chunk, options)
        )
    return shards


def _pointers(file: ExampleFile, stored: StoredRows) -> dict[str, pa.Array]:
    """Return the columns that point at each question's picture and regions."""
    columns = {}
    if file.image_rows is not None:
        columns["image_row"] = pa.array(file.image_rows, mask=file.image_rows < 0)
    if file.region_rows is not None:
        places = zip(*stored.locate(file.region_rows), strict=True)
        for (name, kind), values in zip(RegionStage.columns.items(), places, strict=True):
            columns[name] = pa.array(values, kind)
    return columns


@dataclass
class ExampleWriter:
    """The step that writes files of examples, on a worker."""

    name: ClassVar[str] = "examples"
    unit: ClassVar[str] = "questions"
    stages: list[TextStage[Any]]
    lists: dict[str, str]  # by stage, the path of its vocabulary
    columns: dict[str, pa.DataType | None]

    def run(self, shards: Sequence[Shard]) -> None:
        for_each(self._write, shards, all(stage.suits_threads for stage in self.stages))

    def _write(self, shard: Shard) -> None:
        parts = [read_table(shard.folder, p) for p in (shard.input, *shard.options["joined"])]
        rows = pa.table({name: part[name] for part in parts for name in part.column_names})
        if needed := [name for name in ("region_file", "image_row") if name in rows.column_names]:
            rows = rows.filter(pc.is_valid(rows[needed[0]]))  # the other questions were set aside
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        for name in kept.kept_names(rows.column_names):
            if name not in columns and (kind := self.columns.get(name)) is not None:
                columns[name] = kept.as_type(columns[kept.PREFIX + name], kind)
        figures: dict[str, Any] = {"examples": {"rows": len(rows)}}
        for stage in (stage for stage in self.stages if stage.reads in rows.column_names):
            path = self.lists.get(stage.name)
            vocabulary = read_list(shard.folder, path) if path else []
            added, counts = stage.encode(rows, vocabulary, shard.options["metric"])
            columns, figures = columns | added, figures | counts
        typed = {n: _typed(columns.get(n), kind, len(rows)) for n, kind in self.columns.items()}
        shard.deliver(partial(write_table, pa.table(typed)), **figures)


def _typed(values: Any, kind: pa.DataType | None, rows: int) -> pa.Array:
    """Return a column as the type `kind`, or nulls if this split does not have it."""
    if values is None:
        return pa.nulls(rows, kind or pa.int64())
    return pa.array(values, kind) if isinstance(values, list) else values.cast(kind or values.type)
