"""Read each source once, into chunks of rows in .work/ that are named by their content."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.core import files
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.progress import say
from vqa_prep.core.records import SetAside
from vqa_prep.core.settings import as_dict, build
from vqa_prep.core.streams import outer_file
from vqa_prep.datasets.read import VERSION, QuestionTable, divide, input_files, read_questions
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.jobs.job import Job
from vqa_prep.jobs.request import Source
from vqa_prep.jobs.workspace import Workspace, read_table, write_table
from vqa_prep.layouts.stage import refusal
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.receipts import record

QUESTIONS_PER_SHARD = 20_000
MAX_SHARDS_PER_SPLIT = 2_000
_HASHES = f"{WORK}/input-hashes.json"
_SLOW_BYTES = 20_000_000


@dataclass
class Split:
    name: str
    origin: str  # its source's name in the job
    format: str
    columns: list[str]
    chunks: list[str]
    chunk_rows: list[int]
    set_aside: list[SetAside]
    note: str  # the work file that describes it

    @property
    def rows(self) -> int:
        return sum(self.chunk_rows)

    def tables(self, folder: Folder, columns: list[str]) -> Iterator[pa.Table]:
        present = [column for column in columns if column in self.columns]
        return (read_table(folder, chunk, present) for chunk in self.chunks)


def read_source(name: str, source: Source) -> tuple[QuestionTable, dict[str, pa.Table]]:
    settings = build(InputSettings, source.input, "input")
    read = read_questions(source.questions, source.annotations, settings)
    return read, divide(read.table, settings, name)


def plan_inputs(work: Workspace, job: Job, parsed: bool) -> list[Split]:
    """Return the job's splits, and fill in its sources' hashes.

    If the questions are to be `parsed`, those past the parser's limits are set aside too.
    """
    known = work.folder.read_note(_HASHES) or {}
    hashes = dict(known)
    splits: dict[str, Split] = {}
    for name, source in job.sources.items():
        source = job.sources[name] = replace(source, hashes=_hash_roles(source, hashes))
        for split in _splits_of(work, name, source, parsed):
            if split.name in splits:
                other = job.sources[splits[split.name].origin]
                raise VqaPrepError(
                    f"Both {other.questions or other.annotations} and "
                    f"{source.questions or source.annotations} give a split named {split.name}. "
                    "Name one differently with --split, or use a new folder."
                )
            splits[split.name] = split
    if hashes != known:
        work.folder.write_json(_HASHES, hashes)
    return list(splits.values())


def _hash_roles(source: Source, cache: dict[str, list[str]]) -> dict[str, str]:
    result = {}
    for role, location in (("questions", source.questions), ("annotations", source.annotations)):
        if location and not files.exists(outer_file(location)) and role in source.hashes:
            result[role] = source.hashes[role]  # a split from an earlier run; its chunks will do
        elif location:
            digests = [_cached_hash(file, cache) for file in input_files(location)]
            result[role] = digests[0] if len(digests) == 1 else files.fingerprint(digests)
    return result


def _cached_hash(location: str, cache: dict[str, list[str]]) -> str:
    stamp = files.stamp(location)
    # A small file is hashed faster than anyone could doubt its stamp.
    if cache.get(location, [None])[0] != stamp or int(stamp.partition(":")[0]) < _SLOW_BYTES:
        cache[location] = [stamp, files.sha256(location)]
    return cache[location][1]


def _splits_of(work: Workspace, name: str, source: Source, parsed: bool) -> list[Split]:
    size = source.shard_size or QUESTIONS_PER_SHARD
    settings = as_dict(build(InputSettings, source.input, "input"))
    # The file's name takes part, because it can say what the file is.
    names = [(path or "").rpartition("/")[2] for path in (source.questions, source.annotations)]
    key = files.fingerprint(VERSION, name, names, source.hashes, settings, size, parsed)
    note = f"{WORK}/inputs/{key}.json"
    splits = [
        Split(**{**entry, "set_aside": [SetAside(**bad) for bad in entry["set_aside"]]})
        for entry in work.folder.read_note(note) or []
    ]
    if splits and all([work.is_done(chunk) for split in splits for chunk in split.chunks]):  # noqa: C419 - each call may clear a damaged chunk
        return splits

    for location in filter(None, (source.questions, source.annotations)):
        if not files.exists(outer_file(location)):
            raise VqaPrepError(
                f"Split {name} was made from {location}, which is gone. Name it again from its "
                "new place, or use a new folder."
            )
    say(f"Reading {' and '.join(filter(None, names))}")
    read, tables = read_source(name, source)
    splits = []
    for split, table in tables.items():
        if parsed and "question" in table.column_names:
            table = _without_unparsable(table, split, names[0] or names[1], read.set_aside)
        # A small size that is meant for images must not cut the text into 100,000 files.
        step = max(size, -(-len(table) // MAX_SHARDS_PER_SPLIT))
        parts = [table.slice(start, step) for start in range(0, len(table), step)]
        chunks = [_write_chunk(work, part) for part in parts]
        rows = [len(part) for part in parts]
        splits.append(Split(split, name, read.format, table.column_names, chunks, rows, [], note))
    by_name = {split.name: split for split in splits}
    for bad in read.set_aside:  # a row that could not be read may not show its split
        owner = by_name.get(bad.split or name, splits[0])
        owner.set_aside.append(replace(bad, split=owner.name))
    work.folder.write_json(note, [asdict(split) for split in splits])
    return splits


def _without_unparsable(
    table: pa.Table, split: str, file_name: str, set_aside: list[SetAside]
) -> pa.Table:
    reasons = {
        question: reason
        for chunk in table["question"].chunks
        for question in chunk.to_pylist()
        if (reason := refusal(question))
    }
    if not reasons:
        return table
    refused = pc.is_in(table["question"], pa.array(list(reasons)))
    for row in table.filter(refused).to_pylist():
        reason = reasons[row["question"]]
        set_aside.append(SetAside("question", row["question_id"], reason, file_name, split))
    return table.filter(pc.invert(refused))


def _write_chunk(work: Workspace, table: pa.Table) -> str:
    with work.folder.scratch() as scratch:
        write_table(table.combine_chunks(), scratch)
        key = files.sha256(scratch)[:16]
        path = f"{WORK}/inputs/{key}.parquet"
        if not work.is_done(path):
            work.folder.publish(scratch, path, replace=False)
            work.add(record(work.folder, path, "inputs", key, len(table)))
    return path
