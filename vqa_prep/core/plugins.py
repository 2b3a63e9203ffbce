"""Find the stages and detectors that other packages add through entry points."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from vqa_prep.core.errors import UsageError, VqaPrepError


@cache
def plugins(kind: str) -> dict[str, Any]:
    """Return the installed entry points of a kind, "stage" or "detector", by name."""
    from importlib.metadata import entry_points

    return {each.name: each for each in entry_points(group=f"vqa_prep.{kind}s")}


def load_plugin(kind: str, name: str, built_in: Iterable[str]) -> Any:
    """Import and return a plugin. If there is none, the message also lists the `built_in` names."""
    if name not in plugins(kind):
        known = ", ".join([*built_in, *plugins(kind)])
        raise UsageError(f"{name} is not a {kind}, or its package is not installed. Use: {known}.")
    try:
        return plugins(kind)[name].load()
    except (ImportError, AttributeError) as error:
        raise VqaPrepError(f"The package that adds the {kind} {name} fails: {error}.") from error
