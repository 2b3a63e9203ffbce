"""Turn the text of a search into a query that the untrained modules can answer, or refuse it."""

import re
from itertools import pairwise

from vqa_prep.core.errors import UsageError
from vqa_prep.core.query import Layout, Query, parse_query, to_layout
from vqa_prep.layouts.lay_out import lay_out
from vqa_prep.layouts.markup import written_query
from vqa_prep.layouts.rules.lexicon import COLOURS, NUMBERS
from vqa_prep.layouts.settings import LayoutSettings
from vqa_prep.layouts.tree import Parse
from vqa_prep.models.calibrated import RELATIONS
from vqa_prep.models.nmn_modules import FIXED_LOGIC

_EXAMPLE = "IS(dog) AND NOT(IS(person))"
# The words that turn "two dogs" from an exact count into a bound, as the layout rules spell them.
_BOUNDS = {"more-than": "gt", "fewer-than": "lt", "less-than": "lt"}
_NUMBER = rf"(?:[0-9]{{1,8}}|{'|'.join(NUMBERS)})"
_INCLUSIVE = re.compile(
    rf"\b(?:at (least|most) (?!0|zero)({_NUMBER})|(?!0|zero)({_NUMBER}) or (more|fewer|less))\b",
    re.IGNORECASE | re.ASCII,
)


def read_query(text: str) -> Query:
    """Return the query that a text is, or that it asks in English."""
    if not isinstance(text, str) or not text.strip():
        raise UsageError(f"Give a query such as {_EXAMPLE}, or a yes/no question.")
    query = written_query(text) or _from_english(text)
    layout = to_layout(query)
    if reason := next(filter(None, map(_refusal, layout.walk())), None):
        raise UsageError(f"Cannot search for {query}. {reason}")
    if layout.instance == "measure[count]":
        raise UsageError(f"{query} is a number, and a search needs yes or no. Write {query} > 1.")
    return query


def _refusal(node: Layout) -> str | None:
    """Return why the untrained modules cannot run a node, if they cannot."""
    if node.type == "classify":
        return (
            f"{node.name}(...) chooses from a list of answers, which only a trained run has: use "
            "`vqa-prep ask`. A search needs yes or no, as in IS(AND(red, car))."
        )
    if node.type not in ("re-attend", "combine") or node.instance in FIXED_LOGIC:
        return None
    if node.name not in RELATIONS:
        return (
            f"{node.name} is not a relation that boxes show. Use {', '.join(RELATIONS)}, as in "
            f"IS(cat AND on(sofa)); or ask for each thing, as in {_EXAMPLE}."
        )
    if node.type == "combine":
        return f"{node.name} takes one argument, as in IS(cat AND {node.name}(sofa))."
    return None


def _from_english(question: str) -> Query:
    question = _INCLUSIVE.sub(_exclusive, question)
    (found,) = lay_out([question], LayoutSettings(detail="full"), with_parse=True)
    if found.refused:
        raise UsageError(f"The question cannot be laid out: {found.refused}.")
    if not (found.has_content and found.parse):
        raise UsageError(
            "The question names nothing to look for, or is not English. Ask the like of "
            f'"Is there a dog?", or write a query such as {_EXAMPLE}.'
        )
    return _with_counts(_with_names(parse_query(found.query), found.parse))


def _exclusive(match: re.Match[str]) -> str:
    """Reword "at least two" or "two or more" as "more than 1", which the rules keep whole."""
    word, side = (match[2] or match[3]).lower(), (match[1] or match[4]).lower()
    number = int(NUMBERS.get(word, word))
    if side in ("least", "more"):
        return f"more than {number - 1}"
    return f"fewer than {number + 1}"


def _with_names(query: Query, parse: Parse) -> Query:
    """Join the words of a noun phrase, apart from colours and numbers: `and(red, fire-truck)`."""
    words = [{w.lower(), lemma} for w, lemma in zip(parse.words, parse.lemmas, strict=True)]
    # For each two words that stand side by side, the first as it was typed: "sleeping", "cat".
    typed = {
        (a, b): word.lower()
        for word, (first, second) in zip(parse.words, pairwise(words), strict=False)
        for a in first
        for b in second
    }

    def join(node: Query) -> Query:
        parts: list[Query] = []
        for part in map(join, node.arguments):
            last = parts[-1] if parts and node.name == "and" else None
            if last and _is_word(last) and _is_word(part):
                start, dash, end = last.name.rpartition("-")
                if word := typed.get((end, part.name.partition("-")[0])):
                    parts[-1] = Query(f"{start}{dash}{word}-{part.name}")
                    continue
            parts.append(part)
        return parts[0] if node.name == "and" and len(parts) == 1 else Query(node.name, (*parts,))

    return join(query)


def _is_word(node: Query) -> bool:
    return not (node.arguments or node.name in COLOURS or _number(node))


def _number(node: Query) -> tuple[str, str] | None:
    """Return the comparison and the digits of a word such as `two` or `more-than-2`."""
    bound, _, word = node.name.rpartition("-")
    if node.arguments or not re.fullmatch(_NUMBER, word) or (bound and bound not in _BOUNDS):
        return None
    return _BOUNDS.get(bound, "eq"), str(NUMBERS.get(word, word))


def _with_counts(query: Query) -> Query:
    """Turn `is(and(more-than-two, dog))` into `gt(count(dog), 2)`."""
    if query.name in ("and", "or", "not"):
        return Query(query.name, tuple(map(_with_counts, query.arguments)))
    numbers = [node for node in query.walk() if _number(node)]
    if query.name != "is" or not numbers:
        return query
    parts = [p for a in query.arguments for p in (a.arguments if a.name == "and" else [a])]
    things, bound = [part for part in parts if part not in numbers], _number(numbers[0])
    if not (things and bound and len(numbers) == 1 and numbers[0] in parts):
        raise UsageError(
            f"Cannot tell what {numbers[-1]} counts in {query}. Write a query such as "
            "COUNT(dog) > 1."
        )
    return Query(bound[0], (Query("count", (*things,)), Query(bound[1])))
