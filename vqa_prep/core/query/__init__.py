"""The query language: parse, print, type-check, and turn into a module layout.

>>> print(to_layout(parse_query("(color truck)")))
classify[color](attend[truck])
"""

from vqa_prep.core.query.text import parse_layout, parse_query
from vqa_prep.core.query.tree import MAX_DEPTH, MAX_LENGTH, MODULE_TYPES, Layout, Query, QueryError
from vqa_prep.core.query.types import check_layout, check_query, refuse_dates, to_layout

__all__ = [
    "MAX_DEPTH",
    "MAX_LENGTH",
    "MODULE_TYPES",
    "Layout",
    "Query",
    "QueryError",
    "check_layout",
    "check_query",
    "parse_layout",
    "parse_query",
    "refuse_dates",
    "to_layout",
]
