"""How much one answer earns against a question's reference answers."""

from collections.abc import Sequence

from vqa_prep.answers.normalize import normalize, tidy
from vqa_prep.core.errors import UsageError

TITLES = {
    "vqa": "VQA accuracy",
    "textvqa": "TextVQA accuracy",
    "aokvqa": "A-OKVQA direct-answer accuracy",
    "exact": "exact match",
    "consensus": "consensus accuracy",
}


def accuracy(prediction: str, answers: Sequence[str], metric: str, rule: str) -> float:
    """Return the score, from 0 to 1, of a prediction against raw reference answers."""
    texts = _comparable([prediction, *answers], metric, rule)
    return credit(texts[1:].count(texts[0]), len(answers), metric)


def credit(votes: int, annotators: int, metric: str) -> float:
    """Return the score of an answer that `votes` of the annotators gave."""
    if metric not in TITLES:
        raise UsageError(f"{metric!r} is not a metric. Use: {', '.join(TITLES)}.")
    if metric == "exact" or annotators < 2:  # with one reference, leaving it out leaves nothing
        return float(votes > 0)
    if metric == "aokvqa":
        return min(votes / 3, 1.0)
    # Three others must agree. `consensus` asks for all of them where there are not three.
    needed = min(3, annotators - 1) if metric == "consensus" else 3
    # Each annotator is left out in turn, by position: first those who gave the answer.
    total = votes * min(votes - 1, needed) + (annotators - votes) * min(votes, needed)
    return total / (needed * annotators)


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
