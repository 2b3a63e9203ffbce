"""Print layouts as the lines of the original NMN implementation's `.sp` files."""

from vqa_prep.core.query import Layout, Query, parse_layout


def nmn2_line(layout: str) -> str:
    """Return a layout as an s-expression, such as `(is (and circle (next-to square)))`.

    The layout is printed and not the query, because the outermost word of a line in an `.sp` file
    takes only one argument.
    """
    return _without_types(parse_layout(layout)).s_expression()


def _without_types(layout: Layout) -> Query:
    """Return a layout's tree without the module types, and with `count` named `how_many`."""
    is_count = layout.name == "count" and layout.type in ("measure", "classify")
    return Query(
        "how_many" if is_count else layout.name, tuple(map(_without_types, layout.children))
    )
