"""Layouts as the lines of the original implementation's `.sp` files."""

from vqa_prep.core.query import Layout, Query, parse_layout


def nmn2_line(layout: str) -> str:
    """Return `(is (and circle (next-to square)))`. There a root has one argument."""
    return _words(parse_layout(layout)).s_expression()


def _words(layout: Layout) -> Query:
    is_count = layout.name == "count" and layout.type in ("measure", "classify")
    return Query("how_many" if is_count else layout.name, tuple(map(_words, layout.children)))
