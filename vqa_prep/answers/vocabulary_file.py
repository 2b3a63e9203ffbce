"""Read an answer vocabulary from the kinds of file that trainers come with."""

import csv
import json
import re
from typing import Any

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.pickles import load_plain
from vqa_prep.core.streams import Source

MAX_SIZE = 100_000_000  # characters; the standard 3,129 answers take 47,000

_FORMS = "a JSON list, a JSON object of answer to label, or one answer a line"
_HEADER = re.compile(r"ans|answers?([ _]?text)?|labels?|class(es)?|vocab(ulary)?", re.IGNORECASE)
_NUMBERED = re.compile(r"\d+[,;|: ]\s*\D.*|.*\D[,;|: ]\s*\d+")  # a label or a count on each line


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
    """Return what a text file holds: its JSON value, or else its list of lines."""
    text = source.text(MAX_SIZE)
    if not name.endswith(".json") and not re.match(r'\s*[\[{]\s*[{"]', text):
        # An empty line before the last answer is the empty answer: dropping it would shift labels.
        lines = [line.strip() for line in text.rstrip().split("\n")] if text.strip() else []
        return _one_column(lines, name, source.location)
    try:
        return json.loads(text, parse_int=_Number, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise VqaPrepError(f"{source.location} is not valid JSON: {error}.") from None


def _one_column(lines: list[str], name: str, location: str) -> list[str]:
    """Return the answers of a file that has one on each line.

    Raise if there may be a title, a second column or an unclear header, which would spoil the
    labels.
    """

    def stop(problem: str) -> VqaPrepError:
        return VqaPrepError(f"{location} {problem}. Give {_FORMS}.")

    is_table = name.endswith((".csv", ".tsv"))
    rows = [line.split("\t") for line in lines]
    if is_table:
        try:
            rows = list(csv.reader(lines, delimiter="," if name.endswith(".csv") else "\t"))
        except csv.Error as error:
            raise stop(f"cannot be read: {error}") from None
    numbered = len(lines) > 2 and all(_NUMBERED.fullmatch(line) for line in lines[1:])
    if numbered or any(any(row[1:]) for row in rows):
        raise stop("has more than one column")
    if not is_table:
        if lines and _HEADER.fullmatch(lines[0]):
            raise VqaPrepError(
                f"{location} begins with {lines[0]!r}, which could be a header or label 0. Remove "
                "a header; if it is an answer, give the vocabulary as a JSON list."
            )
        return lines
    cells = [row[0].strip() if row else "" for row in rows]
    if titled := [n for n, cell in enumerate(cells[1:10], 2) if re.fullmatch("(?i)answers?", cell)]:
        raise stop(f"has what may be its header only on line {titled[0]}, below other text")
    if [] in rows:  # the empty answer itself is written as ""
        raise stop(f"has an empty row {rows.index([]) + 1}, which could be a label or none")
    return cells[1:] if cells and _HEADER.fullmatch(cells[0]) else cells


class _Number(str):
    """A JSON integer, kept as text: it is a label in an object, but an answer in a list."""


def _in_label_order(mapping: dict[Any, Any], location: str) -> list[Any]:
    """Return the answers of a mapping from answer to label, or from label to answer, in order."""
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
