"""The two trees of the query language, Query and Layout, and their printed forms."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import unquote

from vqa_prep.core.errors import UsageError

MAX_LENGTH = 20_000  # characters
MAX_DEPTH = 128

# The layout types that have weights. The others, such as logic and compare, work on answers.
MODULE_TYPES = ("attend", "re-attend", "combine", "measure", "classify")
COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
RESERVED = "()[],;=<>!"


class QueryError(UsageError):
    """The error for a malformed query or layout.

    `column` counts from 1, and is 0 for a tree that was built in code.
    """

    def __init__(self, reason: str, column: int = 0, text: str = "") -> None:
        self.reason, self.column = reason, column
        message = f"Column {column}: {reason}" if column else reason
        if text and column:
            start = max(0, column - 41)
            excerpt = "".join(c if c.isprintable() else " " for c in text[start : column + 39])
            message += f"\n  {excerpt}\n  {' ' * (column - 1 - start)}^"
        super().__init__(message)


@dataclass(frozen=True, slots=True)
class Query:
    """A node of a query, printed as `name(arguments...)` or as a bare name."""

    name: str
    arguments: tuple[Query, ...] = ()
    column: int = field(default=0, compare=False, repr=False)

    def __str__(self) -> str:
        if not self.arguments:
            return escape(self.name)
        return f"{escape(self.name)}({', '.join(map(str, self.arguments))})"

    def s_expression(self) -> str:
        """Return the query in the form `(color truck)`."""
        if not self.arguments:
            return escape(self.name)
        return f"({escape(self.name)} {' '.join(a.s_expression() for a in self.arguments)})"

    def walk(self) -> Iterator[Query]:
        """Yield every node, parents first."""
        yield self
        for argument in self.arguments:
            yield from argument.walk()


@dataclass(frozen=True, slots=True)
class Layout:
    """A node of a module layout, printed as `type[name](children...)`."""

    type: str
    name: str
    children: tuple[Layout, ...] = ()
    column: int = field(default=0, compare=False, repr=False)

    def __str__(self) -> str:
        if not self.children:
            return self.instance
        return f"{self.instance}({', '.join(map(str, self.children))})"

    @property
    def instance(self) -> str:
        """The key of this module's weights, such as `attend[truck]`."""
        return f"{self.type}[{escape(self.name)}]"

    @property
    def modules(self) -> list[str]:
        """Each node that has weights, as text such as `attend[truck]`, parents first."""
        found = [self.instance] if self.type in MODULE_TYPES else []
        for child in self.children:
            found += child.modules
        return found

    @property
    def size(self) -> int:
        """The number of modules."""
        return len(self.modules)

    @property
    def depth(self) -> int:
        """The number of modules on the longest path from this node to a leaf."""
        return (self.type in MODULE_TYPES) + max((c.depth for c in self.children), default=0)

    def walk(self) -> Iterator[Layout]:
        """Yield every node, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()


@lru_cache(maxsize=1 << 16)
def escape(name: str) -> str:
    """Percent-encode whatever a printed name cannot hold, so that any word reads back."""
    if not name:
        raise QueryError("A name cannot be empty.")
    return "".join(map(_escape_character, re.sub(r"%(?=[0-9a-f]{2})", "%25", name)))


def unescape(text: str) -> str:
    """Return a printed name in lower case, with its % escapes decoded."""
    return unquote(text.lower(), errors="surrogatepass")


def _escape_character(character: str) -> str:
    plain = character.isprintable() and character != " " and character not in RESERVED
    if plain and character == character.lower():
        return character
    return "".join(f"%{byte:02x}" for byte in character.encode(errors="surrogatepass"))
