"""Are a question's several answers annotators' votes, or alternatives that are all right?"""

from collections.abc import Collection, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.datasets.formats import FORMATS


def describe_lists(table: pa.Table) -> str | None:
    """Return "repeating", "varying" (in length) or "even"; or None if no list has two answers."""
    if "answers" not in table.column_names:
        return None
    lengths = set(pc.list_value_length(table["answers"]).unique().drop_null().to_pylist())
    chunks = table["answers"].chunks if lengths - {1} else ()
    lists = (answers for chunk in chunks for answers in chunk.to_pylist() if answers)
    return kind_of_lists(lengths, any(len(set(answers)) < len(answers) for answers in lists))


def kind_of_lists(lengths: set[int], any_repeats: bool) -> str | None:
    if max(lengths, default=0) < 2:
        return None
    return "repeating" if any_repeats else "varying" if len(lengths) > 1 else "even"


def decide_lists(described: Iterable[str | None]) -> str | None:
    """Return "votes" or "alternatives" for these inputs together, or None if nothing tells."""
    kinds = set(described) - {None}
    if not kinds:
        return None
    return "alternatives" if "varying" in kinds and "repeating" not in kinds else "votes"


def is_own(format: str) -> bool:
    """A known dataset has its own rule."""
    return FORMATS[format].reader == "own"


def default_metric(format: str, lists: str | None, columns: Collection[str]) -> str:
    if is_own(format) and lists is None and "choices" in columns:
        return "choice"
    return "any" if is_own(format) and lists == "alternatives" else FORMATS[format].metric
