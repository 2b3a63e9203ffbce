"""How much one answer earns against a question's reference answers."""

import operator
import re
from collections.abc import Collection, Iterable, Sequence
from decimal import ROUND_HALF_UP, Decimal
from functools import reduce
from itertools import repeat
from typing import Any

from vqa_prep.answers.normalize import normalize, tidy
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
    "choice": "multiple-choice accuracy",
    "given": "accuracy by the file's own scores",
}
ONE_IS_ENOUGH = ("exact", "any", "anls", "relaxed", "choice", "given")  # no votes are counted
LITERAL = ("anls", "relaxed")  # VQA's normaliser would drop the marks that these compare
_NEEDED = {"choice": ("choices", "choices"), "given": ("answer_scores", "scores for its answers")}
_NUMBER = re.compile(r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]{1,3})?) ?(%?)")
NORMALIZING = ("vqa", "textvqa")  # the metrics whose official form has VQA's normaliser


def accuracy(prediction: str, answers: Sequence[str], metric: str, rule: str) -> float:
    """Return the score, from 0 to 1, of a prediction against raw reference answers."""
    guess, *references = _comparable([prediction, *answers], metric, rule)
    if metric in LITERAL:
        compare = _similarity if metric == "anls" else _is_close
        return max(float(compare(guess, reference)) for reference in references)
    votes = references.count(guess)
    if metric != "vqa" or len(answers) < 2 or not 0 < votes < 4:
        return credit(votes, len(answers), metric)
    # The same value as `credit`, but with the official script's rounding errors, which decide
    # the second decimal of a mean that lies exactly halfway.
    return _total(min(1, (votes - (one == guess)) / 3) for one in references) / len(references)


def _similarity(guess: str, reference: str) -> float:
    """One minus the edit distance over the longer length, if that share is under a half."""
    from rapidfuzz.distance import Levenshtein

    distance = Levenshtein.normalized_distance(guess, reference)
    return 1 - distance if distance < 0.5 else 0.0


def _is_close(guess: str, reference: str) -> bool:
    """A number may be 5% off. `12%` is 0.12."""
    ours, theirs = (
        Decimal(found[1]) / (100 if found[2] else 1) if (found := _NUMBER.fullmatch(text)) else None
        for text in (guess, reference)
    )
    if ours is None or theirs is None:
        return guess == reference
    return 20 * abs(ours - theirs) <= abs(theirs)


def given_score(
    prediction: str, answers: Sequence[str], scores: Sequence[float], rule: str
) -> float:
    guess = normalize(prediction, rule)
    pairs = zip(answers, scores, strict=True)
    return max((score for text, score in pairs if normalize(text, rule) == guess), default=0.0)


def require_column_for(metric: str, columns: Collection[str], location: str) -> None:
    column, what = _NEEDED.get(metric, (None, ""))
    if column and column not in columns:
        raise UsageError(f"The metric {metric} needs {what}, and {location} has none.")


def default_rule(metric: str | None, otherwise: str) -> Any:
    """Return the normaliser that goes with a metric."""
    return "vqa" if metric in NORMALIZING else "plain" if metric in LITERAL else otherwise


def percent(scores: Sequence[float]) -> float:
    """Return 100 times the mean, to two decimals; halves go up, as in the official Python 2."""
    value = Decimal(100 * _total(scores) / len(scores))
    return float(value.quantize(Decimal("0.01"), ROUND_HALF_UP))


def credit(votes: int, annotators: int, metric: str) -> float:
    """Return the score of an answer that `votes` of the annotators gave."""
    if metric not in TITLES:
        raise UsageError(f"{metric!r} is not a metric. Use: {', '.join(TITLES)}.")
    if metric in ONE_IS_ENOUGH or annotators < 2:  # leaving out one of one leaves nothing
        return float(votes > 0)
    if metric == "aokvqa":
        return min(votes / 3, 1.0)
    # Three others must agree. `consensus` asks for all of them where there are not three.
    needed = min(3, annotators - 1) if metric == "consensus" else 3
    # Each annotator is left out in turn, by position: first those who gave the answer.
    total = votes * min(votes - 1, needed) + (annotators - votes) * min(votes, needed)
    return total / (needed * annotators)


def _total(values: Iterable[float]) -> float:
    return reduce(operator.add, values, 0.0)  # sum() rounds differently from Python 3.12 on


def _comparable(texts: list[str], metric: str, rule: str) -> list[str]:
    """Return the prediction and the references in the form in which the metric compares them."""
    if metric == "aokvqa" and rule == "plain":
        return texts
    if metric == "vqa" and rule == "vqa":
        texts = list(map(tidy, texts))
        if len(texts) > 2 and len(set(texts[1:])) == 1:
            return texts  # the official script normalises nothing when the annotators all agree
    if metric == "textvqa" and rule == "vqa":
        texts = [t.lower().replace(",", "").replace("?", "").replace("'s", " 's") for t in texts]
    return list(map(normalize, texts, repeat(rule)))
