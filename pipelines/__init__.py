"""Beam transforms for your own pipelines: `rows | Tokenize() | ParseLayouts()`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vqa_prep.pipelines.extraction import ExtractRegions
    from vqa_prep.pipelines.transforms import AnswerVocabulary, ParseLayouts, ScoreAnswers, Tokenize

__all__ = ["AnswerVocabulary", "ExtractRegions", "ParseLayouts", "ScoreAnswers", "Tokenize"]


def __getattr__(name: str) -> Any:
    """Beam takes a second to import, so it waits until a transform is asked for."""
    if name not in __all__:
        raise AttributeError(f"module 'vqa_prep.pipelines' has no attribute {name!r}")
    module = "extraction" if name == "ExtractRegions" else "transforms"
    return getattr(importlib.import_module(f"vqa_prep.pipelines.{module}"), name)
