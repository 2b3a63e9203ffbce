"""The `data` folder of jnhwkim/ban-vqa and hengyuan-hu/bottom-up-attention-vqa."""

import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vqa_prep.core.logs import log
from vqa_prep.interop.contents import Contents, Split
from vqa_prep.interop.encoding import pickle_file, pickle_list_file
from vqa_prep.interop.formats import ExportOptions
from vqa_prep.interop.target import Output
from vqa_prep.interop.trainers import features
from vqa_prep.interop.trainers.text import asked_splits, vqa_ids, vqa_questions
from vqa_prep.store.manifest import EMBEDDINGS, WORDS
from vqa_prep.store.reader import read_list


def plan(contents: Contents, options: ExportOptions) -> list[Output]:
    outputs = _feature_files(contents, options)
    asked = asked_splits(contents)
    outputs += [vqa_questions(contents, split) for split in asked]
    if asked:
        outputs += _word_files(contents, asked)
    if (vocabulary := contents.answers()) is not None:
        labels = {answer: label for label, answer in enumerate(vocabulary)}
        outputs.append(pickle_file("cache/trainval_ans2label.pkl", labels))
        outputs.append(pickle_file("cache/trainval_label2ans.pkl", vocabulary))
        outputs += [
            pickle_list_file(f"cache/{split.name}_target.pkl", partial(_targets, contents, split))
            for split in contents.splits
            if split.answered or (split.source and split.name in ("train", "val"))
        ]
    return outputs


def _feature_files(contents: Contents, options: ExportOptions) -> list[Output]:
    adaptive = options.adaptive
    if adaptive is None:
        adaptive = not features.is_fixed(contents.images)
    trainer, most = ("BAN", features.MOST) if adaptive else ("BAN's fixed layout", features.FIXED)
    features.check_features(contents, options, trainer, most)
    if not contents.has_regions:
        return []
    if not adaptive:
        features.report_padding(contents.images)
    elif options.adaptive is None:
        log.warning(
            f"Note: without {features.FIXED} boxes an image, this is BAN's adaptive layout."
        )
    outputs = []
    for split in contents.splits:
        base = split.coco_name if split.name.startswith("test") else split.name
        base += "" if adaptive else str(features.FIXED)
        write = partial(_write_hdf5, contents, split, adaptive)
        rows = {image.number: row for row, image in enumerate(split.images)}
        outputs.append(Output(f"{base}.hdf5", write, len(split.images)))
        # hengyuan's trainer opens the index in text mode, which only protocol 0 survives.
        outputs.append(pickle_file(f"{base}_imgid2idx.pkl", rows, protocol=0))
    return outputs


def _write_hdf5(contents: Contents, split: Split, adaptive: bool, path: Path) -> None:
    offsets = np.cumsum([0, *(image.count for image in split.images)])
    rows = (offsets[-1],) if adaptive else (len(split.images), features.FIXED)
    widths = {"image_features": contents.width, "image_bb": 4, "spatial_features": 6}
    # Through a file object, a full disk is a plain OSError.
    with path.open("w+b") as stream, h5py.File(stream, "w") as file:
        datasets = [file.create_dataset(name, (*rows, w), "<f4") for name, w in widths.items()]
        if adaptive:
            file["pos_boxes"] = np.stack([offsets[:-1], offsets[1:]], axis=1).astype("<i4")
        for row, image in enumerate(split.images):
            regions = contents.read(image) if adaptive else features.padded(contents.read(image))
            where = slice(offsets[row], offsets[row + 1]) if adaptive else row
            arrays = regions.features, regions.boxes, features.spatial(regions)
            for dataset, values in zip(datasets, arrays, strict=True):
                dataset[where] = values.astype("<f4", copy=False)


def _targets(contents: Contents, split: Split) -> Iterator[dict[str, Any]]:
    for row in contents.questions(split, "labels", "scores"):
        yield {**vqa_ids(row), "labels": row["labels"] or [], "scores": row["scores"] or []}


def _words(question: str) -> list[str]:
    """These trainers cut questions themselves, and hengyuan's fails on a word that it lacks."""
    return question.lower().replace(",", "").replace("?", "").replace("'s", " 's").split()


def _word_files(contents: Contents, splits: list[Split]) -> list[Output]:
    questions = (row["question"] for split in splits for row in contents.questions(split))
    words = list(dict.fromkeys(word for question in questions for word in _words(question)))
    outputs = [pickle_file("dictionary.pkl", [{word: i for i, word in enumerate(words)}, words])]
    if not contents.manifest.has(EMBEDDINGS):
        log.warning(f"Note: {contents.folder} has no GloVe vectors for glove6b_init_300d.npy.")
        return outputs
    ours = np.load(io.BytesIO(contents.folder.read_bytes(EMBEDDINGS)))
    rows = {word: row for row, word in enumerate(read_list(contents.folder, WORDS))}
    matrix = np.zeros((len(words), ours.shape[1]), "<f4")  # the model adds the padding row
    for position, word in enumerate(words):
        if word in rows:
            matrix[position] = ours[rows[word]]
    if absent := sum(word not in rows for word in words):
        log.warning(
            f"Note: {absent:,} of BAN's {len(words):,} words are not in the folder; they get zeros."
        )
    if ours.shape[1] != 300:
        log.warning(
            f"Note: the word vectors have {ours.shape[1]} values, and BAN is set up for 300."
        )

    def write(path: Path) -> None:
        with path.open("wb") as stream:
            np.save(stream, matrix)

    return [*outputs, Output(f"glove6b_init_{ours.shape[1]}d.npy", write)]
