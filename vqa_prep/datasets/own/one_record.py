"""Read the answers of a single record, as `prepare` would read them from a JSON file."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from vqa_prep.datasets.own.cells import answer_list, clean
from vqa_prep.datasets.own.choice_cells import is_withheld, read_choices
from vqa_prep.datasets.own.choices import Pointer, read_pointer
from vqa_prep.datasets.own.columns import choice_columns, find_columns
from vqa_prep.datasets.rows import answer_texts, as_text
from vqa_prep.datasets.settings import InputSettings

_DEFAULTS = InputSettings(image_column="", id_column="")


class RecordAnswers(NamedTuple):
    """A record's answers in words and, for multiple choice, its answer that names a choice."""

    direct: list[str]  # empty if its only answer is the pointer
    pointer: Pointer | None  # at the right choice

    def scored(self, reading: str | None, metric: str | None) -> list[str]:
        """Return the answers that count under a metric."""
        if self.pointer and self.uses_pointer(metric):
            return list(filter(None, [self.pointer.resolved(reading)]))
        return self.direct

    def uses_pointer(self, metric: str | None) -> bool:
        return self.pointer is not None and (metric == "choice" or not self.direct)


def answers_of(record: Mapping[str, Any]) -> RecordAnswers:
    """Return a record's answers. Raises BadRecord or UnclearCell."""
    *roles, choice_keys = _keys_to_read(tuple(record))
    answers, answer, right = (_cell(record.get(key)) if key else None for key in roles)
    direct = answer_texts(answer_list(answers, answer, _DEFAULTS, has_lists=True) or [])
    choices = (
        read_choices({key: _cell(record[key]) for key in choice_keys}) if choice_keys else None
    )
    if choice_keys and len(direct) == 1 and is_withheld(direct[0], choices):
        direct = []
    if choices and right is not None and not is_withheld(right, choices):
        return RecordAnswers(direct, read_pointer(as_text(right, "right_choice"), choices))
    if choices and len(direct) == 1:
        return RecordAnswers([], read_pointer(direct[0], choices))
    return RecordAnswers(direct, None)


@lru_cache(maxsize=256)
def _keys_to_read(keys: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the keys of the answers, the answer and the right choice, and the choices' keys."""
    header = [key for key in keys if isinstance(key, str)]
    found = find_columns(header, _DEFAULTS, "A row")
    return *map(found.get, ("answers", "answer", "right_choice")), choice_columns(header)


def _cell(value: Any) -> Any:
    """Return a value with Python's types in place of numpy's."""
    if isinstance(value, np.ndarray | tuple | list):
        return [_cell(item) for item in value]
    if isinstance(value, dict):
        return {key: _cell(item) for key, item in value.items()}
    if isinstance(value, np.generic):
        value = float(str(value)) if isinstance(value, np.floating) else value.item()
    return clean(value)
