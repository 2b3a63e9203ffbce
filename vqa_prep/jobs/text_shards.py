"""The map step of the three text stages. None of it needs a vocabulary."""

import functools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.answers.vocabulary import count_answers
from vqa_prep.core.files import fingerprint
from vqa_prep.jobs.inputs import Split
from vqa_prep.jobs.job import Job, Stage
from vqa_prep.jobs.shards import Shard
from vqa_prep.jobs.stages import confirmed_settings, settings_of, splits_for
from vqa_prep.jobs.workspace import Workspace, read_table, write_table
from vqa_prep.layouts.settings import LayoutSettings
from vqa_prep.layouts.stage import lay_out
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.text.tokens import tokenize

PARSES_PER_SHARD = 5_000
LAYOUT_COLUMNS = {"query": pa.string(), "layout": pa.string(), "has_content": pa.bool_()}


def result_path(job: Job, stage: str, chunk: str) -> str:
    """Where the tokens or the answer counts of a chunk of input lie."""
    identity = job.stages[stage].identity
    # Other vectors or another length leave the tokens as they are.
    key = fingerprint(stage, chunk, identity["version"] if stage == "tokens" else identity)
    return f"{WORK}/{stage}/{key}.{'parquet' if stage == 'tokens' else 'json'}"


def plan_text(work: Workspace, job: Job, splits: Sequence[Split]) -> list[Shard]:
    """Return every text shard of the job, done or not."""
    shards: dict[str, Shard] = {}

    def add(stage: str, path: str, rows: int, source: str) -> None:
        stages = {stage: job.stages[stage]}
        shard = Shard(
            stage, len(shards), work.folder.root, path, path, rows, {"in": source}, stages
        )
        shards.setdefault(path, shard)

    for stage in filter(job.stages.__contains__, ("tokens", "answers")):
        for split in splits_for(stage, splits):
            for chunk, rows in zip(split.chunks, split.chunk_rows, strict=True):
                add(stage, result_path(job, stage, chunk), rows, chunk)
    if "layouts" in job.stages:
        for questions in _distinct_questions(work.folder, job, splits_for("layouts", splits)):
            name = f"{WORK}/layouts/{fingerprint(job.stages['layouts'].identity, questions)}"
            if not work.is_done(f"{name}.parquet") and not work.folder.read_note(f"{name}.json"):
                work.folder.write_json(f"{name}.json", questions)
            add("layouts", f"{name}.parquet", len(questions), f"{name}.json")
    return list(shards.values())


def _distinct_questions(folder: Folder, job: Job, splits: Sequence[Split]) -> Iterator[list[str]]:
    """Group questions by the chunk that first has them, so an edit or a new split moves few."""
    seen: set[str] = set()
    for split in splits:
        chosen = job.sources[split.origin].shard_size
        size = max(split.chunk_rows, default=1) if chosen else PARSES_PER_SHARD
        for table in split.tables(folder, ["question"]):
            new = [q for q in pc.unique(table["question"]).to_pylist() if q not in seen]
            seen.update(new)
            yield from (new[start : start + size] for start in range(0, len(new), size))


def tokenize_shard(shard: Shard) -> None:
    questions = read_table(shard.folder, shard.inputs["in"], ["question"])["question"].to_pylist()
    tokens = pa.array(map(tokenize, questions), pa.list_(pa.string()), size=len(questions))
    shard.deliver(functools.partial(write_table, pa.table({"tokens": tokens})))


def count_answers_shard(shard: Shard) -> None:
    table = read_table(shard.folder, shard.inputs["in"])
    answers = table["answers"].to_pylist()
    has_main = "main_answer" in table.column_names
    main = table["main_answer"].to_pylist() if has_main else [None] * len(table)
    counts = count_answers(answers, main, settings_of("answers", shard.stages["answers"].settings))
    shard.deliver(lambda path: path.write_text(json.dumps(counts)))


def parse_shard(shard: Shard) -> None:
    questions = shard.folder.read_json(shard.inputs["in"])
    results = lay_out(questions, _layout_settings(json.dumps(asdict(shard.stages["layouts"]))))
    columns = {
        name: pa.array([getattr(result, name) for result in results], kind)
        for name, kind in LAYOUT_COLUMNS.items()
    }
    shard.deliver(functools.partial(write_table, pa.table({"question": questions, **columns})))


@functools.lru_cache(maxsize=1)
def _layout_settings(stage_json: str) -> LayoutSettings:
    return confirmed_settings("layouts", Stage(**json.loads(stage_json)))


def read_counts(root: str, path: str) -> Counter[str]:
    """Return the counts of words or answers in one shard's result."""
    if path.endswith(".json"):
        return Counter(Folder(root).read_json(path))
    counted = pc.value_counts(pc.list_flatten(read_table(Folder(root), path)["tokens"]))
    words, counts = counted.field("values").to_pylist(), counted.field("counts").to_pylist()
    return Counter(dict(zip(words, counts, strict=True)))
