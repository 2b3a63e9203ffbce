"""How reading differs when questions are to be scored, and not prepared."""

import re
import sys
from dataclasses import dataclass

from vqa_prep.core.errors import BadRecord
from vqa_prep.datasets.rows import Row, check
from vqa_prep.datasets.settings import InputSettings

# The folded names that a file of results gives its right answers.
TRUTH = re.compile(
    r"(gt|gold|true|correct|reference|expected|groundtruth)(ans(wer)?s?|label)?"
    r"|answergt|annotation|label|target"
)
_SPARE = ("question", "image_name", "image_id", "split")


@dataclass(frozen=True)
class ForScoring(InputSettings):
    """Settings under which a row needs only its id and its answers.

    A row that `prepare` would set aside for another reason is kept, and marked `unprepared`.
    """


def salvage(row: Row, max_question_length: int) -> bool:
    """Mend a row that failed its checks only in what scoring can do without. Tell if it passes."""
    rest = {key: value for key, value in row.items() if key not in _SPARE}
    try:
        check(rest, max_question_length)
    except BadRecord:
        return False
    for key in row.keys() & _SPARE:
        alone = {"question_id": 0, key: row[key]}
        try:
            check(alone, sys.maxsize)
        except BadRecord:
            alone[key] = "" if key == "question" else None
        rest[key] = alone[key]
    row.update(rest, unprepared=True)
    return True
