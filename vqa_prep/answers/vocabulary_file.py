"""Read an answer vocabulary in the forms that trainers ship."""

import json
import re
from typing import Any

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.pickles import load_plain
from vqa_prep.core.streams import Source

MAX_SIZE = 100_000_000  # characters; the standard 3,129 answers take 47,000

_FORMS = "a JSON list, a JSON object of answer to label, or one answer a line"


def read_vocabulary(location: str) -> list[str]:
    """Return the entries in label order, exactly as they are written."""
    source = Source(location)
    name = source.name.lower().removesuffix(".gz")
    value = _load_pickle(source) if name.endswith((".pkl", ".pickle")) else _load_text(source, name)
    if isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[0], dict):
        value = value[0]  # openvqa's answer_dict.json holds both directions
    if isinstance(value, dict):
        value = _in_label_order(value, location)
    if not isinstance(value, list) or not value:
        raise VqaPrepError(f"{location} holds no answer vocabulary. Give {_FORMS}.")
    for label, entry in enumerate(value):
        if not isinstance(entry, str) or re.search("[\ud800-\udfff]", entry):
            raise VqaPrepError(f"{location}: entry {label} is not text. Give {_FORMS}.")
    return [str(entry) for entry in value]


def _load_text(source: Source, name: str) -> Any:
    with source.text() as stream:
        text = stream.read(MAX_SIZE + 1)
    if len(text) > MAX_SIZE:
        raise VqaPrepError(f"{source.location} is over the limit of {MAX_SIZE:,} characters.")
    if not name.endswith(".json") and not re.match(r'\s*[\[{]\s*[{"]', text):
        # An empty line before the last answer is the empty answer: dropping it would shift labels.
        return [line.strip() for line in text.rstrip().split("\n")] if text.strip() else []
    try:
        return json.loads(text, parse_int=_Number, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise VqaPrepError(f"{source.location} is not valid JSON: {error}.") from None


class _Number(str):
    """A JSON integer: a label in an object, and an answer such as 2 in a list."""


def _in_label_order(mapping: dict[Any, Any], location: str) -> list[Any]:
    pairs = list(mapping.items())
    if not all(isinstance(label, int | _Number) for _, label in pairs):
        pairs = [(answer, label) for label, answer in pairs]  # label to answer
    answers = {str(label): answer for answer, label in pairs}
    for label in range(len(pairs)):
        if str(label) not in answers:
            raise VqaPrepError(f"{location}: no answer has the label {label}. Give {_FORMS}.")
    return [answers[str(label)] for label in range(len(pairs))]


def _load_pickle(source: Source) -> Any:
    with source.binary() as stream:
        return load_plain(stream, source.location)
