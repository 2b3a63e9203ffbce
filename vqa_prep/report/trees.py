"""Compute where to draw each module of a layout, as a tree with the answering module on top."""

from dataclasses import dataclass, field

from vqa_prep.core.query import Layout, QueryError, parse_layout
from vqa_prep.report import limits

NODE_HEIGHT = 34
_LEVEL, _GAP, _LETTER = 50, 10, 7.4


@dataclass(frozen=True)
class Node:
    """One module's box in the drawing."""

    type: str
    name: str
    x: float  # of its centre
    y: float  # of its top
    width: float


@dataclass
class Tree:
    """The drawing of a layout, in pixels."""

    width: float = 0
    height: float = 0
    nodes: list[Node] = field(default_factory=list)
    edges: list[tuple[Node, Node]] = field(default_factory=list)


def draw_tree(text: str | None) -> Tree | None:
    """Return a layout's drawing, or None if it cannot be parsed or has too many modules."""
    try:
        layout = parse_layout(text or "")
    except QueryError:
        return None
    if sum(1 for _ in layout.walk()) > limits.TREE_NODES:
        return None
    tree = Tree(width=_span(layout))
    _place(layout, 0, 0, tree)
    tree.height = max(node.y for node in tree.nodes) + NODE_HEIGHT
    return tree


def _name(layout: Layout) -> str:
    return limits.clip(layout.name, 24)


def _width(layout: Layout) -> float:
    return round(max(len(_name(layout)), 0.8 * len(layout.type)) * _LETTER + 20)


def _span(layout: Layout) -> float:
    """Return the width that a module and all below it need."""
    return max(_width(layout) + _GAP, sum(map(_span, layout.children)))


def _place(layout: Layout, left: float, depth: int, tree: Tree) -> Node:
    """Add a module and all below it to the tree, starting at the x of `left`."""
    span, spans = _span(layout), [_span(child) for child in layout.children]
    node = Node(layout.type, _name(layout), left + span / 2, depth * _LEVEL, _width(layout))
    tree.nodes.append(node)
    left += (span - sum(spans)) / 2
    for child, width in zip(layout.children, spans, strict=True):
        tree.edges.append((node, _place(child, left, depth + 1, tree)))
        left += width
    return node
