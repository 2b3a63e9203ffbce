"""Flatten layouts into lists of steps, so that a batch's similar steps can run together."""

from functools import lru_cache
from typing import NamedTuple

from vqa_prep.core.query import Layout, parse_layout


class Step(NamedTuple):
    """One node of a layout, with the places of its inputs in the list of steps."""

    node: Layout
    instance: str  # "attend[truck]"; or with what is compared: "compare[eq]3", "compare[eq]count"
    height: int  # 0 for a leaf; a step needs only lower ones
    inputs: tuple[int, ...]  # positions of earlier steps


def compares_counts(node: Layout) -> bool:
    """Tell whether a node compares a count with a number or with another count."""
    return node.type == "compare" and node.children[0].name == "count"


@lru_cache(maxsize=1 << 17)
def program_of(layout: str) -> tuple[Step, ...]:
    """Return the steps of a layout, children first. The last one gives the answer."""
    steps: list[Step] = []

    def add(node: Layout) -> int:
        compared = node.children[1].name if compares_counts(node) else ""
        inputs = tuple(add(child) for child in node.children if child.type != "number")
        height = max((steps[position].height + 1 for position in inputs), default=0)
        steps.append(Step(node, node.instance + compared, height, inputs))
        return len(steps) - 1

    add(parse_layout(layout))
    return tuple(steps)
