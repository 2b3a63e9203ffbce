"""Lay out questions: parse each into a tree, and turn that into a query and a layout."""

import importlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from types import ModuleType
from typing import Any

from vqa_prep.core.devices import given_cores
from vqa_prep.core.errors import UsageError
from vqa_prep.core.processes import process_map, rarely_collecting
from vqa_prep.core.progress import progress
from vqa_prep.core.query import Query, QueryError, parse_layout, refuse_dates, to_layout
from vqa_prep.layouts.english import is_english
from vqa_prep.layouts.markup import without_placeholders, written_query
from vqa_prep.layouts.rules.question import ANYTHING, to_query
from vqa_prep.layouts.settings import LayoutSettings
from vqa_prep.layouts.shapes import shapes_query
from vqa_prep.layouts.tree import Parse
from vqa_prep.layouts.words import MAX_CHARACTERS, MAX_WORDS, split_words

VERSION = 4  # raise it whenever the rules give another query for some question

_BACK_ENDS = {"builtin": "builtin", "spacy": "spacy_model", "stanza": "stanza_model"}
BATCH = 5_000  # questions whose trees are in memory at once
_MOST_WORKERS = 16  # past this, reading and writing take longer than parsing
_QUESTIONS_PER_WORKER = 7_500  # as slow to parse as a worker is to start


@dataclass(frozen=True, slots=True)
class QuestionLayout:
    """One question as a query, `color(truck)`, and a layout, `classify[color](attend[truck])`."""

    query: str
    layout: str
    has_content: bool  # False: nothing in the question says where to look
    parse: Parse | None = None
    refused: str | None = None  # why it could not be laid out; it then has no content
    modules: tuple[str, ...] = field(default=(), repr=False)  # the layout's module instances


def identify(settings: LayoutSettings) -> dict[str, Any]:
    """Check that the parser is installed, and return all settings that affect the layouts."""
    identity = {"version": VERSION, "detail": settings.detail, "roots": settings.roots}
    if settings.parser == "shapes":
        return identity | {"parser": "shapes"}
    return identity | _back_end(settings).identify(settings)


def lay_out(
    questions: Sequence[str], settings: LayoutSettings, with_parse: bool = False
) -> list[QuestionLayout]:
    """Return each question's query and layout, in order. A repeated question is parsed once."""
    if settings.parser == "shapes":
        return [_result(shapes_query(question), True, None, settings) for question in questions]
    if settings.parser == "conllu":  # a treebank may give one text two trees
        return _lay_out_all(questions, settings, with_parse)
    distinct = list(dict.fromkeys(questions))
    results: dict[str, QuestionLayout] = {}
    for start in range(0, len(distinct), BATCH):
        batch = distinct[start : start + BATCH]
        with rarely_collecting():
            results.update(zip(batch, _lay_out_all(batch, settings, with_parse), strict=True))
    return [results[question] for question in questions]


def lay_out_in_parallel(
    questions: Sequence[str],
    settings: LayoutSettings,
    with_parse: bool = False,
    workers: int | None = None,
    shard_size: int | None = None,
) -> list[QuestionLayout]:
    """Do what `lay_out` does, with a progress bar and worker processes for many questions."""
    if with_parse and settings.parser == "shapes":
        raise UsageError("The SHAPES grammar makes no tree for --with-parse. Add --parser builtin.")
    size = shard_size or BATCH
    if settings.parser in ("shapes", "conllu") or len(questions) <= size:
        return lay_out(questions, settings, with_parse)
    # Questions of like length share a shard, which gives the parser fuller batches.
    distinct = sorted(set(questions), key=lambda text: (len(text), text), reverse=True)
    shards = [distinct[start : start + size] for start in range(0, len(distinct), size)]
    workers = workers or workers_for(len(distinct), settings)
    work = partial(lay_out, settings=settings, with_parse=with_parse)
    found: dict[str, QuestionLayout] = {}
    with (
        process_map(min(workers, len(shards))) as map_shards,
        progress("layouts", len(distinct), "distinct questions") as advance,
    ):
        for shard, results in zip(shards, map_shards(work, shards), strict=True):
            found.update(zip(shard, results, strict=True))
            advance(len(shard))
    return [found[question] for question in questions]


def workers_for(questions: int, settings: LayoutSettings) -> int:
    """Return how many worker processes to start for this many questions.

    Only the built-in parser gets more than one. The others load slowly and take much memory.
    """
    most = min(given_cores(), _MOST_WORKERS) if settings.parser == "builtin" else 1
    return max(min(most, questions // _QUESTIONS_PER_WORKER), 1)


def refusal(question: str) -> str | None:
    """Return why a question is too long to parse, if it is."""
    if len(question) > MAX_CHARACTERS:
        return f"it has {len(question):,} characters, and the parser's limit is {MAX_CHARACTERS:,}"
    if (len(question) > MAX_WORDS or not question.isascii()) and (
        count := len(split_words(question))
    ) > MAX_WORDS:
        return f"it has {count} words and marks, and the parser's limit is {MAX_WORDS}"
    return None


def count_foreign(without_content: Iterable[str]) -> int:
    """Count how many of these questions are not English."""
    return sum(uses for text, uses in Counter(without_content).items() if not is_english(text))


def count_modules(layouts: Iterable[str]) -> Counter[str]:
    """Count the uses of each module with its word, such as `attend[truck]`, in printed layouts."""
    counts: Counter[str] = Counter()
    for layout, uses in Counter(layouts).items():
        for instance in parse_layout(layout).modules:
            counts[instance] += uses
    return counts


def modules_json(counts: Counter[str]) -> dict[str, int]:
    """Return the content of vocab/modules.json: each module's count, the commonest first."""
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _back_end(settings: LayoutSettings) -> ModuleType:
    """Import the chosen parser's module, which has `identify` and `parse_questions`."""
    kind = settings.parser.partition(":")[0]
    return importlib.import_module(f"vqa_prep.layouts.parsers.{_BACK_ENDS.get(kind, kind)}")


def _lay_out_all(
    questions: Sequence[str], settings: LayoutSettings, with_parse: bool
) -> list[QuestionLayout]:
    """Parse and lay out every question, repeats included. Only English ones are parsed."""
    screened = [_screen(question, settings) for question in questions]
    texts = [each for each in screened if isinstance(each, str)]
    parses = iter(_back_end(settings).parse_questions(texts, settings))
    return [
        _from_parse(next(parses), settings, with_parse) if isinstance(each, str) else each
        for each in screened
    ]


def _screen(question: str, settings: LayoutSettings) -> str | QuestionLayout:
    """Return the text to parse, or the layout of a question that is long, foreign or a query."""
    if reason := refusal(question):
        return _empty_layout(reason, settings)
    if settings.parser == "conllu":  # its trees are read in order, so none can be left out
        return question
    text = without_placeholders(question)
    try:
        if query := written_query(text):
            refuse_dates(to_layout(query))
            return _result(query, True, None, settings)
    except QueryError as error:
        return _empty_layout(f"its query has no layout. {error.reason.rstrip('.')}", settings)
    return text if is_english(text) else _empty_layout(None, settings)


def _from_parse(parse: Parse, settings: LayoutSettings, with_parse: bool) -> QuestionLayout:
    """Return the layout of a parsed question, or one without content if it cannot be laid out."""
    if len(parse.words) > 2 * MAX_WORDS:  # a ready parse may be longer than its text
        return _empty_layout(f"its tree has {len(parse.words):,} words", settings)
    query, has_content = to_query(parse, settings.detail)
    try:
        return _result(query, has_content, parse if with_parse else None, settings)
    except QueryError as error:
        return _empty_layout(f"its query has no layout. {error.reason.rstrip('.')}", settings)


def _result(
    query: Query, has_content: bool, parse: Parse | None, settings: LayoutSettings
) -> QuestionLayout:
    layout = to_layout(query, settings.roots)
    return QuestionLayout(str(query), str(layout), has_content, parse, None, tuple(layout.modules))


def _empty_layout(reason: str | None, settings: LayoutSettings) -> QuestionLayout:
    """Return a layout without content, for a question that is refused or is not English."""
    return replace(_result(Query("what", (ANYTHING,)), False, None, settings), refused=reason)
