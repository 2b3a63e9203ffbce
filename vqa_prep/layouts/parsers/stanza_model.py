"""Parse with Stanza's English models, which give Universal Dependencies. It never goes online."""

import importlib.util
import json
import os
import runpy
import shlex
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import hash_files
from vqa_prep.layouts.parsers.tags import lemma_of, penn_tag
from vqa_prep.layouts.settings import LayoutSettings
from vqa_prep.layouts.tree import Parse
from vqa_prep.layouts.words import split_sentences, split_words

_PROCESSORS = "tokenize,pos,lemma,depparse"


def identify(settings: LayoutSettings) -> dict[str, str]:
    """Return the parser's name and the hash of its models."""
    folder = _folder(settings.stanza_dir)
    kinds = [*_PROCESSORS.split(","), "pretrain", "forward_charlm", "backward_charlm"]
    models = [path for kind in kinds for path in (folder / "en" / kind).glob("*.pt")]
    return {"parser": "stanza", "model": hash_files([folder / "resources.json", *models])}


def parse_questions(questions: Sequence[str], settings: LayoutSettings) -> list[Parse]:
    # Stanza does not split words or sentences that it is given. Ours match its treebanks' splits.
    divided = [split_sentences(split_words(question)) for question in questions]
    sentences = [sentence for question in divided for sentence in question]
    parsed = iter(_pipeline(settings.stanza_dir)(sentences).sentences if sentences else [])
    parses = []
    for question in divided:
        parse = Parse([], [], [], [], [])
        for _ in question:
            offset = len(parse.words)
            for word in next(parsed).words:
                tag = penn_tag(word.text, word.xpos or "", word.upos or "", word.feats or "")
                parse.words.append(word.text)
                parse.lemmas.append(lemma_of(word.text, word.lemma, tag))
                parse.tags.append(tag)
                parse.heads.append(word.head and word.head + offset)
                parse.deps.append(word.deprel)
        parses.append(parse)
    return parses


def _folder(chosen: str | None) -> Path:
    """Return the folder of Stanza's models, or raise if it has no English parser."""
    package = importlib.util.find_spec("stanza")
    if not package or not package.origin:
        raise VqaPrepError("Stanza is not installed. Run: pip install stanza")
    chosen = chosen or os.environ.get("STANZA_RESOURCES_DIR")
    folder = Path(chosen) if chosen else _default_folder(Path(package.origin).parent)
    if not (folder / "resources.json").is_file() or not any(folder.glob("en/depparse/*.pt")):
        raise _missing_model_error(folder, "is not")
    return folder


def _default_folder(package: Path) -> Path:
    """Return Stanza's default folder of models, without importing Stanza and so torch."""
    from platformdirs import user_cache_path

    version = runpy.run_path(str(package / "_version.py"))["__resources_version__"]
    return user_cache_path("stanza", "StanfordNLP", version) / "resources"


def _missing_model_error(folder: Path, state: str) -> VqaPrepError:
    """Return an error that gives the command to download Stanza's English model."""
    arguments = f'"en", model_dir={json.dumps(str(folder))}, processors="{_PROCESSORS}"'
    code = shlex.quote(f"import stanza; stanza.download({arguments})")
    return VqaPrepError(f"Stanza's English model {state} in {folder}. Run: python -c {code}")


@cache
def _pipeline(chosen: str | None) -> Any:
    folder = _folder(chosen)
    import stanza

    try:
        return stanza.Pipeline(
            "en",
            dir=str(folder),
            processors=_PROCESSORS,
            tokenize_pretokenized=True,
            download_method=None,
            logging_level="ERROR",
        )
    except FileNotFoundError:
        raise _missing_model_error(folder, "is not complete") from None
