"""Read queries and layouts from text."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from vqa_prep.core.query.tree import (
    COMPARISONS,
    MAX_DEPTH,
    MAX_LENGTH,
    RESERVED,
    Layout,
    Query,
    QueryError,
    unescape,
)
from vqa_prep.core.query.types import check_layout, check_query

_NAME = rf"[^\s{re.escape(RESERVED)}]+"
_TOKEN = re.compile(rf"{_NAME}|[=!<>]=|<>|\S")
_CALL = re.compile(rf"[^\s{re.escape(RESERVED)}]\(")
_COMPARISONS = COMPARISONS | {"=": "eq", "<>": "ne"}
_PRECEDENCE = {"or": 1, "and": 2} | dict.fromkeys(_COMPARISONS, 3)


@lru_cache(maxsize=1 << 16)  # a dataset's queries repeat, and a Query cannot be changed
def parse_query(text: str, check: bool = True) -> Query:
    """Read `color(truck)`, `(color truck)` or `IS(cat) AND NOT IS(dog)`, and type-check it."""
    with _reading(text) as tokens:
        # `(color truck)` and `(IS(cat) OR IS(dog))` both open with a bracket. Only the second kind
        # holds a call, which is a name directly before a bracket.
        is_list = tokens.next == "(" and not _CALL.search(text)
        query = _s_expression(tokens, 1) if is_list else _expression(tokens, 1)
        tokens.expect("")
        if check:
            check_query(query)
    return query


def parse_layout(text: str) -> Layout:
    """Read `classify[color](attend[truck])`, and type-check it."""
    with _reading(text) as tokens:
        layout = _layout(tokens, 1)
        tokens.expect("")
        check_layout(layout)
    return layout


@dataclass
class _Tokens:
    """A cursor over the tokens of a query or a layout."""

    items: list[tuple[str, int]]  # text and column; the last is the empty text
    position: int = 0

    @property
    def next(self) -> str:
        return self.items[self.position][0]

    @property
    def column(self) -> int:
        return self.items[self.position][1]

    def at_name(self) -> bool:
        return self.next[:1] not in RESERVED  # false at the end too: "" is in every string

    def accept(self, token: str) -> bool:
        """Move past `token` if it comes next, and return whether it did."""
        found = self.next == token
        self.position += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(f'"{token}"' if token else "the end")

    def name(self, depth: int) -> str:
        """Read the name that must come next, and undo its % escapes."""
        self.check_depth(depth)
        if not self.at_name():
            raise self.unexpected("a name")
        try:
            name = unescape(self.next)
        except UnicodeError:
            raise QueryError("The % escapes of this name are not UTF-8.", self.column) from None
        self.position += 1
        return name

    def check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise QueryError(f"This nests more than {MAX_DEPTH} deep.", self.column)

    def unexpected(self, wanted: str, advice: str = "") -> QueryError:
        found = f'"{self.next[:40]}"' if self.next else "the end"
        return QueryError(f"Expected {wanted}, but found {found}.{advice}", self.column)


@contextmanager
def _reading(text: str) -> Iterator[_Tokens]:
    """Yield the tokens of `text`, and add an excerpt of it to any QueryError."""
    if len(text) > MAX_LENGTH:
        raise QueryError(f"This has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
    items = [(match[0].lower(), match.start() + 1) for match in _TOKEN.finditer(text)]
    try:
        yield _Tokens([*items, ("", len(text.rstrip()) + 1)])
    except QueryError as error:
        raise QueryError(error.reason, error.column, text) from None


def _expression(tokens: _Tokens, depth: int, weakest: int = 1) -> Query:
    """Read terms joined by operators whose precedence is at least `weakest`."""
    query = _term(tokens, depth)
    while (precedence := _PRECEDENCE.get(operator := tokens.next, 0)) >= weakest:
        column, operands = tokens.column, [query]
        depth += 1
        while tokens.accept(operator):
            operands.append(_expression(tokens, depth, precedence + 1))
        query = Query(_COMPARISONS.get(operator, operator), tuple(operands), column)
    return query


def _term(tokens: _Tokens, depth: int) -> Query:
    """Read a name, a call, a `not` with its operand, or an expression in brackets."""
    column = tokens.column
    tokens.check_depth(depth)
    if tokens.accept("("):
        group = _expression(tokens, depth + 1)
        tokens.expect(")")
        return group
    name = tokens.name(depth)
    if name == "not" and tokens.at_name():
        return Query(name, (_expression(tokens, depth + 1, _PRECEDENCE["=="]),), column)
    return Query(name, _bracketed(tokens, _expression, depth), column)


def _bracketed(tokens: _Tokens, read: Callable[[_Tokens, int], Any], depth: int) -> tuple[Any, ...]:
    """Read `(a, b, c)`, if that comes next."""
    items: list[Any] = []
    while tokens.accept("," if items else "("):
        items.append(read(tokens, depth + 1))
    if items and not tokens.accept(")"):
        advice = " Join the words of one name with hyphens: traffic-light." * tokens.at_name()
        raise tokens.unexpected('"," or ")"', advice)
    return tuple(items)


def _s_expression(tokens: _Tokens, depth: int) -> Query:
    """Read a query in the form `(color truck)`."""
    column = tokens.column
    if not tokens.accept("("):
        return Query(tokens.name(depth), (), column)
    name = tokens.name(depth)
    arguments = [_s_expression(tokens, depth + 1)]
    while tokens.at_name() or tokens.next == "(":
        arguments.append(_s_expression(tokens, depth + 1))
    tokens.expect(")")
    return Query(name, tuple(arguments), column)


def _layout(tokens: _Tokens, depth: int) -> Layout:
    column = tokens.column
    kind = tokens.name(depth)
    tokens.expect("[")
    name = tokens.name(depth)
    tokens.expect("]")
    return Layout(kind, name, _bracketed(tokens, _layout, depth), column)
