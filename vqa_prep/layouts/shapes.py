"""Parse the questions of SHAPES, which are barely English: "is a square below below a circle"."""

import re

from vqa_prep.core.errors import BadRecord
from vqa_prep.core.query import Query

_THING = r"(?:a )?(red|green|blue|circle|square|triangle)(?: shape)?"
_RELATION = r"above|below|left of|right of"
_QUESTION = re.compile(rf"is (?:there )?{_THING}((?: (?:{_RELATION})){{0,8}}) {_THING}")


def shapes_query(question: str) -> Query:
    """Return the query of a SHAPES question, or raise BadRecord for any other wording."""
    match = _QUESTION.fullmatch(" ".join(question.lower().replace("?", " ").split()))
    if not match:
        raise BadRecord(
            f'{question[:80]!r} is not a SHAPES question, such as "is a red shape left of a '
            'circle". For other wording, set layouts.parser=builtin.'
        )
    subject, relations, anchor = match.groups()
    query = Query(anchor)
    for relation in reversed(re.findall(_RELATION, relations)):
        query = Query(relation.replace(" ", "-"), (query,))
    return Query("is", (Query(subject), query))
