"""Turn counts into the bars of the page's plots."""

import math
from collections import Counter
from dataclasses import dataclass

_COLUMNS = 32


@dataclass(frozen=True)
class Column:
    """One bar of a histogram."""

    label: str  # the value or range that it counts
    count: int
    height: float  # as a share of the tallest
    beyond: bool  # its values are above the histogram's `cut`


def histogram(counts: Counter[int], cut: int | None = None) -> list[Column]:
    """Return the bars of a histogram of `counts`: at most about 32.

    With `cut`, the long tail past that value shares the last bar.
    """
    low, high = min(counts), max(counts)
    if cut is None:
        low, high = max(min(low, high - 4), 0), max(high, low + 4)  # a lone value needs neighbours
        last = high
    else:
        low, last = min(low, 1), min(high, cut + max(cut // 2, 4))
    step = math.ceil((last - low + 1) / _COLUMNS)
    edges = sorted({*range(low, last + 1, step), *([cut + 1] if cut and cut < high else [])})
    columns = []
    for start, end in zip(edges, [*edges[1:], high + 1], strict=True):
        label = str(start) if end == start + 1 else f"{start}–{end - 1}"
        label = f"{start}+" if end > last + 1 else label
        columns.append((label, sum(n for v, n in counts.items() if start <= v < end), start))
    tallest = max(count for _, count, _ in columns)
    return [
        Column(label, count, count / tallest, cut is not None and start > cut)
        for label, count, start in columns
    ]


def percent(share: float) -> str:
    """Format a share as a percentage. One near 0 or 1 is never rounded to 0% or 100%."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"
