"""Explain why the score that a trainer prints for val differs from that of `vqa-prep evaluate`."""

from collections import Counter
from collections.abc import Callable
from itertools import islice
from typing import Any

import pyarrow as pa

from vqa_prep.answers.metrics import LITERAL, credit
from vqa_prep.answers.normalize import normalize
from vqa_prep.answers.scoring import accuracies
from vqa_prep.answers.vocabulary import answer_index
from vqa_prep.interop.contents import Contents
from vqa_prep.interop.trainers.text import answer_rule

Ballot = Callable[[list[str]], list[str]]  # a question's answers -> the votes that a trainer sees

_ROWS_AT_ONCE = 8192


def score_notes(
    contents: Contents,
    trainer: str,
    ballot: Ballot | None = None,
    *,
    drops_unanswered: bool = False,
    drops_unknown: bool = False,
) -> list[str]:
    """Return a note on why the trainer's score on val is not the true one, or an empty list.

    `ballot` is given for a trainer that counts votes by VQA's formula, and returns the answers that
    it counts. Other trainers add up the folder's soft scores. `drops_unanswered` says that the
    trainer skips questions without an answer. `drops_unknown` says that it skips those too, and
    those with no answer in the vocabulary.
    """
    val, vocabulary = contents.split("val"), contents.answers()
    if val is None or val.source is None or not val.answered or vocabulary is None:
        return []
    about, settings = contents.manifest.splits[val.source], answer_rule(contents.manifest)
    metric, index = about.get("metric", "vqa"), answer_index(vocabulary, settings)
    if metric == "aokvqa":
        return [
            f"{trainer}'s own score on val counts the difficult questions, which A-OKVQA's leaves "
            "out and a folder does not mark. For that, translate its predictions' ids with "
            "question_ids_val.jsonl, and give `vqa-prep evaluate` the dataset's own JSON file."
        ]

    def theirs(row: dict[str, Any]) -> list[float]:
        """Return the score that the trainer gives to each of a question's labels."""
        if ballot is None:
            return row["scores"]
        votes = [index.get(normalize(answer, settings.rule)) for answer in ballot(row["answers"])]
        return [credit(votes.count(label), len(votes), "vqa") for label in row["labels"]]

    def count_differing(rows: list[dict[str, Any]]) -> int:
        """Count the questions where the trainer and the metric score a label differently."""
        true = [score for row in rows for score in row["scores"]]
        if metric not in ("given", "choice"):  # under these two, the stored scores are true
            texts = [vocabulary[label] for row in rows for label in row["labels"]]
            answers = [row["answers"] for row in rows for _ in row["labels"]]
            column = pa.chunked_array([answers], pa.list_(pa.string()))
            true = accuracies(texts, column, metric, settings.rule)
        in_turn = iter(true)
        gaps = ([abs(score - next(in_turn)) for score in theirs(row)] for row in rows)
        return sum(max(each) > 1e-6 for each in gaps)

    found: Counter[str] = Counter()
    questions = contents.questions(val, "answers", "labels", "scores")
    while rows := list(islice(questions, _ROWS_AT_ONCE)):
        answered = [row for row in rows if row.get("answers")]
        known = [row for row in answered if row["labels"]]
        if not (drops_unanswered or drops_unknown):
            found["counts {} without an answer as wrong"] += len(rows) - len(answered)
        if drops_unknown:
            left_out = len(answered) - len(known)
            found["leaves out {} with no answer in the vocabulary, which raises it"] += left_out
        differing = count_differing(known)
        found["credits an answer to {} otherwise than the dataset's metric"] += differing
    lost = sum(r.kind == "question" and r.split == val.source for r in contents.manifest.set_aside)
    found["never sees {} set aside or without an image"] = lost + about["rows"] - val.rows
    reasons = [text.format(f"{count:,}") for text, count in found.items() if count]
    if metric in LITERAL:
        reasons.append(f"gives no credit for a near answer, as {metric} does")
    if not reasons:
        return []
    return [
        f"{trainer}'s own score on val is not the true one, which `vqa-prep evaluate` gives. "
        f"Of val's {about['rows'] + lost:,} questions, it {'; it '.join(reasons)}."
    ]
