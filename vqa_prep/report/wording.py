"""What a finding holds, and how one that holds for several splits is said once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_LISTED = 5  # splits, or pairs of them, in one title
Row = dict[str, Any]  # an example, with its `split`


@dataclass(frozen=True)
class Finding:
    """One likely problem, and what to do about it."""

    title: str
    advice: str
    serious: bool = False
    example: str = ""  # a sentence that quotes the data
    command: str = ""  # it follows the advice, which then ends in a colon
    pairs: list[tuple[Row, Row]] = field(default_factory=list)  # to show side by side

    def __str__(self) -> str:
        return " ".join(filter(None, (f"{self.title}.", self.example, self.advice, self.command)))


def title_for(template: str, figures: Mapping[str, str]) -> str:
    """Return one title for the figures of some splits. A lone split is named at the `{}`."""
    if len(figures) == 1:
        ((name, figure),) = figures.items()
        return f"{template.format(f' in {name}')}: {figure}"
    each = [f"{figure} in {name}" for name, figure in figures.items()]
    return f"{template.format('')}: {listed(each)}"


def listed(parts: Sequence[str], separator: str = ", ") -> str:
    """Join the first few parts, and count the others."""
    more = [f"and {len(parts) - _LISTED:,} more"] if len(parts) > _LISTED else []
    return separator.join([*parts[:_LISTED], *more])
