"""Name the metrics, and say how much one answer earns against a question's reference answers."""

from collections.abc import Collection, Sequence
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

import numpy as np

from vqa_prep.answers.normalize import normalize
from vqa_prep.core.errors import UsageError

TITLES = {
    "vqa": "VQA accuracy",
    "textvqa": "TextVQA accuracy",
    "aokvqa": "A-OKVQA direct-answer accuracy",
    "exact": "exact match",
    "any": "match with any accepted answer",
    "consensus": "consensus accuracy",
    "anls": "ANLS",
    "relaxed": "relaxed accuracy",
    "vqamed": "VQA-Med accuracy",
    "choice": "multiple-choice accuracy",
    "given": "accuracy by the file's own scores",
}
LITERAL = ("anls", "relaxed", "vqamed")  # VQA's normaliser would drop the marks that these compare
ONE_IS_ENOUGH = ("exact", "any", "choice", "given", *LITERAL)  # these count no votes
_NEEDED = {"choice": ("choices", "choices"), "given": ("answer_scores", "scores for its answers")}
NORMALIZING = ("vqa", "textvqa")  # the metrics whose official form has VQA's normaliser


def title_of(metric: str, has_one_answer: bool) -> str:
    """Return a metric's title. Most are exact match if every question has a single answer."""
    is_exact = has_one_answer and metric not in ("choice", "given", *LITERAL)
    return TITLES["exact" if is_exact else metric]


def given_score(
    prediction: str, answers: Sequence[str], scores: Sequence[float], rule: str
) -> float:
    """Return the best score that the file itself gives to an answer equal to the prediction."""
    guess = normalize(prediction, rule)
    pairs = zip(answers, scores, strict=True)
    return max((score for text, score in pairs if normalize(text, rule) == guess), default=0.0)


def require_column_for(metric: str, columns: Collection[str], location: str) -> None:
    """Raise UsageError if the metric needs a column that the file at `location` lacks."""
    column, what = _NEEDED.get(metric, (None, ""))
    if column and column not in columns:
        raise UsageError(f"The metric {metric} needs {what}, and {location} has none.")


def default_rule(metric: str | None, otherwise: str) -> Any:
    """Return the normaliser that goes with a metric, or `otherwise` if it has none of its own."""
    return "vqa" if metric in NORMALIZING else "plain" if metric in LITERAL else otherwise


def percent(scores: Sequence[float] | np.ndarray) -> float:
    """Return 100 times the mean, to two decimals; halves go up, as in the official Python 2."""
    # cumsum adds from left to right, as the official script does; sum() rounds differently.
    value = Decimal(100 * float(np.cumsum(scores)[-1]) / len(scores))
    return float(value.quantize(Decimal("0.01"), ROUND_HALF_UP))


def credit(votes: int, annotators: int, metric: str) -> float:
    """Return the score of an answer that `votes` of the annotators gave."""
    if metric not in TITLES:
        raise UsageError(f"{metric!r} is not a metric. Use: {', '.join(TITLES)}.")
    if metric in ONE_IS_ENOUGH or annotators < 2:  # a lone annotator cannot be left out
        return float(votes > 0)
    if metric == "aokvqa":
        return min(votes / 3, 1.0)
    # A full score takes three other annotators; for `consensus`, all the others if they are fewer.
    needed = min(3, annotators - 1) if metric == "consensus" else 3
    # Leave out each annotator in turn: first those who gave the answer, and then the rest.
    total = votes * min(votes - 1, needed) + (annotators - votes) * min(votes, needed)
    return total / (needed * annotators)
