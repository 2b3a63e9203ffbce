"""Encode one chunk of questions into a file of examples."""

import functools
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.answers.targets import soft_scores
from vqa_prep.answers.vocabulary import answer_index
from vqa_prep.jobs.shards import Shard
from vqa_prep.jobs.stages import settings_of
from vqa_prep.jobs.text_shards import LAYOUT_COLUMNS
from vqa_prep.jobs.workspace import read_table, write_table
from vqa_prep.layouts.stage import count_foreign, count_modules
from vqa_prep.store.reader import read_words
from vqa_prep.text.tokens import UNKNOWN_ID, encode

VERSION = 1
# Every split of a folder has the same columns, or `datasets` could not open it.
COLUMNS = {
    "question_id": None,  # ids keep the dataset's type
    "image_id": None,
    "question": pa.string(),
    "tokens": pa.list_(pa.string()),
    "token_ids": pa.list_(pa.int32()),
    **LAYOUT_COLUMNS,
    "answers": pa.list_(pa.string()),
    "labels": pa.list_(pa.int32()),
    "scores": pa.list_(pa.float32()),
    "question_type": pa.string(),
    "answer_type": pa.string(),
    "region_file": pa.string(),
    "region_row": pa.int32(),
}

Columns = dict[str, Any]


def write_examples_shard(shard: Shard) -> None:
    tables = [read_table(shard.folder, shard.inputs[k]) for k in ("in", "tokens", "joined")
              if k in shard.inputs]  # fmt: skip
    table = pa.table({name: each[name] for each in tables for name in each.column_names})
    if "region_file" in table.column_names:  # a question without its image was set aside
        table = table.filter(pc.is_valid(table["region_file"]))
    columns: Columns = dict(zip(table.column_names, table.columns, strict=True))
    figures: dict[str, Any] = {"examples": {"rows": len(table)}}
    if "tokens" in columns:
        figures["tokens"] = _add_token_ids(shard, columns)
    if "answer_list" in shard.inputs:
        figures["answers"] = _add_targets(shard, columns)
    if "layout" in columns:
        has_content = columns["has_content"].to_pylist()
        foreign = count_foreign(columns["question"].to_pylist(), has_content)
        figures["layouts"] = {"no_content": has_content.count(False), "not_english": foreign}
        figures["modules"] = count_modules(columns["layout"].to_pylist())

    def column(name: str) -> pa.Array:
        kind = COLUMNS[name]
        if name not in columns:
            return pa.nulls(len(table), kind or pa.int64())
        values = columns[name]
        return (
            pa.array(values, kind) if isinstance(values, list) else values.cast(kind or values.type)
        )

    examples = pa.table({name: column(name) for name in shard.options["columns"]})
    shard.deliver(functools.partial(write_table, examples), **figures)


def _add_token_ids(shard: Shard, columns: Columns) -> dict[str, int]:
    words = read_words(shard.folder, shard.inputs["word_list"])
    index = {word: number for number, word in enumerate(words)}
    length = shard.stages["tokens"].settings["length"]
    tokens = columns["tokens"].to_pylist()
    columns["token_ids"] = [encode(each, index, length) for each in tokens]
    return {
        "tokens": sum(min(len(each), length) for each in tokens),
        "unknown": sum(ids.count(UNKNOWN_ID) for ids in columns["token_ids"]),
        "truncated": sum(len(each) > length for each in tokens),
    }


def _add_targets(shard: Shard, columns: Columns) -> dict[str, float]:
    settings = settings_of("answers", shard.stages["answers"].settings)
    index = answer_index(shard.folder.read_json(shard.inputs["answer_list"]), settings)
    targets = [
        soft_scores(answers, index, settings, shard.options["metric"]) if answers else (None, None)
        for answers in columns["answers"].to_pylist()
    ]
    columns["labels"] = [labels for labels, _ in targets]
    scores = columns["scores"] = [scores for _, scores in targets]
    return {
        "answered": sum(each is not None for each in scores),
        "covered": sum(map(bool, scores)),
        "best_score": sum(max(each) for each in scores if each),
    }
