"""The types of the query language: from a query to a layout, and checking a layout."""

from typing import Literal

from vqa_prep.core.query_tree import COMPARISONS, MAX_DEPTH, Layout, Query, QueryError

Roots = Literal["typed", "classify"]

MEASURES = ("is", "count")
_CONNECTIVES = ("and", "or", "not")
_COMPARISON_NAMES = frozenset(COMPARISONS.values())
_TOO_DEEP = f"This nests more than {MAX_DEPTH} deep (each argument after the first adds a level)."

_ATTENTION, _YES_NO, _COUNT, _NUMBER = "an attention", "a yes/no answer", "a count", "a number"
_ANSWER = "an answer"
_INPUTS = {
    "attend": (),
    "re-attend": (_ATTENTION,),
    "combine": (_ATTENTION, _ATTENTION),
    "measure": (_ATTENTION,),
    "classify": (_ATTENTION,),
    "logic": (_YES_NO, _YES_NO),
    "compare": (_COUNT, _NUMBER),
    "number": (),
}


def to_layout(query: Query, roots: Roots = "typed") -> Layout:
    """Return the layout of a query, or raise QueryError if its types do not fit.

    `is` and `count` become measure modules, unless `roots` is "classify".
    """
    return _answer(query, roots, 1)


def check_query(query: Query) -> None:
    """Raise QueryError unless the query has a layout."""
    to_layout(query)


def check_layout(layout: Layout) -> None:
    """Raise QueryError unless every node gets the inputs it needs and the root answers."""
    if (output := _output(layout)) in (_ATTENTION, _NUMBER):
        raise QueryError(
            f"{layout.instance} gives {output}, but the root must give an answer.", layout.column
        )


def _answer(query: Query, roots: Roots, depth: int) -> Layout:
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
        if argument.name not in ("is", *_CONNECTIVES, *_COMPARISON_NAMES):
            raise QueryError(
                f"Outside is(...), {name} takes yes/no questions, but {argument.name} is not one.",
                argument.column,
            )
    answers = [_answer(argument, roots, depth) for argument in arguments]
    return Layout("logic", name, (answers[0],)) if name == "not" else _fold("logic", name, answers)


def _comparison(query: Query, roots: Roots, depth: int) -> Layout:
    if len(query.arguments) != 2:
        raise QueryError(f"{query.name} takes a count and a number.", query.column)
    count, number = query.arguments
    if count.name != "count":
        raise QueryError(
            f"Only count(...) can be compared with a number. {count.name} cannot be counted in "
            "the image; filter on dates and other metadata before asking.",
            count.column,
        )
    if number.arguments or not _is_number(number.name):
        raise QueryError("A count can only be compared with a whole number.", number.column)
    children = (_answer(count, roots, depth + 1), Layout("number", str(int(number.name))))
    return Layout("compare", query.name, children)


def _attention(query: Query, depth: int) -> Layout:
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
    """Check the number of arguments, and return their depth once they are folded."""
    count = len(query.arguments)
    if query.name in _CONNECTIVES and (count == 1) != (query.name == "not"):
        wanted = "one argument" if query.name == "not" else "two or more arguments"
        raise QueryError(f"{query.name} takes {wanted}, but has {count}.", query.column)
    if depth + count > MAX_DEPTH:
        raise QueryError(_TOO_DEEP, query.column)
    return depth + count


def _fold(kind: str, name: str, layouts: list[Layout]) -> Layout:
    result = layouts[0]
    for layout in layouts[1:]:
        result = Layout(kind, name, (result, layout))
    return result


def _is_number(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) <= 9


def _output(layout: Layout) -> str:
    kind, name = layout.type, layout.name
    if kind not in _INPUTS:
        raise QueryError(f"{kind} is not a type. Use: {', '.join(_INPUTS)}.", layout.column)
    if (
        (kind == "logic" and name not in _CONNECTIVES)
        or (kind == "compare" and name not in _COMPARISON_NAMES)
        or (kind == "number" and not _is_number(name))
    ):
        raise QueryError(f"There is no {layout.instance}.", layout.column)
    inputs = (_YES_NO,) if (kind, name) == ("logic", "not") else _INPUTS[kind]
    if len(layout.children) != len(inputs):
        raise QueryError(
            f"{layout.instance} takes {len(inputs)} input(s), but has {len(layout.children)}.",
            layout.column,
        )
    for child, wanted in zip(layout.children, inputs, strict=True):
        if (found := _output(child)) != wanted:
            raise QueryError(
                f"{layout.instance} needs {wanted}, but {child.instance} gives {found}.",
                child.column,
            )
    if kind in ("measure", "classify"):
        return {"is": _YES_NO, "count": _COUNT}.get(name, _ANSWER)
    return {"logic": _YES_NO, "compare": _YES_NO, "number": _NUMBER}.get(kind, _ATTENTION)
