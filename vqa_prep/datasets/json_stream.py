"""Stream the records of a JSON or JSON Lines file, wherever in it they lie."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from itertools import accumulate, islice
from typing import IO, Any, Literal

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.streams import MAX_LINE, Source
from vqa_prep.datasets.rows import Unreadable

MAX_DEPTH = 64  # the published datasets need fewer than 10 levels
MAX_DIGITS = 4000  # in a row; past Python's own limit of 4,300, ijson's C code crashes

_BLOCK = 1 << 16
_SEARCH_EVENTS = 5_000_000  # how far into a file its first record may lie
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


@dataclass(frozen=True)
class Shape:
    """Where a file keeps its records."""

    kind: Literal["list", "keyed", "lines", "objects", "columns"]
    key: str | None = None  # of the list, in a top-level object


def find_shape(source: Source, is_field: Callable[[str], bool]) -> Shape:
    """Find the first object with a key that `is_field` knows, and return how it is held."""
    for path in _fields(source, is_field, _SEARCH_EVENTS):
        if shape := _shape_at(path, source) if path else Shape("list"):
            return shape
    raise VqaPrepError(
        f"{source.location}: found no JSON records with questions or answers. "
        "If the questions are under another key, name it with --question-column."
    )


def reject_other_lists(source: Source, shape: Shape, is_field: Callable[[str], bool]) -> None:
    """Of {"train": [...], "val": [...]}, only the first list would be read."""
    if shape.key is None:
        return
    for path in _fields(source, is_field, None):
        if len(path) == 3 and path[1] is None and path[0] != shape.key:
            raise VqaPrepError(
                f"{source.location} has records under both {shape.key!r} and {path[0]!r}. Save "
                "each list as a file of its own, or join splits into one list with a `split` key."
            )


def _fields(
    source: Source, is_field: Callable[[str], bool], most_events: int | None
) -> Iterator[list[str | None]]:
    """Yield the path to each key that `is_field` knows, and an empty one for a top-level list."""
    with _open(source) as stream:
        path: list[str | None] = []  # an object's current key, or None for an array
        events = _ijson().basic_parse(stream, multiple_values=True, buf_size=_BLOCK)
        for event, value in islice(events, most_events):
            if event == "start_array" and not path:
                yield path
            if event in ("start_map", "start_array"):
                path.append(None)
            elif event in ("end_map", "end_array"):
                path.pop()
            elif event == "map_key":
                path[-1] = value
                if is_field(value):
                    yield path


def _shape_at(path: list[str | None], source: Source) -> Shape | None:
    if len(path) == 3 and path[1] is None:
        return Shape("list", path[0])
    if len(path) == 2:
        return Shape("keyed")
    if len(path) > 1:
        return None
    first = next(records(source, Shape("objects")))
    if all(isinstance(value, list | dict) for value in first.values()):
        return Shape("columns")
    line = next(line for line in source.lines() if line.strip())
    return Shape("lines" if isinstance(_parse_line(line, source), dict) else "objects")


def records(source: Source, shape: Shape) -> Iterator[Any]:
    """Yield each record. A record held under its id gets that id as its `question_id`."""
    if shape.kind == "lines":
        yield from (_parse_line(line, source) for line in source.lines() if line.strip())
    elif shape.kind == "columns":
        yield from _transpose(next(records(source, Shape("objects"))), source)
    elif shape.kind == "keyed":
        for key, value in pairs(source):
            yield {"question_id": key, **value} if isinstance(value, dict) else value
    else:
        with _open(source) as stream:
            many = shape.kind == "objects"
            prefix = "" if many else "item" if shape.key is None else f"{shape.key}.item"
            yield from _ijson().items(stream, prefix, multiple_values=many, buf_size=_BLOCK)


def pairs(source: Source) -> Iterator[tuple[str, Any]]:
    """Yield the keys and values of a top-level object, repeated keys included."""
    with _open(source) as stream:
        yield from _ijson().kvitems(stream, "", buf_size=_BLOCK)


def _transpose(columns: dict[str, Any], source: Source) -> Iterator[dict[str, Any]]:
    """Turn an object of columns, as pandas and `datasets` write by default, into records."""
    cells = {k: v if isinstance(v, dict) else dict(enumerate(v)) for k, v in columns.items()}
    rows = next(iter(cells.values())).keys()
    if any(column.keys() != rows for column in cells.values()):
        raise VqaPrepError(f"{source.location}: its columns do not have the same rows.")
    return ({name: column[row] for name, column in cells.items()} for row in rows)


def _parse_line(line: str, source: Source) -> Any:
    if line.count("[") + line.count("{") > MAX_DEPTH:
        _Limits(source).check(line.encode())
    try:
        # A Decimal prints as it was written. NaN is how pandas writes an empty cell.
        return json.loads(line.lstrip("\ufeff"), parse_float=Decimal, parse_constant=lambda _: None)
    except (ValueError, ArithmeticError) as error:
        return Unreadable(f"its line is not valid JSON ({getattr(error, 'msg', error)})")


def _ijson() -> Any:
    """Import it late: a GPU machine without it can still plan and extract images."""
    import ijson

    return ijson


@contextmanager
def _open(source: Source) -> Iterator["_CheckedStream"]:
    with source.text() as text:
        stream = _CheckedStream(text, _Limits(source))
        try:
            yield stream
        except (_ijson().JSONError, ArithmeticError, ValueError) as error:
            if isinstance(error, UnicodeDecodeError) and not stream.decoded:
                raise  # Source.text explains it
            raise VqaPrepError(f"{source.location} is not valid JSON: {_explain(error)}") from None


def _explain(error: Exception) -> str:
    message = error.args[0] if error.args else ""
    text = message.decode(errors="replace") if isinstance(message, bytes) else str(error)
    what, *context = [line.strip() for line in text.splitlines()] or [""]
    what = re.sub(r"^\w+ error: ", "", what).rstrip(".")
    if "EOF" in what or "Incomplete" in what:
        return "it ends too early. Copy or download it again."
    near = f", near {context[0]!r}" if context and context[0] else ""
    return f"{what}{near}. JSON allows no comments, NaN, single quotes or trailing commas."


class _Limits:
    """Follows nesting and the length of values across blocks.

    ijson sets no limits, and its time and memory grow with the square of either.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.depth = self.run = 0
        self.in_string = self.escaped = False
        self.tail = b""

    def check(self, block: bytes) -> None:
        self.tail = self.tail[-MAX_DIGITS:] + block.translate(_DIGITS_TO_ZERO)
        if b"0" * (MAX_DIGITS + 1) in self.tail:
            self._refuse(f"a number longer than the limit of {MAX_DIGITS:,} digits")
        block = block[self.escaped :]
        self.escaped = False
        if b"\\" in block:
            block = block.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            self.escaped = block.endswith(b"\\")
        marks = block.translate(None, _NOT_STRUCTURE)
        self.run = 0 if b'"' in marks or (marks and not self.in_string) else self.run + len(block)
        parts = marks.replace(b'""', b"").split(b'"')
        brackets = b"".join(parts[self.in_string :: 2])
        self.in_string ^= len(parts) % 2 == 0
        depths = list(accumulate(map(_STEPS.__getitem__, brackets), initial=self.depth))
        self.depth = depths[-1]
        if max(depths) > MAX_DEPTH:
            self._refuse(f"JSON nested deeper than the limit of {MAX_DEPTH} levels")
        if self.run > MAX_LINE:
            self._refuse(f"a value longer than the limit of {MAX_LINE:,} characters")

    def _refuse(self, what: str) -> None:
        raise VqaPrepError(f"{self.source.location} has {what}. Check that it is the right file.")


@dataclass
class _CheckedStream:
    """Gives ijson UTF-8 that is within the limits."""

    text: IO[str]
    limits: _Limits
    decoded: bool = True  # False while a read is under way

    def read(self, size: int) -> bytes:
        self.decoded = False
        block = self.text.read(size).encode()
        self.decoded = True
        self.limits.check(block)
        return block
