"""Split a question into words spelt as GloVe spells them, and number them."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cache

from vqa_prep.text.settings import TokenSettings

PAD_ID = 0
UNKNOWN_ID = 1
SPECIAL_WORDS = ("<pad>", "<unk>")  # the words of those ids, which `tokenize` never gives

_LETTER = r"[a-z0-9\x80-\U0010ffff]"  # non-ASCII punctuation is gone by the time this is used
_CLITIC = re.compile(rf"(?<={_LETTER})(n't|'s|'re|'ve|'ll|'d|'m)(?!{_LETTER})")
_TOKEN = re.compile(
    rf"""
      (?<!\S)(?:'s|'re|'ve|'ll|'d|'m)(?![-']|{_LETTER})
    | {_LETTER}+ (?: (?: [-'] | (?<=[0-9])[.,:](?=[0-9]) ) {_LETTER}+ )*   # t-shirt, o'clock, 2.5
    | [$%&+=<>#@]
    """,
    re.VERBOSE,
)
_ASCII_FORMS = {"’": "'", "‘": "'", "ʼ": "'", "´": "'", "‐": "-", "‑": "-"}


def tokenize(question: str) -> list[str]:
    """Return lower-case words: `tokenize("Isn't it red?")` is `["is", "n't", "it", "red"]`."""
    text = question.lower()
    if not text.isascii():
        text = "".join(map(_simplify, unicodedata.normalize("NFC", text)))
    if "'" in text:
        text = _CLITIC.sub(r" \1", text)
    return _TOKEN.findall(text)


@cache
def _simplify(character: str) -> str:
    """Return what a character becomes before splitting; most punctuation becomes a space."""
    if character.isascii():
        return character
    if character in _ASCII_FORMS:
        return _ASCII_FORMS[character]
    category = unicodedata.category(character)
    if category == "Cf":  # invisible, such as a soft hyphen
        return ""
    if category[0] == "S":  # a symbol is a word of its own
        return f" {character} "
    return " " if category[0] in "PZC" else character


def build_words(
    counts: Mapping[str, int], settings: TokenSettings, keep: Sequence[str] = ()
) -> list[str]:
    """Return the words in id order: `keep`, then the commonest first, ties in string order."""
    words = list(keep or SPECIAL_WORDS)
    known = set(words)
    new = [word for word, n in counts.items() if n >= settings.min_count and word not in known]
    return words + sorted(new, key=lambda word: (-counts[word], word))
