"""Copies are grouped, and pictures that differ in one small thing are not."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from benchmarks.support.data import DATA
from benchmarks.support.look_alikes import PAIRS, resave, save, table
from tests.copies.pictures import leaders, photograph
from vqa_prep.images import likeness
from vqa_prep.images.neighbours import nearest_earlier

SIDES = st.integers(64, 700)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.integers(0, 999),
    st.tuples(SIDES, SIDES),
    st.sampled_from(Image.Resampling),
    st.sampled_from(["JPEG", "PNG", "WEBP"]),
)
def test_a_photograph_at_any_size_is_a_copy(seed, size, resample, format):
    first, other = (save(photograph(n), "JPEG", quality=90) for n in (seed, seed + 1))
    assert leaders([first, other, resave(first, size, resample, format)]) == [0, 1, 0]


@pytest.mark.parametrize("name", PAIRS)
def test_pictures_that_differ_in_one_thing_stay_apart_with_their_own_copies(name):
    for seed in range(2000, 2004):
        pair = [save(each) for each in PAIRS[name](random.Random(seed))]
        assert leaders(pair) == [0, 1]
        copies = [resave(each, 1.5, format="PNG") for each in pair]
        assert leaders([*pair, *copies]) == [0, 1, 0, 1]


def test_a_photograph_that_was_changed_is_another_picture():
    photo, marked = photograph(0), photograph(0)
    ImageDraw.Draw(marked).rectangle((100, 100, 130, 130), "red")
    changed = [marked, photo.convert("L"), ImageOps.mirror(photo), photo.crop((40, 0, 320, 240))]
    assert leaders(map(save, [photo, *changed])) == [0, 1, 2, 3, 4]


def test_blank_pictures_are_copies_only_in_one_colour():
    blanks = [("white", 50), ("black", 50), ("#fffeff", 50), ("#fffff0", 50), ("white", 300)]
    assert leaders(save(Image.new("RGB", (n, 40), c)) for c, n in blanks) == [0, 1, 2, 3, 0]


def test_a_chain_of_near_pictures_does_not_join_its_ends():
    start, end = photograph(0), photograph(1)
    steps = [save(Image.blend(start, end, n / 100)) for n in range(101)]
    assert leaders(steps[:2]) == [0, 0]
    groups = np.array(leaders(steps))
    assert (np.arange(101) - groups).max() < 25


def test_a_blurred_copy_does_not_join_two_tables():
    tables = [table([120, 340, 560, last]) for last in (788, 786)]
    blurred = Image.blend(*tables, 0.5).filter(ImageFilter.GaussianBlur(0.5)).resize((520, 312))
    first, second = (save(each, "JPEG", quality=70) for each in tables)
    large = save(blurred, "JPEG", quality=70)
    assert leaders([first, large]) == leaders([second, large]) == [0, 0]
    assert leaders([first, second, large])[:2] == [0, 1]


def test_the_groups_do_not_depend_on_the_order():
    start, end = photograph(0), photograph(1)
    steps = [save(Image.blend(start, end, n / 100)) for n in range(30)]
    forward, backward = np.array(leaders(steps)), np.array(leaders(steps[::-1]))[::-1]
    assert ((forward[:, None] == forward) == (backward[:, None] == backward)).all()


def test_a_missing_signature_is_a_copy_of_nothing():
    photo = save(photograph(0))
    assert leaders([None, photo, None, resave(photo, 0.5), photo]) == [0, 1, 2, 1, 1]
    assert leaders([None, None]) == [0, 1]
    assert leaders([]) == []


@pytest.fixture
def looks(monkeypatch):
    """Return a list that gains an item for each pair of thumbnails that is compared."""
    calls, mismatch = [], likeness.mismatch
    monkeypatch.setattr(likeness, "mismatch", lambda *pair: calls.append(1) or mismatch(*pair))
    return calls


def test_many_copies_form_one_group_after_a_few_looks_each(looks, monkeypatch):
    monkeypatch.setattr("vqa_prep.images.neighbours._PART", 8)
    photo = save(photograph(0))
    assert set(leaders(resave(photo, (100 + n, 90)) for n in range(150))) == {0}
    assert len(looks) < 2 * 150


def test_many_tables_of_one_layout_get_a_few_looks_each(looks):
    tables = [save(table([n, 2 * n, 3 * n])) for n in range(100, 250)]
    # Copies that were made alike resemble one another, and must not hide their originals.
    copies = [resave(each, 0.75, Image.Resampling.LANCZOS) for each in tables[:40]]
    assert leaders([*tables, *copies]) == [*range(150), *range(40)]
    assert len(looks) < 6 * 190


def test_the_trees_find_each_planted_neighbour_once():
    chance = np.random.default_rng(0)
    outlines = chance.integers(10, 240, (3000, 288))
    outlines = np.vstack([outlines, outlines + chance.integers(-2, 3, outlines.shape)])
    found = np.sort(nearest_earlier(outlines.astype(np.uint8), np.arange(6000), 8))
    assert found[:, -1].tolist() == [-1] * 3000 + [*range(3000)]
    assert (found[:, :-1] == -1).all()


@pytest.mark.skipif(not (DATA / "copies").is_dir(), reason="needs copies/ in VQA_PREP_DATA")
def test_real_photographs_and_tables():
    photos = sorted(DATA.glob("copies/photos/*"))
    squares = [next(DATA.glob(f"vqa2_sample/*/*{path.name}")) for path in photos]
    assert leaders(path.read_bytes() for path in [*photos, *squares]) == [*range(43)] * 2
    tables = [path.read_bytes() for path in sorted(DATA.glob("copies/tables/*"))]
    pairs = [(tables[n], tables[first]) for n, first in enumerate(leaders(tables)) if first != n]
    assert len(pairs) == 2  # the two that repeat another's pixels
