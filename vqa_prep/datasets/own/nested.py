"""Turn a record that holds several questions into one record for each.

The questions may be the turns of a conversation, a list of records, or a list of texts.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from vqa_prep.core.errors import BadRecord
from vqa_prep.datasets.record_fields import fold
from vqa_prep.datasets.rows import Unreadable

Record = dict[str, Any]
_IMAGE_MARK = re.compile(  # LLaVA's, or Qwen-VL's with a name inside
    r"<image(?:[ _]?([0-9]{1,4}))?>|(?:Picture [0-9]+: ?)?<img>([^<>]+)</img>"
)
_MARKS = re.compile(rf"(?:\s*(?:{_IMAGE_MARK.pattern}))+\s*")
_ASKERS, _ANSWERERS = ("human", "user"), ("gpt", "assistant", "model")
_LIST_OF_QUESTIONS = re.compile("^qa|questions|paragraphs")
_IDS = ("questionid", "qid", "qaid", "id")


class Mark(NamedTuple):
    """A place at which a conversation shows a picture."""

    turn: float  # the number of the question that shows it; a reply lies between two questions
    name: Any = None  # None: it is one of the record's pictures
    number: int | None = None  # as in <image 2>


class Inner(dict[str, Any]):
    """One question of a larger record, with that record's other columns."""

    number = 0  # of that record in its file, from 1
    shares_id = False  # its id is that record's
    marks: list[Mark] | None = None  # those of its whole conversation, if it is part of one
    turn = 0  # its number among that conversation's questions


def items_of(value: Any) -> list[Any]:
    """Return a list's items. `datasets` may store a list of records as a record of lists."""
    if isinstance(value, dict) and value and all(isinstance(v, list) for v in value.values()):
        return [dict(zip(value, row, strict=False)) for row in zip(*value.values(), strict=False)]
    return value if isinstance(value, list) else []


def is_turn(item: Any) -> bool:
    """Return whether an item is a turn of a conversation."""
    keys = set(map(fold, item)) if isinstance(item, dict) else set()
    return any(
        keys >= pair for pair in ({"from", "value"}, {"role", "content"}, {"user", "assistant"})
    )


def holds_questions(value: Any, is_question: Callable[[str], bool]) -> bool:
    """Return whether a value is a list of turns, or of records with questions at any depth."""
    first = next((item for item in items_of(value) if isinstance(item, dict)), {})
    return is_turn(first) or any(
        is_question(key) or holds_questions(inner, is_question) for key, inner in first.items()
    )


def flatten(records: Iterable[Any], question: str, answers: Iterable[str]) -> Iterator[Any]:
    """Yield a record for each question. `question` and `answers` are folded names of columns."""
    keys: dict[tuple[str, ...], str | None] = {}  # for each set of columns, the question's
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            yield record
            continue
        if (columns := tuple(record)) not in keys:
            keys[columns] = next((key for key in columns if fold(key) == question), None)
        if (key := keys[columns]) is not None and type(record[key]) is not list:
            yield record
            continue
        try:
            found = _parallel(record, key, answers) if key else _inside(record, question)
        except BadRecord as error:
            found = [Unreadable(str(error))]
        for inner in found:
            if isinstance(inner, Inner):
                inner.number = number
            yield inner


def _parallel(record: Record, key: str, answers: Iterable[str]) -> list[Any]:
    """Return a record for each item of a list of questions, with the lists of answers beside it."""
    questions = record[key]
    if len(questions) < 2:
        return [record | {key: next(iter(questions), None)}]
    lists = {k: v for k, v in record.items() if fold(k) in answers and v not in (None, [])}
    if any(not isinstance(v, list) or len(v) != len(questions) for v in lists.values()):
        raise BadRecord(f"it has {len(questions)} questions, but not as many answers")
    lists |= {k: v for k, v in record.items() if fold(k) in _IDS and isinstance(v, list)}
    return [_joined(record, item) for item in items_of({key: questions, **lists})]


def _inside(record: Record, question: str) -> list[Any]:
    """Return a record for each question in a record's list of turns or of inner records."""

    def is_question(key: str) -> bool:
        return fold(key) == question

    keys = [key for key, value in record.items() if holds_questions(value, is_question)]
    if not keys:
        is_unasked = any(v == [] and _LIST_OF_QUESTIONS.search(fold(k)) for k, v in record.items())
        return [] if is_unasked else [record]
    if len(keys) > 1:
        raise BadRecord(f"it has questions under both {keys[0]!r} and {keys[1]!r}")
    items = items_of(record[keys[0]])
    outer = {key: value for key, value in record.items() if key != keys[0]}
    if any(map(is_turn, items)):
        return _conversation(outer, items)
    found: list[Any] = []
    for item in items:
        if not isinstance(item, dict):
            found.append(item)  # set aside further on
        elif any(map(is_question, item)):
            found.append(_joined(outer, item))
        else:
            found += _inside(outer | item, question)
    return found


def _joined(outer: Record, inner: Record) -> Inner:
    """Return an inner record with the columns of the record round it. The inner ones win."""
    names = {fold(key): key for key in inner}
    own_id = next((names[name] for name in _IDS if name in names), None)
    hidden = {*names, *(_IDS if own_id else ())}
    joined = Inner({k: v for k, v in outer.items() if fold(k) not in hidden} | inner)
    if own_id and fold(own_id) == "qaid":
        joined["question_id"] = joined[own_id]
    joined.shares_id = own_id is None
    return joined


def _conversation(outer: Record, turns: list[Any]) -> list[Inner]:
    """Return a record for each turn of the user, with the reply that follows as its answer."""
    pairs: list[Record] = []
    marks: list[Mark] = []
    for turn in turns:
        if not is_turn(turn):
            raise BadRecord("one of its turns has no speaker or no text")
        turn = {fold(key): value for key, value in turn.items()}
        speaker = str(turn.get("from", turn.get("role"))).strip().lower()
        said, number = turn.get("value", turn.get("content")), len(pairs)
        if "user" in turn:
            question = _text(turn["user"], marks, number)
            pairs.append({"question": question, "answer": turn["assistant"]})
        elif speaker in _ASKERS:
            pairs.append({"question": _text(said, marks, number), "answer": None})
        elif speaker in _ANSWERERS and pairs and pairs[-1]["answer"] is None:
            pairs[-1]["answer"] = _text(said, marks, number - 0.5)
        elif speaker == "system":
            _text(said, marks, number - 0.5)
        else:
            raise BadRecord(
                f"its turn by {speaker[:40]!r} is neither a question (by {' or '.join(_ASKERS)}) "
                f"nor its answer (by {' or '.join(_ANSWERERS)})"
            )
    if not pairs:
        raise BadRecord("it has no question")
    found = [_joined(outer, pair) for pair in pairs]
    for number, inner in enumerate(found):
        inner.marks, inner.turn = marks, number
    return found


def numbers_shown(text: str) -> set[int]:
    """Return the numbers in a text's marks, such as 2 for `<image 2>`."""
    return {int(number) for number, _ in _IMAGE_MARK.findall(text) if number}


def _text(content: Any, marks: list[Mark], turn: float) -> Any:
    """Return a turn's words, and add the pictures that it shows to `marks`."""
    if not isinstance(content, list | dict):
        if not isinstance(content, str) or "<im" not in content:
            return content
        for number, name in _IMAGE_MARK.findall(content):
            marks.append(Mark(turn, name.strip() or None, int(number) if number else None))
        return _MARKS.sub(" ", content).strip()
    texts = []
    for part in items_of(content) or [content]:
        part = part if isinstance(part, dict) else {"text": part}
        name = next(filter(None, map(part.get, ("image", "path", "url", "image_url"))), None)
        if str(part.get("type")).startswith("image") or (
            part.get("image") and not part.get("type")
        ):
            index = part.get("index")
            name = name.get("url", name) if isinstance(name, dict) else name
            marks.append(Mark(turn, name, index + 1 if type(index) is int and index >= 0 else None))
        elif isinstance(part.get("text"), str):
            texts.append(_text(part["text"], marks, turn))
    return " ".join(texts)
