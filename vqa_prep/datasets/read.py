"""Read any supported question or annotation file into one kind of table."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.streams import NotText, Source, outer_file
from vqa_prep.datasets.answer_lists import is_own
from vqa_prep.datasets.choices import resolve_choices
from vqa_prep.datasets.collect import ID_COLUMNS, QuestionTable, collect
from vqa_prep.datasets.detect import open_rows
from vqa_prep.datasets.join import join
from vqa_prep.datasets.readers import cocoqa, shapes
from vqa_prep.datasets.settings import InputSettings

VERSION = 3

# VQA v1's zips also hold multiple-choice questions, and the test zips test-dev, a part of test.
_OFFICIAL_MEMBER = r"OpenEnded_(?!.*test-dev).*_questions\.json$"


def input_files(location: str) -> list[str]:
    """Return the files whose content decides what `location` reads as."""
    several = cocoqa.find_files(location) or shapes.find_files(location)
    return list(several.values()) or [outer_file(location)]


def read_questions(
    questions: str | None, annotations: str | None, settings: InputSettings
) -> QuestionTable:
    """Read questions, annotations or both. A file that holds both need only be given once."""
    location = questions or annotations
    if location is None:
        raise UsageError("Give a file of questions or of annotations.")
    result = answered = _read(location, settings)
    if questions:
        _require(result, "question", questions)
    if questions and annotations and not _same_input(questions, annotations):
        answered = _read(annotations, settings)
        _require(answered, "answers", annotations)
        return join(result, answered, (questions, annotations))
    if annotations and not questions:
        _require(answered, "answers", annotations)
    return result


def without_lone_split(read: QuestionTable) -> pa.Table:
    """CLEVR and A-OKVQA name their file's one split in each record. A name given to it wins."""
    table = read.table
    is_lone = "split" in table.column_names and len(table["split"].unique()) == 1
    return table.drop_columns("split") if is_lone and not is_own(read.format) else table


def _same_input(first: str, second: str) -> bool:
    return first == second or (
        len(paths := input_files(first)) > 1 and paths == input_files(second)
    )


def _read(location: str, settings: InputSettings) -> QuestionTable:
    source = Source(location, settings.encoding, prefer=_OFFICIAL_MEMBER)
    try:
        name, rows = open_rows(source, settings)
        result = collect(rows, source, name, settings.max_question_length)
    except NotText as error:
        raise VqaPrepError(
            f"{error} Or name its encoding: Excel's plain CSV is usually --encoding cp1252."
        ) from None
    result = replace(result, table=resolve_choices(result.table, settings.choice_answer, location))
    return _with_number_ids(result) if name in ("csv", "tsv") else result


def _with_number_ids(result: QuestionTable) -> QuestionTable:
    """CSV has no types. Ids become integers only if all of them print back the same."""
    table, set_aside = result.table, result.set_aside
    for position, name in enumerate(table.column_names):
        column = table[name]
        if name in ID_COLUMNS and column.type == pa.string() and _all_numbers(column):
            table = table.set_column(position, name, column.cast(pa.int64()))
    if table["question_id"].type == pa.int64():
        set_aside = [
            replace(record, id=int(record.id))
            if isinstance(record.id, str) and _all_numbers(pa.array([record.id]))
            else record
            for record in set_aside
        ]
    return replace(result, table=table, set_aside=set_aside)


def _all_numbers(column: pa.ChunkedArray) -> bool:
    return pc.all(pc.match_substring_regex(column, r"^(0|[1-9][0-9]{0,17})$")).as_py()


def _require(result: QuestionTable, column: str, location: str) -> None:
    if column in result.table.column_names:
        return
    if column == "question":
        raise VqaPrepError(
            f"{location}, read as {result.format}, has answers but no questions. Give the "
            "questions file, or name the column with --question-column."
        )
    likely = f", such as {result.unread!r}," if result.unread else ""
    raise VqaPrepError(
        f"{location}, read as {result.format}, has no answers. Give the annotations file, or "
        f"name the column{likely} with --answer-column."
    )
