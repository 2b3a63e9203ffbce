"""Recognise by their columns the known datasets that come as one table, as on the hub."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from vqa_prep.datasets.formats import FORMATS
from vqa_prep.datasets.record_fields import fold, value_at
from vqa_prep.datasets.settings import InputSettings


@dataclass(frozen=True)
class KnownTable:
    """A dataset's columns, and the settings that read them."""

    format: str
    signature: str  # the columns that it must have
    settings: dict[str, Any] = field(default_factory=dict)  # where the user gives none
    extras: dict[str, str] = field(default_factory=dict)  # our column: the dataset's
    # Where a user's table could have the same columns: a test that most records must pass.
    fits: Callable[[Any], bool] | None = None

    def applied_to(self, settings: InputSettings) -> InputSettings:
        unset = {k: v for k, v in self.settings.items() if getattr(settings, k) is None}
        return replace(settings, **unset)


def _has_ten_answers(record: Any) -> bool:
    return isinstance(answers := value_at(record, "answers"), list) and len(answers) == 10


def _has_vizwiz_id(record: Any) -> bool:
    return str(value_at(record, "question_id")).startswith("VizWiz_")


def _has_chartqa_type(record: Any) -> bool:
    kind = str(value_at(record, "type"))
    return bool(re.fullmatch("(human|augmented)_(train|val|test)", kind))


_KNOWN = [
    KnownTable(
        "vqa", "question answers multiple_choice_answer",
        {"answer_column": "answers"}, {"main_answer": "multiple_choice_answer"},
    ),
    KnownTable("textvqa", "question answers set_name image_classes flickr_original_url"),
    KnownTable(
        "aokvqa", "question choices direct_answers difficult_direct_answer",
        {"answer_column": "direct_answers", "answer_separator": "list", "choice_answer": "from0"},
        {"unscored": "difficult_direct_answer"},
    ),
    KnownTable("docvqa", "questionId question docId ucsf_document_id ucsf_document_page_no"),
    KnownTable(
        "infographicvqa", "questionId question image_local_name image_url ocr_output_file",
        {"image_column": "image_local_name"},
    ),
    KnownTable("infographicvqa", "questionId question image image_url ocr data_split"),
    KnownTable(
        "chartqa", "imgname query label", {"question_column": "query", "answer_column": "label"}
    ),
    KnownTable(
        "chartqa", "image query label human_or_machine",
        {"question_column": "query", "answer_column": "label"},
    ),
    KnownTable(
        "lxmert", "question_id img_id sent", {"question_column": "sent"}, {"answer_scores": "label"}
    ),
    KnownTable(
        "vizwiz", "question_id question answers category",
        extras={"answer_type": "category"}, fits=_has_vizwiz_id,
    ),
    KnownTable(
        "okvqa", "question_id question answers question_type answer_type", fits=_has_ten_answers
    ),
    KnownTable(
        "chartqa", "type question answer", extras={"question_type": "type"}, fits=_has_chartqa_type
    ),
    # lmms-eval's logs, which name a score after the task's metric.
    KnownTable("docvqa", "doc_id filtered_resps anls"),
    KnownTable("chartqa", "doc_id filtered_resps relaxed_overall"),
]  # fmt: skip


def known_table(
    header: Sequence[str], settings: InputSettings, sample: Sequence[Any] | None = ()
) -> KnownTable | None:
    """Return the known dataset that has these columns and first records, or None.

    If `sample` is None, return the dataset that the table may be. The user's word wins: naming
    another format, or only the column of answers, gives None.
    """
    names = set(map(fold, header))
    for known in _KNOWN:
        if names.issuperset(map(fold, known.signature.split())):
            if settings.format is not None:
                return known if FORMATS[settings.format] is FORMATS[known.format] else None
            if not known.fits or sample is None or 2 * sum(map(known.fits, sample)) > len(sample):
                return known if settings.answer_column is None else None
    return None
