"""Build a settings dataclass from TOML values or `--set` text, naming whatever is wrong."""

import dataclasses
import difflib
import math
import os
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar

from vqa_prep.core.errors import UsageError

T = TypeVar("T")

# Metadata for the fields that name files. A relative PATH starts at the data root if a config gave
# it, and at the working directory if the user typed it. A PATH_OR_NAME may instead be the name of a
# model or of a set of vectors.
PATH = {"path": "always"}
PATH_OR_NAME = {"path": "if it exists"}

_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def build(cls: type[T], values: Mapping[str, Any], section: str = "") -> T:
    """Return `cls(**values)`, with text converted to each field's type."""
    hints = typing.get_type_hints(cls)
    names = {key_of(field): field.name for field in dataclasses.fields(typing.cast(Any, cls))}
    prefix = f"{section}." if section else ""
    reject_unknown(values, names, prefix)
    converted = {}
    for key, value in values.items():
        try:
            converted[names[key]] = _convert(value, hints[names[key]])
        except ValueError:
            expected = _describe(hints[names[key]])
            raise UsageError(f"{prefix}{key} is {value!r}, but must be {expected}.") from None
    return cls(**converted)


def as_dict(settings: Any) -> dict[str, Any]:
    """Return the JSON form of a settings dataclass, which `build` reads back."""
    values = {key_of(f): getattr(settings, f.name) for f in dataclasses.fields(settings)}
    return {key: list(v) if isinstance(v, tuple) else v for key, v in values.items()}


def key_of(field: dataclasses.Field[Any]) -> str:
    """Return the key that users write for a field: `from` for the field `from_`."""
    return field.name.rstrip("_")


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Turn the KEY=VALUE texts of `--set` into a dict."""
    values = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"--set {assignment}: write it as KEY=VALUE.")
        values[key.strip()] = value
    return values


def without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that are not None, with each Path as text so that JSON can store it."""
    given = {key: value for key, value in values.items() if value is not None}
    return {key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in given.items()}


def as_names(names: str | Iterable[str] | None) -> list[str]:
    """Return a list of names, given either as a list or as text such as `train,val`."""
    listed = names.split(",") if isinstance(names, str) else names or ()
    return [name.strip() for name in listed if name.strip()]


def reject_unknown(keys: Iterable[str], known: Iterable[str], prefix: str = "") -> None:
    """Raise UsageError for a key that is not known, and suggest the nearest one that is."""
    known = list(known)
    for key in keys:
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            hint = f"Did you mean {prefix}{close[0]}?" if close else f"Use: {', '.join(known)}."
            raise UsageError(f"{prefix}{key} is not a setting. {hint}")


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> str:
    """Return a text that names each changed value, or "" if none has changed."""

    def show(value: Any) -> str:
        text = "not set" if value is None else str(value)
        return f"{text[:12]}..." if len(text) == 64 else text  # shorten a SHA-256

    changed = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    # Another detector changes most other values too, so it is named alone.
    return "; ".join(
        f"{prefix}{key} was {show(old.get(key))} and is now {show(new.get(key))}"
        for key in (["detector"] if "detector" in changed else changed)
    )


def _convert(value: Any, hint: Any) -> Any:
    """Return `value` as the type `hint`, or raise ValueError."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):  # only `X | None` is supported
        return None if value is None else _convert(value, arguments[0])
    if origin is Literal:
        return arguments[[str(choice) for choice in arguments].index(str(value))]
    if origin is tuple and isinstance(value, str | list | tuple):
        items = [v.strip() for v in value.split(",") if v] if isinstance(value, str) else value
        return tuple(_convert(item, arguments[0]) for item in items)
    if isinstance(value, str) and hint is bool:
        return bool(["false", "true"].index(value.lower()))
    if isinstance(value, str) or (type(value) is int and hint is float):
        value = hint(value)
    if type(value) is not hint or (hint is float and not math.isfinite(value)):
        raise ValueError(value)
    return value


def _describe(hint: Any) -> str:
    """Say in words which values the type `hint` allows."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return "one of " + ", ".join(map(str, arguments))
    if origin is tuple:
        return f"a list, each item {_describe(arguments[0])}"
    return _describe(arguments[0]) if origin else _KINDS[hint]
