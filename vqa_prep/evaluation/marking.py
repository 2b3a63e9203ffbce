"""Give each question its score, for the reply as it was typed and as it is read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from vqa_prep.answers import replies as reading
from vqa_prep.answers.metrics import given_score
from vqa_prep.answers.scoring import Scorer
from vqa_prep.evaluation.choice_rows import ChoiceRow, choice_rows, chosen_positions
from vqa_prep.evaluation.predictions import NULL
from vqa_prep.evaluation.references import References

_Score = Callable[[Sequence[str], np.ndarray, bool], np.ndarray]  # as `Scorer.scores`


@dataclass(frozen=True)
class Marks:
    """One model's replies and their scores, with an item for each question."""

    replies: np.ndarray
    verbatim: np.ndarray  # scores from 0 to 1, of the replies as typed
    scores: np.ndarray
    read: np.ndarray  # the answer that each reply was read as
    unread: np.ndarray  # a mask of the replies that gave no answer
    absent: int  # how many questions have no prediction


def mark(replies: np.ndarray, references: References, source: str, verbatim: bool) -> Marks:
    """Score a reply, or None, to each row of `references`. `source` names the replies' file."""
    is_absent = np.array([each is None for each in replies])
    is_open = ~is_absent & (replies != np.array(NULL, object))
    typed = np.where(is_open, replies, "")
    listed = choice_rows(references.table) if references.metric == "choice" else {}
    is_open[[row for row, each in listed.items() if each.right]] = False
    rows = np.flatnonzero(is_open)
    scores, score = np.zeros(len(typed)), _scoring(references)
    scores[rows] = score(typed[rows].tolist(), rows, False)
    marks = Marks(typed, scores, scores.copy(), typed.copy(), typed == "", int(is_absent.sum()))
    if not verbatim:
        _read_open(marks, rows[scores[rows] < 1], score, references.wording())
    if listed:
        _read_choices(marks, listed, references, source, verbatim)
    marks.unread[(marks.scores > 0) | is_absent] = False
    return marks


def _scoring(references: References) -> _Score:
    """Return a function that gives the metric's score for a guess at each of some rows."""
    table, rule = references.table, references.rule
    if references.metric != "given":
        return Scorer(table["answers"], references.metric, rule).scores

    def by_given(guesses: Sequence[str], rows: np.ndarray, any_case: bool) -> np.ndarray:
        texts = (each or [] for each in table["answers"].take(rows).to_pylist())
        given = table["answer_scores"].take(rows).to_pylist()
        return np.array([*map(partial(given_score, rule=rule), guesses, texts, given)])

    return by_given


def _read_open(
    marks: Marks, rows: np.ndarray, score: _Score, wording: pa.ChunkedArray | None
) -> None:
    """Read the replies at these rows, and give each the best score of its forms."""
    spellings = pa.array(marks.replies[rows], pa.string()).dictionary_encode()
    distinct = [*map(reading.unwrapped, spellings.dictionary.to_pylist())]

    def of_each(values: list[str] | list[bool], kind: type = object) -> np.ndarray:
        return np.array(values, kind)[spellings.indices.to_numpy()]

    whole, short = of_each(distinct), of_each([*map(reading.without_stop, distinct)])
    opening = of_each([reading.opening_yes_or_no(text) or "" for text in distinct])
    is_sentence = of_each([len(text.split(maxsplit=1)) > 1 for text in distinct], bool)
    marks.read[rows], marks.unread[rows] = short, short == ""

    def try_form(form: np.ndarray, chosen: np.ndarray) -> None:
        at = rows[chosen]
        marks.scores[at] = np.maximum(marks.scores[at], score(form[chosen].tolist(), at, True))

    try_form(short, short != "")
    # The full stop may belong to the answer, as in `3 p.m.`.
    try_form(whole, (whole != short) & (marks.scores[rows] < 1))
    if wording is None:
        return
    is_longer = (opening != "") & (marks.scores[rows] < 1)
    is_longer[is_longer] = [*map(reading.asks_yes_or_no, _texts(wording, rows[is_longer]))]
    try_form(opening, is_longer)
    marks.read[rows[is_longer]] = opening[is_longer]
    others = rows[is_sentence & (opening == "")]
    marks.unread[others] = [*map(reading.needs_yes_or_no, _texts(wording, others))]


def _texts(column: pa.ChunkedArray, rows: np.ndarray) -> list[str]:
    return column.take(rows).fill_null("").to_pylist()


def _read_choices(
    marks: Marks, listed: dict[int, ChoiceRow], references: References, source: str, verbatim: bool
) -> None:
    """Score the rows that have choices by the position that each reply names."""
    replies, choices = marks.replies[list(listed)], [each.choices for each in listed.values()]
    find = partial(chosen_positions, replies.tolist(), choices, references.rule, source)
    as_typed = find(verbatim=True)
    as_read = as_typed if verbatim else find(verbatim=False)
    for (row, each), typed, read in zip(listed.items(), as_typed, as_read, strict=True):
        if each.right:
            marks.verbatim[row], marks.scores[row] = typed in each.right, read in each.right
        marks.unread[row] = read is None
        marks.read[row] = "" if read is None else each.shown(read)
