"""Recognise by their columns the known datasets that come as one table, as on the hub."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from vqa_prep.datasets.formats import FORMATS
from vqa_prep.datasets.record_fields import fold
from vqa_prep.datasets.settings import InputSettings


@dataclass(frozen=True)
class KnownTable:
    """A dataset's columns, and the settings that read them."""

    format: str
    signature: str  # the columns that it must have
    settings: dict[str, Any] = field(default_factory=dict)  # where the user gives none
    extras: dict[str, str] = field(default_factory=dict)  # our column: the dataset's

    def applied_to(self, settings: InputSettings) -> InputSettings:
        unset = {k: v for k, v in self.settings.items() if getattr(settings, k) is None}
        return replace(settings, **unset)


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
]  # fmt: skip


def known_table(header: Sequence[str], settings: InputSettings) -> KnownTable | None:
    """Return the known dataset that has these columns, or None.

    The user's word wins: naming another format, or only the column of answers, gives None.
    """
    names = set(map(fold, header))
    for known in _KNOWN:
        if names.issuperset(map(fold, known.signature.split())):
            if settings.format is None:
                return known if settings.answer_column is None else None
            return known if FORMATS[settings.format] is FORMATS[known.format] else None
    return None
