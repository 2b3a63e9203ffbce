"""Read any supported question or annotation file into one kind of table."""

from collections import Counter
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.core import globs
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.processes import rarely_collecting
from vqa_prep.core.split_names import clean_name
from vqa_prep.core.streams import NotText, Source, outer_file
from vqa_prep.datasets import kept
from vqa_prep.datasets.answer_lists import is_own
from vqa_prep.datasets.arrays import ID_COLUMNS
from vqa_prep.datasets.collect import Collector, QuestionTable
from vqa_prep.datasets.declared import Declared
from vqa_prep.datasets.for_scoring import ForScoring
from vqa_prep.datasets.formats import FORMATS
from vqa_prep.datasets.ids import Held, uses_index, with_index
from vqa_prep.datasets.join import join
from vqa_prep.datasets.own.choices import resolve_choices
from vqa_prep.datasets.own.columns import MissingColumn
from vqa_prep.datasets.readers import cocoqa, shapes
from vqa_prep.datasets.record_fields import ABSENT
from vqa_prep.datasets.selection import Filter
from vqa_prep.datasets.settings import InputSettings

VERSION = 7  # raise it when a file reads differently, so that folders read their questions again
# Under --limit, at least this many rows are read, since they tell how answers point at choices.
_TRIAL_ROWS = 1000
# For each role, the setting that names its column, if only one file of a pair need have that.
_OF_QUESTIONS = {
    "question": "question_column",
    "image": "image_column",
    "split": "split_column",
    "group": "split_by",
}
_OF_ANNOTATIONS = {"answer": "answer_column", "answers": "answer_column"}

# VQA v1's zips also hold multiple-choice questions, and the test zips test-dev, a part of test.
_OFFICIAL_MEMBER = r"OpenEnded_(?!.*test-dev).*_questions\.json$"


def input_files(location: str) -> list[str]:
    """Return the files whose content decides what `location` reads as."""
    found = []
    for path in globs.expand(location):
        several = cocoqa.find_files(path) or shapes.find_files(path)
        found += list(several.values()) or [outer_file(path)]
    return found


def read_questions(
    questions: str | None,
    annotations: str | None,
    settings: InputSettings,
    pictures: bool = False,
    declared: Declared | None = None,
    held: Held | None = None,
) -> QuestionTable:
    """Read questions, annotations or both. A file that holds both need only be given once.

    Embedded pictures are read and hashed only if `pictures` says so. With a limit in the settings,
    the table may lack later rows; the caller cuts each split to it. `held` gives the rows that
    a folder has of these files, whose ids are to stay.
    """
    location, declared = questions or annotations, declared or Declared()
    if location is None:
        raise UsageError("Give a file of questions or of annotations.")
    if questions and annotations and not _same_input(questions, annotations):
        return _read_pair(questions, annotations, settings, pictures, declared, held)
    result = _resolved(_read(location, settings, pictures, declared), settings, location)
    _require(result, "question" if questions else "answers", location)
    if uses_index(result, held, location):
        result = with_index(result, result.index)
    return _with_number_ids(result)


def _read_pair(
    questions: str,
    annotations: str,
    settings: InputSettings,
    pictures: bool,
    declared: Declared,
    held: Held | None,
) -> QuestionTable:
    """Read questions and annotations from two files, and join them.

    A column of --where may be in either file, so rows are chosen after the join.
    """
    chooser = Filter(settings.where)
    borrowed = [column for column in chooser.wanted if column not in settings.keep]
    whole = replace(settings, where=(), limit=None, keep=(*settings.keep, *borrowed))
    asked = _read_half(questions, whole, pictures, declared, _OF_ANNOTATIONS)
    _require(asked, "question", questions)
    answered = _read_half(annotations, whole, False, Declared(), _OF_QUESTIONS)
    if "right_choice" not in answered.table.column_names:
        _require(answered, "answers", annotations)
    joined = _join_by_ids(asked, answered, (questions, annotations), held)
    result = _resolved(joined, settings, annotations)
    if not chooser.wanted:
        return result
    table, present = result.table, kept.kept_names(result.table.column_names)
    cells = {
        name: table[kept.PREFIX + name].to_pylist() if name in present else [ABSENT] * len(table)
        for name in chooser.wanted
    }
    chosen = pa.array(chooser.choose(cells, f"{questions} with {annotations}", result.header))
    others = table.filter(pc.invert(chosen))
    splits = others["split"].to_pylist() if "split" in table.column_names else [None] * len(others)
    table = table.filter(chosen).drop_columns([kept.PREFIX + column for column in borrowed])
    return replace(result, table=table, not_chosen=Counter(map(clean_name, splits)))


def _read_half(
    location: str,
    settings: InputSettings,
    pictures: bool,
    declared: Declared,
    spare: dict[str, str],
) -> QuestionTable:
    """Read one file of a pair. It may lack the columns that are named for the roles `spare`."""
    try:
        return _read(location, settings, pictures, declared, is_joined=True)
    except MissingColumn as error:
        if error.role not in spare:
            raise
        without: dict[str, Any] = {spare[error.role]: ""}
        return _read_half(location, replace(settings, **without), pictures, declared, spare)


def _join_by_ids(
    asked: QuestionTable, answered: QuestionTable, names: tuple[str, str], held: Held | None
) -> QuestionTable:
    """Join a pair of files. One's `index` is never matched with the other's row numbers."""
    ours = uses_index(asked, held, names[0])
    theirs = (ours or not asked.is_numbered) and uses_index(answered, held, names[1])
    if ours and answered.is_numbered and not theirs:
        joined = join(_with_number_ids(asked), _with_number_ids(answered), names)
        return _with_number_ids(with_index(joined, asked.index))
    asked = with_index(asked, asked.index) if ours else asked
    answered = with_index(answered, answered.index) if theirs else answered
    return join(_with_number_ids(asked), _with_number_ids(answered), names)


def _resolved(read: QuestionTable, settings: InputSettings, location: str) -> QuestionTable:
    """Return what was read with the text of the choice in place of each answer's pointer."""
    reading = settings.choice_answer or ("from0" if read.format == "aokvqa" else None)
    table, lost = resolve_choices(read.table, reading, location, isinstance(settings, ForScoring))
    return _without_filler(replace(read, table=table, set_aside=read.set_aside + lost))


def _without_filler(read: QuestionTable) -> QuestionTable:
    """Drop the main answers if most are none of their question's answers.

    Such a file is another dataset in VQA's layout, with a filler for a field that it lacks.
    """
    table = read.table
    if not {"main_answer", "answers"} <= set(table.column_names):
        return read
    rows = table.select(["main_answer", "answers"]).slice(0, _TRIAL_ROWS).drop_null().to_pylist()
    among = sum(row["main_answer"].lower() in map(str.lower, row["answers"]) for row in rows)
    if 2 * among >= len(rows):
        return read
    return replace(read, table=table.drop_columns("main_answer"), format="converted")


def without_lone_split(read: QuestionTable) -> pa.Table:
    """Return the table without a known dataset's `split` column, if that has only one value.

    CLEVR and A-OKVQA name their file's split in each record, and a name that the user gives wins.
    """
    table = read.table
    is_lone = "split" in table.column_names and len(table["split"].unique()) == 1
    return table.drop_columns("split") if is_lone and not is_own(read.format) else table


def _same_input(first: str, second: str) -> bool:
    return first == second or (
        len(paths := input_files(first)) > 1 and paths == input_files(second)
    )


@rarely_collecting()
def _read(
    location: str,
    settings: InputSettings,
    pictures: bool,
    declared: Declared,
    is_joined: bool = False,
) -> QuestionTable:
    """Read the files of one location, in order, as one table."""
    # The readers need msgspec, which a machine that only extracts may lack.
    from vqa_prep.datasets.detect import open_rows

    settings = declared.applied_to(settings)
    is_trial = settings.limit and settings.val_fraction is None
    collector = Collector(settings, max(settings.limit or 0, _TRIAL_ROWS) if is_trial else None)
    formats: dict[str, str] = {}
    try:
        for number, path in enumerate(globs.expand(location)):
            source = Source(path, settings.encoding, prefer=_OFFICIAL_MEMBER)
            file = number if pictures else None
            name, rows = open_rows(source, settings, collector.seen, file, declared)
            formats.setdefault(name, path)
            if len({FORMATS[each] for each in formats}) > 1:
                found = " and ".join(f"{path} as {name}" for name, path in formats.items())
                raise VqaPrepError(f"One split cannot hold {found}. Give each its own --split.")
            collector.add(declared.placed(rows, path) if declared.pictures else rows, source)
            if collector.has_enough:
                break
    except NotText as error:
        raise VqaPrepError(
            f"{error} Or name its encoding: Excel's plain CSV is usually --encoding cp1252."
        ) from None
    except RecursionError:  # the parser took it, but a search for nested questions did not
        raise VqaPrepError(
            f"{path} has a record that is nested too deeply to read. Check that it is the right "
            "file."
        ) from None
    result = collector.result(location, name, is_joined)
    if "question" in result.table.column_names and result.table["question"].null_count:
        raise VqaPrepError(
            f"{location} would be one split, but only some of these files have questions. Name "
            "the file of questions, and give the one of answers with --annotations."
        )
    return replace(result, table=_with_picture_ids(result.table))


def _with_picture_ids(table: pa.Table) -> pa.Table:
    """Give an embedded picture its hash as `image_id`, if it has no id and no name of its own."""
    if "image_sha256" not in table.column_names:
        return table
    ids = pc.utf8_slice_codeunits(table["image_sha256"], 0, 16)
    if "image_id" not in table.column_names:
        return table.add_column(1, "image_id", ids)
    own = table["image_id"]
    if "image_name" not in table.column_names or not own.equals(table["image_name"]):
        return table
    pairs = table.group_by(["image_id", "image_sha256"]).aggregate([]).drop_null()
    is_unique = len(pairs) == len(pairs["image_id"].unique())
    return table.set_column(1, "image_id", pc.coalesce(*((own, ids) if is_unique else (ids, own))))


def _with_number_ids(result: QuestionTable) -> QuestionTable:
    """Turn the ids of a file without types into integers, if all of them print back the same."""
    if result.format not in ("csv", "tsv", "excel"):
        return result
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
