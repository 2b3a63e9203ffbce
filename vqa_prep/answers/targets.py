"""Training targets: the labels of a question's answers, and what each would score."""

from collections.abc import Mapping, Sequence

from vqa_prep.answers.metrics import credit
from vqa_prep.answers.normalize import normalize
from vqa_prep.answers.settings import AnswerSettings


def soft_scores(
    answers: Sequence[str], index: Mapping[str, int], settings: AnswerSettings, metric: str
) -> tuple[list[int], list[float]]:
    """Return rising labels and their scores. Both are empty if no answer is in the vocabulary."""
    rule = settings.rule
    votes: dict[int, int] = {}
    for answer in answers:
        label = index.get(normalize(answer, rule))
        if label is not None:
            votes[label] = votes.get(label, 0) + 1
    labels = sorted(votes)
    return labels, [credit(votes[label], len(answers), metric) for label in labels]
