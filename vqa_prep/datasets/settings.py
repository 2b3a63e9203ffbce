"""How question files are read and divided: the `[input]` section."""

import io
from dataclasses import dataclass
from typing import Literal

from vqa_prep.core.errors import UsageError
from vqa_prep.datasets.formats import FORMATS
from vqa_prep.datasets.selection import parse_where

# What the stages and the readers add to an example.
_COMPUTED = (
    *("tokens", "token_ids", "query", "layout", "has_content", "labels", "scores", "targets"),
    *("image_row", "region_file", "region_row", "features", "boxes", "image_size", "object_ids"),
    *("object_scores", "attribute_ids", "attribute_scores", "region_mask", "question_mask"),
)


@dataclass(frozen=True)
class InputSettings:
    """The settings of the `[input]` section."""

    format: str | None = None  # None: recognised from the content
    # Columns of the user's own table. None looks for the usual names; "" means there is none.
    image_column: str | None = None
    question_column: str | None = None
    answer_column: str | None = None
    id_column: str | None = None
    split_column: str | None = None
    columns: tuple[str, ...] = ()  # the names of the cells, in a file with no header
    sheet: str | None = None  # of a workbook; None: the one that has questions
    where: tuple[str, ...] = ()  # COLUMN=VALUE,VALUE; a row must meet each
    keep: tuple[str, ...] = ()  # columns to copy into the examples
    limit: int | None = None  # questions of each split, for a trial
    answer_separator: str | None = None  # between several answers in a cell; "list"; or "none"
    # How an answer points at one of its question's choices. None: the one way that fits the file.
    choice_answer: Literal["text", "letter", "from0", "from1"] | None = None
    val_fraction: float | None = None
    split_by: str | None = None  # a column whose values stay on one side; None: the image
    seed: int = 0
    encoding: str | None = None  # None: UTF-8, or what a byte-order mark says
    max_question_length: int = 1000  # characters; a longer question is set aside

    def __post_init__(self) -> None:
        if self.format is not None and self.format not in FORMATS:
            raise UsageError(f"{self.format!r} is not an input format. Use: {', '.join(FORMATS)}.")
        if self.val_fraction is not None and not 0 < self.val_fraction < 1:
            raise UsageError(
                f"input.val_fraction is {self.val_fraction}, but must lie between 0 and 1."
            )
        if self.split_by is not None and self.val_fraction is None:
            raise UsageError("--split-by says how to divide for --val-fraction. Give both.")
        if self.max_question_length < 1:
            raise UsageError("input.max_question_length must be at least 1.")
        if self.limit is not None and self.limit < 1:
            raise UsageError(f"--limit is {self.limit}, but must be at least 1.")
        parse_where(self.where)
        for name in (name for name in self.keep if name in _COMPUTED):
            raise UsageError(
                f"--keep {name}: the examples have a {name!r} of their own. To copy yours, spell "
                f"it otherwise, as in --keep {name.title()}."
            )
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise UsageError(
                f"{self.encoding!r} is not a text encoding. Use a name such as utf-8 or cp1252."
            ) from None

    @property
    def needs_records(self) -> bool:
        """Whether each record must be looked at, so that a reader cannot yield whole columns."""
        return bool(self.where or self.keep or self.limit)

    @property
    def names_columns(self) -> bool:
        """Whether the settings describe a table of the user's own."""
        named = (self.image_column, self.question_column, self.answer_column, self.id_column)
        return any(column is not None for column in (*named, self.split_column))
