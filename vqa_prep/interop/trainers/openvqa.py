"""Export the `data/vqa` folder of MILVLG/openvqa."""

import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vqa_prep.interop.contents import Contents, ExportSplit, Image
from vqa_prep.interop.encoding import json_file, json_list_file
from vqa_prep.interop.formats import ExportOptions
from vqa_prep.interop.target import Output
from vqa_prep.interop.trainers import advice, features, text
from vqa_prep.interop.trainers.scores import score_notes
from vqa_prep.interop.trainers.spec import ExportSpec
from vqa_prep.interop.trainers.spellings import OPENVQA, Spellings

_FOLDERS = ("train2014", "val2014", "test2015")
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
    """Return the files to write, with empty stand-ins for the others that openvqa opens."""
    features.check_features(contents, options, "openvqa", features.MOST)
    asked = text.asked_splits(contents)
    outputs = _feature_files(contents) if contents.has_regions else []
    # openvqa's scoring stops unless val's questions are exactly those of val's annotations.
    outputs += [
        text.vqa_questions(contents, s, "raw/", answered_only=s.name == "val" and s.answered)
        for s in asked
    ]
    if (vocabulary := contents.answers()) is not None:
        outputs += _answer_files(contents, vocabulary)
    names = {output.name for output in outputs}
    for name, key in _ALWAYS_OPENED.items():
        if asked and f"raw/{name}" not in names:
            outputs.append(replace(json_file(f"raw/{name}", {key: []}), filler=True))
    for folder in _FOLDERS if contents.has_regions else ():  # openvqa exits if one is missing
        if not any(name.startswith(f"feats/{folder}/") for name in names):
            outputs.append(Output(f"feats/{folder}/.keep", Path.touch, filler=True))
    return outputs


def advise(contents: Contents, options: ExportOptions, root: Path) -> advice.Advice:
    """Return the commands that train MCAN, which also writes its predictions on val."""
    train, val = (f"raw/v2_mscoco_{split}2014_annotations.json" for split in ("train", "val"))
    needed = {train: "train's questions", "feats": "features", "answer_dict.json": "answers"}
    notes = advice.lacking(root, needed)
    notes += score_notes(contents, "openvqa", text.ten_answers, drops_unanswered=True)
    notes += features.width_note(contents, "FEAT_SIZE in its model's settings")
    return advice.Advice(
        "Train MCAN in a checkout of MILVLG/openvqa",
        [
            *advice.enter_checkout(root, "data/vqa", "run.py"),
            "cp --backup=numbered data/vqa/answer_dict.json openvqa/datasets/vqa/",
            "python run.py --RUN train --MODEL mcan_small --DATASET vqa --SPLIT train --GPU 0 "
            f"--BS {advice.batch_size(contents, 64)} --EVAL_EE {advice.holds(root / val)} "
            "--VERSION mcan",
        ],
        evaluate=advice.evaluate_command(contents, "results/cache/result_run_mcan.json"),
        notes=notes,
    )


def _feature_files(contents: Contents) -> list[Output]:
    """Return one npz file for each image.

    An image of two splits is written once, since the loader searches all three folders by id.
    """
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
    """Return the answer dictionary, and the annotations of each split that has answers."""
    spelt = Spellings(vocabulary, text.answer_rule(contents.manifest), OPENVQA)
    spelt.report()
    labels = {key: label for label, key in enumerate(spelt.keys)}
    # openvqa normalises a prediction, but not the annotations. So those are written normalised,
    # while predictions keep the folder's spelling.
    return [json_file("answer_dict.json", [labels, dict(enumerate(spelt.predictions))])] + [
        json_list_file(
            f"raw/v2_mscoco_{split.coco_name}_annotations.json",
            partial(_annotations, contents, split, lambda a: OPENVQA.clean(spelt.spell(a))),
            "annotations",
            text.vqa_header(split.coco_name),
        )
        for split in contents.splits
        if split.answered
    ]


def _annotations(
    contents: Contents, split: ExportSplit, spell: Callable[[str], str]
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


SPEC = ExportSpec(plan, advise, answer_habits=OPENVQA)
