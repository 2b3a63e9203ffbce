"""Find the records in the JSON objects in which programs save a model's results."""

from collections.abc import Iterable, Iterator
from typing import Any

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.split_names import USUAL_SPLITS, clean_name, usual_name
from vqa_prep.datasets.record_fields import fold

_HOLDERS = ("results", "predictions", "preds", "logs", "samples")  # the best first
_IDS = {"questionid", "qid", "id", "docid", "index", "image", "question"}


def records_in(members: Iterable[tuple[str, Any]], where: str) -> Iterator[Any]:
    """Yield the records of a JSON object, given its keys and values.

    They may be under one key, under a key for each split, or each under its question's id.
    """
    members = list(members)
    holders = {key: value for key, value in members if isinstance(value, dict | list)}
    named = {fold(key): key for key in holders} if len(members) < 1000 else {}
    filled = [key for key, value in holders.items() if _holds_records(value)]
    splits = [key for key in named.values() if usual_name(clean_name(key) or "") in USUAL_SPLITS]
    if key := next((named[name] for name in _HOLDERS if name in named), None):
        yield from _inside(holders[key], where)
    elif any(fold(key) in _IDS for key, _ in members[:100] if key not in holders):
        yield dict(members)  # JSON Lines with one line
    elif splits or (len(filled) == len(members) > 1):
        for key in dict.fromkeys([*splits, *filled]):
            for record in _inside(holders[key], where):
                yield {"split": key, **record} if isinstance(record, dict) else record
    elif len(filled) == 1:
        yield from _inside(holders[filled[0]], where)
    elif list(named) in (["answers"], ["prediction"]):
        yield from _inside(next(iter(holders.values())), where)
    elif filled:
        raise VqaPrepError(
            f"{where} has records under both {filled[0]!r} and {filled[1]!r}. Save the model's "
            "as a file of their own."
        )
    else:
        for key, value in members:
            yield {**(value if isinstance(value, dict) else {"answer": value}), "question_id": key}


def _inside(holder: Any, where: str) -> Iterable[Any]:
    return holder if isinstance(holder, list) else records_in(holder.items(), where)


def _holds_records(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value
    return bool(items) and all(isinstance(item, dict) for item in items)
