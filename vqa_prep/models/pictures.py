"""Draw what a model attended to: a tree of modules, or rows of regions and words."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from vqa_prep.core.errors import UsageError
from vqa_prep.core.files import atomic_path, refuse_foreign
from vqa_prep.models.programs import Step

SIDE, GAP, LINE = 224, 20, 22  # a panel's longer side, the space round it, a line of text
MAX_MODULES = 40
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_MARK = "Drawn by vqa-prep"
_INK, _FAINT, _ACCENT = (30, 30, 30), (130, 130, 130), (255, 150, 0)
_OUTLINED = 6  # the most boxes outlined in a panel
_VEIL = 110  # the grey laid over unattended parts, which shows on black and on white


def _font(size: int = 15) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _shorten(text: str, width: int, size: int = 15) -> str:
    """Shorten a text with "..." until it fits in `width` pixels."""
    shown, font = " ".join(text[:400].split()), _font(size)
    while font.getlength(shown) > width:
        shown = shown[:-4] + "..."
    return shown


def thumbnail(pixels: np.ndarray) -> Image.Image:
    """Return the image resized so that its longer side is SIDE."""
    height, width = pixels.shape[:2]
    scale = SIDE / max(height, width)
    size = (max(round(width * scale), 1), max(round(height * scale), 1))
    method = Image.Resampling.NEAREST if scale > 2 else Image.Resampling.LANCZOS
    return Image.fromarray(pixels).resize(size, method)


def highlight(image: Image.Image, boxes: np.ndarray, strengths: np.ndarray) -> Image.Image:
    """Return the image greyed out, except for each box by its strength in 0..1.

    Boxes are fractions of the image. The strongest are outlined too.
    """
    corners = (boxes.clip(0, 1) * (image.size * 2)).round().astype(int)
    light = np.zeros(image.size[::-1])
    for (x1, y1, x2, y2), strength in zip(corners, strengths, strict=True):
        light[y1:y2, x1:x2] = np.maximum(light[y1:y2, x1:x2], strength)
    light = 0.2 + 0.8 * light[..., None]
    panel = Image.fromarray((np.asarray(image) * light + _VEIL * (1 - light)).astype(np.uint8))
    for region in np.argsort(-strengths)[:_OUTLINED]:
        x1, y1, x2, y2 = corners[region].tolist()
        if strengths[region] >= 0.5 and x2 > x1 and y2 > y1:
            ImageDraw.Draw(panel).rectangle((x1, y1, x2 - 1, y2 - 1), outline=_ACCENT, width=2)
    return panel


def _relative(weights: np.ndarray, full: float = 0.0) -> np.ndarray:
    """Scale weights to 0..1, by their maximum or by `full` if that is larger."""
    return weights.clip(0) / max(weights.max(), full, 1e-9)


def _page(width: int, height: int, title: str) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    page = Image.new("RGB", (width, height), "white")
    draw = ImageDraw.Draw(page)
    draw.text((GAP, GAP), _shorten(title, width - 2 * GAP, 18), _INK, _font(18))
    return page, draw


def draw_tree(
    image: Image.Image,
    boxes: np.ndarray,
    steps: Sequence[Step],
    outputs: Sequence[np.ndarray | str],
    full: float,
    title: str,
) -> Image.Image:
    """Draw a layout as a tree, with its leaves on the left and its answer on the right.

    Each step's output is an attention, or an answer's text. An attention is drawn relative to its
    largest value, or to `full` if that is larger.
    """
    if len(steps) > MAX_MODULES:
        raise UsageError(
            f"A picture holds {MAX_MODULES} modules, and this layout has {len(steps)}."
        )
    rows: list[float] = []
    leaves = 0
    for step in steps:
        rows.append(sum(rows[i] for i in step.inputs) / len(step.inputs) if step.inputs else leaves)
        leaves += not step.inputs
    across, down, top = SIDE + 2 * GAP, image.height + 2 * LINE + GAP, 2 * GAP + LINE
    page, draw = _page(across * (steps[-1].height + 2), top + down * leaves, title)
    page.paste(image, (GAP, top + LINE + round(down * (leaves - 1) / 2)))

    places = [
        (GAP + across * (step.height + 1), top + LINE + round(down * row))
        for step, row in zip(steps, rows, strict=True)
    ]
    middle = image.height // 2
    for step, output, (x, y) in zip(steps, outputs, places, strict=True):
        for child_x, child_y in (places[i] for i in step.inputs):
            start, end = (child_x + image.width, child_y + middle), (x, y + middle)
            draw.line([start, (x - GAP, start[1]), (x - GAP, end[1]), end], _FAINT, 2)
        label = y + middle - 2 * LINE if isinstance(output, str) else y - LINE
        draw.text((x, label), _shorten(step.instance, SIDE), _INK, _font())
        if isinstance(output, str):
            draw.rectangle(
                (x, y + middle - LINE, x + image.width, y + middle + LINE), "white", _INK
            )
            draw.text(
                (x + image.width // 2, y + middle), _shorten(output, SIDE), _INK, _font(), "mm"
            )
        else:
            page.paste(highlight(image, boxes, _relative(output, full)), (x, y))
            scale = f"max {output.max():.2f}, sum {output.sum():.2f}"
            draw.text((x, y + image.height + 3), scale, _FAINT, _font(13))
    return page


def draw_levels(
    image: Image.Image,
    boxes: np.ndarray,
    tokens: Sequence[str],
    weights: Mapping[str, np.ndarray],
    title: str,
) -> Image.Image:
    """Draw a column for each level: the attended regions, and below them a bar for each word.

    The keys of `weights` are LEVEL/regions and LEVEL/words.
    """
    levels = list(dict.fromkeys(name.partition("/")[0] for name in weights))
    across, top = SIDE + GAP, 2 * GAP + 2 * LINE
    below = top + image.height + GAP // 2
    page, draw = _page(GAP + across * (len(levels) + 1), below + LINE * len(tokens) + GAP, title)
    page.paste(image, (GAP, top))
    for column, level in enumerate(levels, 1):
        x = GAP + across * column
        draw.text((x, top - LINE), level, _INK, _font())
        page.paste(highlight(image, boxes, _relative(weights[f"{level}/regions"])), (x, top))
        words = weights[f"{level}/words"]
        for row, (token, weight) in enumerate(zip(tokens, words, strict=False)):
            y = below + LINE * row
            draw.rectangle((x, y, x + round(float(weight) * SIDE), y + LINE - 3), _ACCENT)
            draw.text((x + 4, y), _shorten(token, SIDE - 50), _INK, _font())
            draw.text((x + SIDE - 2, y + 2), f"{weight:.2f}", _INK, _font(13), "ra")
    return page


def check_target(path: Path, overwrite: bool) -> None:
    """Refuse a name that is not PNG or JPEG and, without `overwrite`, a file `ask` did not draw."""
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(f"--picture {path}: the name must end in {', '.join(_FORMATS)}.")
    if not overwrite:
        refuse_foreign(path, _MARK.encode(), "ask did not draw it")


def save_picture(page: Image.Image, path: Path) -> None:
    """Write the picture, with a comment by which `check_target` can tell that `ask` drew it."""
    notes = PngImagePlugin.PngInfo()
    notes.add_text("comment", _MARK)
    with atomic_path(path) as temporary:
        page.save(
            temporary, _FORMATS[path.suffix.lower()], pnginfo=notes, comment=_MARK, quality=92
        )
