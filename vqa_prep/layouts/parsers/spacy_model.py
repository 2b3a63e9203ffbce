"""Parse with any spaCy pipeline that has a parser, given its package name or its folder."""

import importlib.util
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.files import hash_files
from vqa_prep.layouts.parsers.tags import lemma_of, penn_tag
from vqa_prep.layouts.settings import LayoutSettings
from vqa_prep.layouts.tree import Parse
from vqa_prep.layouts.words import tidy


def identify(settings: LayoutSettings) -> dict[str, str]:
    """Return the parser's name and the hash of its model."""
    folder = _folder(settings.parser.removeprefix("spacy:"))
    paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {"parser": "spacy", "model": hash_files(paths)}


def parse_questions(questions: Sequence[str], settings: LayoutSettings) -> list[Parse]:
    pipeline = _pipeline(settings.parser.removeprefix("spacy:"))
    return [from_doc(doc) for doc in pipeline.pipe(map(tidy, questions))]


def from_doc(doc: Any) -> Parse:
    """Convert a spaCy Doc into a Parse."""
    tags = [penn_tag(token.text, token.tag_, token.pos_, str(token.morph)) for token in doc]
    return Parse(
        words=[token.text for token in doc],
        lemmas=[lemma_of(t.text, t.lemma_, tag) for t, tag in zip(doc, tags, strict=True)],
        tags=tags,
        heads=[0 if token.head == token else token.head.i + 1 for token in doc],
        deps=[token.dep_ for token in doc],
    )


def _folder(model: str) -> Path:
    """Return the folder of a spaCy model, or raise with the command that installs it."""
    if not importlib.util.find_spec("spacy"):
        raise VqaPrepError("spaCy is not installed. Run: pip install spacy")
    package = importlib.util.find_spec(model) if model.isidentifier() else None
    for folder in [*((package and package.submodule_search_locations) or []), model]:
        if (Path(folder) / "meta.json").is_file():
            return Path(folder)
    if model.isidentifier():
        raise VqaPrepError(
            f"The spaCy model {model} is not installed. Run: python -m spacy download {model}"
        )
    raise UsageError(f"{model} is neither a spaCy package nor a folder with a meta.json.")


@cache
def _pipeline(model: str) -> Any:
    _folder(model)
    import spacy

    pipeline = spacy.load(model, exclude=["ner"])
    assigned = {a for name in pipeline.pipe_names for a in pipeline.get_pipe_meta(name).assigns}
    if "token.dep" not in assigned or not assigned & {"token.tag", "token.pos"}:
        raise UsageError(
            f"The spaCy model {model} lacks a parser or a tagger. Use one such as en_core_web_md."
        )
    return pipeline
