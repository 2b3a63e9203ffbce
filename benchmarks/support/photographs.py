"""JPEGs of COCO's sizes for the extraction benchmarks, in 240 shapes that differ once resized."""

import os
import random
from pathlib import Path

from PIL import Image, ImageOps

from tests.regions.oracle import photograph
from vqa_prep.regions.backends.butd.resize import resize_scale

SHAPES = 240
_SHIPPED = ("coffee.png", "astronaut.png", "motorcycle_left.png", "camera.png", "ihc.png")


def write_photographs(folder: Path, count: int, source: Path | None = None) -> Path:
    """Crop scikit-image's photographs, or the JPEGs in `source`. After 240 they repeat."""
    originals = sorted(source.glob("*.jpg")) if source else [*map(photograph, _SHIPPED)]
    if not originals:
        raise SystemExit(f"{source} holds no .jpg file.")
    short_sides = random.Random(0).sample(range(384, 384 + SHAPES), SHAPES)
    folder.mkdir()
    for number in range(count):
        path = folder / f"{number:06d}.jpg"
        if number >= SHAPES:
            os.link(folder / f"{number % SHAPES:06d}.jpg", path)
            continue
        size = (640, short_sides[number]) if number % 4 else (short_sides[number], 640)
        original = Image.open(originals[number % len(originals)]).convert("RGB")
        ImageOps.fit(original, size).save(path, quality=95)
    return folder


def count_shapes(folder: Path) -> int:
    """Count the shapes that the network meets."""
    shapes = set()
    for path in folder.iterdir():
        with Image.open(path) as image:
            shapes.add(tuple(round(side * resize_scale(*image.size)) for side in image.size))
    return len(shapes)
