"""The questions and answers that predictions are scored against, and reading them from files."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.core.records import SetAside
from vqa_prep.core.split_names import choose_split, find_split
from vqa_prep.datasets import kept
from vqa_prep.datasets.answer_lists import decide_lists, default_metric, describe_lists
from vqa_prep.datasets.for_scoring import ForScoring
from vqa_prep.datasets.formats import FORMATS
from vqa_prep.datasets.hub import select_split
from vqa_prep.datasets.read import read_questions, without_lone_split
from vqa_prep.datasets.selection import no_such_column
from vqa_prep.datasets.splits import divide
from vqa_prep.evaluation.groups import MODULE
from vqa_prep.store.folder import Folder


@dataclass(frozen=True)
class References:
    """The questions to score, with their right answers, metric and rule for normalising."""

    location: str
    table: pa.Table
    format: str
    metric: str
    rule: str
    set_aside: list[SetAside]  # questions whose answers could not be read
    left_out: float  # how many questions were filtered out, and so may have a prediction too
    split: str | None
    limit: int | None
    folder: Folder | None = None  # if they are a prepared folder's
    pictures: str = ""  # the folder of images that a dataset's own folder declares
    hint: str = ""  # for predictions that do not fit
    unscored: int = 0  # how many rows were taken out of the table, since they do not count

    @cached_property
    def keys(self) -> list[str]:
        """The questions' ids, as text."""
        return self.table["question_id"].cast(pa.string()).to_pylist()

    def wording(self) -> pa.ChunkedArray | None:
        """Return the questions or, from VQA's annotations, their opening words."""
        names = ["question", *(["question_type"] if FORMATS[self.format].reader == "vqa" else [])]
        return next((self.table[name] for name in names if name in self.table.column_names), None)

    def scored(self, is_predicted: np.ndarray) -> np.ndarray:
        """Return a mask of the questions that count towards the score."""
        # `prepare` leaves out the rows that have no image or several, and so a model may too.
        imageless = self._filled("image_count")
        present = ~imageless | is_predicted[imageless].any()
        present &= np.cumsum(present) <= (self.limit or len(self.table))
        scored = present & (self._filled("answers") | self._filled("answer_scores"))
        if "unscored" in self.table.column_names and self.metric != "choice":
            scored &= ~self.table["unscored"].fill_null(False).to_numpy()
        return scored

    def needed(self, is_predicted: np.ndarray) -> np.ndarray:
        """Return a mask of the questions that must have a prediction. The rest may be wrong."""
        optional = self._filled("unprepared") | self._filled("image_count")
        return self.scored(is_predicted) & ~optional

    def _filled(self, column: str) -> np.ndarray:
        if column not in self.table.column_names:
            return np.zeros(len(self.table), bool)
        return self.table[column].is_valid().to_numpy()


def from_file(
    location: str,
    questions: str | None,
    settings: ForScoring,
    split: str | None,
    subset: str | None,
    by: list[str],
    pictures: bool,
) -> References:
    """Read one split's questions and answers from a dataset's own files."""
    location, declared = select_split(location, "train" if settings.val_fraction else split, subset)
    settings = replace(settings, keep=tuple(by))
    pictures = pictures or settings.val_fraction is not None
    read = read_questions(questions, location, settings, pictures, declared)
    table, set_aside = without_lone_split(read), read.set_aside
    for name in set(by) - {MODULE, *kept.kept_names(table.column_names)}:
        raise no_such_column("--by", name, location, read.header)
    metric = default_metric(read.format, decide_lists([describe_lists(table)]), table.column_names)
    hint = " To score one split, add --split." if "split" in table.column_names else ""
    if split is not None or settings.val_fraction is not None:
        has_splits = "split" in table.column_names
        is_placed = table["split"].is_valid() if has_splits else pa.repeat(True, len(table))
        parts = divide(table.filter(is_placed), settings, split or "train")
        split = choose_split(parts, split, location)
        if has_splits:
            set_aside = [bad for bad in set_aside if find_split(bad.split or split, parts) == split]
        if settings.val_fraction is not None and split == "val":
            set_aside = []  # as in `prepare`, they count as train's
        is_chosen = pc.is_in(table["question_id"], parts[split]["question_id"])
        table = table.filter(pc.or_(is_chosen, pc.invert(is_placed)))
        hint = ""
    if settings.val_fraction is not None:
        hint = " A prepared folder may have divided it otherwise; give that as ANNOTATIONS."
    left_out = float("inf") if settings.limit else read.not_chosen.total()
    found = (table, read.format, metric, FORMATS[read.format].normalize, set_aside, left_out)
    return References(
        location, *found, split, settings.limit, pictures=declared.pictures, hint=hint
    )
