"""Gathering by address, against plain slicing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqa_prep.store import gather

SLICES = st.tuples(st.integers(0, 2), st.integers(0, 6), st.integers(0, 6))


@given(
    st.lists(SLICES, min_size=1, max_size=5),
    st.sampled_from(["float16", "float32"]),
    st.sampled_from([1, 3, 2048, 3000]),
    st.booleans(),
)
def test_a_batch_is_its_slices_and_zeros(tmp_path_factory, slices, dtype, width, is_too_large):
    values = np.random.default_rng(0).uniform(1, 2, (3, 6, width)).astype(dtype)
    path = tmp_path_factory.mktemp("gather") / "rows"
    path.write_bytes(b"odd" + values[0].tobytes())  # mapped, unaligned, and far from the others
    arrays = [np.memmap(path, dtype, "r", 3, (6, width)), values[1].copy(), values[2].copy()]
    spans = [slice(*sorted(ends)) for _, *ends in slices]
    with pytest.MonkeyPatch.context() as patch:
        if is_too_large:
            patch.setattr(gather, "_LARGEST_ARRAY", 0)
        run = gather.gatherer([gather.RowArray(arrays[n]) for n, *_ in slices], spans)
    del arrays  # the function keeps them alive
    expected = np.zeros((len(spans), max(s.stop - s.start for s in spans), width), dtype)
    for row, (number, *_), span in zip(expected, slices, spans, strict=True):
        row[: span.stop - span.start] = values[number, span]
    batch = run()
    assert batch.dtype == dtype and batch.flags.writeable and np.array_equal(batch, expected)


@pytest.mark.parametrize(
    ("shape", "span"),
    [((4, 2), slice(2, 5)), ((4, 2), slice(-1, 2)), ((4, 2), slice(3, 1)), ((4, 1), slice(0, 4))],
)
def test_nothing_outside_an_array_is_read(shape, span):
    sources = [gather.RowArray(np.ones((4, 2))), gather.RowArray(np.ones(shape))]
    with pytest.raises(ValueError, match="rows"):
        gather.gatherer(sources, [slice(0, 1), span])
