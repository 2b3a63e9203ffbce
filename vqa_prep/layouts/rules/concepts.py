"""Turn the words of a tree into concepts: the things, qualities and relations to look for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from vqa_prep.layouts.rules import lexicon
from vqa_prep.layouts.rules.filler import SUBJECTS, names_nothing
from vqa_prep.layouts.tree import Word

_OBJECTS = ("dobj", "pobj", "pcomp")
_COMPLEMENTS = ("attr", "acomp", "oprd", "dobj", "pobj", "xcomp", "ccomp")
_RANK = dict.fromkeys(_COMPLEMENTS, 0) | {"prep": 1, "agent": 1}


@dataclass(eq=False, slots=True)
class Concept:
    """One thing to look for in the image, with the concepts that narrow it down."""

    name: str
    kind: str  # thing, quality, number, action, relation, or group (named "and" or "or")
    target: list[Concept] = field(default_factory=list)  # an object, or a group's members
    modifiers: list[Concept] = field(default_factory=list)  # "red" bus
    links: list[Concept] = field(default_factory=list)  # bus "on the road"
    negated: bool = False
    bound: bool = False  # a modifier that its noun cannot do without: "hot" in "hot dog"
    plural: bool = False

    def walk(self) -> Iterator[Concept]:
        """Yield this concept and every concept below it."""
        yield self
        for part in (*self.modifiers, *self.target, *self.links):
            yield from part.walk()


@dataclass(slots=True)
class Clause:
    """The concepts of a clause's subject and predicate, and whether the clause is negated."""

    subject: list[Concept]
    predicate: list[Concept]  # complements first, then prepositions, then the rest
    negated: bool

    def concepts(self) -> list[Concept]:
        """Return the clause as one list, with its negation on the word that it applies to."""
        if self.negated:
            if not self.subject and not self.predicate:
                return []
            (self.predicate or self.subject)[0].negated = True
        return self.subject + self.predicate


def describe(word: Word) -> list[Concept]:
    """Return the concepts that a word and the words below it name.

    For a word that names nothing itself, return the concepts of its dependents.
    """
    if not word.children:
        return [] if names_nothing(word) else _phrase(word)
    if is_clause(word):
        return read_clause(word).concepts()
    return _coordinate(word, _phrase(word))


def is_clause(word: Word) -> bool:
    """Tell whether a word heads a clause: it is a verb, or it has a subject."""
    return word.tag.startswith(("VB", "MD")) or word.child(*SUBJECTS) is not None


def read_clause(verb: Word) -> Clause:
    """Return the clause that a verb heads, also for a copula, a passive or a relative clause."""
    subject: list[Concept] = []
    others: list[tuple[Word, list[Concept]]] = []
    negated = False
    for child in verb.children:
        negated = negated or _negates(child)
        if child.dep == "conj" or (child.dep == "prt" and not names_nothing(verb)):
            continue
        if child.dep in SUBJECTS and not subject:
            subject = describe(child)
        elif said := describe(child):
            others.append((child, said))
    others.sort(key=lambda other: _RANK.get(other[0].dep, 2))
    if names_nothing(verb):
        predicate = [concept for _, said in others for concept in said]
        if predicate and not subject and predicate[0].name == "of":  # "a photo taken of a tree"
            predicate[:1] = predicate[0].target
        if negated and verb.dep in ("acl", "relcl") and not predicate:  # someone "not shown"
            predicate = [Concept(_name(verb), "action")]
    else:
        action = _action(verb, others)
        if verb.dep == "relcl" and verb.head and not action.target:  # the bat "that he holds"
            action.target, subject = subject, []
        predicate = [action]
    return Clause(subject, _coordinate(verb, predicate), negated)


def _action(verb: Word, dependents: list[tuple[Word, list[Concept]]]) -> Concept:
    """Return a verb's concept, with its object as the target and other dependents as links."""
    action = Concept(_name(verb), "action")
    for child in verb.children:
        if child.dep == "prt":  # take-off
            action.name += f"-{child.text}"
            action.links += [concept for word in child.children for concept in describe(word)]
    for child, said in dependents:
        is_agent = child.text == "by" and verb.tag == "VBN"
        is_governed = is_agent or child.text in lexicon.GOVERNED.get(verb.lemma, ())
        if (child.dep in _COMPLEMENTS or (is_governed and said[0].target)) and not action.target:
            action.target = said
        else:
            action.links += said
    return action


def _phrase(word: Word) -> list[Concept]:
    """Return the concepts of a phrase that a noun, an adjective or a preposition heads."""
    concept = Concept(_name(word), _kind(word), plural=word.tag == "NNS")
    empty = names_nothing(word)
    concept.negated = word.text in lexicon.NEGATIVE_PRONOUNS
    has_object = False
    for child in word.children:
        concept.negated = concept.negated or _negates(child)
        if child.dep == "conj":
            continue
        said = describe(child)
        if concept.kind == "relation" and (child.dep in _OBJECTS or child.index > word.index):
            concept.target += said
            has_object = True
        elif child.dep == "poss" and said:  # "the man's hat" is "the hat of the man"
            concept.links.append(Concept("of", "relation", said))
        elif child.index < word.index:
            concept.modifiers += said
            if said and (child.text, word.lemma) in lexicon.IDIOMS:
                said[0].bound = True
        else:
            concept.links += said
    if concept.kind == "relation" and not concept.target and not empty:
        empty = not _stands_alone(concept, has_object)
    if empty:
        return _dependents(concept)
    if concept.modifiers and concept.modifiers[0].name == "same":  # same(color)
        del concept.modifiers[0]
        return [Concept("same", "relation", [concept])]
    return [concept]


def _stands_alone(relation: Concept, had_object: bool) -> bool:
    """Tell whether a preposition without an object still has meaning, as in "is the light on".

    A preposition that contains a place is renamed to that place: "left of the picture" becomes
    `left`.
    """
    if had_object:
        for part in relation.name.split("-"):
            if part in lexicon.PLACES or part in ("left", "right"):
                relation.name = part
        return relation.name not in lexicon.WEAK_PREPOSITIONS
    return relation.name not in ("of", "at", "to", "by", "as", "like")


def _dependents(concept: Concept) -> list[Concept]:
    """Return a phrase's concepts without its head: "the picture of a dog" leaves the dog."""
    owners = [c for link in concept.links if link.name == "of" for c in link.target]
    others = [link for link in concept.links if link.name != "of"]
    left = concept.target + owners + concept.modifiers + others
    if left and concept.negated:
        left[0].negated = True
    return left


def _coordinate(word: Word, said: list[Concept]) -> list[Concept]:
    """Join "X and Y" or "X or Y", whether the conjuncts form a chain or all hang on the first."""
    conjuncts = [child for child in word.children if child.dep == "conj"]
    if not conjuncts:
        return said
    joiners = {child.text for w in (word, *conjuncts) for child in w.children if child.dep == "cc"}
    name = "or" if joiners & {"or", "nor"} else "and"
    members = []
    for part in (said, *map(describe, conjuncts)):
        if len(part) > 1:
            members.append(Concept("and", "group", part))
        elif part and part[0].kind == "group" and (part[0].name == name or not joiners):
            name = part[0].name  # "red, green or blue" has its "or" further down the chain
            members += part[0].target
        else:
            members += part
    if len(members) < 2:
        return members
    group = Concept(name, "group", members)
    if name == "or" and members[0].negated:  # "no cats or dogs", "neither X nor Y"
        members[0].negated, group.negated = False, True
    return [group]


def _negates(word: Word) -> bool:
    return word.text in lexicon.NEGATIONS and not word.spent and not word.tag.startswith("NN")


def _kind(word: Word) -> str:
    if word.tag in ("IN", "TO", "RP") or word.dep in ("prep", "agent"):
        return "relation"
    return {"NN": "thing", "VB": "action", "CD": "number"}.get(word.tag[:2], "quality")


def _name(word: Word) -> str:
    """Return the name of a word's module: the lemma of a noun or verb, or else the word itself."""
    # An adjective keeps its form, since "taller" and "tallest" ask something that "tall" does not.
    name = word.lemma if word.tag.startswith(("NN", "VB")) else word.text
    return lexicon.SPELLINGS.get(name) or name.replace(",", "") or word.text
