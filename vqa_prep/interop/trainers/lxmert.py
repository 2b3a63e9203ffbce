"""Export the `data` folder of airsplay/lxmert."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import open_binary
from vqa_prep.core.logs import log
from vqa_prep.core.records import Regions
from vqa_prep.interop.contents import Contents, ExportSplit, Image
from vqa_prep.interop.encoding import json_file, json_list_file, lines_file
from vqa_prep.interop.formats import ExportOptions
from vqa_prep.interop.readers.tsv import LXMERT, tsv_line
from vqa_prep.interop.target import Output
from vqa_prep.interop.trainers import advice, features
from vqa_prep.interop.trainers.scores import score_notes
from vqa_prep.interop.trainers.spec import ExportSpec
from vqa_prep.interop.trainers.text import asked_splits
from vqa_prep.store.region_files import LABEL_TYPES

MINIVAL_ROWS = 5000  # for minival, the loader reads no further into val2014's file


def plan(contents: Contents, options: ExportOptions) -> list[Output]:
    """Return the files to write: a feature TSV and questions for each split, and the answers."""
    _check_and_name_images(contents, options)
    vocabulary, asked = contents.answers(), asked_splits(contents)
    outputs = []
    for split in contents.splits:
        images, parts = split.images, {split.name: set(split.images)}
        if split.name == "val":
            minival = _minival(split, options.minival)
            images = sorted(images, key=lambda image: image not in minival)
            parts = {"valid": set(images), "minival": minival, "nominival": set(images) - minival}
        if contents.has_regions:
            outputs.append(_tsv(contents, images, f"mscoco_imgfeat/{split.coco_name}_obj36.tsv"))
        for part, members in parts.items() if split in asked else ():
            records = partial(_records, contents, split, members, vocabulary)
            outputs.append(json_list_file(f"vqa/{part}.json", records))
    if vocabulary is not None:
        labels = {answer: label for label, answer in enumerate(vocabulary)}
        outputs.append(json_file("vqa/trainval_ans2label.json", labels))
        outputs.append(json_file("vqa/trainval_label2ans.json", vocabulary))
    return outputs


def advise(contents: Contents, options: ExportOptions, root: Path) -> advice.Advice:
    """Return the commands that train LXMERT and predict on minival, its own part of val."""
    needed = {
        "vqa/train.json": "train's questions",
        "mscoco_imgfeat/train2014_obj36.tsv": "train's features",
        "vqa/trainval_ans2label.json": "answers",
    }
    notes = advice.lacking(root, needed) + score_notes(contents, "LXMERT")
    notes += features.width_note(contents, "visual_feat_dim in src/lxrt/modeling.py")
    notes.append("It starts from BERT. For LXMERT's weights: --loadLXMERTQA snap/pretrained/model.")
    script, val = "src/tasks/vqa.py", contents.split("val")
    run = f"PYTHONPATH=src python {script} --output snap/vqa"
    valid = "minival" if (root / "vqa/minival.json").exists() else "''"
    evaluate = advice.evaluate_command(contents, "snap/vqa/minival_predict.json")
    if val and len(_minival(val, options.minival)) not in (len(val.images), MINIVAL_ROWS):
        evaluate = ""
        notes.append("It predicts only on your minival, which `vqa-prep evaluate` does not know.")
    if val and len(val.images) > MINIVAL_ROWS and not options.minival:
        notes.append(
            f"It scores minival, the first {MINIVAL_ROWS:,} images of val. Its published weights "
            "were trained on all but their own: to match, give --minival."
        )
    return advice.Advice(
        "Train in a checkout of airsplay/lxmert",
        [
            *advice.enter_checkout(root, "data", script, ("vqa", "mscoco_imgfeat")),
            f"{run} --train train --valid {valid} --batchSize {advice.batch_size(contents, 32)} "
            "--lr 5e-5 --epochs 4",
        ],
        [f"{run} --train minival --valid '' --test val --load snap/vqa/LAST"],
        evaluate,
        notes,
    )


def one_file(contents: Contents, options: ExportOptions, name: str) -> Output:
    """Return a single TSV of all images."""
    features.require_regions(contents, "a TSV")
    _check_and_name_images(contents, options)
    return _tsv(contents, contents.images, name)


def _check_and_name_images(contents: Contents, options: ExportOptions) -> None:
    """Refuse features that LXMERT cannot use, and give each image a name for the TSV."""
    features.check_features(contents, options, "LXMERT", features.FIXED)
    if contents.has_regions:
        if not features.is_fixed(contents.images):
            raise VqaPrepError(
                f"LXMERT expects {features.FIXED} boxes an image, and most images of "
                f"{contents.folder} have fewer. {features.GET_FIXED}"
            )
        features.report_padding(contents.images)
        if contents.read(contents.images[0]).object_ids is None:
            log.warning("Note: these regions have no labels, so LXMERT's label columns hold zeros.")
    # The loader is Python's csv reader, to which quotes, tabs and line ends are syntax.
    contents.name_images(lambda stem: re.sub(r'["\x00-\x1f]', "_", stem))


def _minival(split: ExportSplit, listing: str | None) -> set[Image]:
    """Return the images that LXMERT validates on: those in `listing`, or val's first 5,000."""
    if listing is None:
        return set(split.images[:MINIVAL_ROWS])
    with open_binary(listing) as stream:
        try:
            keys = {str(record["img_id"]) for record in json.load(stream)}
        except (ValueError, TypeError, KeyError, RecursionError):
            raise VqaPrepError(f"{listing} is not a JSON list of records with img_id.") from None
    # Anderson's files know an image by its COCO id alone.
    keys |= {re.sub(r"^COCO_[a-z]+\d{4}_0*(?=\d)", "", key) for key in keys}
    chosen = {image for image in split.images if {image.key, str(image.id)} & keys}
    if not 0 < len(chosen) <= MINIVAL_ROWS:
        raise VqaPrepError(
            f"{listing} names {len(chosen):,} images of val, but minival needs 1 to "
            f"{MINIVAL_ROWS:,}."
        )
    return chosen


def _tsv(contents: Contents, images: Sequence[Image], name: str) -> Output:
    def lines() -> Iterator[bytes]:
        for image in images:
            yield tsv_line(image.key, _complete(contents.read(image)), LXMERT)

    return lines_file(name, lines, len(images))


def _complete(regions: Regions) -> Regions:
    """Make regions loadable: zeros for missing labels, boxes inside the image, and 36 rows."""
    for name in LABEL_TYPES:
        if getattr(regions, name) is None:
            setattr(regions, name, np.zeros(len(regions.boxes)))
    size = np.array([regions.width, regions.height] * 2, np.float32)
    # The loader stops at a box more than 1e-5 outside its image. Others keep their exact bits.
    outside = np.abs(regions.boxes / size - 0.5) > 0.5 + 9e-6
    regions.boxes = np.where(outside, np.clip(regions.boxes, 0, size), regions.boxes)
    return features.padded(regions)


def _records(
    contents: Contents, split: ExportSplit, images: set[Image], vocabulary: list[str] | None
) -> Iterator[dict[str, Any]]:
    types = ("answer_type", "question_type")
    for row in contents.questions(split, "labels", "scores", *types):
        if row["image"] not in images:
            continue
        record = {"question_id": row["number"], "img_id": row["image"].key, "sent": row["question"]}
        if split.answered and vocabulary is not None:
            scored = zip(row["labels"] or (), row["scores"] or (), strict=True)
            record["label"] = {vocabulary[label]: score for label, score in scored}
            record |= {name: row.get(name) or "other" for name in types}
        yield record


SPEC = ExportSpec(plan, advise, one_file, options=("minival",), names_images=True)
