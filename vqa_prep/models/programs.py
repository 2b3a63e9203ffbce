"""Layouts as lists of steps, so that the like steps of a whole batch can run together."""

from functools import lru_cache
from typing import NamedTuple

from vqa_prep.core.query import Layout, parse_layout


class Step(NamedTuple):
    node: Layout
    instance: str  # "attend[truck]"; a comparison has its number too, as in "compare[eq]3"
    height: int  # 0 for a leaf; a step needs only lower ones
    inputs: tuple[int, ...]  # positions of earlier steps


@lru_cache(maxsize=1 << 17)
def program_of(layout: str) -> tuple[Step, ...]:
    """Return the steps of a layout, children first. The last one gives the answer."""
    steps: list[Step] = []

    def add(node: Layout) -> int:
        numbers = "".join(child.name for child in node.children if child.type == "number")
        inputs = tuple(add(child) for child in node.children if child.type != "number")
        height = max((steps[position].height + 1 for position in inputs), default=0)
        steps.append(Step(node, node.instance + numbers, height, inputs))
        return len(steps) - 1

    add(parse_layout(layout))
    return tuple(steps)
