"""Respell answers for trainers that normalise them, so that no two answers become one."""

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass

from vqa_prep.answers.normalize import normalize
from vqa_prep.answers.settings import AnswerSettings
from vqa_prep.answers.vocabulary import answer_index
from vqa_prep.core.logs import log


@dataclass(frozen=True)
class Habits:
    """How a trainer rewrites answers."""

    name: str
    clean: Callable[[str], str]  # an answer -> its key in the trainer's vocabulary
    says: Callable[[str], str]  # an exported answer -> how the trainer spells it when predicting
    keeps: Callable[[str], bool]  # whether an answer may be exported without a suffix


def _vqa_rule(answer: str) -> str:
    return normalize(answer, "vqa")


def _mmf_rule(answer: str) -> str:
    return re.sub(r"[,?]", "", answer.lower()).replace("'s", " 's").strip()


OPENVQA = Habits("openvqa", _vqa_rule, says=str, keeps=lambda entry: True)
# MMF predicts the normalised text, and `evaluate` could not tell that `1000` stands for `1,000`.
MMF = Habits("MMF", _mmf_rule, says=_mmf_rule, keeps=lambda entry: not re.search("[,?]", entry))


class Spellings:
    """Chooses a text for each answer that stays distinct after one trainer has normalised it.

    An answer keeps its own text where it can. Otherwise its index in the vocabulary is appended:
    `cd4-` becomes `cd4- label1`. Two lists follow the vocabulary's order: `keys` has the normalised
    texts that the trainer looks up, and `predictions` has the texts that it predicts.
    """

    def __init__(self, vocabulary: list[str], settings: AnswerSettings, habits: Habits) -> None:
        self._vocabulary, self._rule, self._habits = vocabulary, settings.rule, habits
        self._index = answer_index(vocabulary, settings)
        self._labels: dict[str, int] = {}  # by key
        self._entries = [" ".join(entry.split()) for entry in vocabulary]
        self._texts = list(self._entries)
        known = set(self._entries)
        # Answers that the trainer does not rewrite go first, so that they need no suffix.
        order = sorted(enumerate(self._entries), key=lambda each: habits.clean(each[1]) != each[1])
        for label, entry in order:
            plain = [entry, f"{entry} label{label}"][not habits.keeps(entry) :]
            last_resorts = (f"label{label}{'x' * more}" for more in itertools.count())
            for text in itertools.chain(plain, last_resorts):
                said = habits.says(text)
                if self._is_free(text) and (said == entry or said not in known):
                    self._texts[label], self._labels[habits.clean(text)] = text, label
                    break
        self.keys = [habits.clean(text) for text in self._texts]
        self.predictions = [habits.says(text) for text in self._texts]

    def spell(self, answer: str) -> str:
        """Return the text to export for an annotator's answer.

        The trainer maps that text to the answer's label, or to none if the vocabulary lacks the
        answer.
        """
        label = self._index.get(normalize(answer, self._rule))
        if label is not None:
            return answer if self._habits.clean(answer) == self.keys[label] else self._texts[label]
        while not self._is_free(answer):
            answer = (
                "unlisted" + "x" * len(answer) if "unlisted" in answer else f"{answer} unlisted"
            )
        return answer

    def way_back(self) -> dict[str, str]:
        """Map the trainer's predictions back to the folder's answers, where the two differ."""
        pairs = zip(self.predictions, self._vocabulary, strict=True)
        return {a: b for a, b in pairs if normalize(a, self._rule) != normalize(b, self._rule)}

    def report(self) -> None:
        """Warn of the answers that were respelt."""
        if renamed := [(a, b) for a, b in zip(self._entries, self._texts, strict=True) if a != b]:
            log.warning(
                f"Note: {self._habits.name}'s own rule would confuse {len(renamed):,} answers, so "
                f"they get a suffix: {renamed[0][0]!r} is written {renamed[0][1]!r}. "
                "`vqa-prep evaluate` takes it off again."
            )

    def _is_free(self, text: str) -> bool:
        """Tell whether `text`, once the trainer normalises it, differs from every answer so far."""
        key = self._habits.clean(text)
        # openvqa's annotations are exported normalised, and its loader normalises them again.
        is_stable = self._habits is not OPENVQA or self._habits.clean(key) == key
        return is_stable and key not in self._labels and key != "<unk>"
