"""Stream the records of a JSON or JSON Lines file, wherever in it they lie."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from typing import Any, Literal, NoReturn

import msgspec

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.streams import MAX_LINE, Source
from vqa_prep.datasets.files.json_results import records_in
from vqa_prep.datasets.own.nested import holds_questions, is_turn
from vqa_prep.datasets.rows import Unreadable

# A Decimal prints as it was written. NaN is how pandas writes an empty cell.
_DECODER = json.JSONDecoder(parse_float=Decimal, parse_constant=lambda _: None)
_FAST = msgspec.json.Decoder(float_hook=Decimal)
_OPENING = re.compile(r'\{\s*"[^"\\]*"')  # a record's start, up to its first key
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_RUN = 1 << 16  # with less text than this in hand, more is read before a run of records
_MOST_KEYS = 10_000  # of a top-level object, among which its records are looked for
_EDGE = 16  # this close to the end of what was read, a number or an escape may be cut in two
_TOO_DEEP = "JSON that is nested too deeply to read"
_TOO_LONG = f"a value longer than the limit of {MAX_LINE:,} characters"

# Given a run of records as a JSON list, it may return one item to stand for them all.
Shortcut = Callable[[bytes], Any]


@dataclass(frozen=True)
class Shape:
    """Where a file keeps its records."""

    kind: Literal["list", "keyed", "lines", "objects", "columns", "results"]
    key: str | None = None  # of the list, in a top-level object


def find_shape(source: Source, is_field: Callable[[str], bool], has_results: bool = False) -> Shape:
    """Find the first object with a key that `is_field` knows, and return how it is held.

    `has_results` also allows the looser layouts of a model's results.
    """
    shape = next(_shapes(source, is_field), None)
    if shape is None and has_results:
        (cursor := _Cursor(source)).value()
        shape = Shape("objects" if cursor.peek() else "results")
    if shape is None:
        raise VqaPrepError(
            f"{source.location}: found no JSON records with questions or answers. "
            "If the questions are under another key, name it with --question-column."
        )
    if shape.kind != "objects":
        return shape
    values = (cursor := _Cursor(source)).value().values()
    is_chat = any(isinstance(value, list) and any(map(is_turn, value[:1])) for value in values)
    has_one_holder = sum(isinstance(value, list | dict) for value in values) == 1
    if has_results and has_one_holder and not is_chat and not cursor.peek():
        return Shape("results")  # such as {"answers": [...]}
    if not is_chat and all(isinstance(value, list | dict) for value in values):
        return Shape("columns")
    line = next(line for line in source.lines() if line.strip())
    return Shape("lines") if isinstance(_parse_line(line, source), dict) else shape


def other_list(source: Source, shape: Shape, is_field: Callable[[str], bool]) -> str | None:
    """Return the key of a second list of records, as in {"train": [...], "val": [...]}."""
    others = _shapes(source, is_field) if shape.key is not None else ()
    return next((other.key for other in others if other.key not in (None, shape.key)), None)


def _shapes(source: Source, is_field: Callable[[str], bool]) -> Iterator[Shape]:
    """For each record in the file's top two levels, yield how it is held."""

    def is_record(value: Any) -> bool:
        return isinstance(value, dict) and any(map(is_field, value))

    def shape_of_list(key: str, item: Any) -> Shape | None:
        if is_turn(item):  # so the object round it is a record
            return Shape("objects")
        return Shape("list", key) if holds_questions([item], is_field) else None

    cursor = _Cursor(source)
    if cursor.peek() == "[":
        yield Shape("list")
    while cursor.peek():
        for number, key in enumerate(cursor.names()):
            if number > _MOST_KEYS:
                return
            if is_field(key):
                yield Shape("objects")
            if cursor.peek() == "[":
                yield from filter(None, (shape_of_list(key, item) for item in cursor.items()))
            elif is_record(cursor.value()):
                yield Shape("keyed")


def records(source: Source, shape: Shape, shortcut: Shortcut | None = None) -> Iterator[Any]:
    """Yield each record. A record held under its id gets that id as its `question_id`."""
    cursor = _Cursor(source, shortcut)
    if shape.kind == "lines":
        yield from (_parse_line(line, source) for line in source.lines() if line.strip())
    elif shape.kind == "columns":
        yield from _transpose(cursor.value(), source)
    elif shape.kind == "results":
        yield from records_in(pairs(source), source.location)
    elif shape.kind == "keyed":
        for key, value in pairs(source):
            yield {"question_id": key, **value} if isinstance(value, dict) else value
    elif shape.kind == "objects":
        while cursor.peek():
            yield cursor.value()
    elif shape.key is None:
        yield from cursor.items()
        cursor.take("")
    else:
        for key in cursor.names():
            items = cursor.items() if cursor.peek() == "[" else [cursor.value()]
            yield from (item for item in items if key == shape.key)
        cursor.take("")


def pairs(source: Source) -> Iterator[tuple[str, Any]]:
    """Yield the keys and values of a top-level object, repeated keys included."""
    cursor = _Cursor(source)
    yield from ((key, cursor.value()) for key in cursor.names())
    cursor.take("")


def _transpose(columns: dict[str, Any], source: Source) -> Iterator[dict[str, Any]]:
    """Turn an object of columns, as pandas and `datasets` write by default, into records."""
    cells = {k: v if isinstance(v, dict) else dict(enumerate(v)) for k, v in columns.items()}
    rows = next(iter(cells.values())).keys()
    if any(column.keys() != rows for column in cells.values()):
        raise VqaPrepError(f"{source.location}: its columns do not have the same rows.")
    return ({name: column[row] for name, column in cells.items()} for row in rows)


def _parse_line(line: str, source: Source) -> Any:
    """Return the value in a line of JSON Lines, or Unreadable."""
    with suppress(ValueError, ArithmeticError, RecursionError):
        return _FAST.decode(line)
    try:  # files that were joined with `cat` may each begin with a byte-order mark
        return _DECODER.decode(line.removeprefix("\ufeff"))
    except RecursionError:
        _refuse(source, _TOO_DEEP)
    except (ValueError, ArithmeticError) as error:
        return Unreadable(f"its line is not valid JSON ({getattr(error, 'msg', error)})")


def _refuse(source: Source, what: str) -> NoReturn:
    raise VqaPrepError(f"{source.location} has {what}. Check that it is the right file.") from None


class _Cursor:
    """Steps through a file's outer list or object. `json` decodes each value in it."""

    def __init__(self, source: Source, shortcut: Shortcut | None = None) -> None:
        self._source, self._blocks, self._shortcut = source, source.blocks(), shortcut
        self._text, self._at = "", 0
        self._is_odd = False  # `_run` has failed on the text in hand

    def peek(self) -> str:
        """Return the next character that is not white space, or "" at the end of the file."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def take(self, *marks: str) -> str:
        """Step over the next character, which must be one of `marks`, and return it."""
        if (found := self.peek()) not in marks:
            self._fail(f"Expecting {' or '.join(marks) or 'the end of the file'}", self._at)
        self._at += 1
        return found

    def items(self) -> Iterator[Any]:
        """Yield the items of the list that begins here."""
        return chain.from_iterable(self._run() or [self.value()] for _ in self._members("[", "]"))

    def _run(self) -> list[Any]:
        """Decode many records at once: up to the last one in hand that starts as the next does.

        A cut at any other place is no valid JSON. So if anything is odd, this gives nothing, and
        `value` takes the rest of the text in hand one by one, with its messages.
        """
        if len(self._text) - self._at < _RUN and not self._is_odd:
            self._read_more()
        self.peek()
        opening = None if self._is_odd else _OPENING.match(self._text, self._at)
        last = self._text.rfind(opening[0], self._at + 1) if opening else -1
        if last < 0:
            self._is_odd = True
            return []
        end = self._text.rfind(",", self._at, last)
        try:
            content = f"[{self._text[self._at : end]}]".encode()
            if self._at < end < self._at + MAX_LINE:
                whole = self._shortcut(content) if self._shortcut else None
                values, self._at = [whole] if whole else _FAST.decode(content), end
                return values
        except (ValueError, ArithmeticError, RecursionError):
            pass
        self._is_odd = True
        return []

    def names(self) -> Iterator[str]:
        """Yield an object's keys. The caller reads each value before it asks for the next key."""
        for _ in self._members("{", "}"):
            key = self.value() if self.peek() == '"' else self.take('"')
            self.take(":")
            yield key

    def value(self) -> Any:
        """Decode the value that begins here, reading more text until it is whole."""
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                if len(self._text) - end > _EDGE or not self._read_more():
                    self._at = end
                    return value
            except json.JSONDecodeError as error:
                left, in_text = len(self._text) - error.pos, error.msg.startswith("Unterminated")
                if in_text and left > MAX_LINE:
                    _refuse(self._source, _TOO_LONG)
                if not ((in_text or left <= _EDGE) and self._read_more()):
                    self._fail(error.msg, len(self._text) if in_text else error.pos)
            except RecursionError:
                _refuse(self._source, _TOO_DEEP)
            except (ValueError, ArithmeticError):
                _refuse(self._source, "a number past Python's limit of 4,300 digits")

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self.take(opening)
        mark = self.take(closing) if self.peek() == closing else ","
        while mark == ",":
            yield
            mark = self.take(",", closing)

    def _read_more(self) -> bool:
        """Read on, and return whether there was more text.

        The unread text at least doubles, so that a huge value is decoded only a few times.
        """
        unread, more = self._text[self._at :], ""
        while len(more) <= len(unread) and (block := next(self._blocks, "")):
            more += block
        if more:
            self._text, self._at, self._is_odd = unread + more, 0, False
        return bool(more)

    def _fail(self, problem: str, at: int) -> NoReturn:
        near = self._text[max(at - 30, 0) : at + 30]
        problem += f", near {near!r}. JSON allows no comments, single quotes or trailing commas."
        if at >= len(self._text):
            problem = "it ends too early. Copy or download it again."
        raise VqaPrepError(f"{self._source.location} is not valid JSON: {problem}") from None
