"""Read the label names of `--labels DIR`, and the word list of `--names FILE`."""

import re
import unicodedata

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import exists
from vqa_prep.core.streams import Source
from vqa_prep.regions.settings import RegionSettings

OBJECTS, ATTRIBUTES = "objects_vocab.txt", "attributes_vocab.txt"
BUTD_OBJECTS, BUTD_ATTRIBUTES = 1600, 400
MAX_CHARACTERS = 10_000_000
MAX_WORDS, MAX_WORD_LENGTH = 50_000, 100


def read_labels(settings: RegionSettings) -> tuple[list[str] | None, list[str] | None]:
    """Return the object and attribute names. Only butd has attributes."""
    if not settings.labels:
        return None, None
    if settings.detector != "butd":
        return read_names(f"{settings.labels}/{OBJECTS}"), None
    return (
        read_names(f"{settings.labels}/{OBJECTS}", BUTD_OBJECTS),
        read_names(f"{settings.labels}/{ATTRIBUTES}", BUTD_ATTRIBUTES),
    )


def read_names(location: str, count: int | None = None) -> list[str]:
    """Return the label names in a file, where line i names id i up to its first comma."""
    if not exists(location):
        raise VqaPrepError(
            f"{location}: no such file. --labels names the folder that holds it, such as "
            "data/genome/1600-400-20 of peteanderson80/bottom-up-attention."
        )
    lines = Source(location).text(MAX_CHARACTERS).rstrip().splitlines()
    names = [line.partition(",")[0].strip() for line in lines]
    if "" in names:
        raise VqaPrepError(
            f"{location}, line {names.index('') + 1} has no name. "
            "Line numbers are label ids, so remove the line or fill it in."
        )
    if count is not None and len(names) != count:
        raise VqaPrepError(
            f"{location} has {len(names)} lines, but the detector has {count} such labels. "
            "Give one name a line, without a header or a background line."
        )
    return names


def read_word_list(location: str) -> list[str]:
    """Return the names in a file that has one on each line, without blank lines and repeats."""
    if not exists(location):
        raise VqaPrepError(
            f"{location}: no such file. Put it back, or give another as regions.names; "
            "`--set regions.names=` goes back to the folder's own nouns."
        )
    names: dict[str, None] = {}
    for number, line in enumerate(Source(location).text(MAX_CHARACTERS).splitlines(), 1):
        name = unicodedata.normalize("NFC", " ".join(line.split()))
        if len(name) > MAX_WORD_LENGTH or re.search(r'[,;"]|\S\t+\S', line):
            raise VqaPrepError(
                f"{location}, line {number}: {name[:40]!r} is not one name. Give one name a line, "
                f"of up to {MAX_WORD_LENGTH} characters, without commas, tabs or quotes."
            )
        if name:
            names[name] = None
    if not 0 < len(names) <= MAX_WORDS:
        raise VqaPrepError(f"{location} has {len(names):,} names. Give from 1 to {MAX_WORDS:,}.")
    return list(names)
