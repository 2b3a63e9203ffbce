"""Read the samples that lmms-eval logs as a table of questions, answers and replies."""

from collections.abc import Iterable
from typing import Any

from vqa_prep.datasets.own.cells import parsed
from vqa_prep.datasets.record_fields import fold

ID, REPLY = "doc_id", "filtered_resps"


def is_log(header: Iterable[str]) -> bool:
    """Return whether these are the columns of lmms-eval's samples."""
    return {ID, REPLY} <= set(header)


def as_record(sample: Any) -> Any:
    """Return a sample with the columns of the dataset's own row, which older logs hold as `doc`.

    Where that is absent, the question is the prompt, and the answer is the task's `target`.
    """
    if not isinstance(sample, dict):
        return sample
    record = dict(doc) if isinstance(doc := sample.get("doc"), dict) else {}
    names = set(map(fold, record))
    if "question" not in names and isinstance(sample.get("input"), str):
        record["question"] = sample["input"]
    # A task whose `doc_to_target` names no column of its dataset logs that name as the target.
    target = sample.get("target")
    if names.isdisjoint(("answer", "answers")) and target not in ("answer", "answers"):
        listed = parsed(target) if isinstance(target, str) and target[:2] in ("['", '["') else None
        record["answer"] = listed or target
    return record | sample
