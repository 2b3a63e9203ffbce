"""Score a column of predictions against a column of reference answers."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from itertools import compress, product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.answers.metrics import LITERAL, credit
from vqa_prep.answers.normalize import normalize, tidy

_NUMBER = re.compile(r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]{1,3})?) ?(%?)")
_BRACKETED = re.compile(r"\(([^()]*)\)")
_MOST_OPTIONAL = 8  # bracketed parts of one answer; each doubles its spellings
_ROWS_AT_ONCE = 5_000  # few enough for their arrays to stay in the processor's cache


def accuracies(
    predictions: Sequence[str], answers: pa.ChunkedArray, metric: str, rule: str
) -> list[float]:
    """Return each prediction's score, from 0 to 1, against its question's raw answers."""
    return Scorer(answers, metric, rule).scores(predictions, np.arange(len(answers))).tolist()


def credits(votes: np.ndarray, annotators: np.ndarray, metric: str) -> np.ndarray:
    """Return `credit` for each pair of values in `votes` and `annotators`."""
    cases, case_of = np.unique(votes << 32 | annotators, return_inverse=True)
    each = [credit(case >> 32, case % (1 << 32), metric) for case in cases.tolist()]
    return np.array(each)[case_of]


class Scorer:
    """Scores guesses against a column of raw answers, which it normalises only once."""

    def __init__(self, answers: pa.ChunkedArray, metric: str, rule: str) -> None:
        self._metric, self._rule = metric, rule
        self._counts = pc.list_value_length(answers).fill_null(0).to_numpy().astype(np.int64)
        self._starts = self._counts.cumsum() - self._counts
        spellings = pc.list_flatten(answers).dictionary_encode().combine_chunks()
        self._spellings, self._spelt = (
            spellings.dictionary.to_pylist(),
            spellings.indices.to_numpy(),
        )
        self._normal = _Forms(partial(_comparable, metric=metric, rule=rule), self._spellings)
        self._exact: dict[bool, _Forms] = {}

    def scores(
        self, guesses: Sequence[str], rows: np.ndarray, any_case: bool = False
    ) -> np.ndarray:
        """Return the score, from 0 to 1, of a guess at each of these rows.

        `any_case` ignores letter case even where the metric compares exact strings.
        """
        if any_case not in self._exact and self._metric in ("vqa", "aokvqa"):
            form = tidy if self._metric == "vqa" else str
            exact = (lambda text: form(text).lower()) if any_case else form
            self._exact[any_case] = _Forms(exact, self._spellings)
        blocks = (slice(n, n + _ROWS_AT_ONCE) for n in range(0, len(rows), _ROWS_AT_ONCE))
        return np.concatenate([[], *(self._block(guesses[b], rows[b], any_case) for b in blocks)])

    def _block(self, guesses: Sequence[str], rows: np.ndarray, any_case: bool) -> np.ndarray:
        """Return the scores of some guesses, computed over all their answers at once."""
        metric, counts = self._metric, self._counts[rows]
        firsts = counts.cumsum() - counts
        row_of = np.arange(len(rows)).repeat(counts)  # the question of each reference answer
        spelt = self._spelt[np.arange(len(row_of)) + (self._starts[rows] - firsts).repeat(counts)]

        def sum_by_row(values: np.ndarray) -> np.ndarray:
            return np.bincount(row_of, values, len(rows))

        is_exact = metric == "aokvqa" and self._rule == "plain"
        forms = self._exact[any_case] if is_exact else self._normal
        references, guessed = forms.of_spellings[spelt], forms.numbers(guesses).repeat(counts)
        if metric in LITERAL:
            best, text_of = np.zeros(len(rows)), self._normal.texts.__getitem__
            each = map(_COMPARE[metric], map(text_of, guessed), map(text_of, references))
            np.maximum.at(best, row_of, np.fromiter(each, float))
            return best
        agrees = references == guessed
        if metric == "vqa" and self._rule == "vqa":
            # The official script normalises nothing when the annotators all agree.
            exact = self._exact[any_case]
            references = exact.of_spellings[spelt]
            dissent = sum_by_row(references != references[firsts.repeat(counts)])
            is_unanimous = (dissent == 0) & (counts > 1)
            guessed = exact.numbers([*compress(guesses, is_unanimous.tolist())])
            is_same = guessed == references[firsts[is_unanimous]]
            agrees[is_unanimous.repeat(counts)] = is_same.repeat(counts[is_unanimous])
        votes = sum_by_row(agrees).astype(np.int64)
        scores = credits(votes, counts, metric)
        if metric == "vqa":
            # The same values as `credits`, but with the official script's rounding errors, which
            # decide the second decimal of a mean that lies exactly halfway.
            totals = sum_by_row(np.minimum(1, (votes.repeat(counts) - agrees) / 3))
            np.divide(totals, counts, out=scores, where=counts > 1)
        return scores


class _Forms(dict[str, int]):
    """Maps a text to the number of its form, since numbers are quicker to compare."""

    def __init__(self, form: Callable[[str], str], spellings: list[str]) -> None:
        self.texts: list[str] = []  # the forms, by number
        self._form, self._numbers = form, dict[str, int]()
        self.of_spellings = self.numbers(spellings)

    def __missing__(self, text: str) -> int:
        form = self._form(text)
        self[text] = number = self._numbers.setdefault(form, len(self.texts))
        if number == len(self.texts):
            self.texts.append(form)
        return number

    def numbers(self, texts: Sequence[str]) -> np.ndarray:
        return np.fromiter(map(self.__getitem__, texts), np.int32, len(texts))


def _comparable(text: str, metric: str, rule: str) -> str:
    """Return the form in which the metric compares a prediction or a reference."""
    if metric == "textvqa" and rule == "vqa":
        text = text.lower().replace(",", "").replace("?", "").replace("'s", " 's")
    return normalize(text, rule)


def _similarity(guess: str, reference: str) -> float:
    """Return ANLS's score: 1 minus the normalised edit distance, or 0 if that is over 0.5."""
    from rapidfuzz.distance import Levenshtein

    distance = Levenshtein.normalized_distance(guess, reference)
    return 1 - distance if distance <= 0.5 else 0.0


def _is_close(guess: str, reference: str) -> bool:
    """Return whether a guess is the reference, or a number within 5% of it. `12%` is 0.12."""
    ours, theirs = (
        Decimal(found[1]) / (100 if found[2] else 1) if (found := _NUMBER.fullmatch(text)) else None
        for text in (guess, reference)
    )
    if ours is None or theirs is None:
        return guess == reference
    return 20 * abs(ours - theirs) <= abs(theirs)


def _is_same_but_optional(guess: str, reference: str) -> bool:
    """Return whether a guess is the reference, with or without each of its words in brackets."""

    def words(text: str) -> list[str]:
        return text.replace("(", " ").replace(")", " ").split()

    parts = _BRACKETED.split(reference, _MOST_OPTIONAL)  # every second one is optional
    spellings = product(*((part, "") if n % 2 else (part,) for n, part in enumerate(parts)))
    guessed = words(guess)
    return bool(guessed) and any(words(" ".join(each)) == guessed for each in spellings)


_COMPARE: dict[str, Callable[[str, str], float]] = {
    "anls": _similarity,
    "relaxed": _is_close,
    "vqamed": _is_same_but_optional,
}
