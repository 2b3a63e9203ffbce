"""Divide the questions into groups: by their picture, by a column, or by their layout's root."""

import re
from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.datasets.selection import texts_of

MODULE = "module"
_MARKUP = re.compile(r"<[^<>]{1,40}>|\bQuestion:")
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|\n")


def picture_numbers(table: pa.Table) -> np.ndarray:
    """Return a number for each question's picture. A question without one has its own number."""
    own = len(table) + np.arange(len(table))
    if "image_id" not in table.column_names:
        return own
    distinct = table["image_id"].unique().drop_null()
    if len(distinct) < 2:  # a name that tells no pictures apart, such as ScienceQA's `image.png`
        return own
    numbers = pc.index_in(table["image_id"], distinct).fill_null(-1).to_numpy()
    return np.where(numbers < 0, own, numbers)


def rows_by_value(column: pa.ChunkedArray) -> dict[str, np.ndarray]:
    """Return the rows that have each value, in order. A list counts under each of its items."""
    rows: dict[str, list[np.ndarray]] = defaultdict(list)
    if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
        values, numbers = column.to_pylist(), np.arange(len(column))
    else:
        distinct = column.unique()
        values, numbers = distinct.to_pylist(), pc.index_in(column, distinct).to_numpy()
    parts = np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])
    for value, part in zip(values, parts, strict=True):
        for text in set(texts_of(value)) - {""}:
            rows[text].append(part)
    return {text: np.sort(np.concatenate(rows[text])) for text in sorted(rows)}


def root_modules(table: pa.Table, parser: str) -> pa.ChunkedArray:
    """Return the word at the root of each question's layout, such as `count` or `color`."""
    from vqa_prep.layouts.lay_out import lay_out_in_parallel
    from vqa_prep.layouts.settings import LayoutSettings

    has_layouts = "layout" in table.column_names
    layouts: list[Any] = table["layout"].to_pylist() if has_layouts else [None] * len(table)
    rows = [row for row, layout in enumerate(layouts) if layout is None]
    asked = table["question"].take(pa.array(rows, pa.int64())).fill_null("").to_pylist()
    found = lay_out_in_parallel([*map(_question_in, asked)], LayoutSettings(parser))
    for row, each in zip(rows, found, strict=True):
        layouts[row] = each.layout
    return pa.chunked_array([[each.partition("[")[2].partition("]")[0] for each in layouts]])


def _question_in(prompt: str) -> str:
    """Return the sentence of a prompt that asks, without the hints and orders round it."""
    sentences = [each.strip() for each in _SENTENCE_END.split(_MARKUP.sub("", prompt).strip())]
    return next((each for each in sentences if each.endswith("?")), sentences[0])
