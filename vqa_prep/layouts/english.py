"""Detect questions that are not English, which the rules would turn into nonsense.

Technical English has many words that the parser has never seen, so unknown words alone prove
nothing. A question counts as English as soon as it has one word that only English has.
"""

import re
import unicodedata
from functools import cache

from vqa_prep.layouts.parsers.builtin import MODEL
from vqa_prep.layouts.parsers.network import read_names

_ONLY_ENGLISH = """
    the what which how where who whose why when there this that these those does did any many much
    and with from you your they their it its could would should please
"""
_ENGLISH_OPENERS = "is are was were do can has have will"  # other languages use some too
# Short words of common languages that are rare in English questions.
_FOREIGN = """
    el la los las le les un una une uno du des de del della di da il lo est esta estan que qual quel
    quelle quien qui cual como donde cuantos quantos quanti che cosa hay y et ou sur en na um uma
    der die das den dem ein eine ist sind wie wer wo welche gibt es im auf het een wat welke zijn op
    er dit hoeveel apa ini itu yang ada berapa di ne bu mi var kac jest czy jaki co je vad ar hva
    hvad det mika onko ce este
"""
_SETS = [frozenset(words.split()) for words in (_ONLY_ENGLISH, _ENGLISH_OPENERS, _FOREIGN)]
_WORD = re.compile(r"[^\W\d_]{2,}|[^\W\d_α-ω]")  # a lone Greek letter is a symbol


def is_english(question: str) -> bool:
    """Tell whether a question is English, by its common words, its script and its unknown words."""
    only_english, openers, foreign = _SETS
    if not only_english.isdisjoint(question.lower().split()):  # a quick test that settles most
        return True
    words = _WORD.findall(unicodedata.normalize("NFKC", question).casefold())
    if not words or not only_english.isdisjoint(words):
        return True
    letters = "".join(words)
    other_script = sum(not unicodedata.name(letter, "").startswith("LATIN") for letter in letters)
    if "¿" in question or 3 * other_script > len(letters):
        return False
    unknown = [word for word in words if word not in _vocabulary() or word in foreign]
    signs = sum(word in foreign or not word.isascii() for word in unknown)
    if signs:
        return 2 * len(unknown) < len(words) + 2 * (signs == 1 and words[0] in openers)
    return words[0] in openers or len(unknown) < max(3, 0.7 * len(words))


@cache
def _vocabulary() -> frozenset[str]:
    return frozenset(read_names(MODEL)["words"])
