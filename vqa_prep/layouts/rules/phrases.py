"""Tidy a sentence's tree: drop its punctuation, and merge each fixed phrase into one node."""

import re

from vqa_prep.layouts.rules import lexicon
from vqa_prep.layouts.tree import Word, merge

_HAS_LETTER = re.compile(r"[^\W_]")
_BREAKS = frozenset([",", ";", ":", "-", "--", "–", "—", ".", "?", "!", "..."])
_PLACING = ("in", "on", "at", "to")
# Matches greetings, thanks and tag questions such as "right?", at either end of a sentence. In the
# text that is matched, each break between clauses is written as " ,".
_COURTESY = re.compile(
    r"^(?:(?:hi there|hi|hello|hey|ok|okay|um|uh|sorry|yes or no|true or false|yes)"
    r"(?: ,)?(?: |$))+"
    r"|(?:^| )(?:thanks|thank you)(?: very much| so much)?$"
    r"| (?:or not|yes or no|true or false)$"
    r"|(?<=,) (?:right|correct|\w+ (?:n't )?(?:it|he|she|they|there))$"
)


def tidy_sentence(words: list[Word]) -> list[Word]:
    """Tidy a sentence's tree in place, and return the words that remain in it."""
    if any(word.text == "-" for word in words):
        _join_hyphenated(words)
    words = _drop_punctuation(words)
    _spend_courtesy(words)
    _mend_words(words)
    position = 1
    while position < len(words):
        if words[position].text in lexicon.PAIRED_PREPOSITIONS:
            position = _join_preposition(words, position)
        position += 1
    for position in range(1, len(words) - 1):
        if words[position].text in ("or", "nor") and not words[position].spent:
            _mend_choice(*words[position - 1 : position + 2])
    return words


def _mend_words(words: list[Word]) -> None:
    """Correct the tags and heads that parsers often get wrong, or give in more than one way."""
    before = ""
    for word in words:
        if word.tag == "MD" and (word.dep in ("pobj", "dobj") or word.child("det")):
            word.tag = "NN"  # "what is in this can"
        elif word.text in lexicon.INDEFINITE_PRONOUNS or word.text in lexicon.NEGATIVE_PRONOUNS:
            word.tag, word.lemma = "NN", lexicon.NEGATIVE_PRONOUNS.get(word.text, word.text)
        elif word.dep in ("aux", "auxpass") and word.head:
            for child in list(word.children):  # an auxiliary has no subject of its own
                child.attach(word.head)
        elif (before, word.text) == ("each", "other"):
            word.tag = "PRP"
        before = word.text


def _mend_choice(before: Word, conjunction: Word, after: Word) -> None:
    """Where a parser saw no conjuncts round "or", join the phrases on either side of it."""
    while after.head and after.head.index > conjunction.index:
        after = after.head
    head = conjunction.head
    if head and (head.dep == "conj" or head.child("conj")):
        conjunction.dep = "cc"
    elif after.head and not conjunction.children and after not in before.ancestors():
        after.attach(before, "conj")
        conjunction.attach(before, "cc")


def _join_hyphenated(words: list[Word]) -> None:
    """Merge the parts of each hyphenated word, such as "t-shirt", into one node."""
    for position in range(len(words) - 2, 0, -1):
        if words[position].text != "-" or words[position].tag in (":", ","):  # a dash
            continue
        first, last = words[position - 1], words[position + 1]
        if first.text.isalnum() and last.text[:1].isalnum() and last.text not in ("or", "and"):
            ending = last.lemma if last.tag == "NNS" else last.text
            word = merge(words, position - 1, position + 2, f"{first.text}-{ending}")
            word.tag = word.tag if word.tag.startswith(("NN", "VB")) else "JJ"


def _drop_punctuation(words: list[Word]) -> list[Word]:
    """Return the words without punctuation, and mark those that open a clause."""
    kept, opens_clause = [], True
    for word in words:
        if word.text == "#" and word.tag.startswith("NN"):  # "what # is on the bus"
            word.text = word.lemma = "number"
        if word.text.isalnum() or (_HAS_LETTER.search(word.text) and word.text != "(s)"):
            word.opens_clause, opens_clause = opens_clause, False
            kept.append(word)
            continue
        opens_clause = opens_clause or word.text in _BREAKS
        word.spent = True  # it stays in the tree if a parser hung words on it
        if not word.children:
            word.detach()
    return kept


def _spend_courtesy(words: list[Word]) -> None:
    """Mark greetings, thanks and tag questions ("right?") as used up, so they give no module."""
    text = " ".join([f", {w.text}" if w.opens_clause else w.text for w in words])[2:]
    for match in _COURTESY.finditer(text):
        start, end = (sum(w != "," for w in text[:edge].split()) for edge in match.span())
        for word in words[start:end]:
            word.spent = True


def _join_preposition(words: list[Word], last: int) -> int:
    """Join the preposition of several words that ends at `last`, and return its new position."""
    before, ending = words[last - 1], words[last].text
    if ending == "of" and (place := _place_phrase(words, last)):
        start, name = place
    elif before.text in lexicon.PAIRED_PREPOSITIONS[ending] or (
        ending == "than" and before.tag in ("JJR", "RBR")
    ):
        start, name = last - 1, f"{before.text}-{ending}"
    else:
        return last
    if ending == "than" and last + 1 < len(words) and words[last + 1].tag == "CD":
        merge(words, start, last + 2, f"{name}-{words[last + 1].text}").tag = "CD"
        return start
    word = merge(words, start, last + 1, name)
    word.tag = "IN"
    word.dep = word.dep if word.dep == "conj" else "prep"
    return start


def _place_phrase(words: list[Word], last: int) -> tuple[int, str] | None:
    """Find "in front of" or "(on the) left (hand side) of"; return its start and its name."""
    texts = [word.text for word in words[:last]]
    start = last - 1
    while start and texts[start] in ("side", "hand"):
        start -= 1
    if texts[start] not in ("left", "right"):
        start = last - 1
    place, is_bare = texts[start], start == last - 1
    if start and texts[start - 1] == "the":
        start, is_bare = start - 1, False
    preposition = texts[start - 1] if start and texts[start - 1] in _PLACING else None
    if place in ("left", "right") and (preposition or is_bare):
        return start - bool(preposition), f"{place}-of"
    if place in lexicon.PLACES and preposition:
        return start - 1, f"{preposition}-{place}-of"
    return None
