"""Split a question into sentences of words, much as English treebanks do.

No decision here depends on letter case, the amount of space or the style of quotation mark.
"""

import re
import unicodedata
from functools import lru_cache

MAX_WORDS = 100  # punctuation included; real questions stay under 70
MAX_CHARACTERS = 2000

_PLAIN = str.maketrans(
    dict.fromkeys("’‘‛ʼ´`′", "'")
    | dict.fromkeys("“”„", '"')
    | dict.fromkeys("‐‑", "-")
    | dict.fromkeys("\u200b\u200c\u200d\u2060\ufeff\xad", "")
)
_WORD = re.compile(
    r"""
      (?:[a-z]\.){2,} | (?:mrs?|ms|dr|st|mt|vs|jr)\.       # u.s., mr.
    | \d+(?:[.,:/]\d+)+\w*                                # 1,000, 7:55pm
    | \w+?(?=n't\b) | n't\b | '(?:s|re|m|ve|ll|d)\b       # is n't, man 's
    | can(?=not\b) | (?:what|where|that)(?=s\b)           # can not, what s
    | (?:is|are|was|were|do|does|did|has|have|ca|could|would|should)(?=nt\b)
    | \w+(?:&\w+ | '(?!(?:s|re|m|ve|ll|d)\b)\w+ | \.(?:com|org|net)\b | (?<=\bt)\.v\b)*
    | \(s\) | [.?!]+ | --+ | \S
    """,
    re.IGNORECASE | re.VERBOSE,
)


def tidy(question: str) -> str:
    """Return the question with plain quotation marks and single spaces."""
    if not question.isascii() or "`" in question:
        question = unicodedata.normalize("NFKC", question.translate(_PLAIN))
    return " ".join(question.split())


def split_words(question: str) -> list[str]:
    """Return a question's words and punctuation marks: "isn't" gives "is" and "n't"."""
    return [word for run in tidy(question).split() for word in _split_run(run)]


@lru_cache(maxsize=1 << 16)
def _split_run(run: str) -> list[str]:
    """Split a run of text without spaces into words. It is cached, since runs repeat often."""
    return _WORD.findall(run)


def is_stop(word: str) -> bool:
    """Tell whether a word is a mark that ends a sentence."""
    return word[0] in ".?!"


def split_sentences(words: list[str]) -> list[list[str]]:
    """Divide words at full stops and question marks, unless those are being quoted."""
    if "".join(words[:-1]).isalnum():  # the usual question has no mark before its last word
        return [words]
    sentences: list[list[str]] = [[]]
    quoting = ended = False
    for word in words:
        if ended and word[0].isalnum():
            sentences.append([])
            ended = False
        sentences[-1].append(word)
        if word == '"':
            quoting = not quoting
        elif is_stop(word) and not quoting:
            ended = True
    return sentences if words else []


def body(sentence: list[str]) -> tuple[str, ...]:
    """Return what a parser needs of a sentence: lower case, without the final punctuation."""
    end = len(sentence)
    while end > 1 and is_stop(sentence[end - 1]):
        end -= 1
    return tuple(map(str.casefold, sentence[:end]))
