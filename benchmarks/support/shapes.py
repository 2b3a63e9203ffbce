"""Generate SHAPES (Andreas et al.): scenes of up to nine shapes, and true or false for each.

The large training images are not in every copy of the dataset, so they are drawn afresh for the
released questions.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vqa_prep.core.errors import UsageError
from vqa_prep.core.query import Query, parse_query

SHAPES = ("circle", "square", "triangle")
COLORS = ("red", "green", "blue")
MOVES = {"above": (-1, 0), "below": (1, 0), "left_of": (0, -1), "right_of": (0, 1)}
GRID, CELL = 3, 10
_SAMPLES = 12  # along each side of a pixel, for smooth edges

# A scene is int [2, GRID, GRID]: each cell's shape and colour, both -1 where it is empty.


def cells_of(query: Query, scene: np.ndarray) -> np.ndarray:
    """Return the set of cells that a word or a relation denotes, as bool [GRID, GRID]."""
    name = query.name.replace("-", "_")
    if name in SHAPES:
        return scene[0] == SHAPES.index(name)
    if name in COLORS:
        return scene[1] == COLORS.index(name)
    if name not in MOVES or len(query.arguments) != 1:
        raise UsageError(f"{query} is not a shape, a colour or a relation of SHAPES.")
    padded = np.zeros((GRID + 2, GRID + 2), bool)  # what leaves the grid is dropped
    down, right = MOVES[name]
    padded[1 + down :, 1 + right :][:GRID, :GRID] = cells_of(query.arguments[0], scene)
    return padded[1:-1, 1:-1]


def holds(query: Query, scene: np.ndarray) -> bool:
    """Tell whether a query is true of a scene. (is X Y) is true when the two sets meet."""
    first, second = (cells_of(argument, scene) for argument in query.arguments)
    return bool((first & second).any())


def random_scene(query: Query, random: np.random.Generator) -> np.ndarray:
    """Draw a random scene that has the question's subject."""
    while True:
        scene = random.integers(3, size=(2, GRID, GRID))
        scene[:, random.random((GRID, GRID)) < 0.2] = -1
        if cells_of(query.arguments[0], scene).any():
            return scene


def coverage(shape: int, half_width: float) -> np.ndarray:
    """Return how much of each pixel of a cell [CELL, CELL] a centred shape covers."""
    x = (np.arange(CELL * _SAMPLES, dtype=np.float32) + 0.5) / _SAMPLES - CELL / 2
    y = x[:, None]
    if SHAPES[shape] == "circle":
        inside = x**2 + y**2 <= half_width**2
    else:
        reach = half_width if SHAPES[shape] == "square" else (y + half_width) / 2
        inside = (abs(x) <= reach) & (abs(y) <= half_width)
    rows = inside.reshape(CELL, _SAMPLES, -1).sum(1, dtype=np.uint8)
    return rows.reshape(CELL, CELL, _SAMPLES).sum(2) / _SAMPLES**2


def draw(scene: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return uint8 [30, 30, 3] in BGR, as the released arrays are."""
    cells = np.zeros((GRID, CELL, GRID, CELL, 3))
    for row, column in np.argwhere(scene[0] >= 0):
        shape, color = scene[:, row, column]
        half_width = (2.5, 3.75)[random.integers(2)] * random.uniform(0.9, 1.1)
        rgb = np.clip(np.eye(3)[color] + random.uniform(-0.2, 0.2, 3), 0, 1)
        cells[row, :, column] = coverage(shape, half_width)[..., None] * rgb[::-1]
    return (cells.reshape(GRID * CELL, GRID * CELL, 3) * 255).round().astype(np.uint8)


def generate(queries: Sequence[str], seed: int) -> tuple[np.ndarray, list[bool]]:
    """Return one new image and its label for each gold query, such as `(is red (above circle))`."""
    random = np.random.default_rng(seed)
    parsed = {text: parse_query(text) for text in set(queries)}
    scenes = [random_scene(parsed[text], random) for text in queries]
    labels = [holds(parsed[text], scene) for text, scene in zip(queries, scenes, strict=True)]
    return np.stack([draw(scene, random) for scene in scenes]), labels


def write_split(stem: Path, questions: Sequence[str], queries: Sequence[str], seed: int) -> None:
    """Write STEM.query_str.txt, STEM.output and STEM.input.npy, as the release has them."""
    images, labels = generate(queries, seed)
    stem.parent.mkdir(parents=True, exist_ok=True)
    Path(f"{stem}.query_str.txt").write_text("".join(f"{text}\n" for text in questions))
    Path(f"{stem}.output").write_text("".join(f"{str(label).lower()}\n" for label in labels))
    np.save(f"{stem}.input.npy", images)
