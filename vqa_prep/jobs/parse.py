"""Lay out a file of questions in memory, for printing: no folder and no Beam."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vqa_prep.core import files
from vqa_prep.core.errors import UsageError
from vqa_prep.core.progress import progress
from vqa_prep.core.records import Id, SetAside
from vqa_prep.core.settings import build
from vqa_prep.jobs.parse_pool import process_map, usable_cores
from vqa_prep.layouts.settings import LayoutSettings
from vqa_prep.layouts.stage import Result, lay_out
from vqa_prep.layouts.statistics import Statistics, summarize

SHARD_SIZE = 4096  # distinct questions
_MOST_WORKERS = 8  # past this, reading and printing take longer than parsing


@dataclass
class Questions:
    ids: list[Id]
    texts: list[str]
    source: str
    format: str
    set_aside: list[SetAside]


@dataclass
class LaidOut:
    rows: list[tuple[Id, str, Result]]  # in input order
    set_aside: list[SetAside]


def typed_questions(texts: Sequence[str]) -> Questions:
    if not all(text.strip() for text in texts):
        raise UsageError('-q is empty. Write -q "What color is the truck?"')
    return Questions(list(range(len(texts))), list(texts), "-q", "text", [])


def read_file(location: str, values: Mapping[str, Any]) -> Questions:
    from vqa_prep.core.streams import Source, outer_file
    from vqa_prep.datasets.read import read_questions
    from vqa_prep.datasets.settings import InputSettings

    if location != "-" and not files.exists(outer_file(location)):
        hint = "For one question, use -q." if " " in location else "Check the path."
        raise UsageError(f"{location} does not exist. {hint}")
    read = read_questions(location, None, build(InputSettings, values, "input"))
    ids, texts = (read.table[name].to_pylist() for name in ("question_id", "question"))
    return Questions(ids, texts, Source(location).name, read.format, read.set_aside)


def is_conllu(location: str, values: Mapping[str, Any]) -> bool:
    from vqa_prep.core.streams import Source, outer_file
    from vqa_prep.datasets.detect import open_rows
    from vqa_prep.datasets.settings import InputSettings

    if location == "-" or not files.exists(outer_file(location)) or location.endswith(".zip"):
        return False
    settings = build(InputSettings, values, "input")
    return open_rows(Source(location, settings.encoding), settings)[0] == "conllu"


def settings_for(values: Mapping[str, Any], questions: Questions, location: str) -> LayoutSettings:
    """Build the settings. Unless a parser is named, SHAPES and CoNLL-U files bring their own."""
    from vqa_prep.datasets.formats import FORMATS

    if "parser" not in values and questions.format == "conllu":
        values = {"parser": "conllu", "parses": location, **values}
    elif grammar := FORMATS[questions.format].grammar:
        values = {"parser": grammar, **values}
    return build(LayoutSettings, values, "layouts")


def lay_out_questions(
    questions: Questions,
    settings: LayoutSettings,
    with_parse: bool = False,
    workers: int | None = None,
    shard_size: int | None = None,
) -> LaidOut:
    if with_parse and settings.parser == "shapes":
        raise UsageError("The SHAPES grammar makes no tree for --with-parse. Add --parser builtin.")
    size = shard_size or SHARD_SIZE
    if settings.parser in ("shapes", "conllu") or len(questions.texts) <= size:
        results = lay_out(questions.texts, settings, with_parse)
    else:
        found = _in_shards(questions.texts, settings, with_parse, workers, size)
        results = [found[text] for text in questions.texts]
    laid_out = LaidOut([], list(questions.set_aside))
    for row in zip(questions.ids, questions.texts, results, strict=True):
        if reason := row[2].refused:
            laid_out.set_aside.append(SetAside("question", row[0], reason, questions.source))
        else:
            laid_out.rows.append(row)
    return laid_out


def folder_statistics(location: str) -> Statistics:
    """Return the statistics of a prepared folder's layouts, over all its splits."""
    from vqa_prep.jobs.workspace import read_table
    from vqa_prep.store.folder import Folder
    from vqa_prep.store.manifest import read_manifest

    folder = Folder(location)
    manifest, layouts, has_content = read_manifest(folder), [], []
    for split in (name for name, figures in manifest.splits.items() if "layouts" in figures):
        for file in manifest.example_files(split):
            table = read_table(folder, file.path, ["layout", "has_content"])
            layouts += table["layout"].to_pylist()
            has_content += table["has_content"].to_pylist()
    return summarize(layouts, has_content)


def _in_shards(
    texts: list[str], settings: LayoutSettings, with_parse: bool, workers: int | None, size: int
) -> dict[str, Result]:
    # Questions of like length share a shard, which gives the parser fuller batches.
    distinct = sorted(set(texts), key=lambda text: (len(text), text), reverse=True)
    shards = [distinct[start : start + size] for start in range(0, len(distinct), size)]
    if workers is None:  # the other parsers take seconds and much memory to load
        workers = min(usable_cores(), _MOST_WORKERS) if settings.parser == "builtin" else 1
    work = functools.partial(lay_out, settings=settings, with_parse=with_parse)
    found: dict[str, Result] = {}
    with (
        process_map(min(workers, len(shards))) as map_shards,
        progress("layouts", len(distinct), "distinct questions") as advance,
    ):
        for shard, results in zip(shards, map_shards(work, shards), strict=True):
            found.update(zip(shard, results, strict=True))
            advance(len(shard))
    return found
