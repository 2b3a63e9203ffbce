"""Tell whether a question's several answers are annotators' votes, or all equally right."""

from collections.abc import Collection, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.datasets.formats import FORMATS


def describe_lists(table: pa.Table) -> str | None:
    """Describe a table's lists of answers as `kind_of_lists` does."""
    if "answers" not in table.column_names:
        return None
    if "has_alternatives" in table.column_names:
        return "varying"
    lengths = set(pc.list_value_length(table["answers"]).unique().drop_null().to_pylist())
    chunks = table["answers"].chunks if lengths - {1} else ()
    lists = (answers for chunk in chunks for answers in chunk.to_pylist() if answers)
    return kind_of_lists(lengths, any(len(set(answers)) < len(answers) for answers in lists))


def kind_of_lists(lengths: set[int], any_repeats: bool) -> str | None:
    """Return "repeating", "varying" (in length) or "even"; or None if no list has two answers."""
    if max(lengths, default=0) < 2:
        return None
    return "repeating" if any_repeats else "varying" if len(lengths) > 1 else "even"


def decide_lists(described: Iterable[str | None]) -> str | None:
    """Decide whether answer lists are annotators' "votes" or equally right "alternatives".

    `described` has each input's kind of lists. Return None if no input shows which.
    """
    kinds = set(described) - {None}
    if not kinds:
        return None
    return "alternatives" if "varying" in kinds and "repeating" not in kinds else "votes"


def is_own(format: str) -> bool:
    """Return whether a format is the user's own table, and not a known dataset with its rules."""
    return FORMATS[format].reader == "own"


def default_metric(format: str, lists: str | None, columns: Collection[str]) -> str:
    """Return the metric for a format. `lists` is what `decide_lists` returned."""
    if is_own(format) and lists is None and "choices" in columns:
        return "choice"
    may_vary = FORMATS[format].reader in ("own", "vqa")  # other datasets borrow VQA's layout
    return "any" if may_vary and lists == "alternatives" else FORMATS[format].metric
