"""Beam transforms for your own pipelines: `rows | Tokenize() | ParseLayouts()`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vqa_prep.pipelines.answer_transforms import AnswerVocabulary, ScoreAnswers
    from vqa_prep.pipelines.extraction import ExtractRegions
    from vqa_prep.pipelines.transforms import ParseLayouts, Tokenize

__all__ = ["AnswerVocabulary", "ExtractRegions", "ParseLayouts", "ScoreAnswers", "Tokenize"]
_MODULES = {
    "AnswerVocabulary": "answer_transforms",
    "ExtractRegions": "extraction",
    "ParseLayouts": "transforms",
    "ScoreAnswers": "answer_transforms",
    "Tokenize": "transforms",
}


def __getattr__(name: str) -> Any:
    """Import a transform when it is first asked for, since Beam takes a second to import."""
    if name not in _MODULES:
        raise AttributeError(f"module 'vqa_prep.pipelines' has no attribute {name!r}")
    return getattr(importlib.import_module(f"vqa_prep.pipelines.{_MODULES[name]}"), name)
