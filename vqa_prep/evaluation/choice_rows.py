"""Multiple choice: each question's choices and right position, and the position of each reply."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from string import ascii_uppercase
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.answers.normalize import normalize
from vqa_prep.answers.replies import unwrapped, without_stop, without_thinking
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.datasets.own.choice_cells import LABELLED, Choices, label_in
from vqa_prep.datasets.own.choices import Places, choices_in, read_places, without_labels
from vqa_prep.evaluation.named_choice import named_choice

_LETTER = r"^\(?[A-Z]\)?\.?$"
_IN_QUESTION = re.compile(r"(?:^|(?<=\s))(?:\(([A-Z])\):?|([A-Z])[.):])\s+|^([A-Z]) ", re.MULTILINE)


class ChoiceRow(NamedTuple):
    """A question's choices, without labels in their texts, and the positions of the right ones."""

    choices: Choices
    right: set[int]  # empty if its answer is none of them

    def shown(self, position: int) -> str:
        """Return a choice with its label, as in `B. blue`."""
        labels = self.choices.labels or ascii_uppercase
        label = labels[position] if position < len(labels) else position
        return f"{label}. {self.choices.texts[position]}".strip()


def choice_rows(table: pa.Table) -> dict[int, ChoiceRow]:
    """Return the rows that have choices, by their numbers."""
    cells: list[list[Any]] = [
        table[name].to_pylist() if name in table.column_names else []
        for name in ("answers", "right_choice", "right_position")
    ]
    rows = {}
    for row, (given, answers, apart, position) in enumerate(zip_longest(choices_in(table), *cells)):
        if given is None:
            continue
        texts, labels = without_labels(given)
        if position is None:
            right = _positions_of([apart] if apart else answers or [], given, texts)
        else:
            right = {position} if 0 <= position < max(len(texts), len(ascii_uppercase)) else set()
        # pandas writes a choice such as `None` as an empty cell, which may be the last one.
        absent = [""] * (max(right, default=0) + 1 - len(texts))
        rows[row] = ChoiceRow(Choices(texts + absent, labels), right)
    return rows


def _positions_of(answers: list[str], given: Choices, texts: list[str]) -> set[int]:
    """Return the positions of the choices whose text is one of the answers."""
    found = set()
    for answer in answers:
        places = read_places(answer, given)
        place = places.letter if places.text is None and LABELLED.fullmatch(answer) else places.text
        if place is not None:
            found |= {position for position, text in enumerate(texts) if text == texts[place]}
    return found


def with_listed_choices(table: pa.Table) -> pa.Table:
    """Add the choices that questions list in their own text, if their answers are letters."""
    if "choices" in table.column_names or "question" not in table.column_names:
        return table
    if pc.max(pc.list_value_length(table["answers"])).as_py() != 1:
        return table
    if not pc.any(pc.match_substring_regex(pc.list_flatten(table["answers"]), _LETTER)).as_py():
        return table
    choices, positions = [], []
    for question, answers in zip(
        *table.select(["question", "answers"]).to_pydict().values(), strict=True
    ):
        is_letter = answers and re.fullmatch(_LETTER, answers[0])
        position = ascii_uppercase.index(label_in(answers[0].rstrip("."))) if is_letter else None
        listed = _listed_in(question or "") if is_letter else []
        is_listed = position is not None and position < len(listed)
        choices.append(listed if is_listed else None)
        positions.append(position if is_listed else None)
    if not any(choices):
        return table
    table = table.append_column("choices", pa.array(choices, pa.list_(pa.string())))
    return table.append_column("right_position", pa.array(positions, pa.int32()))


def _listed_in(question: str) -> list[str]:
    """Return the texts after the last run of labels A, B and so on in a question."""
    best: list[re.Match[str]] = []
    run: list[re.Match[str]] = []
    for found in _IN_QUESTION.finditer(question):
        position = ascii_uppercase.index(found[found.lastindex or 0])
        if position == 0:
            run = [found]
        elif position == len(run):
            run.append(found)
            best = run
    ends = [*(found.start() for found in best[1:]), len(question)]
    texts = (question[found.end() : end] for found, end in zip(best, ends, strict=False))
    return [text.partition("\n")[0].strip().rstrip(",;") for text in texts]


def chosen_positions(
    replies: Sequence[str], choices: Sequence[Choices], rule: str, where: str, verbatim: bool
) -> list[int | None]:
    """Return the position that each reply names, or None. `verbatim` reads no sentences."""
    texts = [reply.strip() for reply in replies]
    places = [_places(*pair, rule) for pair in zip(texts, choices, strict=True)]
    for row, listed in enumerate(choices):
        if not verbatim and places[row] == (None,) * 4:
            inner = _places(without_stop(unwrapped(texts[row])), listed, rule)
            # Another line may name another choice, so only an index is taken from several lines.
            if inner.from0 is not None or "\n" not in without_thinking(texts[row]):
                places[row] = inner
    positions = _by_one_reading(places, choices, sum(map(bool, texts)), where)
    for row, listed in enumerate(choices):
        if not verbatim and positions[row] is None and places[row].from0 is None:
            positions[row] = named_choice(texts[row], listed)
    return positions


def _places(text: str, choices: Choices, rule: str) -> Places:
    """Return the positions that a whole reply names. An index is kept even if it is too large."""
    places = read_places(text, choices) if text else Places(None, None, None, None)
    if places.letter is not None and places.letter >= len(choices.texts):
        places = places._replace(letter=None)
    if places.text is None and places.letter is None and (form := normalize(text, rule)):
        alike = [n for n, each in enumerate(choices.texts) if normalize(each, rule) == form]
        return places._replace(text=alike[0]) if len(alike) == 1 else places
    return places


def _by_one_reading(
    places: list[Places], choices: Sequence[Choices], replies: int, where: str
) -> list[int | None]:
    """Decide whether a file's replies are texts or point at them, since `2` or `B` can be both."""
    numbers = [each for each in places if each.from0 is not None]
    # Among texts, a stray number is just a wrong answer. A choice's own number is its label.
    are_indices = 2 * len(numbers) > replies and all(each.letter is None for each in numbers)
    as_texts, as_pointers = [each.text for each in places], [each.letter for each in places]
    for row, each in enumerate(places if are_indices else ()):
        if each.from0 is not None and 0 <= each.from0 < len(choices[row].texts):
            as_pointers[row] = each.from0
    first, second = sorted((as_pointers, as_texts), key=lambda found: found.count(None))
    pairs = list(zip(first, second, strict=True))
    is_tied = first.count(None) == second.count(None) <= len(places) / 2
    if is_tied and any(None not in pair and pair[0] != pair[1] for pair in pairs):
        raise VqaPrepError(
            f"{where}: its answers could be the choices' texts, or point at them. Write each as a "
            "letter in brackets, such as (B)."
        )
    return [
        other if one is None and not (are_indices and each.from0 is not None) else one
        for (one, other), each in zip(pairs, places, strict=True)
    ]
