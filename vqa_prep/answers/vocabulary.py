"""Build the answer vocabulary, from counts or from a file, and turn answers into targets."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.answers.normalize import normalize
from vqa_prep.answers.scoring import credits
from vqa_prep.answers.settings import AnswerSettings
from vqa_prep.answers.vocabulary_file import read_vocabulary
from vqa_prep.core.logs import log
from vqa_prep.core.tables import value_counts


def count_answers(
    answers: pa.Array, main: pa.Array | None, settings: AnswerSettings
) -> Counter[str]:
    """Count each question's main answer, or every annotator's where it has none.

    VQA's `multiple_choice_answer` is a main answer; the standard 3,129 are counted on it.
    """
    if main is None:
        votes = answers.flatten()
    else:
        votes = pa.concat_arrays([main, answers.filter(main.is_null()).flatten()])
    return normalized_counts(value_counts(votes).items(), settings)


def normalized_counts(raw: Iterable[tuple[str, int]], settings: AnswerSettings) -> Counter[str]:
    """Return the counts of raw answers, added up under their normalised forms."""
    counts: Counter[str] = Counter()
    for answer, count in raw:
        counts[normalize(answer, settings.rule)] += count
    return counts


def build_answers(
    counts: Mapping[str, int], settings: AnswerSettings, keep: Sequence[str] = ()
) -> list[str]:
    """Return the answers in label order: `keep`, then the commonest, ties in string order."""
    if settings.vocab is not None:
        vocabulary = read_vocabulary(settings.vocab)
        _report_unreachable(vocabulary, settings)
        return vocabulary
    kept, least = set(keep), settings.min_count or 1
    new = [answer for answer, count in counts.items() if count >= least and answer not in kept]
    new.sort(key=lambda answer: (-counts[answer], answer))
    room = len(new) if settings.top is None else max(settings.top - len(keep), 0)
    return [*keep, *new[:room]]


def answer_index(vocabulary: Sequence[str], settings: AnswerSettings) -> Mapping[str, int]:
    """Map normalised answers to labels.

    Where entries normalise to the same text, the one spelt that way wins, or else the first.
    """
    index: dict[str, int] = {}
    for label, entry in enumerate(vocabulary):
        index.setdefault(entry, label)
    for label, entry in enumerate(vocabulary):
        index.setdefault(normalize(entry, settings.rule), label)
    return index


def _report_unreachable(vocabulary: Sequence[str], settings: AnswerSettings) -> None:
    """Warn if some entries can never be a target, because they normalise to another entry."""
    index = answer_index(vocabulary, settings)
    winners = [index[normalize(entry, settings.rule)] for entry in vocabulary]
    shadowed = [label for label, winner in enumerate(winners) if winner != label]
    if shadowed:
        entry, winner = vocabulary[shadowed[0]], vocabulary[winners[shadowed[0]]]
        log.warning(
            f"Note: under the {settings.rule} rule, {len(shadowed):,} of the vocabulary's entries "
            f"equal another. They keep their labels, but {entry!r} is counted as {winner!r}."
        )


def soft_scores(
    answers: pa.Array,
    index: Mapping[str, int],
    settings: AnswerSettings,
    metric: str,
    given: pa.Array | None = None,
) -> tuple[pa.Array, pa.Array]:
    """Return each question's labels, in ascending order, and the score of each label.

    Both are empty if none of a question's answers is in the vocabulary, and null if it has no
    answers. `given` holds the answers' scores, where the file has its own.
    """
    spellings = answers.flatten().dictionary_encode()
    known = [
        index.get(normalize(text, settings.rule), -1) for text in spellings.dictionary.to_pylist()
    ]
    found = np.array(known, np.int64)[spellings.indices.to_numpy()]
    counts = pc.list_value_length(answers).fill_null(0).to_numpy()
    # One number for each pair of a question and a label, so that sorting groups its votes.
    pairs = (np.repeat(np.arange(len(answers)), counts) << 32 | found)[found >= 0]
    distinct, votes = np.unique(pairs, return_counts=True)
    rows, labels = distinct >> 32, distinct.astype(np.int32)
    if given is None:
        scores = credits(votes, counts[rows], metric)
    else:
        scores, own = np.zeros(len(distinct)), given.flatten().to_numpy()[found >= 0]
        np.maximum.at(scores, np.searchsorted(distinct, pairs), own)
    offsets = pa.array(np.searchsorted(rows, np.arange(len(answers) + 1)), pa.int32())
    as_lists = partial(pa.ListArray.from_arrays, offsets, mask=pa.array(counts == 0))
    return as_lists(labels), as_lists(scores)
