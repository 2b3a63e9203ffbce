"""The limits that keep a report's size and time bounded, whatever the folder holds."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")

EXAMPLES = 120
MAX_EXAMPLES = 300
SCANNED_ROWS = 2_000_000  # over all splits; all of VQA v2 has 1.2 million
SCANNED_FILES = 1000  # this many files of examples, and as many of regions
SPLITS = 24
PAIRS = 6  # of shared pictures, under one finding
SET_ASIDE = 200
BOXES = 100
TREE_NODES = 48
TEXT = 300  # characters of any one value
PHOTO_BYTES = 8_000_000  # of all photographs together, before base64
PHOTO_SECONDS = 15


def spread(items: Sequence[T], most: int) -> list[T]:
    """Return at most `most` items, evenly spaced."""
    count = min(len(items), most)
    return [items[i * len(items) // count] for i in range(count)]


def clip(value: object, most: int = TEXT) -> str:
    """Return a value as text of at most `most` characters, with an ellipsis if it was cut."""
    text = str(value)
    return text if len(text) <= most else f"{text[: most - 1]}…"
