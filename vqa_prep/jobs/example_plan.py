"""Plan the files of examples, and join each chunk with its layouts and region pointers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.core.files import fingerprint
from vqa_prep.core.records import SetAside
from vqa_prep.jobs.example_shard import COLUMNS, VERSION
from vqa_prep.jobs.images import KEY_COLUMNS, Lookup, image_keys
from vqa_prep.jobs.inputs import Split
from vqa_prep.jobs.plan import Plan
from vqa_prep.jobs.region_match import Row
from vqa_prep.jobs.region_plan import Placed
from vqa_prep.jobs.shards import Shard
from vqa_prep.jobs.text_shards import LAYOUT_COLUMNS, result_path
from vqa_prep.jobs.workspace import read_table, staged_path, write_table
from vqa_prep.store.folder import WORK
from vqa_prep.store.manifest import ANSWERS, WORDS

_STAGE_COLUMNS = {
    "tokens": ["tokens", "token_ids"],
    "layouts": list(LAYOUT_COLUMNS),
    "answers": ["answers", "labels", "scores", "question_type", "answer_type"],
    "regions": ["region_file", "region_row"],
}


@dataclass
class ExampleFile:
    split: Split
    chunk: str
    pointers: pa.Table | None  # null where the question is set aside
    rows: int
    fingerprint: str
    path: str = ""


@dataclass
class ExamplePlan:
    columns: list[str]
    files: list[ExampleFile] = field(default_factory=list)
    set_aside: list[SetAside] = field(default_factory=list)


def plan_examples(plan: Plan, placed: Placed) -> ExamplePlan:
    stages = [stage for stage in plan.job.stages if stage != "regions" or placed.splits]
    present = {c for split in plan.splits for c in split.columns if c in list(COLUMNS)[:3]}
    present.update(column for stage in stages for column in _STAGE_COLUMNS[stage])
    result = ExamplePlan([column for column in COLUMNS if column in present])
    shared = (
        VERSION,
        result.columns,
        [vocabulary.fingerprint for vocabulary in plan.vocabularies],
        {name: stage.identity for name, stage in plan.job.stages.items() if name != "regions"},
    )
    for split in plan.splits:
        result.set_aside += split.set_aside
        files: list[ExampleFile] = []
        for chunk, rows in zip(split.chunks, split.chunk_rows, strict=True):
            pointers, key = None, ""
            if split.name in placed.splits:
                lookup = placed.splits[split.name]
                pointers, key = _point(plan, split, chunk, lookup, result.set_aside)
                rows -= pointers["region_file"].null_count
            if rows:  # `datasets` cannot open an empty shard
                key = fingerprint(shared, split.name, split.metric, len(files), chunk, key)
                files.append(ExampleFile(split, chunk, pointers, rows, key))
        for number, file in enumerate(files):
            path = f"examples/{split.name}-{number:05d}-of-{len(files):05d}.parquet"
            result.files.append(replace(file, path=path))
    return result


def _point(
    plan: Plan, split: Split, chunk: str, lookup: Lookup[Row], set_aside: list[SetAside]
) -> tuple[pa.Table, str]:
    columns = [c for c in ["question_id", *KEY_COLUMNS] if c in split.columns]
    table = read_table(plan.work.folder, chunk, columns)
    file_name = plan.job.sources[split.origin].location.rpartition("/")[2]
    rows: list[Row | tuple[None, None]] = []
    for question_id, key in zip(table["question_id"].to_pylist(), image_keys(table), strict=True):
        rows.append(lookup.found.get(key, (None, None)))
        if key in lookup.missing:
            reason = lookup.missing[key]
            set_aside.append(SetAside("question", question_id, reason, file_name, split.name))
    pointers = {
        name: pa.array(values, COLUMNS[name])
        for name, values in zip(_STAGE_COLUMNS["regions"], zip(*rows, strict=True), strict=True)
    }
    return pa.table(pointers), fingerprint(rows)


def example_shards(plan: Plan, examples: ExamplePlan) -> list[Shard]:
    """Return the shards still to write. The text stages and vocabularies must be done."""
    work, job = plan.work, plan.job
    todo = [file for file in examples.files if not work.current(file.path, file.fingerprint)]
    lists = {
        path: receipt.path
        for vocabulary in plan.vocabularies
        for path in vocabulary.paths
        if (receipt := work.current(path, vocabulary.fingerprint))
    }
    layouts = _LayoutJoin(plan, todo)
    shards = []
    for index, file in enumerate(todo):
        inputs = {"in": file.chunk}
        if WORDS in lists and "question" in file.split.columns:
            inputs |= {"tokens": result_path(job, "tokens", file.chunk), "word_list": lists[WORDS]}
        if ANSWERS in lists and "answers" in file.split.columns:
            inputs["answer_list"] = lists[ANSWERS]
        tables = [t for t in (layouts.take(file), file.pointers) if t is not None]
        if tables:
            joined = pa.table({name: t[name] for t in tables for name in t.column_names})
            inputs["joined"] = f"{WORK}/joined/{file.fingerprint}.parquet"
            write = partial(write_table, joined)
            work.write(inputs["joined"], "joined", file.fingerprint, len(joined), write)
        path = staged_path(file.path, file.fingerprint)
        options = {"columns": examples.columns, "metric": file.split.metric}
        shards.append(
            Shard("examples", index, work.folder.root, path, file.fingerprint, file.rows, inputs,
                  job.stages, options)
        )  # fmt: skip
    return shards


class _LayoutJoin:
    """One lookup for all chunks, so that no worker has to hold every layout."""

    def __init__(self, plan: Plan, files: Sequence[ExampleFile]) -> None:
        folder = plan.work.folder
        parsed = [shard.path for shard in plan.text_shards if shard.stage == "layouts"]
        chunks = [file.chunk for file in files if parsed and "question" in file.split.columns]
        self._rows: dict[str, pa.ChunkedArray] = {}
        if not chunks:
            return
        table = pa.concat_tables(read_table(folder, path) for path in parsed)
        asked = [read_table(folder, chunk, ["question"]) for chunk in chunks]
        rows = pc.index_in(pa.concat_tables(asked)["question"], table["question"])
        self._layouts = table.drop_columns("question").combine_chunks()
        for chunk, questions in zip(chunks, asked, strict=True):
            self._rows[chunk], rows = rows[: len(questions)], rows[len(questions) :]

    def take(self, file: ExampleFile) -> pa.Table | None:
        return self._layouts.take(self._rows[file.chunk]) if file.chunk in self._rows else None
