"""Tokens and layouts as Beam transforms. Elements are dicts, and keep their other keys."""

from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.setting_paths import locate
from vqa_prep.core.settings import build, without_none
from vqa_prep.layouts.lay_out import QuestionLayout, lay_out
from vqa_prep.layouts.settings import LayoutSettings
from vqa_prep.pipelines.batches import InBatches, Row
from vqa_prep.text.tokens import tokenize

_REMEMBERED = 200_000  # layouts, which take about 100 MB


class Tokenize(beam.PTransform):
    """A transform that adds "tokens" to dicts that have a "question": `rows | Tokenize()`."""

    def expand(self, rows: Any) -> Any:
        return rows | beam.Map(_tokenize)


class ParseLayouts(beam.PTransform):
    """A transform that adds "query", "layout" and "has_content" to dicts with a "question".

    Use it as `rows | ParseLayouts(detail="full")`. The keywords are the settings of `vqa-prep
    layouts`.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        given = locate(LayoutSettings, without_none(settings))
        self.settings = build(LayoutSettings, given, "layouts")

    def expand(self, rows: Any) -> Any:
        return rows | beam.ParDo(_Parse(self.settings), None)


class _Parse(InBatches):
    """A DoFn that adds each row's query and layout."""

    def __init__(self, settings: LayoutSettings) -> None:
        self._settings = settings
        self._known: dict[str, QuestionLayout] = {}

    def compute(self, rows: list[Row], side_input: None) -> Iterator[Row]:
        for row, found in zip(rows, self._lay_out([*map(_question, rows)]), strict=True):
            if found.refused:
                log.warning(f"{row['question'][:40]!r} is laid out as empty: {found.refused}.")
            yield {
                **row,
                "query": found.query,
                "layout": found.layout,
                "has_content": found.has_content,
            }

    def _lay_out(self, questions: list[str]) -> list[QuestionLayout]:
        """Return the questions' layouts, and remember recent ones, since most questions repeat."""
        if self._settings.parser == "conllu":  # a treebank may give one text two trees
            return lay_out(questions, self._settings)
        known = self._known = self._known if len(self._known) < _REMEMBERED else {}
        new = [question for question in questions if question not in known]
        known.update(zip(new, lay_out(new, self._settings), strict=True))
        return [known[question] for question in questions]


def _tokenize(row: Row) -> Row:
    tokens = tokenize(_question(row))
    return {**row, "tokens": tokens}


def _question(row: Row) -> str:
    if not isinstance(row, Mapping) or not isinstance(row.get("question"), str):
        raise VqaPrepError(f'Each element must be a dict with a text "question", not {row!r:.80}.')
    return row["question"]
