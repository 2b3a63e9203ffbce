"""Draw pictures that differ in one small thing, and make copies of pictures."""

import io
import random

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from benchmarks.support import shapes

FONT = ImageFont.load_default(16)
COLOURS = ("red", "green", "blue", "black", "gray", "teal", "brown", "yellow")
SHAPES = ("circle", "rectangle", "triangle")
_WORDS = ("apples", "pears", "plums", "cherries", "lemons", "melons")


def save(picture: Image.Image, format: str = "PNG", **options) -> bytes:
    picture.save(file := io.BytesIO(), format, **{"compress_level": 1} | options)
    return file.getvalue()


def resave(content: bytes, size, resample=Image.Resampling.BICUBIC, format="JPEG") -> bytes:
    """Return a copy at quality 70. `size` is a width and height, or a factor."""
    picture = Image.open(io.BytesIO(content)).convert("RGB")
    if not isinstance(size, tuple):
        size = round(picture.width * size), round(picture.height * size)
    return save(picture.resize(size, resample), format, quality=70)


def table(numbers) -> Image.Image:
    """Draw a table of up to six prices."""
    picture = Image.new("RGB", (260, 31 * len(numbers) + 32), "white")
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 0, 259, 31), "#bcd0ff", "navy")
    pen.text((80, 6), "Fruit prices", "black", FONT)
    for row, number in enumerate(numbers, 1):
        pen.rectangle((0, 31 * row, 259, 31 * row + 31), outline="navy")
        pen.text((10, 31 * row + 6), _WORDS[row - 1], "black", FONT)
        pen.text((190, 31 * row + 6), f"${number}", "black", FONT)
    return picture


def chart(heights, year: int) -> Image.Image:
    """Draw up to six bars, of at most 400 pixels, under a title with a year."""
    picture = Image.new("RGB", (640, 480), "white")
    pen = ImageDraw.Draw(picture)
    pen.text((260, 10), f"Harvest of {year}", "black", FONT)
    pen.line((40, 40, 40, 440, 620, 440), "black")
    for bar, height in enumerate(heights):
        pen.rectangle((60 + 92 * bar, 440 - height, 125 + 92 * bar, 439), "#1f77b4")
        pen.text((62 + 92 * bar, 448), _WORDS[bar], "black", FONT)
    return picture


def scene(things, size, background) -> Image.Image:
    """Draw each (shape, colour, x, y, side) of `things`."""
    picture = Image.new("RGB", size, background)
    pen = ImageDraw.Draw(picture)
    for shape, colour, x, y, side in things:
        if shape == "triangle":
            pen.polygon((x, y + side, x + side, y + side, x + side // 2, y), colour)
        else:
            (pen.ellipse if shape == "circle" else pen.rectangle)(
                (x, y, x + side, y + side), colour
            )
    return picture


def _other(chance: random.Random, values, value):
    return chance.choice([each for each in values if each != value])


def _digit(chance):
    numbers = [chance.randrange(100, 1000) for _ in range(chance.randint(3, 6))]
    last = numbers[-1] // 10 * 10 + _other(chance, range(10), numbers[-1] % 10)
    return table(numbers), table([*numbers[:-1], last])


def _bar(chance):
    heights = [chance.randrange(20, 380) for _ in range(6)]
    return chart(heights, 2020), chart([heights[0] + chance.randint(4, 20), *heights[1:]], 2020)


def _label(chance):
    heights, year = [chance.randrange(20, 380) for _ in range(6)], chance.randrange(2010, 2020)
    return chart(heights, year), chart(heights, _other(chance, range(2010, 2020), year))


def _things(chance, count, size, sides):
    """Return random things, and the same with another shape or colour for the one on top."""
    things = []
    for _ in range(count):
        side = chance.randint(*sides)
        place = [chance.randrange(each - side) for each in size]
        things.append([chance.choice(SHAPES), chance.choice(COLOURS), *place, side])
    changed, which = [*things[-1]], chance.randrange(2)
    changed[which] = _other(chance, (SHAPES, COLOURS)[which], changed[which])
    return things, [*things[:-1], changed]


def _one_shape(chance):
    background = tuple(chance.randint(230, 255) for _ in range(3))
    return [scene(each, (64, 64), background) for each in _things(chance, 1, (64, 64), (8, 30))]


def _shaded_scene(chance):
    light = Image.radial_gradient("L").resize((480, 320)).convert("RGB")
    soft = ImageFilter.GaussianBlur(1)
    return [
        Image.blend(scene(each, light.size, "#b0b0b0"), light, 0.25).filter(soft)
        for each in _things(chance, 6, light.size, (24, 70))
    ]


def _nine_shapes(chance):
    seed = chance.randrange(2**32)
    cells = np.random.default_rng(seed).integers(3, size=(2, 3, 3))
    changed, place = cells.copy(), (chance.randrange(2), chance.randrange(3), chance.randrange(3))
    changed[place] = _other(chance, range(3), cells[place])
    drawn = (shapes.draw(each, np.random.default_rng(seed)) for each in (cells, changed))
    return [Image.fromarray(pixels) for pixels in drawn]


def _one_word(chance):
    place, pages = (chance.randrange(700), chance.randrange(950)), []
    for word in chance.sample(_WORDS, 2):
        pages.append(Image.new("RGB", (800, 1000), "white"))
        ImageDraw.Draw(pages[-1]).text(place, word, "black", FONT)
    return pages


# Each takes a random.Random, and returns two pictures that differ only as its name says.
PAIRS = {
    "tables, in one digit": _digit,
    "charts, in one bar": _bar,
    "charts, in one digit of the title": _label,
    "64x64, in the shape or its colour": _one_shape,
    "30x30, in one of nine shapes": _nine_shapes,
    "shaded scenes, in one of six things": _shaded_scene,
    "empty pages, in their only word": _one_word,
}
