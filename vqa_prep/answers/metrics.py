"""How much one answer earns against a question's reference answers."""

import operator
from collections.abc import Iterable, Sequence
from decimal import ROUND_HALF_UP, Decimal
from functools import reduce

from vqa_prep.answers.normalize import normalize, tidy
from vqa_prep.core.errors import UsageError

TITLES = {
    "vqa": "VQA accuracy",
    "textvqa": "TextVQA accuracy",
    "aokvqa": "A-OKVQA direct-answer accuracy",
    "exact": "exact match",
    "any": "match with any accepted answer",
    "consensus": "consensus accuracy",
}
NORMALIZING = ("vqa", "textvqa")  # the metrics whose official form has VQA's normaliser


def accuracy(prediction: str, answers: Sequence[str], metric: str, rule: str) -> float:
    """Return the score, from 0 to 1, of a prediction against raw reference answers."""
    guess, *references = _comparable([prediction, *answers], metric, rule)
    votes = references.count(guess)
    if metric != "vqa" or len(answers) < 2 or not 0 < votes < 4:
        return credit(votes, len(answers), metric)
    # The same value as `credit`, but with the official script's rounding errors, which decide
    # the second decimal of a mean that lies exactly halfway.
    return _total(min(1, (votes - (one == guess)) / 3) for one in references) / len(references)


def percent(scores: Sequence[float]) -> float:
    """Return 100 times the mean, to two decimals; halves go up, as in the official Python 2."""
    value = Decimal(100 * _total(scores) / len(scores))
    return float(value.quantize(Decimal("0.01"), ROUND_HALF_UP))


def credit(votes: int, annotators: int, metric: str) -> float:
    """Return the score of an answer that `votes` of the annotators gave."""
    if metric not in TITLES:
        raise UsageError(f"{metric!r} is not a metric. Use: {', '.join(TITLES)}.")
    if metric in ("exact", "any") or annotators < 2:  # leaving out one of one leaves nothing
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
        texts = [tidy(text) for text in texts]
        if len(texts) > 2 and len(set(texts[1:])) == 1:
            return texts  # the official script normalises nothing when the annotators all agree
    if metric == "textvqa" and rule == "vqa":
        texts = [t.lower().replace(",", "").replace("?", "").replace("'s", " 's") for t in texts]
    return [normalize(text, rule) for text in texts]
