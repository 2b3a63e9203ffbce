"""The splits of a chat export: every question worded, and all training splits joined into one."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.progress import counted
from vqa_prep.core.split_names import is_training
from vqa_prep.images.matching import group_copies
from vqa_prep.interop.chat.wording import check_prompt, word_question
from vqa_prep.interop.contents import Contents, ExportSplit, Image
from vqa_prep.interop.trainers import advice
from vqa_prep.store.image_table import signature_parts
from vqa_prep.store.reader import read_batches
from vqa_prep.store.rows import MappedRows

_TEXTS = pa.list_(pa.string())
# The columns that are passed on as the folder stores them.
STORED = {
    "question": pa.string(),
    "answers": _TEXTS,
    "choices": _TEXTS,
    "right_choice": pa.string(),
}
_SCHEMA = pa.schema(
    {"id": pa.string(), "picture": pa.int64(), "prompt": pa.string(), "target": pa.string()}
    | STORED
)
_READ = (*STORED, "choice_labels", "answer_scores")
_BATCH_ROWS = 2048


@dataclass(frozen=True)
class ChatSplit:
    """One split of the export. Its text lies in a temporary file."""

    name: str
    parts: list[ExportSplit]  # the folder's splits that it joins
    text: MappedRows  # has the columns of `_SCHEMA`; `picture` is a row of the table of pictures
    images: dict[int, Image]  # by that row
    has_text_ids: bool  # otherwise each `id` is an integer

    def __len__(self) -> int:
        return len(self.text.table)

    @property
    def pictures(self) -> np.ndarray:
        return self.text.table["picture"].to_numpy()


def chat_splits(contents: Contents, template: str | None) -> list[ChatSplit]:
    """Return the export's splits, and warn of each picture that both train and another one have."""
    check_prompt(template)
    if "question" not in contents.columns:
        raise VqaPrepError(f"{contents.folder} has no questions. Prepare it with them.")
    groups: dict[str, list[ExportSplit]] = {}
    for part in sorted(contents.splits, key=lambda part: not is_training(part.name)):
        groups.setdefault("train" if is_training(part.name) else part.name, []).append(part)
    splits = [_joined(contents, name, parts, template) for name, parts in groups.items()]
    if splits[0].name == "train":
        if not splits[0]:
            raise VqaPrepError(
                f"No training question of {contents.folder} has an answer. Prepare it with "
                "--stages images,answers or, only to predict, add --splits train=test."
            )
        _report_copies(contents, splits[0], splits[1:])
    return splits


def score_command(contents: Contents, predictions: str) -> str:
    """Return the command that scores a model's replies on val, or "" if there is none."""
    val = contents.split("val")
    rows = contents.rows(val.source, *_READ) if val and "choices" in contents.columns else ()
    has_letters = any(word_question(row, None, "plain").has_letters for _, row in rows)
    return advice.evaluate_command(contents, predictions, "choice" if has_letters else None)


def lacking_splits(contents: Contents) -> list[str]:
    """Return a note if the export has nothing to train on, or nothing to score."""
    if not any(is_training(split.name) for split in contents.splits):
        return ["To train, export a training split too, or rename one: --splits trainval=train."]
    if not contents.split("val"):
        return [
            "To predict and score, the export needs val. Prepare the folder with --val-fraction, "
            "or rename a split here, as in --splits train,test=val."
        ]
    return []


def _joined(
    contents: Contents, name: str, parts: list[ExportSplit], template: str | None
) -> ChatSplit:
    """Word the questions of some of the folder's splits, as one split."""
    is_prefixed = len(parts) > 1 and _share_an_id(contents, parts)
    if is_prefixed:
        log.warning(
            "Note: the training splits share question ids, so each id in train begins with its "
            f"split's name, as in {parts[0].source}/7."
        )
    rows = (
        row
        for part in parts
        for row in _rows(contents, part, template, name == "train", is_prefixed)
    )
    lists = iter(lambda: list(islice(rows, _BATCH_ROWS)), [])
    text = MappedRows.write(pa.RecordBatch.from_pylist(each, _SCHEMA) for each in lists)
    images = {i.picture: i for part in parts for i in part.images if i.picture is not None}
    return ChatSplit(name, parts, text, images, is_prefixed or any(p.text_ids for p in parts))


def _share_an_id(contents: Contents, parts: list[ExportSplit]) -> bool:
    ids = [
        batch[0].cast(pa.string())
        for part in parts
        for batch in read_batches(
            contents.folder, contents.manifest, str(part.source), ["question_id"]
        )
    ]
    return len(pa.chunked_array(ids).unique()) < sum(map(len, ids))


def _rows(
    contents: Contents, part: ExportSplit, template: str | None, is_train: bool, is_prefixed: bool
) -> Iterator[dict[str, Any]]:
    """Yield the rows of one of the folder's splits, and take those left out off its counts."""
    rule = contents.manifest.splits[str(part.source)].get("normalize", "plain")
    used, notes = set(), Counter[str]()
    for image, row in contents.rows(part.source, *_READ):
        turn = word_question(row, template, rule)
        if is_train and turn.target is None:
            notes["left out, for lack of an answer to train on"] += 1
            part.rows -= 1
            continue
        if row.get("choices") and not turn.has_letters:
            notes["asked without choices, which lack the answer or are more than 26"] += 1
        used.add(image)
        key = f"{part.source}/{row['question_id']}" if is_prefixed else str(row["question_id"])
        yield row | turn._asdict() | {"id": key, "picture": image.picture}
    part.images = [image for image in part.images if image in used]
    for note, count in notes.items():
        log.warning(f"Note: {counted(count, 'questions')} of {part.source} {note}.")


def _report_copies(contents: Contents, train: ChatSplit, others: list[ChatSplit]) -> None:
    """Warn of each split that has one of train's pictures, or a resized or re-saved copy."""
    if not others or not contents.pictures:
        return
    used = np.zeros(len(contents.pictures.table), bool)
    for split in (train, *others):
        used[split.pictures] = True
    groups = np.zeros(len(used), np.int64)
    groups[used] = group_copies(lambda: signature_parts(contents.folder, contents.manifest, used))
    place = advice.quoted(contents.folder)
    for part in (part for split in others for part in split.parts):
        theirs = groups[np.array([image.picture for image in part.images])]
        if len(leaked := train.pictures[np.isin(groups[train.pictures], theirs)]):
            log.warning(
                f"Warning: {part.source} shares {counted(len(set(leaked)), 'pictures')} with "
                f"train, such as {train.images[leaked[0]].name}, so its score may be too high. To "
                f"leave out {counted(len(leaked), 'training questions')}, run this and export "
                "again:\n"
                f"    vqa-prep prepare {place} -o {place} --exclude {part.source}"
            )
