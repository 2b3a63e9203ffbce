"""Find the questions that a split asks more than once about one picture.

Texts are compared by 64-bit hashes, so that a split's text is never all in memory.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.answers.normalize import normalize
from vqa_prep.report import limits
from vqa_prep.report.rows import PictureNumbers, answer_rule, column, read_rows, right_answers
from vqa_prep.report.wording import Finding, Row, title_for
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import Manifest
from vqa_prep.store.reader import read_batches

_ANSWERS = ["answers", "right_choice"]
_QUOTED = ["question_id", "image_id", "question", *_ANSWERS]


@dataclass(frozen=True)
class _Found:
    """How often something occurs in a split, and the places of two rows that show it."""

    count: int
    places: list[int]


def repeat_findings(
    folder: Folder, manifest: Manifest, pictures: PictureNumbers
) -> Iterator[Finding]:
    """Yield the findings on repeated questions, and on those whose answers differ."""
    repeated, disputed = {}, {}
    for split, numbers in (pictures.by_id | pictures.by_file).items():
        repeated[split], disputed[split] = _compare(folder, manifest, split, numbers)

    def finding(
        found: dict[str, _Found | None], title: str, quote: Callable[[Row, Row], str], advice: str
    ) -> Iterator[Finding]:
        if some := {split: each for split, each in found.items() if each}:
            split = next(iter(some))
            first, second = read_rows(folder, manifest, split, some[split].places, _QUOTED)
            ids = " and ".join(limits.clip(row["question_id"], 60) for row in (first, second))
            example = (
                f"For example, questions {ids} of {split} both ask "
                f"“{limits.clip(first['question'], 120)}”{quote(first, second)}."
            )
            figures = {split: f"{each.count:,}" for split, each in some.items()}
            yield Finding(title_for(title, figures), advice, example=example)

    yield from finding(
        repeated,
        "Repeated questions{}",
        lambda first, second: " about the same picture",
        "A repeat counts twice, in training or in a score. If the file is your own, remove them.",
    )
    yield from finding(
        disputed,
        "Questions{} with different answers on one picture",
        lambda first, second: f", and answer “{_answer(first)}” and “{_answer(second)}”",
        "A model gives one answer, so it cannot get both right. If the file is your own, correct "
        "the wrong one, or list both in one row.",
    )


def _answer(row: Row) -> str:
    return limits.clip(row.get("right_choice") or max(row["answers"], key=row["answers"].count), 60)


def _compare(
    folder: Folder, manifest: Manifest, split: str, pictures: np.ndarray
) -> tuple[_Found | None, _Found | None]:
    """Return a split's rows that repeat an earlier one, and its questions whose rows disagree."""
    if (pictures < 0).all():
        return None, None
    places, groups = _asked_again(folder, manifest, split, pictures)
    if not len(places):
        return None, None
    totals, voters, answers = _read_answers(folder, manifest, split, places)

    _, first, kind = np.unique(_mixed(totals, groups), return_index=True, return_inverse=True)
    again = np.flatnonzero(first[kind] != np.arange(len(places)))
    repeated = None
    if len(again):
        repeated = _Found(len(again), places[[first[kind[again[0]]], again[0]]].tolist())

    # Annotators often differ, so a question's rows agree if one answer is in all that have any.
    answered = np.unique(voters)
    rows = np.bincount(groups[answered], minlength=groups.max() + 1)
    owners = groups[voters]
    _, vote, times = np.unique(_mixed(answers, owners), return_index=True, return_counts=True)
    differing = np.setdiff1d(owners, owners[vote][times == rows[owners[vote]]])
    if not len(differing):
        return repeated, None
    one = answered[np.isin(groups[answered], differing)][0]
    peers = answered[groups[answered] == groups[one]]
    other = peers[totals[peers] != totals[one]][0]
    return repeated, _Found(len(differing), places[[one, other]].tolist())


def _asked_again(
    folder: Folder, manifest: Manifest, split: str, pictures: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the places of the rows with one picture, text and choices, and each one's group."""
    hashes, has_text = [], []
    for batch in read_batches(folder, manifest, split, ["question", "choices"]):
        texts = pc.utf8_lower(pc.utf8_trim_whitespace(column(batch, "question", pa.string())))
        keys = texts.to_pylist()
        if "choices" in batch.schema.names:
            choices = batch["choices"].to_pylist()
            keys = [(text, *(own or ())) for text, own in zip(keys, choices, strict=True)]
        hashes.append(np.fromiter(map(hash, keys), np.int64))
        has_text.append(texts.is_valid())
    places = np.flatnonzero((pictures >= 0) & np.concatenate(has_text))
    asked = _mixed(np.concatenate(hashes), pictures)[places]
    _, groups, sizes = np.unique(asked, return_inverse=True, return_counts=True)
    return places[sizes[groups] > 1], groups[sizes[groups] > 1]


def _read_answers(
    folder: Folder, manifest: Manifest, split: str, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Hash the normalised answers of the rows at `places`.

    Return one hash for all of each row's answers, in any order; and then, for each distinct answer
    of each row, that row's position in `places` and the answer's hash.
    """
    rule = answer_rule(manifest, split)
    totals, voters, answers, start = np.zeros(len(places), np.int64), [], [], 0
    for batch in read_batches(folder, manifest, split, _ANSWERS):
        low, high = places.searchsorted([start, start + len(batch)])
        lists = right_answers(batch, by_choice=True).take(places[low:high] - start)
        spellings = lists.flatten().dictionary_encode()
        texts = spellings.dictionary.to_pylist()
        forms = [hash(normalize(text, rule) + "\n") for text in texts]  # "" would hash to 0
        hashes = np.array(forms, np.int64)[spellings.indices.to_numpy()]
        rows = low + lists.value_parent_indices().to_numpy()
        np.add.at(totals, rows, hashes)
        _, distinct = np.unique(_mixed(hashes, rows), return_index=True)
        voters.append(rows[distinct])
        answers.append(hashes[distinct])
        start += len(batch)
    return totals, np.concatenate(voters), np.concatenate(answers)


def _mixed(hashes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return a hash of each pair of a hash and a number."""
    return hashes + numbers.astype(np.int64) * 0x2545F4914F6CDD1D  # odd, and it wraps round
