"""Find the words that name nothing in the image, such as articles and "in the picture"."""

from vqa_prep.layouts.rules import lexicon
from vqa_prep.layouts.tree import Word

SUBJECTS = ("nsubj", "nsubjpass", "csubj", "csubjpass")


def names_nothing(word: Word) -> bool:
    """Tell whether a word should give no module. Whole words are tested, never their beginnings."""
    if word.spent or word.text in lexicon.FUNCTION_WORDS or word.text in lexicon.FILLER:
        return True
    if word.tag.startswith("NN"):
        return word.text == "none" or is_the_picture(word)
    if word.tag.startswith("VB"):
        return _is_auxiliary(word) or _is_light_verb(word)
    if word.tag in lexicon.FUNCTION_TAGS:
        return word.dep != "prep"
    if word.text in ("most", "more", "right") and word.head:  # "most likely", "right now"
        return word.head.text in lexicon.FILLER
    if word.text == "about":  # "about to jump"
        return word.child("xcomp") is not None
    return word.dep == "mark" or word.text == "present"


def is_the_picture(word: Word) -> bool:
    """Tell whether a word means the image itself, and not a picture that can be seen in it."""
    if word.text == "view" and word.head and word.head.text == "in":
        return any(child.text == "this" for child in word.children)
    if word.text not in lexicon.PICTURES or word.dep not in ("pobj", "nsubj", "nsubjpass"):
        return False
    if word.dep != "pobj" and word.head and word.head.child("expl"):
        return False
    if word.head and word.head.text == "of" and not word.children:  # "what kind of photo"
        return word.head.head is None or word.head.head.lemma not in lexicon.ATTRIBUTES
    return not any(c.text in lexicon.OF_A_HUNG_PICTURE or c.dep == "poss" for c in word.children)


def _is_auxiliary(verb: Word) -> bool:
    if verb.lemma == "be":
        return True
    if verb.lemma == "do" and verb.tag in ("VBZ", "VBP", "VBD") and verb.opens_clause:
        return True
    return verb.dep in ("aux", "auxpass") and verb.lemma in ("do", "have", "get", "'ve", "'d")


def _is_light_verb(verb: Word) -> bool:
    """Tell whether a verb only links, as a copula does: "is shown", "looks happy", "do you see"."""
    lemma = verb.lemma
    if verb.tag == "VBN" and lemma in lexicon.SHOWING:
        return True
    if lemma in lexicon.SEEMING:
        if lemma != "look" or verb.child("acomp", "oprd", "xcomp"):
            return True
        # "What does the sky look like?" has nothing else to ask with.
        return any(c.text in ("like", "as") and c.children for c in verb.children) or any(
            grandchild.dep == "mark" and grandchild.text in ("like", "as")
            for child in verb.children
            for grandchild in child.children
        )
    if verb.text in ("going", "supposed") and verb.child("xcomp"):
        return True
    if lemma not in lexicon.FRAMING and lemma not in lexicon.CONTAINING:
        return False
    subject = verb.child(*SUBJECTS)
    if subject is None:
        return False
    if subject.text in ("you", "we", "i"):
        return lemma in lexicon.FRAMING
    is_picture = is_the_picture(subject) or (subject.text == "this" and verb.text == "taken")
    return lemma in lexicon.CONTAINING and is_picture and _says_more(verb)


def _says_more(verb: Word) -> bool:
    """Tell whether a clause still asks something without its verb.

    "Was this photo taken at night" does. "Where was this photo taken" needs the verb.
    """
    return verb.tag != "VBN" or any(
        child.dep in ("advmod", "npadvmod") or (child.dep == "prep" and child.children)
        for child in verb.children
    )
