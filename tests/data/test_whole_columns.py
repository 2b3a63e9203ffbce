"""Checking a batch as whole columns must give what checking row by row gives."""

import csv
import json
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.samples import read
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.datasets import collect

USUAL = {
    "question": "Why?",
    "image": "a/b.jpg",
    "image_id": 7,
    "answer": "red",
    "answers": ["red", "dark red"],
    "id": None,
    "split": "train",
    "question_type": "why",
    "answer_type": "other",
    "note": "unread",
}
ODD = [
    *(None, "", " ", "\u00a0x ", "7", "007", 2**70, 1.0, 1.5, True, [], {}, "\ud800", "x" * 5000),
    *([None], [" a ", ""], [1, "b"], [{"answer": "a"}], {"text": ["a"]}, {"path": "c.png"}),
    *("a|b", "['a', 'b']", ".\\c.png", "https://example.org/c.png?sig=secret"),
]


def outcome(path, **options):
    try:
        found = read(str(path), **options)
    except VqaPrepError as error:
        return str(error)
    return found.table.to_pylist(), found.table.schema, found.set_aside, found.header


@settings(max_examples=150)
@given(
    st.sets(st.sampled_from(sorted(USUAL))),
    st.sampled_from([*USUAL, "choices"]),
    st.sampled_from(ODD),
    st.sampled_from([[3], [2, 3], range(6)]),
    st.sampled_from(["jsonl", "csv"]),
)
def test_an_own_table_with_any_odd_cell(tmp_path_factory, columns, key, value, rows, kind):
    records = [
        {name: USUAL[name] or number for name in USUAL if name in {*columns, "question"}}
        for number in range(6)
    ]
    for number in rows:
        records[number][key] = value
    path = tmp_path_factory.getbasetemp() / f"own.{kind}"
    with path.open("w", errors="replace", newline="") as stream:
        if kind == "jsonl":
            stream.writelines(json.dumps(record) + "\n" for record in records)
        else:
            table = csv.DictWriter(stream, list(records[3]))
            table.writeheader()
            table.writerows(records)
    with patch.object(collect, "BATCH_ROWS", 2):
        assert outcome(path) == outcome(path, limit=100)  # a limit makes each row pass `check`
