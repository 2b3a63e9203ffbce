import gzip
import io
import json
import sys
from types import SimpleNamespace
from unittest.mock import patch

import fsspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.samples import annotations, questions, read, rows, zipped
from vqa_prep.core import streams
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.datasets import collect
from vqa_prep.datasets.files import json_stream
from vqa_prep.datasets.read import input_files, read_questions
from vqa_prep.datasets.settings import InputSettings


def test_annotations_in_another_order_reach_their_own_questions(write, monkeypatch):
    monkeypatch.setattr(collect, "BATCH_ROWS", 2)
    found = rows(write("q.json", questions(31, 10, 22)), write("a.json", annotations(10, 22, 31)))
    assert [(row["question_id"], row["main_answer"]) for row in found] == [
        (31, "a31"),
        (10, "a10"),
        (22, "a22"),
    ]
    assert found[0] == {
        "question_id": 31,
        "image_id": 3,
        "question": "Is it 31?",
        "answers": ["a31"] * 10,
        "main_answer": "a31",
        "question_type": "is it",
        "answer_type": "other",
    }


TEXT = json.dumps(questions(10))
EXPECTED = [{"question_id": 10, "image_id": 1, "question": "Is it 10?"}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.json.gz", gzip.compress(TEXT.encode())),
        ("no-suffix", gzip.compress(TEXT.encode())),
        ("q.zip", zipped({"d/q.json": TEXT, "__MACOSX/d/._q.json": "x"})),
        (
            "v1.zip",
            zipped({"MultipleChoice_questions.json": "", "OpenEnded_x_questions.json": TEXT}),
        ),
        ("bom.json", TEXT.encode("utf-8-sig")),
        ("wide.json", TEXT.encode("utf-16")),
        ("upper.json", TEXT.replace("question", "Question").replace("image_id", "IMAGE_ID")),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_packing_and_encoding_change_nothing(write, name, content):
    result = read(write(name, content))
    assert (result.format, result.table.to_pylist()) == ("vqa", EXPECTED)


def test_a_zip_member_can_be_named(write):
    dev = "v2_OpenEnded_mscoco_test-dev2015_questions.json"
    members = {dev: TEXT, dev.replace("-dev", ""): json.dumps(questions(10, 20))}
    archive = write("test.zip", zipped(members))
    assert len(rows(archive)) == 2
    assert rows(f"{archive}/{dev}") == EXPECTED
    assert input_files(f"{archive}/{dev}") == [archive]
    with pytest.raises(VqaPrepError, match=r"holds a\.json, b\.json\. Name one"):
        read(write("two.zip", zipped({"a.json": TEXT, "b.json": TEXT})))


def test_urls_and_standard_input_are_read(monkeypatch):
    fsspec.filesystem("memory").pipe("/data-tests/q.json", TEXT.encode())
    assert rows("memory://data-tests/q.json") == EXPECTED
    streams._drain.cache_clear()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(TEXT.encode()))))
    assert rows("-") == EXPECTED
    streams._drain.cache_clear()


@pytest.mark.parametrize(
    ("asked", "answered", "message"),
    [
        ((10, 20, 10), (10, 20), r"q\.json: the question id 10 occurs 2 times"),
        ((10, 20), (10, 20, 20), r"a\.json: the question id 20 occurs 2 times"),
        ((10, 20), (10,), r"q\.json has the question id 20, which .*a\.json lacks"),
        ((10,), (10, 30), r"a\.json answers the question id 30, which .*q\.json lacks"),
    ],
)
def test_ids_that_do_not_match_are_named(write, asked, answered, message):
    with pytest.raises(VqaPrepError, match=message):
        read(write("q.json", questions(*asked)), write("a.json", annotations(*answered)))


def test_an_annotation_about_another_image_is_an_error(write):
    answered = annotations(10, 20)
    answered["annotations"][1]["image_id"] = 7
    with pytest.raises(VqaPrepError, match=r"id 20 is about image 2 in .*, but about image 7"):
        read(write("q.json", questions(10, 20)), write("a.json", answered))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"question": None}, "it has no question"),
        ({"question": " "}, "it has no question"),
        ({"question": ["a"]}, "its question is a list, not text"),
        ({"question": "x" * 1001}, "1,001 characters"),
        ({"image_id": None}, "it has no image id"),
        ({"image_id": 1.5}, "its image id is 1.5"),
    ],
)
def test_a_malformed_question_is_set_aside_with_its_annotation(write, change, reason):
    asked = questions(10, 20, 30)
    asked["questions"][0].update(change)
    result = read(write("q.json", asked), write("a.json", annotations(10, 20, 30)))
    assert result.table["main_answer"].to_pylist() == ["a20", "a30"]
    [record] = result.set_aside
    assert (record.id, record.source) == (10, "q.json")
    assert reason in record.reason


@pytest.mark.parametrize(
    "change", [{"answers": []}, {"answers": "yes"}, {"answers": [{}]}, {"question_id": None}]
)
def test_a_malformed_annotation_sets_its_question_aside(write, change):
    answered = annotations(10, 20, 30)
    answered["annotations"][1].update(change)
    result = read(write("q.json", questions(10, 20, 30)), write("a.json", answered))
    assert result.table["main_answer"].to_pylist() == ["a10", "a30"]
    assert [(record.id, record.source) for record in result.set_aside] == [(20, "a.json")]


def test_a_record_bad_in_both_files_is_counted_once(write):
    asked, answered = questions(10, 20), annotations(10, 20)
    asked["questions"][0] = None
    answered["annotations"][0]["answers"] = None
    result = read(write("q.json", asked), write("a.json", answered))
    assert (len(result.table), len(result.set_aside)) == (1, 1)


def test_swapped_files_are_noticed(write):
    asked, answered = write("q.json", questions(10)), write("a.json", annotations(10))
    with pytest.raises(VqaPrepError, match="has answers but no questions"):
        read(answered, asked)
    with pytest.raises(VqaPrepError, match="has no answers"):
        read(None, asked)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT[:-9], "ends too early"),
        (TEXT.replace("}]", "},]"), "not valid JSON"),
        (TEXT + TEXT, "not valid JSON"),
        (gzip.compress(TEXT.encode())[:-20], "damaged or cut short"),
        (zipped({"q.json": TEXT})[:-30], "damaged or cut short"),
        (TEXT.replace("10", "1" * 5000, 1), "limit of 4,300 digits"),
        ("", "is empty"),
        ("[]", "holds no questions"),
        ('{"questions": []}', "no JSON records"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not UTF-8 text"),
        ("[" * 1_000_000, "nested too deeply"),
        (TEXT.replace('"2.0"', '{"a":' * 99_999 + "1" + "}" * 99_999), "nested too deeply"),
    ],
    ids=range(12),
)
def test_a_broken_file_gets_one_message(write, content, message):
    with pytest.raises(VqaPrepError, match=message):
        read(write("q.json", content))


@pytest.mark.parametrize("depth", [10, 70, 200, 400, 800, 5000])
@pytest.mark.parametrize("template", ['[{"question": "Why?", "meta": %s}]', '[{"qas": %s}]'])
def test_a_record_of_any_depth_is_prepared_or_refused(cli, write, tmp_path, depth, template):
    path = write(
        "q.json", template % ('[{"qas": ' * depth + '[{"question": "Why?"}]' + "}]" * depth)
    )
    keep = ["--keep=meta"] if "meta" in template else []
    options = ["-o", tmp_path / "out", "--stages=tokens", "--set=tokens.glove=none", *keep]
    said = cli("prepare", path, *options, status=None)
    assert "Prepared" in said or (depth > 10 and "nested too deeply" in said)


def test_an_endless_value_is_refused(write, monkeypatch):
    monkeypatch.setattr(json_stream, "MAX_LINE", 100_000)
    with pytest.raises(VqaPrepError, match="a value longer than the limit"):
        read(write("q.json", '[{"question": "' + "[x]" * 100_000))


JSON = st.recursive(
    st.text('[]{}"\\a,é😀', max_size=5) | st.integers() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('{"\\', max_size=2), inner),
    max_leaves=8,
)


@given(st.lists(JSON, max_size=5), JSON, st.integers(1, 7), st.sampled_from([None, 1]))
def test_records_do_not_depend_on_where_the_blocks_end(records, other, size, indent):
    text = json.dumps({"before": other, "data": records, "after": [other]}, indent=indent)
    source = SimpleNamespace(blocks=lambda: (text[i : i + size] for i in range(0, len(text), size)))
    assert list(json_stream.records(source, json_stream.Shape("list", "data"))) == records


@given(
    st.text("ab\r\né", max_size=20),
    st.integers(1, 5),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([None, "\n"]),
)
def test_lines_equal_those_of_open(tmp_path_factory, text, size, encoding, newline):
    path = tmp_path_factory.getbasetemp() / "lines.txt"
    path.write_bytes(text.encode(encoding))
    with (
        patch.object(streams, "_BLOCK", size),
        path.open(encoding=encoding, newline=newline) as file,
    ):
        assert list(streams.Source(str(path)).lines(newline)) == list(file)


ANNOTATION = {
    "question_id": 0,
    "image_id": 1,
    "answers": [{"answer": "red", "answer_id": 1}],
    "multiple_choice_answer": "red",
    "question_type": "why",
    "answer_type": "other",
}
ODD_VALUES = st.sampled_from(
    [None, "", " ", "\u00a0x", "7", 2**70, 1.5, True, [], {}, "\ud800", [None], ["a"]]
)


@given(
    st.integers(0, 5),
    st.sampled_from([*ANNOTATION, "question", "split"]),
    ODD_VALUES,
    st.booleans(),
)
def test_the_shortcuts_give_what_row_by_row_gives(tmp_path_factory, number, key, value, asks):
    """--limit makes each record pass `check`, and the JSON's odd first key stops runs."""
    base = {"image_id": 1, "question": "Why [so]?"} if asks else ANNOTATION
    records = [base | {"question_id": n} for n in range(6)]
    records[number][key] = value
    path = tmp_path_factory.mktemp("runs") / "a.json"

    def outcome(records, **settings):
        path.write_text(json.dumps({"questions" if asks else "annotations": records}))
        names = (str(path), None) if asks else (None, str(path))
        try:
            read = read_questions(*names, InputSettings(format="vqa", **settings))
        except VqaPrepError as error:
            return str(error)
        return read.table.to_pylist(), read.set_aside

    unlike = [{f"first{n}": 0, **record} for n, record in enumerate(records)]
    assert outcome(records) == outcome(unlike, limit=100)
