"""Find what is not English in a question's text: a written query, or a picture's placeholder."""

import re

from vqa_prep.core.query import Query, QueryError, parse_query
from vqa_prep.layouts.rules import lexicon

# An opening that no English question has, such as "IS(", "(NOT COUNT(" or "date >".
_OPENS_QUERY = re.compile(
    r"(?:[\s(]|not\b)*(?:(?:is|count|and|or|not)\(|date\s*[<>=!])", re.IGNORECASE
)
# <image>, <image 2>, <|image_1|>, <img> or <img>dog.jpg</img>, and any word that makes it a noun.
_PLACEHOLDER = re.compile(
    r"(?P<lead>\b(?:in|of|on|from|does) )?"
    r"(?:(?:picture \d+: ?)?<img>[^<>]*</img>|<\|?(?:image|img)[ _]?\d*\|?>)",
    re.IGNORECASE,
)
_ONLY_IN_PROSE = lexicon.FUNCTION_WORDS | {"s", "es"}  # the last two as in "animal(s)"


def written_query(text: str) -> Query | None:
    """Return the query that a text is, or None if the text is prose.

    Raise QueryError if the text opens as only a query does, but is malformed.
    """
    if _OPENS_QUERY.match(text):
        return parse_query(text)
    if "(" not in text or "?" in text:
        return None
    try:
        query = parse_query(text)
    except QueryError:
        return None
    words = (node.name for node in query.walk() if not node.arguments)
    return query if _ONLY_IN_PROSE.isdisjoint(words) else None


def without_placeholders(question: str) -> str:
    """Drop each mark such as `<image 1>`, or write "the image" where the sentence needs a noun."""
    if "<" not in question:
        return question
    return _PLACEHOLDER.sub(lambda m: f"{m['lead']}the image " if m["lead"] else " ", question)
