"""The answer vocabulary: counted or given in a file, and the targets that it gives."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest

from vqa_prep.answers.metrics import credit
from vqa_prep.answers.normalize import normalize
from vqa_prep.answers.settings import AnswerSettings
from vqa_prep.answers.vocabulary_file import read_vocabulary
from vqa_prep.core.logs import log


def count_answers(
    answers: Iterable[Sequence[str] | None],
    main_answers: Iterable[str | None],
    settings: AnswerSettings,
) -> Counter[str]:
    """Count each question's main answer, or every annotator's where it has none.

    VQA's `multiple_choice_answer` is a main answer; the standard 3,129 are counted on it.
    """
    raw: Counter[str] = Counter()
    for given, main in zip_longest(answers, main_answers):
        if main is not None:
            raw[main] += 1
        elif given:
            raw.update(given)
    return normalized_counts(raw.items(), settings)


def normalized_counts(raw: Iterable[tuple[str, int]], settings: AnswerSettings) -> Counter[str]:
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
    answers: Sequence[str],
    index: Mapping[str, int],
    settings: AnswerSettings,
    metric: str,
    given: Sequence[float] | None = None,
) -> tuple[list[int], list[float]]:
    """Return rising labels and their scores. Both are empty if no answer is in the vocabulary.

    `given` are the answers' scores, where the file has its own.
    """
    found = [index.get(normalize(answer, settings.rule)) for answer in answers]
    labels = sorted({label for label in found if label is not None})
    if given:
        best = dict(sorted(zip(found, given, strict=True), key=lambda pair: pair[1]))
        return labels, [best[label] for label in labels]
    return labels, [credit(found.count(label), len(answers), metric) for label in labels]
