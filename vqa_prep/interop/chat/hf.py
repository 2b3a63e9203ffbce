"""Export Parquet files with the pictures inside, as TRL and nanoVLM load them."""

import json
from collections.abc import Iterator
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vqa_prep.interop.chat.card import card_file
from vqa_prep.interop.chat.splits import (
    STORED,
    ChatSplit,
    chat_splits,
    lacking_splits,
    score_command,
)
from vqa_prep.interop.contents import Contents
from vqa_prep.interop.formats import ExportOptions
from vqa_prep.interop.target import Output
from vqa_prep.interop.trainers import advice
from vqa_prep.interop.trainers.spec import ExportSpec
from vqa_prep.store.image_table import read_image_table

SCRIPT = "finetune_with_trl.py"
PIXELS_PER_FILE = 300_000_000  # about 1,000 of COCO's photographs
_LEAST_PIXELS = 30_000  # a smaller picture counts as this many, which bounds a file's rows
_GROUP_ROWS, _GROUP_BYTES = 100, 32_000_000  # the hub's viewer wants 100 rows with pictures
_MESSAGES = pa.list_(pa.struct({"role": pa.string(), "content": pa.string()}))
_ADDED = {
    "images": pa.list_(pa.struct({"bytes": pa.binary(), "path": pa.string()})),
    "prompt": _MESSAGES,
    "completion": _MESSAGES,
    "texts": pa.list_(pa.struct({"user": pa.string(), "assistant": pa.string()})),
}
_RENAMED = {"right_choice": "correct_choice"}  # to a name that `prepare` reads
_LAYOUT = (
    "A row is one question, with its picture in `images`. `prompt` and `completion` are for TRL, "
    "and `texts` is for nanoVLM. `question` and `answers` are the source's own."
)


def plan(contents: Contents, options: ExportOptions) -> list[Output]:
    """Return the files to write: each split's Parquet files, the card, and the example script."""
    splits = chat_splits(contents, options.prompt)
    schema = _schema(contents, splits)
    sizes = read_image_table(contents.folder, contents.manifest, ["width", "height"])
    widths, heights = (side.fill_null(0).to_numpy().astype(np.int64) for side in sizes.columns)
    pixels = np.maximum(widths * heights, _LEAST_PIXELS)
    outputs = []
    for split in splits:
        order = _reading_order(contents, split)
        numbers = np.cumsum(pixels[split.pictures[order]]) // PIXELS_PER_FILE
        shards = np.split(order, np.flatnonzero(np.diff(numbers)) + 1)
        for number, rows in enumerate(shards):
            name = f"data/{split.name}-{number:05d}-of-{len(shards):05d}.parquet"
            outputs.append(Output(name, partial(_write, contents, split, rows, schema), len(rows)))
    script = files(__package__).joinpath(SCRIPT).read_bytes()
    outputs.append(Output(SCRIPT, lambda path: path.write_bytes(script)))
    return [*outputs, card_file(contents, options, splits, "data/{}-*.parquet", _LAYOUT)]


def advise(contents: Contents, options: ExportOptions, root: Path) -> advice.Advice:
    """Return the commands that fine-tune a model with the example script, and score it."""
    return advice.Advice(
        "After `pip install trl peft`, fine-tune SmolVLM or another --model, and predict on val",
        [f"python {advice.quoted(root / SCRIPT)} {advice.quoted(root)} -o finetuned"],
        evaluate=score_command(contents, "finetuned/val_predictions.jsonl"),
        notes=lacking_splits(contents),
    )


def _schema(contents: Contents, splits: list[ChatSplit]) -> pa.Schema:
    """Return the columns, which are the same in all splits, as `datasets` requires."""
    id_type = pa.string() if any(split.has_text_ids for split in splits) else pa.int64()
    present = {*contents.columns, "answers"}
    stored = {_RENAMED.get(name, name): kind for name, kind in STORED.items() if name in present}
    # `datasets` decodes the pictures because of this note, and infers the other columns' types.
    note = {"info": {"features": {"images": {"feature": {"_type": "Image"}, "_type": "List"}}}}
    return pa.schema({"question_id": id_type} | stored | _ADDED, {"huggingface": json.dumps(note)})


def _reading_order(contents: Contents, split: ChatSplit) -> np.ndarray:
    """Return a split's rows in the folder's order or, if the pictures lie in a table, in that's."""
    positions = {row: contents.position(image) for row, image in split.images.items()}
    ranks = {position: rank for rank, position in enumerate(sorted(set(positions.values())))}
    return np.argsort([ranks[positions[row]] for row in split.pictures.tolist()], kind="stable")


def _write(
    contents: Contents, split: ChatSplit, rows: np.ndarray, schema: pa.Schema, path: Path
) -> None:
    """Write one Parquet file.

    Its dictionaries are large enough for pictures, so a row group stores a repeated one only once.
    """
    options = {"compression": "none", "write_statistics": False}
    with (
        path.open("wb") as stream,
        pq.ParquetWriter(stream, schema, dictionary_pagesize_limit=1 << 30, **options) as writer,
    ):
        for records in _row_groups(contents, split, rows, schema.types[0] == pa.int64()):
            writer.write_table(pa.Table.from_pylist(records, schema))


def _row_groups(
    contents: Contents, split: ChatSplit, rows: np.ndarray, has_numbers: bool
) -> Iterator[list[dict[str, Any]]]:
    """Yield the records of these rows, in lists of a bounded size."""
    for start in range(0, len(rows), _GROUP_ROWS):
        records: list[dict[str, Any]] = []
        pictures: dict[int, dict[str, Any]] = {}
        size = 0
        for row in split.text.take(rows[start : start + _GROUP_ROWS].tolist()):
            if size > _GROUP_BYTES:
                yield records
                records, pictures, size = [], {}, 0
            if (picture := row["picture"]) not in pictures:
                ending, content = contents.picture(split.images[picture])
                name = f"{contents.picture_hash(split.images[picture])}.{ending}"
                pictures[picture] = {"bytes": content, "path": name}
            size += len(pictures[picture]["bytes"])
            records.append(_record(row, pictures[picture], has_numbers))
            contents.on_read(1)
        yield records


def _record(row: dict[str, Any], picture: dict[str, Any], has_numbers: bool) -> dict[str, Any]:
    prompt, target = row["prompt"], row["target"]
    return {_RENAMED.get(name, name): row[name] for name in STORED} | {
        "question_id": int(row["id"]) if has_numbers else row["id"],
        "images": [picture],
        "prompt": [{"role": "user", "content": prompt}],
        "completion": [{"role": "assistant", "content": target or ""}],
        "texts": [{"user": prompt, "assistant": target or ""}],
    }


SPEC = ExportSpec(
    plan, advise, options=("prompt",), is_chat=True, keeps_ids=True, progress_unit="questions"
)
