"""Turn a query into a layout, and check the types of queries and layouts."""

import re
from datetime import date
from typing import Literal

from vqa_prep.core.query.tree import COMPARISONS, MAX_DEPTH, Layout, Query, QueryError

Roots = Literal["typed", "classify"]

MEASURES = ("is", "count")
_CONNECTIVES = ("and", "or", "not")
_COMPARISON_NAMES = frozenset(COMPARISONS.values())
_EQUALITIES = ("eq", "ne")
_YES_NO_NAMES = frozenset(["is", *_CONNECTIVES, *_COMPARISON_NAMES])
_TOO_DEEP = f"This nests more than {MAX_DEPTH} deep (each argument after the first adds a level)."

_ATTENTION, _YES_NO, _COUNT, _NUMBER = "an attention", "a yes/no answer", "a count", "a number"
_ANSWER, _DAY = "an answer", "a day"
_INPUTS = {
    "attend": (),
    "re-attend": (_ATTENTION,),
    "combine": (_ATTENTION, _ATTENTION),
    "measure": (_ATTENTION,),
    "classify": (_ATTENTION,),
    "logic": (_YES_NO, _YES_NO),
    "compare": (_COUNT, _NUMBER),  # `_inputs` has its other forms
    "number": (),
    "date": (_DAY,),
    "day": (),
}


def to_layout(query: Query, roots: Roots = "typed") -> Layout:
    """Return the layout of a query, or raise QueryError if its types do not fit.

    `is` and `count` become measure modules, unless `roots` is "classify".
    """
    return _answer(query, roots, 1)


def refuse_dates(layout: Layout) -> None:
    """Raise QueryError if a layout compares the date, which a trained model never sees."""
    if any(node.type == "date" for node in layout.walk()):
        raise QueryError("A model sees no dates. Only `vqa-prep search` can compare them.")


def check_query(query: Query) -> None:
    """Raise QueryError unless the query has a layout."""
    to_layout(query)


def check_layout(layout: Layout) -> None:
    """Raise QueryError unless every node gets the inputs it needs, and the top gives an answer."""
    if (output := _output(layout)) in (_ATTENTION, _NUMBER, _DAY):
        raise QueryError(
            f"{layout.instance} gives {output}, but the root must give an answer.", layout.column
        )


def _answer(query: Query, roots: Roots, depth: int) -> Layout:
    """Return the layout of a query that must give an answer."""
    name, arguments = query.name, query.arguments
    if not arguments:
        raise QueryError(f"{query} alone asks nothing. Write is({query}).", query.column)
    if name in _COMPARISON_NAMES:
        return _comparison(query, roots, depth)
    depth = _descend(query, depth)
    if name not in _CONNECTIVES:
        kind = "measure" if name in MEASURES and roots == "typed" else "classify"
        attention = _fold("combine", "and", [_attention(a, depth) for a in arguments])
        return Layout(kind, name, (attention,))
    for argument in arguments:
        if argument.name not in _YES_NO_NAMES:
            raise QueryError(
                f"Outside is(...), {name} takes yes/no questions, but {argument.name} is not one.",
                argument.column,
            )
    answers = [_answer(argument, roots, depth) for argument in arguments]
    return Layout("logic", name, (answers[0],)) if name == "not" else _fold("logic", name, answers)


def _comparison(query: Query, roots: Roots, depth: int) -> Layout:
    """Return the layout of a comparison.

    A count is compared with a number or another count, `date` with a day, and an attribute with
    another attribute, as in `color(car) == color(bus)`.
    """
    if len(query.arguments) != 2:
        raise QueryError(f"{query.name} takes two sides to compare.", query.column)
    first, second = query.arguments
    if first == Query("date"):
        if not (day := _day(str(second))):
            raise QueryError("Write a day of the calendar as YEAR-MONTH-DAY.", second.column)
        return Layout("date", query.name, (Layout("day", day),))
    if not first.arguments:
        raise QueryError(
            f"{first.name} cannot be compared. Start with count(...), date, or the like of "
            "color(...).",
            first.column,
        )
    if first.name == "count":
        if second.name != "count" and (second.arguments or not _is_number(second.name)):
            raise QueryError(
                "A count can only be compared with a whole number or another count.", second.column
            )
    elif first.name in _YES_NO_NAMES:
        raise QueryError("Yes/no answers are not compared. Use and, or and not.", first.column)
    elif query.name not in _EQUALITIES:
        raise QueryError(
            f"Only counts have an order. Compare {first.name}(...) with == or !=.", first.column
        )
    elif not second.arguments or second.name in ("count", *_YES_NO_NAMES):
        raise QueryError(
            f"{first.name}(...) can only be compared with another attribute. To test for one "
            "value, write the like of is(car, red).",
            second.column,
        )
    sides = [
        Layout("number", str(int(side.name)))
        if _is_number(side.name) and not side.arguments
        else _answer(side, roots, depth + 1)
        for side in query.arguments
    ]
    return Layout("compare", query.name, tuple(sides))


def _attention(query: Query, depth: int) -> Layout:
    """Return the layout of a query that must give an attention over the image."""
    if not query.arguments:
        return Layout("attend", query.name)
    if query.name in MEASURES or (query.name in _COMPARISON_NAMES and len(query.arguments) > 1):
        raise QueryError(
            f"{query.name}(...) gives an answer, but an attention is needed here. "
            "Join answers outside it, as in is(cat) and not is(dog).",
            query.column,
        )
    depth = _descend(query, depth)
    children = [_attention(argument, depth) for argument in query.arguments]
    if len(children) == 1:
        return Layout("re-attend", query.name, (children[0],))
    return _fold("combine", query.name, children)


def _descend(query: Query, depth: int) -> int:
    """Check how many arguments a query has, and return the depth at which they will be nested."""
    count = len(query.arguments)
    if query.name in _CONNECTIVES and (count == 1) != (query.name == "not"):
        wanted = "one argument" if query.name == "not" else "two or more arguments"
        raise QueryError(f"{query.name} takes {wanted}, but has {count}.", query.column)
    if depth + count > MAX_DEPTH:
        raise QueryError(_TOO_DEEP, query.column)
    return depth + count


def _fold(kind: str, name: str, layouts: list[Layout]) -> Layout:
    """Join layouts two at a time, from the left: a, b, c become `kind(kind(a, b), c)`."""
    result = layouts[0]
    for layout in layouts[1:]:
        result = Layout(kind, name, (result, layout))
    return result


def _is_number(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) <= 9


def _day(name: str) -> str | None:
    """Return a day such as 2014-11-5 as 2014-11-05, or None if the calendar has no such day."""
    match = re.fullmatch(r"([0-9]{4})-([0-9]{1,2})-([0-9]{1,2})", name)
    try:
        return date(*map(int, match.groups())).isoformat() if match else None
    except ValueError:
        return None


def _output(layout: Layout) -> str:
    """Return the type that a node gives, after checking it and all the nodes below it."""
    kind, name = layout.type, layout.name
    if kind not in _INPUTS:
        raise QueryError(f"{kind} is not a type. Use: {', '.join(_INPUTS)}.", layout.column)
    if (
        (kind == "logic" and name not in _CONNECTIVES)
        or (kind in ("compare", "date") and name not in _COMPARISON_NAMES)
        or (kind == "day" and _day(name) != name)
        or (kind == "number" and not _is_number(name))
    ):
        raise QueryError(f"There is no {layout.instance}.", layout.column)
    outputs = [_output(child) for child in layout.children]
    inputs = _inputs(layout, outputs)
    if len(layout.children) != len(inputs):
        raise QueryError(
            f"{layout.instance} takes {len(inputs)} input(s), but has {len(layout.children)}.",
            layout.column,
        )
    for child, found, wanted in zip(layout.children, outputs, inputs, strict=True):
        if found != wanted:
            raise QueryError(
                f"{layout.instance} needs {wanted}, but {child.instance} gives {found}.",
                child.column,
            )
    if kind in ("measure", "classify"):
        return {"is": _YES_NO, "count": _COUNT}.get(name, _ANSWER)
    if kind in ("logic", "compare", "date"):
        return _YES_NO
    return {"number": _NUMBER, "day": _DAY}.get(kind, _ATTENTION)


def _inputs(layout: Layout, given: list[str]) -> tuple[str, ...]:
    """Return the types that a node takes. A comparison has several forms, so `given` picks one."""
    if layout.type == "compare" and given[:1] == [_ANSWER] and layout.name in _EQUALITIES:
        return (_ANSWER, _ANSWER)
    if layout.type == "compare" and given[1:] == [_COUNT]:
        return (_COUNT, _COUNT)
    return (_YES_NO,) if (layout.type, layout.name) == ("logic", "not") else _INPUTS[layout.type]
