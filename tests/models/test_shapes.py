"""The SHAPES generator, against hand-made scenes and the released images."""

import numpy as np
import pytest

from benchmarks.support.shapes import coverage, draw, generate, holds
from vqa_prep.core.query import parse_query

WIDTHS = [base * factor for base in (2.5, 3.75) for factor in np.linspace(0.9, 1.1, 15)]
TEMPLATES = np.array([coverage(shape, width).ravel() for shape in range(3) for width in WIDTHS])


def read_scenes(images):
    """Return each image's scene, and how far each cell is from our nearest drawing of a shape."""
    cells = images.reshape(-1, 3, 10, 3, 10, 3).swapaxes(2, 3).reshape(-1, 100, 3).astype(float)
    color = 2 - cells.sum(1).argmax(1)  # BGR
    form = cells.max(2) / cells.max((1, 2)).clip(min=1)[:, None]
    distances = (form**2).sum(1)[:, None] - 2 * form @ TEMPLATES.T + (TEMPLATES**2).sum(1)
    filled = cells.any((1, 2))
    scenes = np.where(filled, [distances.argmin(1) // len(WIDTHS), color], -1)
    return scenes.reshape(2, -1, 3, 3).swapaxes(0, 1), (distances.min(1)[filled] / 100) ** 0.5


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("(is red circle)", True),
        ("(is red square)", False),
        ("(is circle (above square))", False),  # two cells above is not above
        ("(is circle (above (above square)))", True),  # through the empty cell
        ("(is circle (below (above circle)))", False),  # it left the grid
        ("(is green (right_of blue))", True),
        ("(is green (left_of blue))", False),
    ],
)
def test_the_rule_on_one_scene(query, expected):
    scene = np.full((2, 3, 3), -1)
    scene[:, 0, 0], scene[:, 2, 0], scene[:, 2, 1] = (0, 0), (1, 2), (2, 1)
    assert holds(parse_query(query), scene) == expected
    assert (read_scenes(draw(scene, np.random.default_rng(0))[None])[0][0] == scene).all()


def test_generated_images_hold_the_subject_and_follow_the_seed():
    images, labels = generate(["(is triangle triangle)"] * 40, seed=3)
    assert all(labels) and (read_scenes(images)[0][:, 0] == 2).any((1, 2)).all()
    assert (generate(["(is triangle triangle)"] * 40, seed=3)[0] == images).all()


@pytest.mark.parametrize("split", ["train.small", "val", "test"])
def test_the_rule_gives_every_released_label(shared, split):
    stem = shared / "shapes" / split
    scenes, errors = read_scenes(np.load(f"{stem}.input.npy"))
    queries = stem.with_name(f"{split}.query").read_text().splitlines()
    labels = [holds(parse_query(q), scene) for q, scene in zip(queries, scenes, strict=True)]
    released = stem.with_name(f"{split}.output").read_text().split()
    assert labels == [label == "true" for label in released]
    assert errors.max() < 0.03  # and our shapes are the released ones, to 3% of full brightness
