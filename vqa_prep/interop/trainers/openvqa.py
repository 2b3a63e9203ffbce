"""MILVLG/openvqa's `data/vqa` folder."""

import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vqa_prep.answers.normalize import normalize
from vqa_prep.interop.contents import Contents, Image, Split
from vqa_prep.interop.encoding import json_file, json_list_file
from vqa_prep.interop.formats import ExportOptions
from vqa_prep.interop.target import Output
from vqa_prep.interop.trainers import features, text

# The loader opens each of these, whichever splits it trains on.
_ALWAYS_OPENED = {
    "v2_OpenEnded_mscoco_train2014_questions.json": "questions",
    "v2_OpenEnded_mscoco_val2014_questions.json": "questions",
    "v2_OpenEnded_mscoco_test2015_questions.json": "questions",
    "VG_questions.json": "questions",
    "v2_mscoco_train2014_annotations.json": "annotations",
    "v2_mscoco_val2014_annotations.json": "annotations",
    "VG_annotations.json": "annotations",
}


def plan(contents: Contents, options: ExportOptions) -> list[Output]:
    features.check_features(contents, options, "openvqa", features.MOST)
    asked = text.asked_splits(contents)
    outputs = _feature_files(contents) if contents.has_regions else []
    outputs += [text.vqa_questions(contents, split, "raw/") for split in asked]
    if (vocabulary := contents.answers()) is not None:
        outputs += _answer_files(contents, vocabulary)
    names = {output.name for output in outputs}
    for name, key in _ALWAYS_OPENED.items():
        if asked and f"raw/{name}" not in names:
            outputs.append(replace(json_file(f"raw/{name}", {key: []}), filler=True))
    return outputs


def _feature_files(contents: Contents) -> list[Output]:
    """The loader pools its three folders by id, so an image of two splits is written once."""
    folders: dict[Image, str] = {}
    for split in contents.splits:
        folder = split.coco_name if split.name in ("train", "val") else "test2015"
        for image in split.images:
            folders.setdefault(image, folder)
    return [
        Output(
            f"feats/{folder}/COCO_{folder}_{image.number:012d}.jpg.npz",
            partial(_write_npz, contents, image),
            images=1,
        )
        for image, folder in folders.items()
    ]


def _write_npz(contents: Contents, image: Image, path: Path) -> None:
    regions = contents.read(image)
    arrays = {
        "x": np.ascontiguousarray(regions.features.T, "<f4"),
        "bbox": regions.boxes,
        "image_h": np.array(regions.height),
        "image_w": np.array(regions.width),
        "num_bbox": np.array(image.count),
    }
    # np.savez_compressed, but at zlib's quickest level, which loses little on floats.
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for key, values in arrays.items():
            with archive.open(f"{key}.npy", "w") as member:
                np.save(member, values)


def _answer_files(contents: Contents, vocabulary: list[str]) -> list[Output]:
    # openvqa applies the VQA rule to every answer, whatever rule made the vocabulary.
    spelt = text.Spellings(vocabulary, str)
    if text.answer_rule(contents).rule != "vqa":
        spelt = text.spellings(contents, vocabulary, lambda a: normalize(a, "vqa"), "openvqa")
    labels = {answer: label for label, answer in enumerate(spelt.keys)}
    return [json_file("answer_dict.json", [labels, dict(enumerate(spelt.keys))])] + [
        json_list_file(
            f"raw/v2_mscoco_{split.coco_name}_annotations.json",
            partial(_annotations, contents, split, spelt.spell),
            "annotations",
            text.vqa_header(split.coco_name),
        )
        for split in contents.splits
        if split.answered
    ]


def _annotations(
    contents: Contents, split: Split, spell: Callable[[str], str]
) -> Iterator[dict[str, Any]]:
    for row in contents.questions(split, "answers", "question_type", "answer_type"):
        if not row["answers"]:
            continue
        answers = text.ten_answers([spell(answer) for answer in row["answers"]])
        yield {
            **text.vqa_ids(row),
            "question_type": row.get("question_type") or "other",
            "answer_type": row.get("answer_type") or "other",
            "multiple_choice_answer": Counter(answers).most_common(1)[0][0],
            "answers": [{"answer": a, "answer_id": i} for i, a in enumerate(answers, 1)],
        }
