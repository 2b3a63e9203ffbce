"""Attach annotations to their questions, by id."""

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.records import SetAside
from vqa_prep.datasets.arrays import COLUMNS
from vqa_prep.datasets.collect import QuestionTable

_ANSWER_COLUMNS = (
    "answers",
    "main_answer",
    "question_type",
    "answer_type",
    "unscored",
    "answer_scores",
    "right_choice",
)


def join(asked: QuestionTable, answered: QuestionTable, names: tuple[str, str]) -> QuestionTable:
    """Return the questions, in their order, with their answers. `names` are the two files'."""
    question_ids, annotation_ids = _comparable(asked.table, answered.table, "question_id")
    questions, annotations, reasons = asked.table, answered.table, []
    if not question_ids.equals(annotation_ids):  # the official files are in the same order
        positions = pc.index_in(question_ids, annotation_ids)
        unasked = annotation_ids.filter(pc.invert(pc.is_in(annotation_ids, question_ids)))
        unanswered = questions["question_id"].filter(positions.is_null())
        _explain(unasked, asked, f"{names[1]} answers the question id {{}}, which {names[0]} lacks")
        reasons = _explain(
            unanswered, answered, f"{names[0]} has the question id {{}}, which {names[1]} lacks"
        )
        questions = questions.filter(positions.is_valid())
        annotations = annotations.take(positions.drop_null())
    if not len(questions):
        raise VqaPrepError(f"No question of {names[0]} has a usable annotation in {names[1]}.")
    _check_agreement(questions, annotations, names)
    columns = {name: annotations[name] for name in annotations.column_names}
    for name in questions.column_names:
        if name not in columns or name not in _ANSWER_COLUMNS:
            columns[name] = questions[name]
    table = pa.table({name: columns[name] for name in (*COLUMNS, *columns) if name in columns})
    header = tuple(dict.fromkeys(asked.header + answered.header))
    return QuestionTable(table, asked.set_aside + reasons, answered.format, header=header)


def _explain(ids: pa.ChunkedArray, other: QuestionTable, problem: str) -> list[SetAside]:
    """Return the malformed record of the other file that explains each unmatched id."""
    known = {str(record.id): record for record in other.set_aside if record.id is not None}
    nameless = [record for record in other.set_aside if record.id is None]
    unmatched = ids.to_pylist()
    strangers = [each for each in unmatched if str(each) not in known]
    if len(strangers) > len(nameless):
        more = f" (and {len(strangers) - 1:,} more)" if len(strangers) > 1 else ""
        raise VqaPrepError(
            f"{problem.replace('id {}', f'id {strangers[0]}', 1)}{more}. "
            "Check that both files are of the same release and split."
        )
    known.update(zip(map(str, strangers), nameless, strict=False))
    return [
        SetAside("question", each, known[str(each)].reason, known[str(each)].source)
        for each in unmatched
    ]


def _check_agreement(questions: pa.Table, annotations: pa.Table, names: tuple[str, str]) -> None:
    """Stop if two files give one id different images or questions: ids may be mere row numbers."""
    for column, telling in (("image_id", "about image {}"), ("question", '"{}"')):
        if column in questions.column_names and column in annotations.column_names:
            ours, theirs = _comparable(questions, annotations, column)
            row = pc.index(pc.not_equal(ours, theirs), True).as_py()
            if row >= 0:
                raise VqaPrepError(
                    f"The question id {questions['question_id'][row]} is "
                    f"{telling.format(ours[row])} in {names[0]}, but "
                    f"{telling.format(theirs[row])} in {names[1]}. "
                    "Check that both files are of the same release and split."
                )


def _comparable(
    left: pa.Table, right: pa.Table, name: str
) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """Return a column of both tables in one type."""
    if left[name].type == right[name].type:
        return left[name], right[name]
    return left[name].cast(pa.string()), right[name].cast(pa.string())
