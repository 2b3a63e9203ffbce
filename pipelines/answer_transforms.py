"""The answers stage as Beam transforms: count all rows, decide the rules, and score each row."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.options.pipeline_options import StandardOptions

from vqa_prep.answers.settings import AnswerSettings
from vqa_prep.answers.vocabulary import answer_index, build_answers, normalized_counts, soft_scores
from vqa_prep.core.errors import BadRecord, UsageError, VqaPrepError
from vqa_prep.core.setting_paths import locate
from vqa_prep.core.settings import build, without_none
from vqa_prep.core.split_names import clean_name, counted_splits, usual_name
from vqa_prep.datasets.answer_lists import decide_lists, default_metric, kind_of_lists
from vqa_prep.datasets.formats import FORMATS
from vqa_prep.datasets.own.cells import UnclearCell
from vqa_prep.datasets.own.choices import Pointer, choose_reading
from vqa_prep.datasets.own.one_record import RecordAnswers, answers_of
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.pipelines.batches import InBatches, Row


@dataclass
class _Tally:
    """The counts from which `_Rules` are decided, summed over some rows."""

    # Rows by whether they are VQA's, how many answers they have, and whether an answer repeats.
    shapes: Counter[tuple[bool, int, bool]] = field(default_factory=Counter)
    # Votes by split and answer. A Pointer is an answer that points at a choice, such as `B` or `1`;
    # which choice it means is decided only when all of them have been seen.
    votes: Counter[tuple[str, str | Pointer]] = field(default_factory=Counter)
    pointers: Counter[Pointer] = field(default_factory=Counter)


@dataclass
class _Rules:
    """How every row is scored: the vocabulary, the normaliser and the metric."""

    vocabulary: list[str]
    index: Mapping[str, int]
    settings: AnswerSettings
    metric: str
    reading: str | None  # how to read the answers that point at choices


class ScoreAnswers(beam.PTransform):
    """A transform that adds "labels" and "scores" to dicts that have "answers".

    Use it as `rows | ScoreAnswers(min_count=9)`. The keywords are the settings of `vqa-prep
    answers`, and `choice_answer`; `vocab` may also be a list. As in `prepare`, rows with VQA's
    "multiple_choice_answer" get VQA's rules, an answer that points at a choice is that choice's
    text, and if rows have a "split", only train is counted.
    """

    def __init__(self, vocab: Any = None, choice_answer: str | None = None, **settings: Any):
        super().__init__()
        self.entries = list(vocab) if isinstance(vocab, list | tuple) else None
        given = without_none({"vocab": "a list" if self.entries is not None else vocab, **settings})
        self.settings = build(AnswerSettings, locate(AnswerSettings, given), "answers")
        self.reading = build(InputSettings, {"choice_answer": choice_answer}, "input").choice_answer

    def expand(self, rows: Any) -> Any:
        if not _is_stream(rows):
            return rows | beam.ParDo(_Score(), beam.pvalue.AsList(self._rules(rows)))
        if not (self.settings.vocab and self.settings.metric and self.settings.normalize):
            raise UsageError(
                "A stream never ends, so its answers cannot be counted. Give ScoreAnswers vocab, "
                "normalize and metric."
            )
        return rows | beam.ParDo(_ScoreStream(self.reading), [self._decide(_Tally())])

    def _rules(self, rows: Any) -> Any:
        """Return a collection of one `_Rules` for all windows, so that a label has one meaning."""
        everything = rows | beam.WindowInto(beam.window.GlobalWindows())
        tallies = everything | beam.BatchElements(4096, 4096) | beam.Map(_tally, self.settings)
        return tallies | beam.CombineGlobally(_sum).without_defaults() | beam.Map(self._decide)

    def _decide(self, tally: Any) -> _Rules:
        """Return the rules that `prepare` would choose for rows with these counts."""
        shapes, reading = tally.shapes, _choose_reading(tally.pointers, self.reading)
        format = "vqa" if shapes and all(is_vqa for is_vqa, _, _ in shapes) else "json"
        settings = self.settings.resolved(**FORMATS[format].defaults("answers"))
        lists = kind_of_lists({count for _, count, _ in shapes}, any(r for _, _, r in shapes))
        columns = ["choices"] if tally.pointers else []
        metric = settings.metric or default_metric(format, decide_lists([lists]), columns)
        splits = counted_splits(settings.splits, sorted({split for split, _ in tally.votes}))
        if tally.votes and not splits:
            raise VqaPrepError(f"No row has the split {' or '.join(settings.splits)} to count.")
        votes = (
            (answer.resolved(reading) if isinstance(answer, Pointer) else answer, count)
            for (split, answer), count in tally.votes.items()
            if split in splits
        )
        entries = self.entries
        if entries is None:
            named = ((text, count) for text, count in votes if text is not None)
            entries = build_answers(normalized_counts(named, settings), settings)
        return _Rules(entries, answer_index(entries, settings), settings, metric, reading)


class AnswerVocabulary(ScoreAnswers):
    """A transform that gives one element: the list of answers that "labels" index.

    Use it as `rows | AnswerVocabulary(min_count=9)`, with the keywords given to ScoreAnswers.
    """

    def expand(self, rows: Any) -> Any:
        if _is_stream(rows):
            raise UsageError("A stream never ends, so AnswerVocabulary cannot count its answers.")
        return self._rules(rows) | beam.Map(lambda rules: rules.vocabulary)


class _Score(InBatches):
    """A DoFn that scores rows by the rules in its side input."""

    def compute(self, rows: list[Row], side_input: list[_Rules]) -> Iterator[Row]:
        (rules,) = side_input
        texts = (each.scored(self.reading(each, rules), rules.metric) for each in map(_read, rows))
        answers = pa.array(texts, pa.list_(pa.string()))
        columns = soft_scores(answers, rules.index, rules.settings, rules.metric)
        for row, labels, scores in zip(rows, *(each.to_pylist() for each in columns), strict=True):
            yield {**row, "labels": labels, "scores": scores}

    def reading(self, answers: RecordAnswers, rules: _Rules) -> str | None:
        """Return how to read a row's answer that points at a choice, such as `B` or `1`."""
        return rules.reading


class _ScoreStream(_Score):
    """Scores rows that never end.

    A stream cannot be seen whole, so a multiple-choice answer such as `1` must have one meaning in
    its own row, unless `choice_answer` is given.
    """

    def __init__(self, given: str | None) -> None:
        self._given = given

    def reading(self, answers: RecordAnswers, rules: _Rules) -> str | None:
        if self._given or not answers.pointer:
            return self._given
        return _choose_reading(Counter([answers.pointer]), None)


def _is_stream(rows: Any) -> bool:
    return not rows.is_bounded or rows.pipeline.options.view_as(StandardOptions).streaming


def _choose_reading(pointers: Counter[Pointer], given: str | None) -> str | None:
    return choose_reading(pointers, given, "The input of ScoreAnswers", "the keyword choice_answer")


def _read(row: Row) -> RecordAnswers:
    if not isinstance(row, Mapping):
        raise VqaPrepError(f'Each element must be a dict with "answers", not {row!r:.80}.')
    try:
        return answers_of(row)
    except (BadRecord, UnclearCell) as error:
        raise VqaPrepError(f"{row!r:.80} cannot be scored: {str(error).rstrip('.')}.") from None


def _tally(rows: list[Row], settings: Any) -> Any:
    """Return the `_Tally` of one batch of rows."""
    tally = _Tally()
    votes: dict[str | None, list[Any]] = defaultdict(list)
    for row, answers in zip(rows, map(_read, rows), strict=True):
        direct, pointer = answers
        if not (direct or pointer):
            continue
        main, split = row.get("multiple_choice_answer"), row.get("split")
        tally.shapes[main is not None, len(direct) or 1, len(set(direct)) < len(direct)] += 1
        if pointer:
            tally.pointers[pointer] += 1
        counted = [pointer] if answers.uses_pointer(settings.metric) else direct
        votes[split if isinstance(split, str) else None] += counted if main is None else [main]
    for split, listed in votes.items():
        name = usual_name(clean_name(split) or "train")
        tally.votes.update({(name, answer): n for answer, n in Counter(listed).items()})
    return tally


def _sum(tallies: Iterable[Any]) -> Any:
    total = _Tally()
    for tally in tallies:
        for each in fields(_Tally):
            getattr(total, each.name).update(getattr(tally, each.name))
    return total
