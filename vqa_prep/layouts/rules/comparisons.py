"""Read questions that compare two things: "more cats than dogs", "the same color as the train".

They are found by their wording, since parsers often hang one side on the other. Each side is
then read as a question of its own: count(cat), color(train).
"""

import re
from dataclasses import dataclass

from vqa_prep.layouts.rules import lexicon
from vqa_prep.layouts.rules.attributes import is_counted
from vqa_prep.layouts.rules.constructions import Reading
from vqa_prep.layouts.rules.opening import Opening
from vqa_prep.layouts.rules.sides import RELATIVES, complete, read_side
from vqa_prep.layouts.tree import Word

_RELATIONS = {
    "eq": "same equal identical alike similar match matches matching as-many",
    "ne": "different differ differs unequal",
    "gt": "more greater larger bigger higher outnumber outnumbers exceed exceeds",
    "lt": "fewer less smaller lower",
}
_OPERATORS = {word: name for name, words in _RELATIONS.items() for word in words.split()}
_CUES = frozenset([*_OPERATORS, *(f"{word}-than" for word in _OPERATORS), "many"])
_SEARCHING = lexicon.INDEFINITE_PRONOUNS | {"there", "any", "you", "we", "another"}

# The parts of the patterns below. They match the question without its opening verb, and with a
# space after every word. A and B are the two sides, and KEY is the attribute.
_PARTS = {
    "A": r"(?P<a>(?:\S+ )+?)",
    "B": r"(?P<b>(?:\S+ )+?)",
    "AND": r"and (?!(?:\S+ )*and the )",  # skips the "and" of "black and white cat"
    "NOT": r"(?P<negated>not |n't )?",
    # What joins a thing to its attribute: "have", "are both made of", "seem to be".
    "HAS": r"(?:(?:both|all|is|are|was|were|be|have|has|got|share|shares|of|in|on|to|look|looks"
    r"|seem|seems|appear|appears|wear|wearing|wears|facing|painted|come|exactly|about|roughly"
    r"|approximately|nearly|almost|(?:made|built|composed|constructed) (?:of|from|out-of|with)) )*",
    "SAME": r"(?:the |an? )?(?:exact |very )?(?P<relation>same|equal|identical|similar|matching"
    r"|different|unequal) (?:exact )?",
    "MORE": r"(?P<relation>more|fewer|less)",
    "GREATER": r"(?:an? )?(?P<relation>more|fewer|less|greater|larger|bigger|higher|smaller|lower)",
    "MATCH": r"(?P<relation>match|matches|differ|differs|alike|exceed|exceeds) ",
    "AS": r"(?:as|than|from|to|with|like|compared (?:to|with)) ",
    "KEY": rf"(?P<key>{'|'.join(sorted(lexicon.PROPERTIES | set(lexicon.SPELLINGS)))})s? ",
    "NUMBER": r"(?:total )?(?P<key>number|amount|quantity|count)s? of ",
    # "The same hair color", "the same color shirt", "the same number of legs".
    "PART": r"(?P<part>(?:(?!as |than |and |the |in )\S+ ){1,2}?)??",
    "OF_PART": r"(?:(?:of )?(?P<of_part>(?:(?!as |than |and |the |in |on )\S+ ){1,3}?))??",
    # The second side may name the attribute again.
    "AGAIN": r"(?:(?:the )?(?:total )?(?P=key)s? of |(?:that|those|the one) of |of )?",
    "AGAIN_AFTER": r"(?:'s |s |' )?(?:(?P=key)s? )?",
}
_FORMS = [
    # Counts
    "there {NOT}(?:\\S+ly |any |still )?{MORE} {A}than (?:there (?:are|is) )?{B}",
    "there {NOT}(?:just |exactly )?(?P<bound>at least |at most )?(?P<relation>as many) {A}as "
    "(?:there are )?{B}",
    "there {NOT}{HAS}{SAME}{NUMBER}{A}(?:as |{AND})(?:there (?:are|is) )?{AGAIN}{B}",
    "there {NOT}{GREATER} {NUMBER}{A}than {AGAIN}{B}",
    "(?:you|we) see {MORE} {A}than {B}",
    "the {NUMBER}{A}(?:is )?{NOT}{GREATER}[ -]than (?P<bound>or equal to )?{AGAIN}{B}",
    "{A}(?P<relation>outnumbers?) {B}",
    "{A}{NOT}(?:have|has|contain|contains) {MORE} (?P<counted>(?:\\S+ ){{1,3}}?)than {B}",
    "{A}{NOT}(?:have|has) (?P<relation>as many) (?P<counted>(?:\\S+ ){{1,3}}?)as {B}",
    # "The color of A is the same as B", "the colors of A and B match"
    "the {KEY}of {A}{NOT}{HAS}{SAME}(?:(?P=key) )?{AS}{AGAIN}{B}{AGAIN_AFTER}",
    "the {KEY}of {A}{NOT}{MATCH}(?:from |with )?{AGAIN}{B}{AGAIN_AFTER}",
    "the {KEY}of {A}{AND}{AGAIN}{B}{NOT}{HAS}{SAME}",
    "the {KEY}of {A}{AND}{AGAIN}{B}{NOT}{HAS}{MATCH}",
    # "A's color is the same as B's"
    "{A}(?:'s |s )?{KEY}{NOT}{HAS}{SAME}{AS}{AGAIN}{B}{AGAIN_AFTER}",
    "{A}(?:'s |s )?{KEY}{NOT}{MATCH}(?:from |with )?{AGAIN}{B}{AGAIN_AFTER}",
    # "A is the same color as B", "A and B have different colors"
    "{A}{NOT}{HAS}{SAME}{PART}{KEY}{OF_PART}{AS}{AGAIN}{B}(?:is |are |has |have |does |do )?",
    "{A}{AND}{B}{NOT}{HAS}{SAME}{PART}{KEY}{OF_PART}(?:as each other |as one another )?",
    # "A is different in color than B", "A differs from B in color", "A and B match in color"
    "{A}{NOT}{HAS}{SAME}in {KEY}{AS}{B}",
    "{A}{NOT}{MATCH}in {KEY}{AS}{B}",
    "{A}{NOT}{HAS}{SAME}{AS}{B}in {KEY}",
    "{A}{NOT}{MATCH}(?:from )?{B}in {KEY}",
    "{A}{NOT}{MATCH}(?:the )?{KEY}of {B}",
    "{A}{AND}{B}{NOT}{HAS}{SAME}in {KEY}",
    "{A}{AND}{B}{NOT}{HAS}{MATCH}in {KEY}",
]
_PATTERNS = [re.compile(form.format_map(_PARTS)) for form in _FORMS]
_IN_THE_PICTURE = re.compile(rf"in (?:the|this) (?:{'|'.join(sorted(lexicon.PICTURES))}) $")


@dataclass(slots=True)
class Comparison:
    """A question that compares two sides, each read as a question of its own."""

    operator: str  # eq, ne, lt, le, gt or ge
    sides: list[Reading]
    negated: bool


def read_comparison(words: list[Word], opening: Opening, before: list[Word]) -> Comparison | None:
    """Return the comparison that a yes/no question makes, if any.

    `before` is the previous sentence, to which "it" may refer.
    """
    if opening.form not in ("yes/no", "statement") or _CUES.isdisjoint([w.text for w in words]):
        return None
    asked = [word for word in words[opening.word + (opening.form == "yes/no") :] if not word.spent]
    negated = bool(asked) and asked[0].text in ("not", "n't")
    asked = asked[negated:]
    if [word.text for word in asked[:2]] in (["there", "are"], ["there", "is"]):
        del asked[1]
    text = _IN_THE_PICTURE.sub("", "".join([f"{word.text} " for word in asked]))
    for pattern in _PATTERNS:
        if not (match := pattern.fullmatch(text)):
            continue
        found = match.groupdict()
        spans = {
            name: asked[text.count(" ", 0, match.start(name)) : text.count(" ", 0, match.end(name))]
            for name in ("a", "b", "part", "of_part", "counted")
            if found.get(name)
        }
        is_choice = any(word.text == "or" for word in spans["b"])  # "as the train or the bus"
        is_list = any(word.opens_clause for word in spans["a"][1:])  # "the cat, dog and bird"
        # "Is there anything that has the same color as the cube" looks for such a thing.
        is_search = spans["a"][0].text in _SEARCHING or spans["a"][-1].text in RELATIVES
        if is_choice or is_list or is_search:
            return None
        key = None if text.startswith("there ") else found.get("key")  # "there are": a count
        operator, sides = _operator(found), _sides(spans, key, words[: opening.start] or before)
        if sides and (operator in ("eq", "ne") or sides[0].root == "count"):
            return Comparison(operator, sides, negated != bool(found.get("negated")))
    return None


def _operator(found: dict[str, str]) -> str:
    """Return the operator, such as `gt`, that a pattern's matched groups express."""
    operator = _OPERATORS[found["relation"].replace(" ", "-")]
    if bound := found.get("bound"):
        return "ge" if bound == "at least " or operator == "gt" else "le"
    return operator


def _sides(spans: dict[str, list[Word]], key: str | None, before: list[Word]) -> list[Reading]:
    """Return a Reading for each side, or [] unless the sides name two different things."""
    first, second = spans.pop("a"), spans.pop("b")
    if first[0].text in ("it", "its", "they", "their") and len(first) == 1:
        first = before or first  # "There is a cube; is it the same size as the ball?"
    part = [word for span in spans.values() for word in span]  # what both sides have
    if "counted" in spans and second[0].tag not in ("DT", "PRP", "PRP$"):
        first, part = part, first  # "does the bowl have more apples than pears"
    root = lexicon.SPELLINGS.get(key, key) if key else "count"
    if root in ("amount", "quantity") or (root == "number" and (part or is_counted(first))):
        root = "count"
    sides = [read_side(side) for side in complete(first, second)]
    if not all(sides) or any(side[0].kind == "number" for side in sides):
        return []
    if repr(sides[0]) == repr(sides[1]):  # no word tells "this shirt" from "that one"
        return []
    shared = read_side(part)
    return [Reading(root, shared, side, [], is_attribute=root != "count") for side in sides]
