"""Small models and batches."""

from pathlib import Path

import torch

from vqa_prep.core.boxes import grid_boxes
from vqa_prep.core.query import parse_query, to_layout
from vqa_prep.layouts.lay_out import count_modules
from vqa_prep.models.inputs import Batch, DataShape
from vqa_prep.models.run import MODELS
from vqa_prep.models.settings import load_settings

ROOT = Path(__file__).resolve().parents[2]
SHAPES_QUESTIONS = {
    "is a red shape blue": "(is red blue)",
    "is a green shape green": "(is green green)",
    "is a blue shape a circle": "(is blue circle)",
    "is a square left of a red shape": "(is square (left_of red))",
    "is a red shape above below a triangle": "(is red (above (below triangle)))",
}

ANSWERS = ("red", "no", "2", "yes", "three", "0")
QUERIES = (
    "color(cat)",
    "is(cat, above(dog))",
    "not(is(dog))",
    "count(or(cat, not(dog)))",
    "is(dog, above(cat))",
    "where(except(cat, near(above(zebra))))",
    "is(cat) and count(on(cat, dog)) >= 2",
)
LAYOUTS = tuple(str(to_layout(parse_query(query))) for query in QUERIES)
# The zebra is rare, so it uses the unknown entry.
INSTANCES = tuple(sorted(set(count_modules(LAYOUTS)) - {"attend[zebra]"}))
WIDTHS = {
    "nmn": {"width": 8, "module_width": 6, "classify_width": 5, "word_width": 4, "lstm_width": 7},
    "hiecoatt": {"width": 8, "answer_width": 6},
    "dfaf": {"width": 8, "heads": 2, "word_width": 4, "gru_width": 6, "answer_width": 16},
}


def shape_of(regions):
    """`regions` is detected, grid or pixels."""
    pixels = regions == "pixels"
    grid = 0 if regions == "detected" else 2
    return DataShape(12, ANSWERS, 108 if pixels else 10, grid, pixels, INSTANCES)


def tiny_settings(model, **changes):
    fixed = {"modules": "fixed"} if model == "nmn" else {}
    return load_settings(model, "paper", {**WIDTHS[model], **fixed, "stem_width": 4, **changes})


def tiny_model(model, regions="detected", **changes):
    torch.manual_seed(0)
    return MODELS[model](tiny_settings(model, **changes), shape_of(regions)).eval()


def tiny_batch(regions="detected", seed=1):
    """One question for each layout; the first is full, and the others are padded."""
    torch.manual_seed(seed)
    count, shape = len(LAYOUTS), shape_of(regions)
    lengths = torch.tensor([5, 1, 3, 2, 4, 5, 3])
    tokens = torch.randint(1, shape.words, (count, 5)) * (torch.arange(5) < lengths[:, None])
    if shape.grid:
        boxes = torch.from_numpy(grid_boxes(1, 1, 2, 2)).expand(count, 4, 4)
        mask = torch.ones(count, 4, dtype=torch.bool)
    else:
        corner = torch.rand(count, 4, 2) / 2
        boxes = torch.cat([corner, corner + torch.rand(count, 4, 2) / 2], -1)
        mask = torch.arange(4) < torch.tensor([4, 2, 1, 3, 4, 3, 2])[:, None]
    return Batch(tokens, torch.randn(count, 4, shape.feature_width), boxes, mask, LAYOUTS)


def alone(batch, row):
    """One question of a batch, without any padding."""
    tokens, real = batch.tokens[row], batch.region_mask[row]
    regions = (x[row][real][None] for x in (batch.features, batch.boxes, batch.region_mask))
    return Batch(tokens[tokens != 0][None], *regions, batch.layouts[row : row + 1])
