"""What decides the output of the tokens stage, and what it has to download."""

from typing import Any

from vqa_prep.text import glove_files
from vqa_prep.text.settings import TokenSettings
from vqa_prep.text.vector_lines import vector_lines

VERSION = 1


def identify(settings: TokenSettings) -> dict[str, Any]:
    """Check the settings, and download a named GloVe set if the cache lacks it."""
    content = width = None
    if glove_files.is_wanted(settings):
        source = glove_files.locate(settings)
        _, _, width = next(vector_lines(source))  # a wrong file stops the job before any work
        content = glove_files.content_hash(source)
    return {
        "version": VERSION,
        "length": settings.length,
        "min_count": settings.min_count,
        "splits": list(settings.splits),
        "glove": content,
        "glove_width": width,
    }


def describe_downloads(settings: TokenSettings) -> list[tuple[str, int]]:
    """Return the name and rough size of what `identify` would fetch."""
    named = glove_files.named_set(settings)
    if named is None or (glove_files.cache_folder() / named.archive).exists():
        return []
    return [(named.archive, named.size)]
