"""Prepare visual question answering data, and read the result.

    vqa_prep.prepare("qa.csv", "out", images="photos", settings={"regions.detector": "detr"})
    train = vqa_prep.load("out", "train")

docs/python.md has the rest. The Beam transforms are in `vqa_prep.pipelines`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from vqa_prep.api import copies, evaluate, export, extract, lay_out, load, prepare, search
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.query import parse_query
from vqa_prep.core.records import ImageInput, Regions
from vqa_prep.core.version import __version__
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.text.tokens import tokenize

if TYPE_CHECKING:
    from vqa_prep.regions.detectors import load_detector
    from vqa_prep.store.batching import Collate, ShardSampler
    from vqa_prep.store.hub_rows import AddRegions

__all__ = [
    "AddRegions", "Collate", "ImageInput", "RegionSettings", "Regions", "ShardSampler",
    "VqaPrepError", "__version__", "copies", "evaluate", "export", "extract", "lay_out", "load",
    "load_detector", "parse_query", "prepare", "search", "tokenize",
]  # fmt: skip
_LATE = {
    "AddRegions": "store.hub_rows",
    "Collate": "store.batching",
    "ShardSampler": "store.batching",
    "load_detector": "regions.detectors",
}


def __getattr__(name: str) -> Any:
    """Import a name of `_LATE` on its first use, since those need numpy or pyarrow."""
    if name not in _LATE:
        raise AttributeError(f"module 'vqa_prep' has no attribute {name!r}")
    return getattr(importlib.import_module(f"vqa_prep.{_LATE[name]}"), name)


def __dir__() -> list[str]:
    return __all__
