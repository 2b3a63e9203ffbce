"""Packed rows, read back by Python's own unpickler, against Arrow's own view of the same table."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from vqa_prep.store.rows import ARRAYS, MappedRows

INTEGERS = st.integers(-(2**63), 2**63 - 1)
TEXTS = st.none() | st.text() | st.sampled_from(["é" * 40_000, "l.cos\nsystem\n"])
COLUMNS = {
    "question_id": (pa.int64(), INTEGERS),
    "question": (pa.string(), TEXTS),
    "has_content": (pa.bool_(), st.booleans()),
    "region_row": (pa.int32(), st.integers(-(2**31), 2**31 - 1)),
    "answers": (pa.list_(pa.string()), st.lists(TEXTS, max_size=3)),
    "labels": (pa.list_(pa.int32()), st.lists(st.integers(0, 9999))),
    "scores": (pa.list_(pa.float32()), st.lists(st.floats(0, 1, width=32))),
    "boxes_given": (pa.list_(pa.list_(pa.int64())), st.lists(st.none() | st.lists(INTEGERS))),
    "weight": (pa.float64(), st.floats(allow_nan=False)),
    "meta": (pa.struct({"year": pa.int64()}), st.fixed_dictionaries({"year": INTEGERS})),
}
ROWS = st.fixed_dictionaries({name: st.none() | cell for name, (_, cell) in COLUMNS.items()})


@given(st.lists(ROWS, min_size=1, max_size=6), st.integers(1, 4))
def test_every_cell_comes_back_as_it_went_in(rows, batch_rows):
    schema = pa.schema({name: kind for name, (kind, _) in COLUMNS.items()})
    mapped = MappedRows.write(pa.Table.from_pylist(rows, schema).to_batches(batch_rows))
    assert mapped.table.to_pylist() == rows
    for cells, row in zip(mapped.take(range(len(rows))), rows, strict=True):
        for name, cell in zip(mapped.names, cells, strict=True):
            if name in ARRAYS:
                assert np.frombuffer(cell, ARRAYS[name]).tolist() == (row[name] or [])
            else:
                assert cell == row[name] and type(cell) is type(row[name])
