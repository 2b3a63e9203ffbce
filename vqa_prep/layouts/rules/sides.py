"""Read one side of a comparison, which is a noun phrase, from its words and their tags.

The parser's heads are ignored, because in a long comparison they often lead out of the phrase.
"""

from dataclasses import replace

from vqa_prep.layouts.rules import lexicon
from vqa_prep.layouts.rules.concepts import Concept, describe
from vqa_prep.layouts.tree import Word

RELATIVES = ("that", "which", "who")
_POSSESSIVE = ("'s", "'", "s")


def read_side(words: list[Word]) -> list[Concept]:
    """Return the concepts of one side of a comparison.

    It builds a new tree, in which each run of words ("the red cube") hangs on the preposition or
    verb before it.
    """
    top = Word(-1, "", "", "DT", "ROOT")
    above, dep = top, "attr"
    for piece in _pieces([replace(word, head=None, children=[]) for word in words]):
        word = piece[-1]
        if word.text in ("and", "or"):
            word.attach(above, "cc")
            dep = "conj"
        elif len(piece) == 1 and _is_preposition(word):
            word.attach(above, "prep")
            above, dep = word, "pobj"
        elif len(piece) == 1 and above is not top and _is_verb(word):
            word.attach(above, "acl")
            above, dep = word, "dobj"
        else:
            _join_run(piece).attach(above, dep)
            above, dep = word, "appos"
    return [concept for word in top.children for concept in describe(word)]


def complete(first: list[Word], second: list[Word]) -> tuple[list[Word], list[Word]]:
    """Return the two sides, with a noun that one of them leaves out copied from the other."""
    runs = [first_run(first), first_run(second)]
    noun, other = runs[0][-1], runs[1][-1]
    if _is_preposition(second[0]):  # "more cats on the bed than on the floor"
        second = runs[0] + second
    elif other.text in ("one", "ones"):  # "the red car ... as the blue one"
        second = [noun if word is other else word for word in second]
    elif second[-1].text in _POSSESSIVE:  # "the man's shirt ... as the woman's"
        second = [*second, noun]
    elif noun.tag == "JJ" and noun is first[-1] and len(runs[1]) > 1 and runs[1][-2].tag == "JJ":
        first = [*first, other]  # "more red than blue cars"
    return _numbered(first), _numbered(second)


def first_run(words: list[Word]) -> list[Word]:
    """Return a phrase as far as its head: "the red cube" of "the red cube on the left"."""
    return next(iter(_pieces(words)), words)


def _numbered(words: list[Word]) -> list[Word]:
    return [replace(word, index=index) for index, word in enumerate(words)]


def _pieces(words: list[Word]) -> list[list[Word]]:
    """Divide a phrase into runs that end in a noun, and the single words that link them."""
    pieces: list[list[Word]] = [[]]
    for word in words:
        run = pieces[-1]
        follows_noun = run[-1].tag.startswith("NN") if run else len(pieces) > 1
        is_relative = word.text in RELATIVES and bool(run)
        if is_relative or (word.text in lexicon.BE and word.tag != "POS"):
            pieces.append([])
        elif _is_preposition(word) or (follows_noun and (_is_verb(word) or word.tag == "CC")):
            pieces += [[word], []]
        else:
            run.append(word)
    return [piece for piece in pieces if piece]


def _join_run(run: list[Word]) -> Word:
    """Link a run of words into a tree, and return its head, which is the last word.

    In "the old man's hat", "old" hangs on "man".
    """
    head = owner = run[-1]
    if head.tag.startswith("VB") and len(run) > 1:  # "the red blocks" ends in no verb
        head.tag = "NN"
    for word, following in zip(run[-2::-1], run[:0:-1], strict=True):
        is_owner = following.text in _POSSESSIVE
        word.attach(owner, "poss" if is_owner else "amod")
        owner = word if is_owner else owner
    return head


def _is_preposition(word: Word) -> bool:
    return word.tag in ("IN", "TO") and word.text != "that"


def _is_verb(word: Word) -> bool:
    """Tell whether a word acts as a verb: "wearing" a hat does, a "cutting" board does not."""
    return word.tag.startswith("VB") and word.dep not in ("amod", "compound", "nmod")
