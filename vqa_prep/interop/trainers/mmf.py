"""Export features, annotations and vocabularies for facebookresearch/mmf's vqa2 dataset."""

import pickle
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vqa_prep.interop.contents import Contents, ExportSplit, Image
from vqa_prep.interop.encoding import json_lines_file, lines_file
from vqa_prep.interop.formats import ExportOptions
from vqa_prep.interop.ids import INT32_ID
from vqa_prep.interop.target import Output
from vqa_prep.interop.trainers import features, mmf_config, text
from vqa_prep.interop.trainers.spec import ExportSpec
from vqa_prep.interop.trainers.spellings import MMF, Spellings

_OBJECT_CLASSES = 1600  # of the bottom-up detector, whose published labels come without names


def plan(contents: Contents, options: ExportOptions) -> list[Output]:
    """Return the files to write: two for each image, the vocabularies, configs and annotations."""
    features.check_features(contents, options, "MMF", features.MOST)
    contents.name_images(_safe_stem)
    images = dict.fromkeys(image for split in contents.splits for image in split.images)
    outputs = [
        Output(f"features/{image.key}{ending}.npy", partial(write, contents, image), images=1)
        for image in images
        for ending, write in (("", _write_features), ("_info", _write_info))
        if contents.has_regions
    ]
    asked, vocabulary, spell = text.asked_splits(contents), contents.answers(), None
    if vocabulary is not None:
        spelt = Spellings(vocabulary, text.answer_rule(contents.manifest), MMF)
        spelt.report()
        spell = spelt.spell
        # MMF's accuracy takes label 0 for the unknown answer, so ours move up by one.
        outputs.append(_text_file(mmf_config.ANSWERS, lambda: ["<unk>", *spelt.keys]))
        outputs += mmf_config.config_files(contents, len(vocabulary) + 1) if asked else []
    for split in asked:
        records = partial(_records, contents, split, spell if split.answered else None)
        outputs.append(json_lines_file(f"annotations/imdb_{split.coco_name}.jsonl", records))
    if asked:
        outputs.append(_text_file(mmf_config.WORDS, partial(_words, contents, contents.all_splits)))
        # MMF fails unless all three splits have a question, even those that it does not run on.
        stand_in = [{"stand_in": True, **next(_records(contents, asked[0], None))}]
        outputs += [
            replace(json_lines_file(name, lambda: stand_in), filler=True)
            for split, name in mmf_config.ANNOTATIONS.items()
            if not contents.split(split)
        ]
    return outputs


def _safe_stem(stem: str) -> str:
    """Return an image name that MMF leaves alone. It cuts names at a dot, and rewrites "genome"."""
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", stem)[:100].replace("genome", "Genome")
    return f"{stem}_" if stem.lower().endswith("_info") else stem


def _text_file(name: str, lines: Callable[[], list[str]]) -> Output:
    return lines_file(name, lambda: (f"{line}\n".encode() for line in lines()))


def _write_features(contents: Contents, image: Image, path: Path) -> None:
    with path.open("wb") as stream:
        np.save(stream, contents.read(image).features.astype("<f4", copy=False))


class _PortablePickler(pickle.Pickler):
    """Pickles arrays so that the old NumPy which MMF pins can read them.

    NumPy 2's own pickles name `numpy._core`, which that version does not have.
    """

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return NotImplemented
        if value.dtype == object:
            return np.array, (value.item(),)
        return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))


def _write_info(contents: Contents, image: Image, path: Path) -> None:
    """Write NAME_info.npy: a pickled dict of the image's size, boxes and labels."""
    # MMF pads the features to max_features, but ViLBERT needs these arrays at that length too.
    regions = features.padded(contents.read(image), contents.most_boxes)
    info: dict[str, Any] = {"bbox": regions.boxes, "num_boxes": image.count}
    info |= {"image_width": regions.width, "image_height": regions.height}
    if regions.object_ids is not None:
        objects = info["objects"] = regions.object_ids.astype("<i8")
        classes = len(contents.object_names or ()) or _OBJECT_CLASSES
        # A folder keeps only each region's best class, so the other classes are 0.
        info["cls_prob"] = np.zeros((len(objects), max(classes, objects.max() + 1)), "<f4")
        info["cls_prob"][np.arange(len(objects)), objects] = regions.object_scores
    boxed = np.array(info)
    with path.open("wb") as stream:
        np.lib.format.write_array_header_1_0(
            stream, np.lib.format.header_data_from_array_1_0(boxed)
        )
        _PortablePickler(stream, 3).dump(boxed)


def _tokens(question: str) -> list[str]:
    """Split a question as MMF does."""
    plain = re.sub(r"[,?]", "", question.lower().replace("'s", " 's"))
    return [token.strip() for token in re.split(r"(\W+)", plain) if token.strip()]


def _words(contents: Contents, splits: list[ExportSplit]) -> list[str]:
    questions = (row["question"] for split in splits for row in contents.questions(split))
    words = dict.fromkeys(token for question in questions for token in _tokens(question))
    return [word for word in words if len(word.splitlines()) == 1]


def _records(
    contents: Contents, split: ExportSplit, spell: Callable[[str], str] | None
) -> Iterator[dict[str, Any]]:
    for row in contents.questions(split, "answers"):
        record = {
            **text.vqa_ids(row),
            "image_name": row["image"].key,
            "feature_path": f"{row['image'].key}.npy",
            "question_str": row["question"],
            "question_tokens": _tokens(row["question"]),
        }
        if spell:  # MMF has room for exactly ten answers, and fails on none
            answers = [spell(answer) for answer in row["answers"] or ()] or ["<unk>"]
            record["answers"] = text.ten_answers(answers)[:10]
        yield record


SPEC = ExportSpec(
    plan,
    mmf_config.advise,
    id_limit=INT32_ID,  # MMF keeps ids in int32
    answer_habits=MMF,
    progress_unit="files",  # an image has two
)
