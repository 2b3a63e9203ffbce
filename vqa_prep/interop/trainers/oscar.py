"""The data folder of microsoft/Oscar's run_vqa.py, with `--img_feat_format tsv`."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from vqa_prep.core.logs import log
from vqa_prep.interop.contents import Contents, Image, Split
from vqa_prep.interop.encoding import json_file, json_list_file, lines_file, pickle_file
from vqa_prep.interop.formats import ExportOptions
from vqa_prep.interop.target import Output
from vqa_prep.interop.trainers import features
from vqa_prep.interop.trainers.text import asked_splits
from vqa_prep.interop.tsv import to_base64


def plan(contents: Contents, options: ExportOptions) -> list[Output]:
    features.check_features(contents, options, "Oscar", features.MOST)
    outputs = []
    for split in contents.splits if contents.has_regions else ():
        outputs += _feature_files(contents, split)
    asked = asked_splits(contents)
    if asked and contents.object_names is None:
        log.warning("Note: these regions have no object names, so Oscar's object tags are empty.")
    for split in asked:
        records = partial(_records, contents, split)
        outputs.append(json_list_file(f"{split.coco_name}_qla_mrcnn.json", records))
    if (vocabulary := contents.answers()) is not None:
        labels = {answer: label for label, answer in enumerate(vocabulary)}
        outputs.append(pickle_file("trainval_ans2label.pkl", labels))
        outputs.append(pickle_file("trainval_label2ans.pkl", vocabulary))
    return outputs


def _feature_files(contents: Contents, split: Split) -> list[Output]:
    base = f"{split.coco_name if split.name.startswith('test') else split.name}_img_frcnn_feats"
    # Base64 has a known length, so the offsets need no second pass over the file.
    sizes = [
        len(_head(image)) + 4 * -(-image.count * (contents.width + 6) * 4 // 3) + 1
        for image in split.images
    ]
    offsets = [0, *itertools.accumulate(sizes[:-1])]
    by_id = {image.number: offset for image, offset in zip(split.images, offsets, strict=True)}
    return [
        lines_file(f"{base}.tsv", lambda: map(partial(_line, contents), split.images), len(sizes)),
        lines_file(f"{base}.lineidx", lambda: (b"%d\n" % offset for offset in offsets)),
        json_file(f"{base}_offset_map.json", by_id),
    ]


def _head(image: Image) -> bytes:
    return b"%d\t%d\t" % (image.number, image.count)


def _line(contents: Contents, image: Image) -> bytes:
    regions = contents.read(image)
    return (
        _head(image) + to_base64(np.hstack([regions.features, features.spatial(regions)])) + b"\n"
    )


def _records(contents: Contents, split: Split) -> Iterator[dict[str, Any]]:
    names = contents.object_names
    tags: dict[Image, str] = {}
    for row in contents.questions(split, "labels", "scores"):
        image = row["image"]
        if image not in tags:
            tags[image] = " ".join(names[i] for i in contents.object_ids(image)) if names else ""
        yield {
            "q": row["question"],
            "o": tags[image],
            "an": row.get("labels") or [],
            "s": row.get("scores") or [],
            "img_id": image.number,
            "q_id": row["number"],
        }
