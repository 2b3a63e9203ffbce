"""Turn a question's concepts into the arguments of its query, for `--detail paper` or `full`."""

from dataclasses import replace

from vqa_prep.core.query import Query
from vqa_prep.layouts.rules import lexicon
from vqa_prep.layouts.rules.concepts import Concept
from vqa_prep.layouts.rules.constructions import Reading

# The query language reserves `count(...)` and `is(...)`, so these verbs take other names.
_RESERVED = {"count": "counting", "is": "be"}


def full_arguments(reading: Reading) -> list[Query]:
    """Return the arguments for `--detail full`: every concept, nested."""
    concepts = reading.asked + reading.subject + reading.predicate + reading.context
    if not concepts:
        return []
    if reading.is_attribute:
        return [_full_query(concepts)]
    if len(concepts) == 1 and not concepts[0].negated:
        # Parsers disagree on whether "on the mat" hangs on the noun or on the copula.
        concepts = [replace(concepts[0], links=[]), *concepts[0].links]
    return [_full_query([concept]) for concept in concepts]


def _full_query(concepts: list[Concept]) -> Query:
    """Return one query for all of these concepts, joined by `and`."""
    parts = [part for concept in concepts for part in _parts(concept)]
    return parts[0] if len(parts) == 1 else Query("and", tuple(parts))


def _parts(concept: Concept) -> list[Query]:
    """Return the queries that together describe a concept: `red` and `bus` for "red bus"."""
    if concept.kind == "group":
        members = [_full_query([member]) for member in concept.target]
        parts = members if concept.name == "and" else [Query("or", tuple(members))]
    else:
        parts = [part for modifier in concept.modifiers for part in _parts(modifier)]
        name = concept.name
        parts.append(_apply(name, _full_query(concept.target)) if concept.target else Query(name))
        parts += [part for link in concept.links for part in _parts(link)]
    if concept.negated:
        return [Query("not", (parts[0] if len(parts) == 1 else Query("and", tuple(parts)),))]
    return parts


def _apply(name: str, argument: Query) -> Query:
    return Query(_RESERVED.get(name, name), (argument,))


def paper_arguments(reading: Reading) -> list[Query]:
    """Return a query's arguments for `--detail paper`, which keeps only the main words.

    They are the heads of the phrases nearest the wh-word or copula, and every negation and choice.
    """
    predicate = reading.predicate
    if reading.asked:  # in "how many wheels does the bus have", "have" adds nothing
        predicate = [c for c in predicate if c.name != "have" or c.target or c.links or c.negated]
    everything = reading.asked + reading.subject + predicate
    chosen = reading.asked[:1] + reading.subject[:1]
    chosen += [c for c in predicate if not _is_weak(c) or c.name == "different"][:1]
    if not chosen:  # "This is a can of soup. What flavor is it?"
        chosen = everything[:1] or _antecedent(reading.context)
        everything = everything or chosen
    if reading.is_attribute:
        del chosen[1:]
    elif len(chosen) == 2 and chosen[0].name == chosen[1].name:  # "is the train a freight train"
        chosen[1] = _differences(chosen)[1]
    if reading.root == "count" and chosen and (whole := _measured_whole(chosen[0])):
        # "How many slices of pizza" counts slices, so "slice" is kept beside "pizza".
        chosen[:1] = [replace(chosen[0], links=[]), whole]
    kept: set[Concept] = set()
    arguments = [_brief_query(concept, kept) for concept in chosen]
    if len(chosen) == 1 and not reading.is_attribute:
        second = _second_concept(chosen[0], everything, kept, reading.root)
        if second:
            arguments.insert(int(second not in chosen[0].modifiers), _brief_query(second, kept))
    for concept in everything:
        for part in concept.walk():
            is_needed = part.negated or part.name in ("or", "without")
            if is_needed and part not in kept:
                arguments.append(_brief_query(part, kept))
    return list(dict.fromkeys(arguments))


def _antecedent(concepts: list[Concept]) -> list[Concept]:
    """Return what "it" refers to: the last statement's object, or else the first thing named."""
    if concepts and concepts[-1].kind == "action" and concepts[-1].target:
        return concepts[-1].target[:1]
    return concepts[:1]


def _measured_whole(part: Concept) -> Concept | None:
    """Return the "of pizza" of "slice of pizza", if the concept names a part of something."""
    if part.name not in lexicon.PARTS:
        return None
    return next((link for link in part.links if link.name == "of"), None)


def _second_concept(
    first: Concept, everything: list[Concept], kept: set[Concept], root: str
) -> Concept | None:
    """Return the concept that best narrows a lone word: "next to a square", for "circle"."""
    if first.kind == "action" and (first.target or root not in ("is", "count")):
        return None  # the NMN paper has what(stand) for "what is standing in the field"
    if first.negated:
        return None
    links = sorted(first.links, key=lambda link: link.name == "of")
    for concept in links + everything + first.modifiers[::-1]:
        if not kept.isdisjoint(concept.target):
            continue
        if concept not in kept and not _is_weak(concept):
            return concept
    return None


def _is_weak(concept: Concept) -> bool:
    """Tell whether a word says too little to be kept, as "different" and "usually" do."""
    if concept.target or concept.links:
        return False
    return concept.name in lexicon.WEAK_WORDS


def _brief_query(concept: Concept, kept: set[Concept], with_object: bool = True) -> Query:
    """Return a concept's short query: one word, or one relation to one word.

    Each concept that it uses is added to `kept`.
    """
    kept.add(concept)
    if concept.kind == "group":
        kept.update(concept.target)
        members = _differences(concept.target)
        query = Query(concept.name, tuple(_brief_query(m, kept, with_object) for m in members))
    elif stand_in := _stand_in(concept):
        query = _brief_query(stand_in, kept, with_object)
    elif concept.target and (with_object or concept.kind == "relation"):
        query = _apply(concept.name, _brief_query(concept.target[0], kept, with_object=False))
    else:
        query = Query(concept.name)
        if concept.modifiers and concept.modifiers[-1].bound:
            query = Query("and", (_brief_query(concept.modifiers[-1], kept), query))
    return Query("not", (query,)) if concept.negated else query


def _differences(members: list[Concept]) -> list[Concept]:
    """Return, for concepts that share a noun, the part of each that differs.

    "Big pool" and "small pool" give `big` and `small`. Other concepts are returned as they are.
    """
    if any(member.name != members[0].name or member.target for member in members):
        return members
    shared = set.intersection(*({c.name for c in member.modifiers} for member in members))
    return [
        next((c for c in member.modifiers + member.links if c.name not in shared), member)
        for member in members
    ]


def _stand_in(concept: Concept) -> Concept | None:
    """Return the concept that replaces a vague one, if any: "red" for "a red shape"."""
    name = concept.name
    if concept.kind == "action":
        if name in lexicon.INTRODUCING and concept.target and concept.target[0].kind == "action":
            return concept.target[0]
        return concept.links[0] if name == "have" and concept.links and not concept.target else None
    if name in lexicon.PARTS or name in lexicon.VAGUE_NOUNS:
        for link in concept.links:
            if link.name == "of" and link.target and name != "shape":
                is_label = name == "number" and not link.target[0].plural  # that of the bus
                return None if is_label else link.target[0]
    if name in lexicon.VAGUE_NOUNS:
        telling = concept.modifiers[::-1] + concept.links
        return next((c for c in telling if not _is_weak(c) and c.kind != "number"), None)
    return None
