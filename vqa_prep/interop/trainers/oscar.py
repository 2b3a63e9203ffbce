"""Export the data folder of microsoft/Oscar's run_vqa.py, for `--img_feat_format tsv`."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vqa_prep.core.logs import log
from vqa_prep.interop.contents import COCO_NAMES, Contents, ExportSplit, Image
from vqa_prep.interop.encoding import json_file, json_list_file, lines_file, pickle_file
from vqa_prep.interop.formats import ExportOptions
from vqa_prep.interop.readers.tsv import to_base64
from vqa_prep.interop.target import Output, link
from vqa_prep.interop.trainers import advice, features
from vqa_prep.interop.trainers.scores import score_notes
from vqa_prep.interop.trainers.spec import ExportSpec
from vqa_prep.interop.trainers.text import asked_splits

_NAMES = COCO_NAMES | {"train+val": "train+val2014"}
_FEATURES = ("_img_frcnn_feats.tsv", "_img_frcnn_feats_offset_map.json")
# Oscar predicts only on a test split, and always opens val's features too.
_VAL_AS_TEST = {
    "test2015_qla_mrcnn.json": "val2014_qla_mrcnn.json",
    **{f"{split}{end}": f"val{end}" for split in ("val", "test2015") for end in _FEATURES},
}


def plan(contents: Contents, options: ExportOptions) -> list[Output]:
    """Return the files to write: features and questions for each split, and the answers."""
    features.check_features(contents, options, "Oscar", features.MOST)
    outputs = []
    groups = {split.name: [split] for split in contents.splits}
    if "train" in groups and "val" in groups:
        groups["train+val"] = groups["train"] + groups["val"]  # for --do_train_val
    for name, splits in groups.items() if contents.has_regions else ():
        images = list(dict.fromkeys(image for split in splits for image in split.images))
        outputs += _feature_files(
            contents, _NAMES.get(name, name) if name.startswith("test") else name, images
        )
    asked = asked_splits(contents)
    if asked and contents.object_names is None:
        log.warning("Note: these regions have no object names, so Oscar's object tags are empty.")
    for name, splits in groups.items() if asked else ():
        records = partial(_records, contents, splits)
        outputs.append(json_list_file(f"{_NAMES.get(name, name)}_qla_mrcnn.json", records))
    if (vocabulary := contents.answers()) is not None:
        labels = {answer: label for label, answer in enumerate(vocabulary)}
        outputs.append(pickle_file("trainval_ans2label.pkl", labels))
        outputs.append(pickle_file("trainval_label2ans.pkl", vocabulary))
    if {output.name for output in outputs}.issuperset(_VAL_AS_TEST.values()):
        outputs += [link(f"val_as_test/{new}", old) for new, old in _VAL_AS_TEST.items()]
    return outputs


def advise(contents: Contents, options: ExportOptions, root: Path) -> advice.Advice:
    """Return the commands that train Oscar and predict on val."""
    needed = {"trainval_ans2label.pkl": "answers"}
    for split in ("train", "val"):
        needed[f"{split}2014_qla_mrcnn.json"] = f"{split}'s questions"
        needed[f"{split}{_FEATURES[0]}"] = f"{split}'s features"

    def run(data: Path) -> str:
        # No -j: its workers would share one open feature file, and move each other's place in it.
        return (
            "python oscar/run_vqa.py --task_name vqa_text --model_type bert --do_lower_case "
            f"--data_dir {advice.quoted(data)} --img_feat_dir {advice.quoted(data)} "
            f"--txt_data_dir {advice.quoted(root)} --data_label_type mask --img_feat_format tsv "
            f"--label_file {advice.quoted(root / 'trainval_ans2label.pkl')} --loss_type bce "
            f"--img_feature_dim {(contents.width or features.WIDTH) + 6} "
            f"--max_img_seq_length {contents.most_boxes or features.MOST}"
        )

    return advice.Advice(
        "Train in a checkout of microsoft/Oscar that has its pre-trained base-vg-labels",
        [
            f"{run(root)} --model_name_or_path pretrained_models/base-vg-labels/ep_107_1192087 "
            "--do_train --per_gpu_train_batch_size 32 --num_train_epochs 25 --output_dir results"
        ],
        [
            # Oscar overwrites the files of an earlier run's folder, which keeps its old time.
            'best="$(dirname "$(ls -t results/best-*/pytorch_model.bin | head -1)")"',
            'rm -f "$best"/test2015_results.json',
            f'{run(root / "val_as_test")} --model_name_or_path "$best" --do_test --label2ans_file '
            f'{advice.quoted(root / "trainval_label2ans.pkl")} --output_dir "$best"',
        ],
        advice.evaluate_command(contents, '"$best"/test2015_results.json'),
        advice.lacking(root, needed) + score_notes(contents, "Oscar", drops_unknown=True),
    )


def _feature_files(contents: Contents, name: str, images: list[Image]) -> list[Output]:
    """Return a feature TSV, and the two files that say where each of its rows starts."""
    base = f"{name}_img_frcnn_feats"
    # Base64 has a known length, so the offsets need no second pass over the file.
    sizes = [
        len(_head(image)) + 4 * -(-image.count * (contents.width + 6) * 4 // 3) + 1
        for image in images
    ]
    offsets = [0, *itertools.accumulate(sizes[:-1])]
    by_id = {image.number: offset for image, offset in zip(images, offsets, strict=True)}
    return [
        lines_file(f"{base}.tsv", partial(_lines, contents, images), len(sizes)),
        lines_file(f"{base}.lineidx", lambda: (b"%d\n" % offset for offset in offsets)),
        json_file(f"{base}_offset_map.json", by_id),
    ]


def _head(image: Image) -> bytes:
    """Return the start of an image's row: its id and its number of boxes."""
    return b"%d\t%d\t" % (image.number, image.count)


def _lines(contents: Contents, images: list[Image]) -> Iterator[bytes]:
    for image in images:
        regions = contents.read(image)
        values = np.hstack([regions.features, features.spatial(regions)])
        yield from (_head(image), to_base64(values), b"\n")  # joining them would copy 400 kB


def _records(contents: Contents, splits: list[ExportSplit]) -> Iterator[dict[str, Any]]:
    names = contents.object_names or []
    tags: dict[Image, str] = {}
    for row in (row for split in splits for row in contents.questions(split, "labels", "scores")):
        image = row["image"]
        if image not in tags:
            ids = contents.arrays(image)["object_ids"] if names else ()
            tags[image] = " ".join(names[i] for i in ids)
        yield {
            "q": row["question"],
            "o": tags[image],
            "an": row.get("labels") or [],
            "s": row.get("scores") or [],
            "img_id": image.number,
            "q_id": row["number"],
        }


SPEC = ExportSpec(plan, advise)
