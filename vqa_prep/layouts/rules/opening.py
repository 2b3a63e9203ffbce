"""Find where a question starts and what form it has, from its words more than its tree.

Parsers err most on short questions, and the opening words are seldom in doubt.
"""

import re
from dataclasses import dataclass

from vqa_prep.layouts.rules import lexicon
from vqa_prep.layouts.rules.filler import SUBJECTS
from vqa_prep.layouts.tree import Word

_CAN_YOU = r"(?:(?:can|could|would|will) (?:you|someone|somebody|anyone|anybody) |are you able to )"
_POLITELY = r"(?:(?:please|kindly|just|briefly|possibly|try to|help me|help me to) )*"
_TELLING = r"(?:describe|name|identify|count|list|explain|estimate|guess)"
_REQUEST = re.compile(
    rf"{_CAN_YOU}?(?:please )?(?:tell me|let me know)(?: please)?\b"
    rf"|(?:{_CAN_YOU}(?:please )?(?:tell|see|read|say|guess|identify|describe)|do you know"
    r"|i (?:would |'d )?(?:just )?(?:want|wanted|need|like) to know"
    r"|i (?:am |'m |was )?(?:just )?wonder(?:ing)?)"
    r"(?= (?:what|which|who|where|when|why|how|if|whether)\b)"
    # "Would you describe this as a beach" does want a yes or a no, as does "can you read it".
    rf"|{_CAN_YOU}{_POLITELY}(?:{_TELLING}|(?:give|show|read) me)(?: (?:to|for) me)?\b"
    r"(?!.* as\b)"
    rf"|{_CAN_YOU}{_POLITELY}read(?= .* (?:to|for) me\b)"
    r"|(?:would|do) you mind (?:describing|naming|identifying|listing|explaining|telling me)\b"
    rf"|i (?:would |'d )?(?:want|need|like) you to (?:{_TELLING}|tell me)\b"
    rf"|(?:please )?(?:{_TELLING}|find|give me)"
    r"(?= (?:the|this|that|these|those|all|an?|one|two|three|his|her|its|their|my|what|how)\b)"
)
_SUBJECT_PRONOUNS = frozenset(
    ["i", "you", "he", "she", "it", "its", "we", "they", "their", "there"]
)
_LEAD_INS = frozenset(["and", "but", "so", "now", "also", "then", "please"])


@dataclass(frozen=True, slots=True)
class Opening:
    """Where a sentence's question starts, and what form it has."""

    form: str  # wh, yes/no, request ("tell me the color") or statement (also any fragment)
    start: int = 0  # the position of the question's first word; a statement may come before it
    word: int = 0  # the position of the wh-word or auxiliary


def find_opening(words: list[Word]) -> Opening:
    """Return where a sentence's question starts, and what form it has.

    The words of a request, such as "tell me", are marked as used up.
    """
    first = words[0].text
    if first in ("what", "how", "where", "why", "who", "which"):
        return Opening("wh")
    starts = [
        position
        for position, word in enumerate(words)
        if not word.spent and (word.opens_clause or words[position - 1].spent)
    ]
    for start in starts:
        if opening := _opening_at(words, start, is_last=start == starts[-1]):
            return opening
    for position, word in enumerate(words):  # dictated questions have few commas
        if word.text in ("can", "could", "i") and (request := _request(words, position, position)):
            return request
    for position, word in enumerate(words):
        if word.text in lexicon.WH_WORDS and not _is_subordinate(word):  # "the man holds what"
            return Opening("wh", 0, position)
    for position, word in enumerate(words):
        if word.text in lexicon.AUXILIARIES and not word.spent and _precedes_subject(word):
            return Opening("yes/no", position, position)
    return Opening("statement")


def _opening_at(words: list[Word], start: int, is_last: bool) -> Opening | None:
    """Return the Opening of a question that begins in the clause at `start`, if one does."""
    position = start
    while position + 1 < len(words) and words[position].text in _LEAD_INS:
        position += 1
    if request := _request(words, start, position):
        return request
    word, following = words[position], [w.text for w in words[position + 1 : position + 3]]
    if word.text in lexicon.AUXILIARIES and not word.tag.startswith("NN"):
        if following[:1] == ["what"] and word.text in ("is", "are") and not _has_clause(words):
            return Opening("wh", start, position + 1)  # "are what on the table"
        # After a comma, "is" may only go on with a statement: "the man, on the left, is who".
        is_inverted = _precedes_subject(word) or not _SUBJECT_PRONOUNS.isdisjoint(following[:1])
        if start == 0 or words[start - 1].spent or is_inverted:
            return Opening("yes/no", start, position)
    if word.text in lexicon.WH_WORDS:
        # "When the light is green, can cars go?" does not ask for a time.
        is_condition = word.text == "when" and lexicon.AUXILIARIES.isdisjoint(following[:1])
        if (is_last or not is_condition) and not (start and _is_relative(word)):
            return Opening("wh", start, position)
    elif word.tag in ("IN", "TO", "RB") and lexicon.WH_WORDS.intersection(following[:1]):
        return Opening("wh", start, position + 1)  # "in which", "about how many"
    return None


def _request(words: list[Word], start: int, position: int) -> Opening | None:
    """Return the Opening of any request at `position`, and mark its words as used up.

    "Can you tell me what this is" is read as a wh-question, and not as a yes/no one.
    """
    match = _REQUEST.match(" ".join([word.text for word in words[position : position + 10]]))
    if not match:
        return None
    end = position + match[0].count(" ") + 1
    following = words[end].text if end < len(words) else ""
    for word in words[position:end]:
        word.spent = True
    if following in lexicon.WH_WORDS:
        return Opening("wh", start, end)
    if following in ("if", "whether") or following in lexicon.AUXILIARIES:
        return Opening("yes/no", start, end)
    if following == "about":  # "tell me about the tie"
        words[end].spent = True
    return Opening("request", start, end - 1)


def _precedes_subject(auxiliary: Word) -> bool:
    verb = auxiliary.head if auxiliary.dep in ("aux", "auxpass") else auxiliary
    subject = verb.child("expl", *SUBJECTS) if verb else None
    return subject is not None and subject.index > auxiliary.index


def _has_clause(words: list[Word]) -> bool:
    return any(word.dep in ("csubj", "ccomp") for word in words)


def _is_relative(wh: Word) -> bool:
    return wh.text != "what" and wh.head is not None and wh.head.dep == "relcl"


def _is_subordinate(wh: Word) -> bool:
    return _is_relative(wh) or (
        wh.text == "when" and wh.head is not None and wh.head.dep == "advcl"
    )
