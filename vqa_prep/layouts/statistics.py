"""Summarise a set of layouts, with the figures of the NMN paper's table."""

from collections.abc import Sequence
from dataclasses import dataclass

from vqa_prep.core.query import MODULE_TYPES, parse_layout


@dataclass(frozen=True)
class Statistics:
    """What `layouts --stats` prints. `instances` and `layouts` count distinct ones."""

    questions: int
    module_types: list[str]
    instances: int
    layouts: int
    max_depth: int
    max_size: int
    no_content: int  # how many questions have no word that says where to look


def summarize(layouts: Sequence[str], has_content: Sequence[bool]) -> Statistics:
    """Return the statistics of these layouts, of which there is one for each question."""
    distinct = set(layouts)
    instances, depth, size = set(), 0, 0
    for layout in map(parse_layout, distinct):
        modules = layout.modules
        instances.update(modules)
        depth, size = max(depth, layout.depth), max(size, len(modules))
    used = {instance.partition("[")[0] for instance in instances}
    return Statistics(
        questions=len(layouts),
        module_types=[kind for kind in MODULE_TYPES if kind in used],
        instances=len(instances),
        layouts=len(distinct),
        max_depth=depth,
        max_size=size,
        no_content=len(has_content) - sum(has_content),
    )
