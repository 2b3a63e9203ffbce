"""Export the `data` folder of jnhwkim/ban-vqa or hengyuan-hu/bottom-up-attention-vqa."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vqa_prep.interop.contents import Contents, ExportSplit
from vqa_prep.interop.encoding import pickle_file, pickle_list_file
from vqa_prep.interop.formats import ExportOptions
from vqa_prep.interop.ids import INT32_ID
from vqa_prep.interop.target import Output, link
from vqa_prep.interop.trainers import advice, features
from vqa_prep.interop.trainers.ban_words import word_files
from vqa_prep.interop.trainers.scores import score_notes
from vqa_prep.interop.trainers.spec import ExportSpec
from vqa_prep.interop.trainers.text import asked_splits, questions_file, vqa_ids, vqa_questions

_FEWEST = 10  # BAN's counting module picks this many boxes, and fails on a batch without them
_ANSWERS = ("cache/trainval_ans2label.pkl", "cache/trainval_label2ans.pkl")
# BAN's test.py writes question ids only for a test split, so val is linked under test's names.
_VAL_AS_TEST = {
    "test2015.hdf5": "val.hdf5",
    "test2015_imgid2idx.pkl": "val_imgid2idx.pkl",
    questions_file("test2015"): questions_file("val2014"),
    **{name: name for name in ("dictionary.pkl", *_ANSWERS)},
}


def plan(contents: Contents, options: ExportOptions) -> list[Output]:
    """Return the files to write: features, questions, word vectors and answer targets."""
    outputs = _feature_files(contents, options)
    asked = asked_splits(contents)
    outputs += [vqa_questions(contents, split) for split in asked]
    if asked:
        outputs += word_files(contents, options.glove)
    if (vocabulary := contents.answers()) is not None:
        labels = {answer: label for label, answer in enumerate(vocabulary)}
        outputs.append(pickle_file(_ANSWERS[0], labels))
        outputs.append(pickle_file(_ANSWERS[1], vocabulary))
        outputs += [
            pickle_list_file(f"cache/{split.name}_target.pkl", partial(_targets, contents, split))
            for split in contents.splits
            if split.answered or (split.source and split.name in ("train", "val"))
        ]
    if {output.name for output in outputs}.issuperset(_VAL_AS_TEST.values()):
        outputs += [link(f"val_as_test/data/{new}", old) for new, old in _VAL_AS_TEST.items()]
    return outputs


def advise(contents: Contents, options: ExportOptions, root: Path) -> advice.Advice:
    """Return the commands that train BAN or, with `--fixed`, hengyuan-hu's model."""
    is_fixed = options.adaptive is False
    needed = {_ANSWERS[0]: "answers"}
    for split in ("train", "val"):
        needed[questions_file(f"{split}2014")] = f"{split}'s questions"
        needed[f"{split}{'36' * is_fixed}.hdf5"] = f"{split}'s features"
    notes = advice.lacking(root, needed)
    notes += score_notes(contents, "This trainer" if is_fixed else "BAN")
    enter = advice.enter_checkout(root, "data", "main.py")
    if is_fixed:
        title = "Train with Python 2, in a checkout of hengyuan-hu/bottom-up-attention-vqa"
        notes.append("It writes no predictions. BAN does, and loads the export without --fixed.")
        return advice.Advice(title, [*enter, "python main.py"], notes=notes)
    saved = "saved_models/ban"  # only an epoch that beats all before it is saved
    notes.append(
        f"BAN saves no model while val's score is 0. So move an earlier run's {saved} and results "
        "away first, or they could be scored in its place."
    )
    return advice.Advice(
        "Train in a checkout of jnhwkim/ban-vqa, where --tfidf turns tf-idf off",
        [*enter, "python main.py --tfidf"],
        [
            f'cp "$(ls -t {saved}/model_epoch*.pth | head -1)" {saved}/model.pth',
            '(cd data/val_as_test && python "$OLDPWD"/test.py --epoch -1 --label val '
            f'--input "$OLDPWD"/{saved} --output "$OLDPWD"/results)',
        ],
        advice.evaluate_command(contents, "results/test2015_banc1280_val.json"),
        notes,
    )


def _feature_files(contents: Contents, options: ExportOptions) -> list[Output]:
    """Return each split's HDF5 file, and the pickle that maps image ids to its rows."""
    adaptive = options.adaptive is not False
    trainer, most = ("BAN", features.MOST) if adaptive else ("The fixed layout", features.FIXED)
    features.check_features(contents, options, trainer, most)
    if not contents.has_regions:
        return []
    features.report_padding(contents.images, _FEWEST if adaptive else features.FIXED)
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


def _write_hdf5(contents: Contents, split: ExportSplit, adaptive: bool, path: Path) -> None:
    """Write a split's regions: all images' end to end if `adaptive`, or else 36 for each image."""
    offsets = np.cumsum([0, *(max(image.count, _FEWEST) for image in split.images)])
    rows = (offsets[-1],) if adaptive else (len(split.images), features.FIXED)
    widths = {"image_features": contents.width, "image_bb": 4, "spatial_features": 6}
    # Through a file object, a full disk is a plain OSError.
    with path.open("w+b") as stream, h5py.File(stream, "w") as file:
        datasets = [file.create_dataset(name, (*rows, w), "<f4") for name, w in widths.items()]
        if adaptive:
            file["pos_boxes"] = np.stack([offsets[:-1], offsets[1:]], axis=1).astype("<i4")
        for row, image in enumerate(split.images):
            regions = features.padded(contents.read(image), _FEWEST if adaptive else features.FIXED)
            where = slice(offsets[row], offsets[row + 1]) if adaptive else row
            arrays = regions.features, regions.boxes, features.spatial(regions)
            for dataset, values in zip(datasets, arrays, strict=True):
                dataset[where] = values.astype("<f4", copy=False)


def _targets(contents: Contents, split: ExportSplit) -> Iterator[dict[str, Any]]:
    for row in contents.questions(split, "labels", "scores"):
        yield {**vqa_ids(row), "labels": row["labels"] or [], "scores": row["scores"] or []}


# BAN's test.py keeps question ids in int32.
SPEC = ExportSpec(plan, advise, options=("adaptive", "glove"), id_limit=INT32_ID)
