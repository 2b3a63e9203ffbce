"""The labelled photographs on which search is fitted and measured, and which half each is in.

The fit sees half of the photographs and half of the words. benchmarks/search.py reports on the
others. benchmarks/README.md says where the labels come from.
"""

import csv
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np

import vqa_prep
from benchmarks.support.data import DATA
from benchmarks.support.training_runs import prepare
from vqa_prep.retrieval.blocks import read_blocks
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import read_manifest
from vqa_prep.store.region_files import read_index

PHOTOS, OBJECTS = DATA / "vqa2_sample", DATA / "coco_objects"
COCO_WORDS = """airplane, apple, backpack, banana, baseball bat, baseball glove, bear, bed, bench,
    bicycle, bird, boat, book, bottle, bowl, broccoli, bus, cake, car, carrot, cat, cell phone,
    chair, clock, couch, cow, cup, dining table, dog, donut, elephant, fire hydrant, fork, frisbee,
    giraffe, hair drier, handbag, horse, hot dog, keyboard, kite, knife, laptop, microwave,
    motorcycle, mouse, orange, oven, parking meter, person, pizza, potted plant, refrigerator,
    remote, sandwich, scissors, sheep, sink, skateboard, skis, snowboard, spoon, sports ball,
    stop sign, suitcase, surfboard, teddy bear, tennis racket, tie, toaster, toilet, toothbrush,
    traffic light, train, truck, tv, umbrella, vase, wine glass, zebra"""
WORDS = [word.strip() for word in COCO_WORDS.split(",")]
COLOURS = ["black", "blue", "brown", "gray", "green", "orange", "purple", "red", "white", "yellow"]
FIT_WORDS, FIT_COLOURS = [*WORDS[::2], "person"], COLOURS[::2]


def is_for_fit(photograph):
    return zlib.crc32(photograph.encode()) % 2 == 0


def prepared(work: Path, settings=()):
    """Return the folders of `present`'s and of `boxes`' photographs, and make them if need be."""
    small, large = work / "cocoqa", work / "boxes"
    options = [f"--set={each}" for each in ("regions.detector=open-vocab", *settings)]
    questions = DATA / "cocoqa_photos/qa.csv"
    prepare(questions, small, "--images", PHOTOS, "--set=tokens.glove=none", *options)
    prepare(OBJECTS / "photos", large, *options, command="regions")
    return small, large


def pictures(location):
    """Yield the name and the regions [1, N, ...] of each picture of a folder."""
    for entry in read_manifest(folder := Folder(location)).region_files():
        names = iter(read_index(folder.location(entry.path)).image_names)
        for block in read_blocks(folder, entry):
            for row in range(len(block.mask)):
                yield next(names), type(block)(*(each[row : row + 1] for each in block))


def present():
    """Return the set of COCO's objects in each photograph."""
    return {row["image"]: {*row["objects"].split(";")} for row in _rows(OBJECTS / "present.csv")}


def boxes():
    """Return the boxes of each pair of a photograph and an object that it has."""
    found = defaultdict(list)
    for row in _rows(OBJECTS / "boxes.csv"):
        corners = np.array([row[key] for key in ("x1", "y1", "x2", "y2")], float)
        found[row["image"], row["object"]].append(corners)
    return found


def colours():
    """Return the photograph, the thing and the answer of each of COCO-QA's colour questions."""
    rows = [row for row in _rows(DATA / "cocoqa_photos/qa.csv") if row["question_type"] == "color"]
    layouts = vqa_prep.lay_out([row["question"] for row in rows])
    things = ([*vqa_prep.parse_query(each.query).walk()][-1].name for each in layouts)
    return [(row["image"], thing, row["answer"]) for row, thing in zip(rows, things, strict=True)]


def _rows(path):
    with path.open(newline="") as stream:
        return list(csv.DictReader(stream))
