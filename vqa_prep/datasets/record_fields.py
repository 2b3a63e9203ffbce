"""Find a value in a record: by a column's name, by a path such as `meta.lang`, or by a template."""

import re
import unicodedata
from functools import lru_cache
from typing import Any

ABSENT: Any = object()
_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


@lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """Return a name's form for comparing: `Question ID` and `question_id` give `questionid`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFC", name).casefold())


def value_at(record: Any, path: str) -> Any:
    """Return the value at a name or dotted path, or ABSENT.

    A step into a list takes a position, or else goes into each item.
    """
    if type(record) is dict and path in record:
        return record[path]
    step, _, rest = path.partition(".")
    if isinstance(record, list):
        if not step.isdecimal():
            found = [v for item in record if (v := value_at(item, path)) is not ABSENT]
            return found or ABSENT
        record = {str(position): item for position, item in enumerate(record)}
    if not isinstance(record, dict):
        return ABSENT
    if (value := _named(record, path)) is not ABSENT or not rest:  # a name may hold a dot itself
        return value
    return value_at(_named(record, step), rest)


def filled_in(record: Any, pattern: str) -> Any:
    """Return the value for a name, a path or a template such as `{split}/{image}`.

    A template with an absent or empty cell is absent or empty too.
    """
    names = _PLACEHOLDER.findall(pattern)
    if not names:
        return value_at(record, pattern)
    values = {name: value_at(record, name) for name in names}
    for gap in (ABSENT, None, ""):
        if gap in values.values():
            return gap
    return _PLACEHOLDER.sub(lambda name: str(values[name[1]]), pattern)


def is_path(name: str) -> bool:
    return "." in name or "{" in name


def first_steps(pattern: str) -> set[str]:
    """Return the folded names of the columns that a name, a path or a template may read."""
    paths = _PLACEHOLDER.findall(pattern) or [pattern]
    return {fold(name) for path in paths for name in (path, path.partition(".")[0])}


def _named(record: dict[str, Any], name: str) -> Any:
    if name in record:
        return record[name]
    return next((value for key, value in record.items() if fold(key) == fold(name)), ABSENT)
