"""Export LLaVA's JSON lists and a folder of pictures, which LLaMA-Factory and ms-swift load too."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vqa_prep.core.errors import UsageError
from vqa_prep.interop.chat.card import card_file
from vqa_prep.interop.chat.splits import ChatSplit, chat_splits, lacking_splits, score_command
from vqa_prep.interop.contents import Contents, Image
from vqa_prep.interop.encoding import json_file, json_lines_file, json_list_file
from vqa_prep.interop.formats import ExportOptions
from vqa_prep.interop.target import Output
from vqa_prep.interop.trainers import advice
from vqa_prep.interop.trainers.spec import ExportSpec

# With a picture's 600 to 800 tokens, such a conversation fits the 2,048 at which trainers cut.
MOST_TURNS, MOST_BYTES = 10, 2500
PICTURES_PER_FOLDER = 500
_ROWS_AT_ONCE = 1024
_LAYOUT = (
    "`SPLIT.json` lists conversations about the pictures in `images/`, as LLaVA does. "
    "`dataset_info.json` is for LLaMA-Factory, and `questions/` for LLaVA's own prediction script."
)
_MODEL = "--model_name_or_path Qwen/Qwen2.5-VL-3B-Instruct --template qwen2_vl"
# LLaMA-Factory writes its replies in val's order, but without their ids.
_ADD_IDS = (
    "import json, sys; print(json.dumps([dict(question_id=asked['id'], answer=json.loads(line)"
    "['predict']) for asked, line in zip(json.load(open(sys.argv[1])), sys.stdin, strict=True)]))"
)


def plan(contents: Contents, options: ExportOptions) -> list[Output]:
    """Return what to write: the folders of pictures, each split's JSON, and their descriptions."""
    if contents.split("dataset_info"):
        raise UsageError("dataset_info.json is not for a split. Add --splits dataset_info=NAME.")
    splits = chat_splits(contents, options.prompt)
    distinct = {contents.picture_hash(i): i for split in splits for i in split.images.values()}
    images, outputs = sorted(distinct.values(), key=contents.position), []
    for number, start in enumerate(range(0, len(images), PICTURES_PER_FOLDER)):
        held = images[start : start + PICTURES_PER_FOLDER]
        write = partial(_write_pictures, contents, held)
        outputs.append(Output(f"images/{number:04d}", write, len(held), is_folder=True))
    for split in splits:
        records = _conversations if split.name == "train" else _single_turns
        outputs.append(_listing(contents, split, f"{split.name}.json", records))
        if split.name != "train":
            outputs.append(_listing(contents, split, f"questions/{split.name}.jsonl", _questions))
    layout = {"formatting": "sharegpt", "columns": {"messages": "conversations", "images": "image"}}
    info = {split.name: {"file_name": f"{split.name}.json", **layout} for split in splits}
    card = card_file(contents, options, splits, "{}.json", _LAYOUT)
    return [*outputs, json_file("dataset_info.json", info), card]


def advise(contents: Contents, options: ExportOptions, root: Path) -> advice.Advice:
    """Return the commands that fine-tune a model with LLaMA-Factory, and score it."""
    run = f"llamafactory-cli train --stage sft {_MODEL} --dataset_dir {advice.quoted(root)}"
    replies = "finetuned/val/generated_predictions.jsonl"
    return advice.Advice(
        "Fine-tune with LLaMA-Factory, which needs jieba, nltk and rouge-chinese to predict",
        [
            f"{run} --do_train --dataset train --finetuning_type lora --learning_rate 1e-4 "
            "--num_train_epochs 1 --per_device_train_batch_size 2 --output_dir finetuned "
            "--overwrite_output_dir"
        ],
        [
            f"rm -f {replies} finetuned/val_predictions.json",
            f"{run} --do_predict --eval_dataset val --adapter_name_or_path finetuned "
            "--predict_with_generate --do_sample false --max_new_tokens 32 "
            "--output_dir finetuned/val",
            f'python -c "{_ADD_IDS}" {advice.quoted(root / "val.json")} < {replies} '
            "> finetuned/val_predictions.json",
        ],
        score_command(contents, "finetuned/val_predictions.json"),
        lacking_splits(contents),
    )


def _write_pictures(contents: Contents, images: list[Image], folder: Path) -> None:
    for image in images:
        ending, content = contents.picture(image)
        with open(f"{folder}/{contents.picture_hash(image)}.{ending}", "wb") as stream:
            stream.write(content)
        contents.on_read(1)


def _listing(contents: Contents, split: ChatSplit, name: str, records: Any) -> Output:
    """Return a JSON file of `records(split, paths)`, where `paths` has each picture's file.

    A file's ending depends on its content, so the paths are looked up among the written files.
    """

    def write(path: Path) -> None:
        root = path.parents[name.count("/")]
        written = {
            file.partition(".")[0]: f"images/{folder}/{file}"
            for folder in os.listdir(root / "images")
            for file in os.listdir(root / "images" / folder)
        }
        paths = {row: written[contents.picture_hash(i)] for row, i in split.images.items()}
        as_file = json_lines_file if name.endswith(".jsonl") else json_list_file
        as_file(name, partial(records, split, paths)).write(path)

    return Output(name, write)


def _rows(split: ChatSplit, paths: dict[int, str], order: np.ndarray) -> Iterator[dict[str, Any]]:
    """Yield a split's rows in this order, each with its `id` in its own type and its `image`."""
    for start in range(0, len(order), _ROWS_AT_ONCE):
        for row in split.text.take(order[start : start + _ROWS_AT_ONCE].tolist()):
            row["id"] = row["id"] if split.has_text_ids else int(row["id"])
            row["image"] = paths[row["picture"]]
            yield row


def _conversations(split: ChatSplit, paths: dict[int, str]) -> Iterator[dict[str, Any]]:
    """Yield the training records: each picture's questions, in one conversation or several."""
    firsts: dict[str, int] = {}
    ranks = [firsts.setdefault(paths[row], len(firsts)) for row in split.pictures.tolist()]
    for number, rows in enumerate(_bounded(_rows(split, paths, np.argsort(ranks, kind="stable")))):
        yield {"id": str(number), "question_ids": [row["id"] for row in rows], **_record(rows)}


def _bounded(rows: Iterator[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """Cut rows into conversations, at each new picture and wherever one would grow too long."""
    held: list[dict[str, Any]] = []
    total = 0
    for row in rows:
        size = len(f"{row['prompt']}{row['target']}".encode())
        is_full = len(held) == MOST_TURNS or total + size > MOST_BYTES
        if held and (is_full or row["image"] != held[0]["image"]):
            yield held
            held, total = [], 0
        held.append(row)
        total += size
    yield held


def _single_turns(split: ChatSplit, paths: dict[int, str]) -> Iterator[dict[str, Any]]:
    """Yield a record for each question, so that no model sees the answer to an earlier one."""
    for row in _rows(split, paths, np.arange(len(split))):
        yield {"id": row["id"], **_record([row])}


def _questions(split: ChatSplit, paths: dict[int, str]) -> Iterator[dict[str, Any]]:
    """Yield the lines that LLaVA's model_vqa_loader.py reads. It adds `<image>` itself."""
    for row in _rows(split, paths, np.arange(len(split))):
        yield {"question_id": row["id"], "image": row["image"], "text": row["prompt"]}


def _record(rows: list[dict[str, Any]]) -> dict[str, Any]:
    turns: list[dict[str, str]] = []
    for row in rows:
        turns.append({"from": "human", "value": ("" if turns else "<image>\n") + row["prompt"]})
        turns.append({"from": "gpt", "value": row["target"] or ""})
    return {"image": rows[0]["image"], "conversations": turns}


SPEC = ExportSpec(plan, advise, options=("prompt",), is_chat=True, keeps_ids=True)
