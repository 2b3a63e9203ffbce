"""Flatten layouts into lists of steps, so that a batch's similar steps can run together."""

from functools import lru_cache
from typing import NamedTuple

from vqa_prep.core.query import Layout, parse_layout
from vqa_prep.layouts.rules.lexicon import COLOURS


class Step(NamedTuple):
    """One node of a layout, with the places of its inputs in the list of steps."""

    node: Layout
    instance: str  # "attend[truck]"; or with what is compared: "compare[eq]3", "compare[eq]count"
    height: int  # 0 for a leaf; a step needs only lower ones
    inputs: tuple[int, ...]  # positions of earlier steps
    is_colour: bool  # it gives the colour of a thing: `orange` in and(orange, cat), but not alone


def compares_counts(node: Layout) -> bool:
    """Tell whether a node compares a count with a number or with another count."""
    return node.type == "compare" and node.children[0].name == "count"


@lru_cache(maxsize=1 << 17)
def program_of(layout: str) -> tuple[Step, ...]:
    """Return the steps of a layout, children first. The last one gives the answer."""
    steps: list[Step] = []

    def add(node: Layout, has_thing: bool) -> int:
        is_colour = has_thing and node.type == "attend" and node.name in COLOURS
        has_thing = node.name in ("and", "or", "not") and has_thing
        has_thing |= node.instance == "combine[and]" and _names_thing(node)
        compared = node.children[1].name if compares_counts(node) else ""
        inputs = tuple(add(c, has_thing) for c in node.children if c.type not in ("number", "day"))
        height = max((steps[position].height + 1 for position in inputs), default=0)
        steps.append(Step(node, node.instance + compared, height, inputs, is_colour))
        return len(steps) - 1

    add(parse_layout(layout), False)
    return tuple(steps)


def _names_thing(node: Layout) -> bool:
    """Tell whether an attention names something other than colours and relations."""
    if node.type == "attend":
        return node.name not in COLOURS
    return node.type == "combine" and any(map(_names_thing, node.children))
