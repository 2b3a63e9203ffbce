"""Turn a Universal Dependencies tree into the ClearNLP shape that the rules read.

UD makes content words the heads. ClearNLP makes copulas and prepositions the heads, which is
nearer to a query: `is(cat, on(table))`.
"""

from vqa_prep.layouts.tree import Word

# Any of these labels marks a tree as UD. ClearNLP uses `case` too, but only for 's, which `convert`
# leaves alone.
LABELS = frozenset(["root", "cop", "obj", "obl", "case", "nsubj:pass", "nmod:poss", "acl:relcl"])

_RENAMED = {
    "obj": "dobj",
    "iobj": "dative",
    "obl": "npadvmod",  # an `obl` that has a preposition becomes `pobj`
    "nsubj:pass": "nsubjpass",
    "aux:pass": "auxpass",
    "nmod:poss": "poss",
    "acl:relcl": "relcl",
    "compound:prt": "prt",
    "det:predet": "predet",
    "cc:preconj": "preconj",
    "discourse": "intj",
}
_OF_THE_CLAUSE = frozenset(
    ["nsubj", "nsubjpass", "csubj", "expl", "aux", "mark", "advcl", "parataxis", "intj", "neg"]
)


def convert(words: list[Word]) -> None:
    """Rewrite a sentence's UD tree in place, with ClearNLP's labels and heads."""
    for word in words:
        word.dep = _RENAMED.get(word.dep) or _RENAMED.get(base := word.dep.split(":")[0], base)
        if word.dep == "xcomp" and not word.tag.startswith("VB") and not word.child("cop"):
            word.dep = "acomp"
    for word in words:
        if word.child("flat"):
            _head_name_by_last_word(word)
    for word in words:
        if copula := word.child("cop"):
            _raise_copula(word, copula)
    for word in words:
        for preposition in [child for child in word.children if _is_preposition(child, word)]:
            _raise_preposition(word, preposition)
    for word in words:
        # In "on the left or on the right", the prepositions are the conjuncts.
        if word.dep == "conj" and word.child("pobj") and word.head and word.head.dep == "pobj":
            word.attach(word.head.head)


def _head_name_by_last_word(first: Word) -> None:
    """Make the last word of a name such as "New York" its head, where UD has the first."""
    last = [child for child in first.children if child.dep == "flat"][-1]
    last.attach(first.head, first.dep)
    for child in list(first.children):
        child.attach(last, "compound" if child.dep == "flat" else None)
    first.attach(last, "compound")


def _raise_copula(predicate: Word, copula: Word) -> None:
    """Make the copula the head of its clause, with the predicate below it."""
    copula.attach(predicate.head, predicate.dep)
    for child in list(predicate.children):
        if _belongs_to_clause(child, predicate):
            child.attach(copula)
    kind = {"JJ": "acomp", "RB": "advmod", "WR": "advmod", "VB": "ccomp"}
    predicate.attach(copula, kind.get(predicate.tag[:2], "attr"))


def _belongs_to_clause(child: Word, predicate: Word) -> bool:
    """Tell whether a dependent of the predicate should move to the copula."""
    takes_complements = predicate.tag.startswith(("JJ", "RB"))  # "very full of water"
    if child.dep == "advmod":
        is_degree = takes_complements and child.index == predicate.index - 1
        return child.text in ("not", "n't") or not is_degree
    if child.dep == "npadvmod":
        return not takes_complements or child.index < predicate.index
    if child.dep == "conj":
        return child.child("nsubj", "nsubjpass", "expl") is not None
    return child.dep in _OF_THE_CLAUSE


def _is_preposition(child: Word, word: Word) -> bool:
    if child.dep == "mark":  # "for cutting", but not "if he is cutting"
        return child.tag == "IN" and word.tag == "VBG" and not word.child("nsubj")
    return child.dep == "case" and word.dep != "poss" and child.text not in ("'s", "'", "’s")


def _raise_preposition(word: Word, preposition: Word) -> None:
    """Make a preposition the head of its object."""
    preposition.attach(word.head, word.dep if word.dep in ("conj", "root") else "prep")
    if conjunction := word.child("cc"):
        conjunction.attach(preposition)
    word.attach(preposition, "pcomp" if word.tag == "VBG" else "pobj")
