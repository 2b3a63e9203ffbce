"""The text stages as Beam transforms. Elements are dicts, and keep their other keys."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import pyarrow as pa

from vqa_prep.answers.settings import AnswerSettings
from vqa_prep.answers.vocabulary import answer_index, build_answers, normalized_counts, soft_scores
from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.settings import build, without_none
from vqa_prep.core.split_names import clean_name, counted_splits, usual_name
from vqa_prep.datasets.answer_lists import decide_lists, default_metric, kind_of_lists
from vqa_prep.datasets.cells import UnclearAnswers, answers_of
from vqa_prep.datasets.formats import FORMATS
from vqa_prep.layouts.lay_out import QuestionLayout, lay_out
from vqa_prep.layouts.settings import LayoutSettings
from vqa_prep.pipelines.shard_transforms import add_counts
from vqa_prep.text.tokens import tokenize

Row = Any  # a dict; Beam would refuse a stricter hint than the one that it infers upstream
_REMEMBERED = 200_000  # layouts, which take about 100 MB


@dataclass
class _Rules:
    vocabulary: list[str]
    index: Mapping[str, int]
    settings: AnswerSettings
    metric: str


class Tokenize(beam.PTransform):
    """`rows | Tokenize()`: dicts with "question" gain "tokens"."""

    def expand(self, rows: Any) -> Any:
        return rows | beam.Map(_tokenize)


class ParseLayouts(beam.PTransform):
    """`rows | ParseLayouts(detail="full")`: "question" gives "query", "layout", "has_content".

    The keywords are the settings of `vqa-prep layouts`.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = build(LayoutSettings, without_none(settings), "layouts")
        self._known: dict[str, QuestionLayout] = {}

    def _lay_out(self, questions: list[str]) -> list[QuestionLayout]:
        """Most questions repeat in other batches, so each worker remembers the latest."""
        if self.settings.parser == "conllu":  # a treebank may give one text two trees
            return lay_out(questions, self.settings)
        known = self._known = self._known if len(self._known) < _REMEMBERED else {}
        new = [question for question in questions if question not in known]
        known.update(zip(new, lay_out(new, self.settings), strict=True))
        return [known[question] for question in questions]

    def _parse(self, rows: list[Row]) -> Iterator[Row]:
        for row, found in zip(rows, self._lay_out([*map(_question, rows)]), strict=True):
            if found.refused:
                log.warning(f"{row['question'][:40]!r} is laid out as empty: {found.refused}.")
            yield {
                **row,
                "query": found.query,
                "layout": found.layout,
                "has_content": found.has_content,
            }

    def expand(self, rows: Any) -> Any:
        return rows | beam.BatchElements(4096, 4096) | beam.FlatMap(self._parse)


class ScoreAnswers(beam.PTransform):
    """`rows | ScoreAnswers(min_count=9)`: dicts with "answers" gain "labels" and "scores".

    The keywords are the settings of `vqa-prep answers`; `vocab` may also be a list. As in
    `prepare`, rows with VQA's "multiple_choice_answer" get VQA's rules, and if rows have a "split",
    only train is counted.
    """

    def __init__(self, vocab: Any = None, **settings: Any) -> None:
        super().__init__()
        self.entries = list(vocab) if isinstance(vocab, list | tuple) else None
        given = without_none({"vocab": "a list" if self.entries is not None else vocab, **settings})
        self.settings = build(AnswerSettings, given, "answers")

    def _decide(self, tally: Any) -> _Rules:
        """Turn the sum of `_tally` over all rows into what `_score` needs."""
        shapes = [key[1:] for key in tally if key[0] == "row"]
        format = "vqa" if shapes and all(is_vqa for is_vqa, _, _ in shapes) else "json"
        settings = self.settings.resolved(**FORMATS[format].defaults("answers"))
        lists = kind_of_lists({count for _, count, _ in shapes}, any(r for _, _, r in shapes))
        metric = settings.metric or default_metric(format, decide_lists([lists]), ())
        votes = [(key[1], key[2], count) for key, count in tally.items() if key[0] == "vote"]
        splits = counted_splits(settings.splits, sorted({split for split, _, _ in votes}))
        if votes and not splits:
            raise VqaPrepError(f"No row has the split {' or '.join(settings.splits)} to count.")
        counts = normalized_counts(((a, n) for s, a, n in votes if s in splits), settings)
        entries = build_answers(counts, settings) if self.entries is None else self.entries
        return _Rules(entries, answer_index(entries, settings), settings, metric)

    def _rules(self, rows: Any) -> Any:
        tallies = rows | beam.BatchElements(4096, 4096) | beam.Map(_tally)
        summed = tallies | beam.CombineGlobally(add_counts).without_defaults()
        return summed | beam.Map(self._decide)

    def expand(self, rows: Any) -> Any:
        batches = rows | "To score" >> beam.BatchElements(4096, 4096)
        if self.settings.vocab and self.settings.metric and self.settings.normalize:
            rules = self._decide(Counter())  # nothing depends on the rows, so they may be a stream
            return batches | beam.FlatMap(lambda batch: _score(batch, [rules]))
        return batches | beam.FlatMap(_score, beam.pvalue.AsList(self._rules(rows)))


class AnswerVocabulary(ScoreAnswers):
    """`rows | AnswerVocabulary(min_count=9)`: one element, the list that "labels" index."""

    def expand(self, rows: Any) -> Any:
        return self._rules(rows) | beam.Map(lambda rules: rules.vocabulary)


def _tokenize(row: Row) -> Row:
    tokens = tokenize(_question(row))
    return {**row, "tokens": tokens}


def _question(row: Row) -> str:
    if not isinstance(row, Mapping) or not isinstance(row.get("question"), str):
        raise VqaPrepError(f'Each element must be a dict with a text "question", not {row!r:.80}.')
    return row["question"]


def _answers(row: Row) -> list[str]:
    try:
        return answers_of(row)
    except (BadRecord, UnclearAnswers) as error:
        raise VqaPrepError(f"{row!r:.80} cannot be scored: {str(error).rstrip('.')}.") from None


def _tally(rows: list[Row]) -> Any:
    """Count the shapes of the answer lists, and each split's votes."""
    tally: Counter[tuple[Any, ...]] = Counter()
    votes: dict[str | None, list[str]] = defaultdict(list)
    for row in rows:
        if answers := _answers(row):
            main, split = row.get("multiple_choice_answer"), row.get("split")
            tally["row", main is not None, len(answers), len(set(answers)) < len(answers)] += 1
            votes[split if isinstance(split, str) else None] += answers if main is None else [main]
    for split, answers in votes.items():
        name = usual_name(clean_name(split) or "train")
        tally.update({("vote", name, answer): n for answer, n in Counter(answers).items()})
    return tally


def _score(rows: list[Row], side_input: list[_Rules]) -> Iterator[Row]:
    (rules,), answers = side_input, pa.array(map(_answers, rows), pa.list_(pa.string()))
    columns = soft_scores(answers, rules.index, rules.settings, rules.metric)
    for row, labels, scores in zip(rows, *(each.to_pylist() for each in columns), strict=True):
        yield {**row, "labels": labels, "scores": scores}
