"""Prepare visual question answering data, and read the result with `load`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vqa_prep.store.reader import Examples

__version__ = "0.1.0"


def load(folder: str | os.PathLike[str], split: str, *, regions: bool = True) -> Examples:
    """Open one split of a prepared folder as a map-style dataset of dicts of numpy arrays."""
    from vqa_prep.store.reader import Examples

    return Examples(folder, split, regions=regions)
