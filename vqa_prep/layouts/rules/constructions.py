"""Work out what each kind of question asks for, and which concepts it asks about."""

from dataclasses import dataclass, field

from vqa_prep.layouts.rules import attributes, lexicon
from vqa_prep.layouts.rules.concepts import Clause, Concept, describe, is_clause, read_clause
from vqa_prep.layouts.rules.filler import SUBJECTS, is_the_picture, names_nothing
from vqa_prep.layouts.rules.opening import Opening
from vqa_prep.layouts.tree import Word

_DETERMINING = ("det", "poss", "amod", "nummod", "advmod", "compound", "nmod", "predet")


@dataclass(slots=True)
class Reading:
    """A question's meaning: the kind of answer that it wants, and the concepts that it is about.

    `root` names the kind of answer, such as `color`, `count` or `is`, and becomes the query's
    outermost word.
    """

    root: str
    asked: list[Concept]  # the rest of the wh-phrase: which "animal"
    subject: list[Concept]
    predicate: list[Concept]
    context: list[Concept] = field(default_factory=list)  # statements around the question
    negated: bool = False  # the yes/no answer is swapped
    is_attribute: bool = False
    is_existence: bool = False  # it asks whether its things are there: "is there", "do you see"


def interpret_question(words: list[Word], opening: Opening) -> Reading:
    """Return the meaning of a wh-question, a yes/no question, a choice or a fragment."""
    head, statements = _split_off_statement(words, opening)
    words, position = words[opening.start :], opening.word - opening.start
    if opening.form == "wh":
        reading = _wh_question(words, position, head)
    elif opening.form == "yes/no" or (opening.form == "statement" and _is_claim(words, head)):
        reading = _choice(words, head) or _yes_no(words, head)
    else:
        reading = _fragment(words, position, head)
    reading.context = [concept for word in statements for concept in describe(word)]
    return reading


def _split_off_statement(words: list[Word], opening: Opening) -> tuple[Word, list[Word]]:
    """Detach any statement that comes before the question.

    Return the head word of the question, and the head word of each statement. An example is "The
    man is skiing, what is he wearing?".
    """
    head = root = words[opening.word].root()
    if not opening.start:
        return head, []
    first, statements = words[opening.start].index, []
    if root.index < first:
        head = words[opening.word]
        while head.head and head.head.index >= first:
            head = head.head
        head.detach()
        statements.append(root)
    for child in [child for child in head.children if child.index < first]:
        child.detach()
        statements.append(child)
    return head, statements


def _wh_question(words: list[Word], position: int, head: Word) -> Reading:
    """Return the meaning of a question whose wh-word is at `position`."""
    wh, following = words[position], words[position + 1 :]
    phrase = _wh_phrase(wh, following)
    root, is_attribute = _wh_root(wh, following)
    asked = []
    if phrase is not head and head not in phrase.children and phrase.head:
        _lift_out(phrase)
        asked = describe(phrase)
    if phrase is not wh and words[-1].dep == "prep" and not words[-1].children:
        words[-1].spent = words[-1].text in lexicon.WEAK_PREPOSITIONS  # "which room is he in"
    reading = _reading(root, head, asked)
    reading.is_attribute = is_attribute
    has_bearer = asked or reading.subject or reading.predicate or _has_pointer(head)
    if is_attribute and not has_bearer and following[0].spent:
        # "What shape is shown?" looks for a shape, where "what shape is this?" describes a thing.
        return Reading(wh.text, [Concept(root, "thing")], [], [])
    return reading


def _wh_root(wh: Word, following: list[Word]) -> tuple[str, bool]:
    """Return the query's outermost word, such as `count`, and whether that names an attribute.

    The words of the question that it stands for are marked as used up.
    """
    if wh.text == "how" and following and following[0].text in ("many", "come"):
        following[0].spent = True
        return "count" if following[0].text == "many" else "why", False
    if wh.text in ("what", "which") and following:
        if attributes.spend_number_of(following):
            return "count", False
        attribute = attributes.after_wh(wh, following) or attributes.as_subject(wh)
        is_bare = following[0].text in lexicon.BE or following[0].text in lexicon.AUXILIARIES
        is_made_of = bool(attribute or is_bare) and attributes.spend_made_of(following)
        if attribute:
            return attributes.spend(attribute), True
        if is_made_of:
            return "material", True
    return "who" if wh.text == "whom" else wh.text, False


def _wh_phrase(wh: Word, following: list[Word]) -> Word:
    """Return the head of "which red car" or "how many dogs", or else the wh-word."""
    phrase = wh
    while (
        phrase.dep in _DETERMINING
        and phrase.head in following
        and phrase.head
        and not is_clause(phrase.head)
        and wh.text not in ("where", "when", "why")
    ):
        phrase = phrase.head
    return phrase


def _lift_out(phrase: Word) -> None:
    """Detach the wh-phrase from its clause, and drop the "in" of "in which room"."""
    above = phrase.head
    phrase.detach()
    if above and above.dep == "prep" and above.text in lexicon.WEAK_PREPOSITIONS:
        is_stranded = above.index > phrase.index and above.head and above.head.lemma == "be"
        above.spent = not is_stranded  # but "what is the cat on" needs its "on"


def _has_pointer(head: Word) -> bool:
    """Tell whether the clause is about "this", "it" or the picture."""
    return any(
        (child.tag in ("PRP", "DT") and child.text not in ("you", "we", "i"))
        or (is_the_picture(child) and head.lemma == "be")
        for child in head.children
    )


def _clause(head: Word) -> Clause:
    return read_clause(head) if is_clause(head) else Clause(describe(head), [], False)


def _reading(root: str, head: Word, asked: list[Concept]) -> Reading:
    clause = _clause(head)
    if clause.negated and (negated := clause.predicate or clause.subject or asked):
        negated[0].negated = True
    return Reading(root, asked, clause.subject, clause.predicate)


def _choice(words: list[Word], head: Word) -> Reading | None:
    """Return the meaning of a choice such as "is it red or blue", or None for another question.

    "Is there a cat or a dog" is no choice, since it wants yes or no.
    """
    texts = [word.text for word in words if not word.spent]
    if "or" not in texts:
        return None
    before, after = texts[: texts.index("or")], texts[texts.index("or") + 1 :]
    compares = not {"more", "fewer", "less"}.isdisjoint(before)
    exists = "there" in before[:3] or "any" in before or "see" in before[:3] or "no" in before
    if (exists and not compares) or "either" in before or after[:1] in (["more"], ["fewer"]):
        return None
    return _reading("which", head, [])


def _yes_no(words: list[Word], head: Word) -> Reading:
    """Return the meaning of a yes/no question.

    A negation of the whole question swaps its answer. Any other negation stays on its word.
    """
    clause = _clause(head)
    reading = Reading("is", [], clause.subject, clause.predicate)
    reading.is_existence = _asks_existence(words, head, clause)
    if clause.negated and clause.predicate and _negation_follows_indefinite(head):
        clause.predicate[0].negated = True  # "is anyone not smiling"
    elif clause.negated:
        reading.negated = True
    else:
        main = clause.subject[:1] + clause.predicate[:1]
        objects = [c.target[0] for c in main if c.kind == "action" and c.target]
        if denied := next((c for c in main + objects if c.negated), None):  # "is there no dog"
            denied.negated, reading.negated = False, True
    return reading


def _asks_existence(words: list[Word], head: Word, clause: Clause) -> bool:
    """Tell whether a yes/no question asks if its things are in the picture at all."""
    texts = [word.text for word in words if not word.spent]
    if "there" in texts[:3] or texts[:1] == ["any"]:
        return True
    if head.lemma in lexicon.FRAMING | lexicon.CONTAINING:  # "do you see", "is a dog shown"
        return names_nothing(head)
    says_no_more = len(clause.subject + clause.predicate) == 1 and not _has_pointer(head)
    return says_no_more and not (lexicon.PICTURES | {"visible", "present"}).isdisjoint(texts)


def _negation_follows_indefinite(head: Word) -> bool:
    """Tell whether a negation comes after an indefinite subject: "is anyone not smiling"."""
    subject = head.child(*SUBJECTS)
    return (
        subject is not None
        and any(word.text in lexicon.INDEFINITE for word in (subject, *subject.children))
        and any(c.text in lexicon.NEGATIONS and c.index > subject.index for c in head.children)
    )


def _is_claim(words: list[Word], head: Word) -> bool:
    """Tell whether a statement or fragment wants yes or no: "the dog is brown?", "any cats?"."""
    return not _fragment_attribute(words, head) and words[0].text != "number"


def _fragment_attribute(words: list[Word], head: Word) -> Word | None:
    """Return the attribute noun of a fragment such as "color of the cat?", if there is one."""
    nouns = [head, *(c for c in head.children if c.dep in ("dobj", "nsubj") and head.spent)]
    if head.lemma == "be" and not head.child("attr", "acomp", "prep"):  # "the cat's color is?"
        nouns += head.children
    if len(words) > 1 and words[1].text == "of":
        nouns.append(words[0])
    return next((noun for noun in nouns if attributes.names_answer(noun) and not noun.spent), None)


def _fragment(words: list[Word], position: int, head: Word) -> Reading:
    """Return the meaning of a fragment or a request.

    Examples: "Color of the cat's eyes?", "number of dogs?", "tell me the brand", "name this
    animal".
    """
    counts = attributes.spend_number_of(words) or words[position].text == "count"
    words[position].spent |= counts
    attribute = None if counts else _fragment_attribute(words, head)
    root = attributes.spend(attribute) if attribute else "count" if counts else "what"
    reading = _reading(root, head, [])
    reading.is_attribute = attribute is not None
    return reading
