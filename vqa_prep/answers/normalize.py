"""Normalise answers, in the same way for the vocabulary, the targets and the metrics.

The rule `vqa` gives what the official evaluation script gives, quirks included. The rule `plain`
changes only letter case and spaces, and so keeps `None`, `Hepatitis A`, `CD4+` and `CD4-` apart.
"""

import re
import unicodedata
from functools import lru_cache

from vqa_prep.core.errors import UsageError

_MARKS = frozenset(';/[]"{}()=+\\_-><@`,?!')
_COMMA_IN_NUMBER = re.compile(r"[0-9],[0-9]")
_FULL_STOP = re.compile(r"\.(?![0-9])")
_MAX_FULL_STOPS = 32  # the official script passes re.UNICODE, which is 32, as the count
_ARTICLES = frozenset(("a", "an", "the"))
NUMBER_WORDS = (
    *("zero", "one", "two", "three", "four", "five"),
    *("six", "seven", "eight", "nine", "ten"),
)
_CONTRACTIONS = """
    'twas ain't aren't can't could've couldn't didn't doesn't don't hadn't hasn't haven't he'd he's
    how'd how'll how's isn't it'd it'll ma'am might've mightn't must've mustn't needn't not've
    o'clock oughtn't shan't should've shouldn't somebody'll somebody's someone'd someone'll
    someone's something'd something'll that's there'd there're there's they'd they'll they're
    they've wasn't we've weren't what'll what're what's what've when's where'd where's where've
    who'd who'll who's who've why'll why're why's won't would've wouldn't y'all you'd you'll you're
    you've 'ow's'at couldn't've hadn't've he'd've it'd've mightn't've she'd've shouldn't've
    somebody'd've someone'd've something'd've there'd've they'd've we'd've who'd've wouldn't've
    y'all'd've y'all'll you'd've
"""
_SPELLINGS = {
    **{word: str(number) for number, word in enumerate(NUMBER_WORDS)},
    "none": "0",
    # A contraction that lacks one apostrophe gets it back.
    **{
        word[:i] + word[i + 1 :]: word
        for word in _CONTRACTIONS.split()
        for i, character in enumerate(word)
        if character == "'"
    },
    "somebody'd": "somebodyd",  # the official table has this pair the wrong way round
}


@lru_cache(maxsize=1 << 16)  # a few thousand answers make up most votes
def normalize(text: str, rule: str) -> str:
    """Return an answer in the standard form of `rule`, which is "vqa" or "plain"."""
    if rule == "vqa":
        words = _strip_punctuation(tidy(text)).lower().split()
        return " ".join([_SPELLINGS.get(word, word) for word in words if word not in _ARTICLES])
    if rule == "plain":
        # macOS writes an accent as a separate character; NFC makes both spellings one.
        return " ".join(unicodedata.normalize("NFC", text.lower()).split())
    raise UsageError(f"{rule!r} is not a normaliser. Use vqa or plain.")


def tidy(text: str) -> str:
    """Turn line feeds and tabs into spaces, and strip both ends.

    This is the only step that the official script applies when all the annotators agree.
    """
    return text.replace("\n", " ").replace("\t", " ").strip()


def _strip_punctuation(text: str) -> str:
    """Delete punctuation or turn it into spaces, exactly as the official script does."""
    has_number_comma = "," in text and _COMMA_IN_NUMBER.search(text) is not None
    result = text
    for mark in _MARKS.intersection(text):
        delete = has_number_comma or f"{mark} " in text or f" {mark}" in text
        result = result.replace(mark, "" if delete else " ")
    return _FULL_STOP.sub("", result, count=_MAX_FULL_STOPS) if "." in result else result
