"""Find a question's attribute noun: the one that names the kind of answer, such as "color".

That noun becomes the outermost word of the query, as in `color(truck)` or `price(pizza)`.
"""

from itertools import pairwise

from vqa_prep.layouts.rules import lexicon
from vqa_prep.layouts.rules.concepts import describe
from vqa_prep.layouts.rules.sides import first_run
from vqa_prep.layouts.tree import Word

_ALSO_THINGS = ("shape", "model")
_ARTICLES = ("the", "a", "an", "this", "that")
_BEFORE_NUMBER = lexicon.BE | {"the", "total", "exact", "approximate", "maximum", "minimum"}
# Nouns that never name the kind of answer: "the top of the cake" is a place to look, and the listed
# words are the query language's own or name a side.
_NEVER = (lexicon.PARTS | lexicon.PLACES | lexicon.VAGUE_NOUNS) - lexicon.PROPERTIES | frozenset(
    ["is", "and", "or", "not", "eq", "ne", "lt", "le", "gt", "ge", "left", "right"]
)


def after_wh(wh: Word, following: list[Word]) -> Word | None:
    """Return the attribute noun that follows the wh-word, if there is one.

    Examples: "what color is", "what two colors are", "what kind of", "what price is the pizza".
    """
    for word in following[:3]:
        if _is_in(word, lexicon.ATTRIBUTES):  # but "which red shape" asks for a thing
            return word if word is following[0] or word.lemma not in _ALSO_THINGS else None
        if word.tag not in ("CD", "JJ"):
            break
    noun = following[0]
    if wh.head is noun and _is_in(noun, lexicon.PROPERTIES) and noun.head and len(following) > 3:
        is_linked = following[1].text in lexicon.BE and following[2].text in _ARTICLES
        has_bearer = any(describe(word) for word in noun.head.children if word is not noun)
        return noun if is_linked and has_bearer and _only_links(noun.head) else None
    return None


def as_subject(wh: Word) -> Word | None:
    """Return the attribute noun that a "what is" question asks for, if there is one.

    Examples: "what is the color of X", "what is X's color", "what is the weight of the X".
    """
    if not wh.head or wh.head.lemma != "be":
        return None
    nouns = [noun for noun in wh.head.children if noun.dep in ("nsubj", "attr")]
    for noun in nouns:
        if _is_in(noun, lexicon.ATTRIBUTES):
            # "The red shape" is a thing; "the shape of the table" is an attribute.
            return noun if _bearers(noun) or noun.lemma not in _ALSO_THINGS else None
    if wh.text != "what" or not _only_links(wh.head):
        return None
    return next((noun for noun in nouns if names_answer(noun) or _is_of_something(noun)), None)


def names_answer(noun: Word) -> bool:
    """Tell whether a noun names the kind of answer: "color" always, "job" only with an owner."""
    is_property = _is_in(noun, lexicon.PROPERTIES) and any(map(describe, _bearers(noun)))
    return is_property or _is_in(noun, lexicon.ATTRIBUTES)


def spend(noun: Word) -> str:
    """Mark an attribute noun as used up, and return the word for it in the query.

    Joined nouns give one word: "make and model" becomes `make-and-model`.
    """
    conjuncts = [c for c in noun.children if c.dep == "conj" and _is_in(c, lexicon.PROPERTIES)]
    for word in (noun, *conjuncts):
        word.spent = True
    names = [lexicon.SPELLINGS.get(word.lemma, word.lemma) for word in (noun, *conjuncts)]
    return "-and-".join(dict.fromkeys(names))


def spend_number_of(following: list[Word]) -> bool:
    """Tell whether the words ask for a count with "number of". If so, mark "number" as used up.

    "What is the number of dogs" asks for a count, and "the number of the bus" does not.
    """
    for position, word in enumerate(following[:-2]):
        if word.text == "number" and following[position + 1].text == "of":
            word.spent = is_counted(following[position + 2 :])
            return word.spent
        if not word.spent and word.text not in _BEFORE_NUMBER:
            break
    return False


def is_counted(words: list[Word]) -> bool:
    """Tell whether "the number of" `words` asks how many there are, and not for a label."""
    noun = first_run(words)[-1]
    is_bare = words[0].tag not in ("DT", "PRP$")
    return noun.tag in ("NNS", "NNPS") or (is_bare and noun.text in lexicon.NO_PLURAL)


def spend_made_of(following: list[Word]) -> bool:
    """Tell whether the words ask "what is X made of". If so, mark "made of" as used up."""
    for verb, preposition in pairwise(following):
        if verb.text == "made" and preposition.text in ("of", "from", "out-of"):
            is_stranded = all(child.index < verb.index for child in preposition.children)
            verb.spent = preposition.spent = is_stranded
            return is_stranded
    return False


def _is_in(word: Word, nouns: frozenset[str]) -> bool:
    return lexicon.SPELLINGS.get(word.lemma, word.lemma) in nouns and not word.tag.startswith("VB")


def _bearers(noun: Word) -> list[Word]:
    """Return the dependents that say whose attribute this is: "of the car", or "the car's"."""
    return [child for child in noun.children if child.text == "of" or child.dep == "poss"]


def _is_of_something(noun: Word) -> bool:
    """Tell whether a noun is the X of "the X of the Y". "The bowl of fruit" does not count."""
    if not noun.tag.startswith("NN") or noun.lemma in _NEVER:
        return False
    owners = [o for c in noun.children if c.text == "of" for o in c.children if o.dep == "pobj"]
    is_definite = any(child.text == "the" for child in noun.children)
    return is_definite and any(o.child("det", "poss") and describe(o) for o in owners)


def _only_links(verb: Word) -> bool:
    """Tell whether a verb is a copula between two nouns, unlike that of "what is the cat on"."""
    return verb.lemma == "be" and not any(
        word.dep in ("acomp", "advmod", "expl") or _is_stranded(word) for word in verb.children
    )


def _is_stranded(word: Word) -> bool:
    """Tell whether a word is, or leads to, a preposition without an object."""
    return not word.children if word.dep == "prep" else any(map(_is_stranded, word.children))
