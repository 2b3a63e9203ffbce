"""Recognise which dataset a JSON file is from, and read it with that dataset's reader."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.streams import Source
from vqa_prep.datasets.arrays import Columns
from vqa_prep.datasets.declared import Declared
from vqa_prep.datasets.files import json_stream
from vqa_prep.datasets.files.json_stream import Shape
from vqa_prep.datasets.for_scoring import ForScoring
from vqa_prep.datasets.formats import FORMATS
from vqa_prep.datasets.own import own_table, sample_logs
from vqa_prep.datasets.own.columns import USUAL_NAMES
from vqa_prep.datasets.readers import aokvqa, clevr, easyvqa, genome, gqa, textvqa, vizwiz, vqa
from vqa_prep.datasets.record_fields import first_steps, fold
from vqa_prep.datasets.rows import SAMPLE_RECORDS, Row, as_object
from vqa_prep.datasets.settings import InputSettings

_DATASETS: dict[str, Any] = {
    "clevr": clevr,
    "aokvqa": aokvqa,
    "genome": genome,
    "gqa": gqa,
    "vqa": vqa,
    "textvqa": textvqa,
    "vizwiz": vizwiz,
}
_OWN_COLUMNS = {fold(name) for role in ("image", "answer", "answers") for name in USUAL_NAMES[role]}


def read_json(
    source: Source, settings: InputSettings, part: own_table.Part, declared: Declared
) -> tuple[str, Iterator[Row]]:
    """Return the format's name and its rows."""
    shape, first = _find_shape(source, settings), part.first
    records = json_stream.records(source, shape)
    sample = list(islice(records, SAMPLE_RECORDS))
    records = chain(sample, records)
    objects = [record for record in sample if isinstance(record, dict)]
    name = settings.format or _recognise(sample, shape, settings)
    reader = FORMATS[name].reader
    if reader in ("own", "table"):
        if (whole := _with_other_lists(source, shape, settings)) != shape:
            records = json_stream.records(source, whole)
        name, rows = own_table.read_table(
            records, own_table.header_of(sample), settings, part, name, declared
        )
        return name, rows if sample else iter(())
    records = iter(declared.records(records, source.location))
    if reader == "easyvqa":
        return name, (easyvqa.to_row(record, i) for i, record in enumerate(records, first))
    has_capitals = any(not key.islower() for record in objects for key in record)
    if reader == "genome":
        records = map(_lower_keys, genome.questions(map(_lower_keys, records)))
    elif has_capitals:
        records = map(_lower_keys, records)
    if reader != "vqa":
        return name, _rows(records, _DATASETS[reader].to_row, first)
    has_questions = any("question" in _lower_keys(record) for record in objects)
    needs_records = settings.needs_records or declared.labels or declared.pictures
    if not (needs_records or has_capitals or any("split" in record for record in objects)):
        length = settings.max_question_length
        shortcut = partial(vqa.official_columns, has_questions=has_questions, max_length=length)
        records = json_stream.records(source, shape, shortcut)
    return name, _rows(records, vqa.question_row if has_questions else vqa.annotation_row, first)


def json_records(source: Source, settings: InputSettings) -> Iterator[Any]:
    """Yield a JSON file's records as they are, whichever dataset they are from."""
    shape = _with_other_lists(source, _find_shape(source, settings), settings)
    return json_stream.records(source, shape)


def _with_other_lists(source: Source, shape: Shape, settings: InputSettings) -> Shape:
    """Return the shape that takes in all of a file's lists of records. Only results have one."""
    if (other := json_stream.other_list(source, shape, _field_test(settings))) is None:
        return shape
    if isinstance(settings, ForScoring):
        return Shape("results")
    raise VqaPrepError(
        f"{source.location} has records under both {shape.key!r} and {other!r}. Save "
        "each list as a file of its own, or join splits into one list with a `split` key."
    )


def _find_shape(source: Source, settings: InputSettings) -> Shape:
    name = source.name.lower().removesuffix(".gz")
    if settings.format == "jsonl" or name.endswith((".jsonl", ".ndjson")):
        line = next((line for line in source.lines() if line.strip()), "")
        if not line.lstrip().startswith("[") and line.strip() != "{":  # else misnamed JSON
            return Shape("lines")
    return json_stream.find_shape(source, _field_test(settings), isinstance(settings, ForScoring))


def _field_test(settings: InputSettings) -> Callable[[str], bool]:
    """Return a test for the keys that mark an object as a record."""
    named = filter(None, (settings.question_column, settings.answer_column))
    fields = {"question", "questionid", "answer", "answers", "imgname"}  # the last: ChartQA
    if isinstance(settings, ForScoring):
        fields |= {"prediction", fold(sample_logs.ID)}
    fields.update(*map(first_steps, named))
    return lambda key: fold(key) in fields


def _recognise(sample: list[Any], shape: Shape, settings: InputSettings) -> str:
    """Return the dataset that at least half of the sample fits, or else "json" or "jsonl"."""
    if not settings.names_columns:
        if sample and 2 * sum(map(easyvqa.is_triple, sample)) >= len(sample):
            return "easyvqa"
        objects = [_lower_keys(record) for record in sample if isinstance(record, dict)]
        key = shape.key and shape.key.lower()
        for name, reader in _DATASETS.items():
            if 2 * sum(_fits(reader, record, key) for record in objects) >= len(objects) > 0:
                return "converted" if name == "vqa" and vqa.is_converted(objects) else name
    return "jsonl" if shape.kind == "lines" else "json"


def _fits(reader: Any, record: dict[str, Any], key: str | None) -> bool:
    """Return whether a record is a dataset's, and has no image or answer that its reader drops."""
    others = _OWN_COLUMNS.difference(map(fold, reader.COLUMNS))
    return reader.recognises(record, key) and others.isdisjoint(map(fold, record))


def _rows(
    records: Iterable[Any], to_row: Callable[[dict[str, Any], int], Row], first: int
) -> Iterator[Row]:
    for position, record in enumerate(records, first):
        if type(record) is Columns:
            yield record
            continue
        try:
            row = to_row(as_object(record), position)
            if "split" in record:
                row["split"] = record["split"]
        except BadRecord as error:
            row = {**to_row({}, position), "problem": str(error)}
        row["record"] = record
        yield row


def _lower_keys(record: Any) -> Any:
    return {k.lower(): v for k, v in record.items()} if isinstance(record, dict) else record
