import gzip

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.samples import zipped
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.settings import as_dict
from vqa_prep.engine.stage import StageRecord
from vqa_prep.text import glove_files
from vqa_prep.text.columns import encode, tokenize_all
from vqa_prep.text.glove import embed
from vqa_prep.text.settings import TokenSettings
from vqa_prep.text.stage import TokenStage
from vqa_prep.text.tokens import SPECIAL_WORDS, build_words, tokenize


def identify(settings):
    return TokenStage(StageRecord(as_dict(settings))).identity()


def describe_downloads(settings):
    return TokenStage(StageRecord(as_dict(settings))).downloads()


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("What is the man's T-shirt?", "what is the man 's t-shirt"),
        ("ISN’T it the children 's?", "is n't it the children 's"),
        ("Does it say 'stop', \"go\" or 's-bend'...?", "does it say stop go or s-bend"),
        ("Black/white,or $2.50 at 10:30 o'clock?", "black white or $ 2.50 at 10:30 o'clock"),
        ("¿Cafe\u0301\u00a0at 20°C — यह क्या?", "café at 20 ° c यह क्या"),
        ("?", ""),
    ],
)
def test_tokens(question, expected):
    assert tokenize(question) == expected.split()


@given(st.text() | st.text("<pad> \n'st-"))
def test_a_token_fits_on_a_line_and_is_never_special(text):
    for token in tokenize(text):
        assert token.split() == token.splitlines() == [token]
        assert token not in SPECIAL_WORDS


def test_ids_are_cut_or_padded_on_the_right():
    tokens = pa.array([["b", "new"], [], ["b", "new", "b", "b"]])
    assert encode(tokens, [*SPECIAL_WORDS, "b"], 3).tolist() == [[2, 1, 0], [0, 0, 0], [2, 1, 2]]


@given(st.lists(st.text("an'st 2.5,-$\t\u00a0\u00ad\u0301\u03a3’") | st.text(), min_size=2))
def test_a_column_gets_the_tokens_of_its_questions(questions):
    assert tokenize_all(pa.array(questions)[1:]).to_pylist() == [*map(tokenize, questions[1:])]


def test_words_are_ordered_by_count_and_earlier_ids_stay():
    counts = {"b": 2, "rare": 1, "a": 2, "the": 9}
    assert build_words(counts, TokenSettings(min_count=2)) == ["<pad>", "<unk>", "the", "a", "b"]
    keep = ["<pad>", "<unk>", "b", "gone"]
    assert build_words(counts, TokenSettings(), keep) == [*keep, "the", "a", "rare"]


VECTORS = '" 9 9\nto name@x.com 8 8\n\u00a0 7 7\n<unk> 6 6\nto 1 2e-3\ncafé -3 4\nto 5 5\n'
WORDS = ["<pad>", "<unk>", "café", "absent", "to"]
MATRIX = np.float32([[0, 0], [0, 0], [-3, 4], [0, 0], [1, 0.002]])


@pytest.mark.parametrize(
    "content",
    [
        VECTORS,
        VECTORS.replace("\n", " \r\n").encode("utf-8-sig"),
        "7 2\n" + VECTORS,
        gzip.compress(VECTORS.encode()),
        zipped({"glove.6B.50d.txt": "to 0\n", "glove.6B.300d.txt": VECTORS}),
    ],
    ids=["text", "windows", "word2vec", "gzip", "zip"],
)
def test_rows_equal_the_files(write, content):
    result = embed(WORDS, TokenSettings(glove=write("vectors", content)))
    np.testing.assert_array_equal(result.matrix, MATRIX, strict=True)
    assert result.missing == ["absent"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a 1 2\nb 1\n", "line 2: found 1 values"),
        ("a 1 2\nto 1 2 3\n", "line 2: found 3 values"),
        ("a 1 2\nto 1 nan\n", "line 2: a value is not a finite number"),
        ("<html> not found\n", "not a line of a GloVe file"),
        ("", "holds no word vectors"),
    ],
)
def test_a_damaged_file_is_named_with_its_line(write, content, message):
    with pytest.raises(VqaPrepError, match=message):
        embed(WORDS, TokenSettings(glove=write("vectors.txt", content)))


def test_none_and_unknown_names():
    assert embed(WORDS, TokenSettings(glove="none")) is None
    with pytest.raises(VqaPrepError, match=r"neither a file nor one of: none, 6B\.50d"):
        identify(TokenSettings(glove="6B.30d"))


def test_a_named_set_is_downloaded_once_for_all_its_widths(server):
    members = {"glove.6B.50d.txt": VECTORS, "glove.6B.300d.txt": "to 1 2 3\n"}
    server.files["glove.6B.zip"] = zipped(members)
    narrow, default = TokenSettings("6B.50d", mirror=server.url), TokenSettings(mirror=server.url)
    assert [name for name, _ in describe_downloads(default)] == ["glove.6B.zip"]
    assert (identify(narrow)["glove_width"], identify(default)["glove_width"]) == (2, 3)
    np.testing.assert_array_equal(embed(WORDS, narrow).matrix, MATRIX)
    assert (len(server.requests), describe_downloads(default)) == (1, [])


def test_a_large_file_is_hashed_again_only_when_it_changes(write, monkeypatch):
    monkeypatch.setattr(glove_files.files, "_ALWAYS_HASHED_BYTES", 0)
    settings = TokenSettings(glove=write("vectors.txt", VECTORS))
    first = identify(settings)
    with monkeypatch.context() as patch:
        patch.delattr(glove_files.files, "sha256")
        assert identify(settings) == first
    assert identify(TokenSettings(glove=write("copy.txt", VECTORS))) == first
    write("vectors.txt", VECTORS + "new 1 1\n")
    assert identify(settings) != first


def test_real_rows_equal_a_plain_reading(shared):
    path = shared / "glove/glove.840B.300d.head.txt"
    lines = [line.split(" ") for line in path.read_text("utf-8").splitlines()][::-1]
    result = embed([line[0] for line in lines], TokenSettings(glove=str(path)))
    expected = np.float32([[float(value) for value in line[1:]] for line in lines])
    np.testing.assert_array_equal(result.matrix, expected)
