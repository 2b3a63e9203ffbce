"""Score a column of predictions against a column of reference answers."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.answers.metrics import LITERAL, credit
from vqa_prep.answers.normalize import normalize, tidy

_NUMBER = re.compile(r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]{1,3})?) ?(%?)")
_ROWS_AT_ONCE = 20_000


def accuracies(
    predictions: Sequence[str], answers: pa.ChunkedArray, metric: str, rule: str
) -> list[float]:
    """Return each prediction's score, from 0 to 1, against its question's raw answers."""
    scores: list[float] = []
    for start in range(0, len(predictions), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        scores += _scores(predictions[rows], answers[rows], metric, rule).tolist()
    return scores


def credits(votes: np.ndarray, annotators: np.ndarray, metric: str) -> np.ndarray:
    """Return `credit` for each pair of values in `votes` and `annotators`."""
    cases, case_of = np.unique(votes << 32 | annotators, return_inverse=True)
    each = [credit(case >> 32, case % (1 << 32), metric) for case in cases.tolist()]
    return np.array(each)[case_of]


def _scores(guesses: Sequence[str], answers: pa.ChunkedArray, metric: str, rule: str) -> np.ndarray:
    """Return the scores of one block of predictions, computed over all their answers at once."""
    counts = pc.list_value_length(answers).fill_null(0).to_numpy()
    row_of = np.arange(len(counts)).repeat(counts)  # the question of each reference answer
    texts = pa.concat_arrays([pa.array(guesses, pa.string()), *pc.list_flatten(answers).chunks])
    spellings = texts.dictionary_encode()

    def in_form(form: Callable[[str], str]) -> tuple[np.ndarray, np.ndarray]:
        """Apply `form`, and return all reference answers and the guess beside each of them."""
        forms = np.array([*map(form, spellings.dictionary.to_pylist())], object)
        formed = forms[spellings.indices.to_numpy()]
        return formed[len(guesses) :], formed[row_of]

    def sum_by_row(values: np.ndarray) -> np.ndarray:
        return np.bincount(row_of, values, len(counts))

    references, guessed = in_form(partial(_comparable, metric=metric, rule=rule))
    if metric in LITERAL:
        best, compare = np.zeros(len(counts)), _similarity if metric == "anls" else _is_close
        np.maximum.at(best, row_of, np.fromiter(map(compare, guessed, references), float))
        return best
    agrees = references == guessed
    if metric == "vqa" and rule == "vqa":
        # The official script normalises nothing when the annotators all agree.
        references, guessed = in_form(tidy)
        dissent = sum_by_row(references != references[(counts.cumsum() - counts)[row_of]])
        agrees = np.where(((dissent == 0) & (counts > 1))[row_of], references == guessed, agrees)
    votes = sum_by_row(agrees).astype(np.int64)
    scores = credits(votes, counts, metric)
    if metric == "vqa":
        # The same values as `credits`, but with the official script's rounding errors, which
        # decide the second decimal of a mean that lies exactly halfway.
        totals = sum_by_row(np.minimum(1, (votes[row_of] - agrees) / 3))
        np.divide(totals, counts, out=scores, where=counts > 1)
    return scores


def _comparable(text: str, metric: str, rule: str) -> str:
    """Return the form in which the metric compares a prediction or a reference."""
    if metric == "aokvqa" and rule == "plain":
        return text
    if metric == "textvqa" and rule == "vqa":
        text = text.lower().replace(",", "").replace("?", "").replace("'s", " 's")
    return normalize(text, rule)


def _similarity(guess: str, reference: str) -> float:
    """Return ANLS's score: 1 minus the normalised edit distance, or 0 if that is 0.5 or more."""
    from rapidfuzz.distance import Levenshtein

    distance = Levenshtein.normalized_distance(guess, reference)
    return 1 - distance if distance < 0.5 else 0.0


def _is_close(guess: str, reference: str) -> bool:
    """Return whether a guess is the reference, or a number within 5% of it. `12%` is 0.12."""
    ours, theirs = (
        Decimal(found[1]) / (100 if found[2] else 1) if (found := _NUMBER.fullmatch(text)) else None
        for text in (guess, reference)
    )
    if ours is None or theirs is None:
        return guess == reference
    return 20 * abs(ours - theirs) <= abs(theirs)
