"""Supply Penn tags and lemmas for parsers that give only universal tags, or no lemmas."""

import re

from vqa_prep.layouts.parsers.builtin import lemmatize

_UNIVERSAL = {
    "ADP": "IN",
    "SCONJ": "IN",
    "CCONJ": "CC",
    "DET": "DT",
    "PRON": "PRP",
    "NUM": "CD",
    "INTJ": "UH",
    "PUNCT": ".",
    "SYM": "SYM",
    "PROPN": "NNP",
    "ADJ": "JJ",
    "ADV": "RB",
}
_PENN = re.compile(r"(NN|VB|JJ|RB|W|PRP|PDT|POS|DT|IN|CC|CD|EX|MD|TO|RP|UH|HYPH)")
_MODALS = ("can", "ca", "could", "will", "wo", "would", "shall", "should", "may", "might", "must")


def penn_tag(word: str, xpos: str, upos: str, features: str) -> str:
    """Return `xpos` if it is a Penn tag, or else the nearest one to the universal tag."""
    if _PENN.match(xpos) and xpos not in _UNIVERSAL:
        return xpos
    word = word.casefold()
    if word == "-":
        return "HYPH"
    if upos in ("VERB", "AUX"):
        return "MD" if upos == "AUX" and word in _MODALS else _verb_tag(word, features)
    if upos == "PART":
        return {"to": "TO", "'s": "POS"}.get(word, "RB")
    if upos == "PRON" and word.endswith(("one", "body", "thing")):
        return "NN"
    if upos in ("ADJ", "ADV") and ("Degree=Cmp" in features or word in ("more", "less")):
        return _UNIVERSAL[upos] + "R"
    if upos in _UNIVERSAL:
        return _UNIVERSAL[upos]
    is_plural = "Number=Plur" in features if "Number=" in features else word.endswith("s")
    return "NNS" if is_plural else "NN"


def lemma_of(word: str, given: str | None, tag: str) -> str:
    """Return the parser's lemma or, if it gave none, the built-in parser's."""
    return given if given and given != "_" else lemmatize(word.casefold(), tag)


def _verb_tag(word: str, features: str) -> str:
    if word.endswith("ing") and "VerbForm=Fin" not in features and "VerbForm=Inf" not in features:
        return "VBG"
    if "Tense=Past" in features:
        return "VBD" if "VerbForm=Fin" in features else "VBN"
    return "VBN" if word.endswith("ed") else "VBZ" if word.endswith("s") else "VB"
