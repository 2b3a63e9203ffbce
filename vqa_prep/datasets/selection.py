"""Choose rows by `--where`, whose conditions name the file's own columns."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.datasets.record_fields import ABSENT, fold

VALUES_SHOWN = 10


def parse_where(conditions: Iterable[str]) -> dict[str, list[str]]:
    """Return each column's wanted values. An item without `=` is one more value of the last."""
    wanted: dict[str, list[str]] = {}
    column = None
    for condition in map(str, filter(None, conditions)):
        name, equals, values = condition.partition("=")
        if (equals and not name.strip()) or (not equals and column is None):
            raise UsageError(f"--where {condition}: write COLUMN=VALUE, such as q_lang=en.")
        if equals or column is None:
            column = next((each for each in wanted if fold(each) == fold(name)), name.strip())
        wanted.setdefault(column, []).extend((values if equals else name).split(","))
    return wanted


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
        for column, values in parse_where([each] if isinstance(each, str) else each or ()).items():
            merged[fold(column)] = f"{column}={','.join(values)}"
    return list(merged.values())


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
            column: {text.strip().casefold() for text in (*values, ",".join(values))}
            for column, values in parse_where(conditions).items()
        }
        self._seen: dict[str, Counter[str]] = defaultdict(Counter)

    def accepts(self, cells: Mapping[str, Any]) -> bool:
        """Return whether a row's `cells` in the wanted columns meet every condition."""
        accepted = True
        for column, wanted in self.wanted.items():
            texts = texts_of(cells[column])
            if cells[column] is not ABSENT and len(self._seen[column]) < 1000:
                self._seen[column].update(texts)
            accepted &= not wanted.isdisjoint(text.casefold() for text in texts)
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
