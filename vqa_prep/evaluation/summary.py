"""Sum the questions' scores up: overall and by group, with intervals, and against another model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vqa_prep.answers.metrics import percent
from vqa_prep.core.errors import UsageError
from vqa_prep.core.logs import log
from vqa_prep.datasets import kept
from vqa_prep.datasets.formats import FORMATS
from vqa_prep.evaluation.groups import MODULE, picture_numbers, root_modules, rows_by_value
from vqa_prep.evaluation.marking import Marks
from vqa_prep.evaluation.references import References
from vqa_prep.evaluation.uncertainty import interval, paired

TYPES = ("answer_type", "question_type")
EXAMPLE_LENGTH = 200  # characters


class Summary:
    """The marks of one model or two, with the groups that their questions fall into."""

    def __init__(self, references: References, marks: list[Marks], by: Sequence[str]) -> None:
        self.references, self.marks = references, marks
        table = references.table
        columns = {name: table[name] for name in TYPES if name in table.column_names}
        columns |= {name: self._column(name) for name in by}
        self.groups = {name: rows_by_value(column) for name, column in columns.items()}
        self.groups = {name: each for name, each in self.groups.items() if each or name in by}
        # A question whose answer could not be read scores 0, and is in no group.
        lost = len(references.set_aside)
        self._pictures = np.append(picture_numbers(table), -1 - np.arange(lost))
        self._scores = [np.pad(each.scores, (0, lost)) for each in marks]

    def figures(self) -> dict[str, Any]:
        """Return the figures that `evaluate --json` prints."""
        references, scores = self.references, self._scores[0]
        groups = {
            name: {value: self._score(rows) for value, rows in values.items()}
            for name, values in self.groups.items()
        }
        per_value = {
            f"per_{name}": {value: each["overall"] for value, each in groups.get(name, {}).items()}
            for name in (*TYPES, *groups)
        }
        first_lost = references.set_aside[0] if references.set_aside else None
        result = {
            **self._score(np.arange(len(scores))),
            **self._reading(self.marks[0]),
            "unscored": references.unscored,  # without an answer, or left out by the metric
            # Bad records, and questions that no model could be asked. They count as wrong.
            "set_aside": len(references.set_aside) + self.marks[0].absent,
            "set_aside_example": first_lost and f"id {first_lost.id}, {first_lost.reason}",
            **per_value,
            "groups": groups,
        }
        return result | {"versus": self._versus()} if self.marks[1:] else result

    def _score(self, rows: np.ndarray) -> dict[str, Any]:
        scores = self._scores[0][rows]
        reach = interval(scores, self._pictures[rows])
        return {"questions": len(rows), "overall": percent(scores), "interval": _points(reach)}

    def _reading(self, marks: Marks) -> dict[str, Any]:
        """Return the verbatim score, the count of unread replies, and the most telling of them."""
        rows = np.flatnonzero(marks.unread)
        unread = marks.replies[rows]
        example = next(filter(str.strip, unread), "" if len(rows) else None)
        return {
            "verbatim": percent(np.pad(marks.verbatim, (0, len(self.references.set_aside)))),
            "unread": len(rows),
            "unread_example": example and example[:EXAMPLE_LENGTH],
        }

    def _versus(self) -> dict[str, Any]:
        ours, theirs = self._scores
        groups = [
            {"by": name, "value": value, **self._difference(rows)}
            for name, values in self.groups.items()
            for value, rows in values.items()
        ]
        # Chance moves a small group's score further, so a difference is weighed by its size.
        groups.sort(key=lambda each: -abs(each["difference"]) * each["questions"] ** 0.5)
        return {
            **self._difference(np.arange(len(ours))),
            **self._reading(self.marks[1]),
            "better": int((ours > theirs).sum()),
            "worse": int((ours < theirs).sum()),
            "groups": groups,
        }

    def _difference(self, rows: np.ndarray) -> dict[str, Any]:
        """Return the other model's score on these rows, and ours minus that."""
        ours, theirs = (scores[rows] for scores in self._scores)
        *reach, p = paired(ours - theirs, self._pictures[rows])
        return {
            "questions": len(rows),
            "overall": percent(theirs),
            "difference": percent(ours - theirs) + 0.0,  # never -0.0
            "interval": _points(reach),
            "p": p,
        }

    def _column(self, name: str) -> Any:
        references, table = self.references, self.references.table
        if kept.PREFIX + name in table.column_names:
            if name == MODULE:
                log.warning(f"Note: --by {MODULE} uses the table's own column of that name.")
            return table[kept.PREFIX + name]
        if "question" not in table.column_names:
            raise UsageError(
                f"--by {MODULE} needs the questions, and {references.location} has only their "
                "answers. Add --questions FILE, or give a prepared folder."
            )
        return root_modules(table, FORMATS[references.format].grammar or "builtin")


def _points(shares: Sequence[float]) -> list[float]:
    return [round(100 * share, 2) + 0.0 for share in shares]
