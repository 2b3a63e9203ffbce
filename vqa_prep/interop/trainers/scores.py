"""Say where the score that a trainer prints for val is not the one that `evaluate` gives."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from vqa_prep.answers.metrics import LITERAL, accuracy, credit
from vqa_prep.answers.normalize import normalize
from vqa_prep.answers.vocabulary import answer_index
from vqa_prep.interop.contents import Contents
from vqa_prep.interop.trainers.text import answer_rule

Ballot = Callable[[list[str]], list[str]]  # a question's answers -> the votes that a trainer sees


def score_notes(
    contents: Contents,
    trainer: str,
    ballot: Ballot | None = None,
    *,
    drops_unanswered: bool = False,
    drops_unknown: bool = False,
) -> list[str]:
    """A trainer with a `ballot` counts votes by VQA's formula. The others add up our targets."""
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
        if ballot is None:
            return row["scores"]
        votes = [index.get(normalize(answer, settings.rule)) for answer in ballot(row["answers"])]
        return [credit(votes.count(label), len(votes), "vqa") for label in row["labels"]]

    def differs(row: dict[str, Any]) -> bool:
        true = row["scores"]
        if metric not in ("given", "choice"):  # there, the targets are the score
            texts = (vocabulary[label] for label in row["labels"])
            true = [accuracy(text, row["answers"], metric, settings.rule) for text in texts]
        return any(abs(a - b) > 1e-6 for a, b in zip(theirs(row), true, strict=True))

    found: Counter[str] = Counter()
    for row in contents.questions(val, "answers", "labels", "scores"):
        if not row.get("answers"):
            found["counts {} without an answer as wrong"] += not (drops_unanswered or drops_unknown)
        elif not row["labels"]:
            found["leaves out {} with no answer in the vocabulary, which raises it"] += (
                drops_unknown
            )
        else:
            found["credits an answer to {} otherwise than the dataset's metric"] += differs(row)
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
