"""What decides the output of the answers stage."""

from typing import Any

from vqa_prep.answers.settings import AnswerSettings
from vqa_prep.answers.vocabulary_file import read_vocabulary
from vqa_prep.core.files import fingerprint

VERSION = 1


def identify(settings: AnswerSettings) -> dict[str, Any]:
    """Check the settings. A given vocabulary is known by its entries, not by its file."""
    return {
        "version": VERSION,
        "normalize": settings.normalize,
        "min_count": settings.min_count,
        "top": settings.top,
        "vocab": fingerprint(read_vocabulary(settings.vocab)) if settings.vocab else None,
        "splits": list(settings.splits),
    }
