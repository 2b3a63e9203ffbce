"""Choose rows by `--where`, whose conditions name the file's own columns."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.datasets.record_fields import ABSENT, fold

VALUES_SHOWN = 10
# Names are compared without their marks, so `n>=5` must not be read as the column `n>`.
_CONDITION = re.compile(r"([^=]*[^=!<>~^*$|\s])\s*(!?=)(?!=.)(.*)", re.DOTALL)
_OTHER_OPERATOR = re.compile(r"=|\w\s*[<>~]|\s(in|like|is)\s", re.IGNORECASE)


def parse_where(conditions: Iterable[str]) -> dict[str, dict[str, list[str]]]:
    """Return each column's values, by operator: `=` or `!=`.

    An item without an operator is one more value of the condition before it.
    """
    parsed: dict[str, dict[str, list[str]]] = {}
    values: list[str] | None = None
    for condition in map(str, filter(None, conditions)):
        if match := _CONDITION.fullmatch(condition):
            name, operator, listed = match.groups()
            column = next((each for each in parsed if fold(each) == fold(name)), name.strip())
            values = parsed.setdefault(column, {}).setdefault(operator, [])
            values += listed.split(",")
        elif values is not None and not _OTHER_OPERATOR.search(condition):
            values += condition.split(",")
        else:
            raise UsageError(
                f"--where {condition}: write COLUMN=VALUE to keep rows or COLUMN!=VALUE to drop "
                "them, such as q_lang=en. There is no other operator."
            )
    return parsed


def where_texts(*given: Any) -> list[str]:
    """Return the stored form of conditions given as text, a list or a dict.

    Where several are given, a later one's values for a column replace an earlier one's.
    """
    merged = {}
    for each in given:
        if not isinstance(each, Mapping | str | list | tuple | None):
            raise UsageError(f"where is {each!r}, but must be COLUMN=VALUE, a list or a dict.")
        if isinstance(each, Mapping):
            each = [f"{column}={','.join(texts_of(values))}" for column, values in each.items()]
        for column, tests in parse_where([each] if isinstance(each, str) else each or ()).items():
            merged[fold(column)] = [f"{column}{op}{','.join(v)}" for op, v in tests.items()]
    return [text for texts in merged.values() for text in texts]


def texts_of(value: Any) -> list[str]:
    """Return a cell as text, or each item of a list. An empty cell is the empty text."""
    if isinstance(value, list | tuple | set):
        return [text for item in value for text in texts_of(item)] or [""]
    if value is None or value is ABSENT or value != value:  # NaN
        return [""]
    if isinstance(value, float | Decimal) and abs(float(value)) < 2**53 and value == int(value):
        return [str(int(value))]
    return [str(value).lower() if isinstance(value, bool) else str(value).strip()]


class Filter:
    """Tests rows against `--where`, and remembers enough to explain why none was kept."""

    def __init__(self, conditions: Iterable[str]) -> None:
        # A value may hold a comma itself, so the undivided text counts too.
        self.wanted = {
            column: {
                operator: {text.strip().casefold() for text in (*values, ",".join(values))}
                for operator, values in tests.items()
            }
            for column, tests in parse_where(conditions).items()
        }
        self._seen: dict[str, Counter[str]] = defaultdict(Counter)

    def accepts(self, cells: Mapping[str, Any]) -> bool:
        """Return whether a row's `cells` in the wanted columns meet every condition."""
        accepted = True
        for column, tests in self.wanted.items():
            texts = texts_of(cells[column])
            if cells[column] is not ABSENT and len(self._seen[column]) < 1000:
                self._seen[column].update(texts)
            for operator, values in tests.items():
                has_one = not values.isdisjoint(text.casefold() for text in texts)
                accepted &= has_one == (operator == "=")
        return accepted

    def choose(
        self, cells: Mapping[str, list[Any]], location: str, columns: Sequence[str]
    ) -> list[bool]:
        """Return for each row of whole columns whether it is accepted, and `check` the result."""
        rows = (dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True))
        chosen = list(map(self.accepts, rows))
        self.check(sum(chosen), location, columns)
        return chosen

    def check(self, kept: int, location: str, columns: Sequence[str]) -> None:
        """Stop if a column is not in the file, or if no row was kept."""
        for column in self.wanted.keys() - self._seen.keys():
            raise no_such_column("--where", column, location, columns)
        if self.wanted and not kept:
            seen = "; ".join(
                f"{column} has {[text[:40] for text, _ in counts.most_common(VALUES_SHOWN)]}"
                for column, counts in self._seen.items()
            )
            raise VqaPrepError(f"--where keeps no row of {location}, whose {seen}.")


def no_such_column(option: str, column: str, location: str, columns: Sequence[str]) -> UsageError:
    listed = ", ".join(repr(name[:40]) for name in columns[:30])
    return UsageError(f"{option} {column}: {location} has no such column. It has {listed}.")
