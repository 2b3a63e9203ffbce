import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.samples import read, rows, zipped
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.datasets.splits import divide

HEADER = ["image", "question", "answer"]
CELLS = [
    ["007.png", 'Is it "red", or; not?', "NA"],
    ["scans/é.png", "Où est le café?", "007"],
    ["007.png", "How wide?", "1.0"],
]
RECORDS = [dict(zip(HEADER, cells, strict=True)) for cells in CELLS]
EXPECTED = [
    {"question_id": i, "image_id": image, "image_name": image, "question": q, "answers": [a]}
    for i, (image, q, a) in enumerate(CELLS)
]


def table(lines=(HEADER, *CELLS), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(lines)
    return text.getvalue()


SAVED_AS = {
    "clean.csv": table(),
    "excel.csv": table(lineterminator="\r\n").encode("utf-8-sig"),
    "mac.csv": table(lineterminator="\r"),
    "semicolons.csv": table(delimiter=";"),
    "sep.csv": "sep=;\n" + table(delimiter=";", quoting=csv.QUOTE_ALL),
    "unicode.txt": table(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "title.csv": table([["Question", "", ""], [], HEADER, CELLS[0], ["", "", ""], *CELLS[1:]]),
    "case.csv": table([[" Image", "QUESTION ", "Answer"], *CELLS]),
    "padded.csv": table([["", *cells, "", ""] for cells in (HEADER, *CELLS)]),
    "joined.csv": table([HEADER, CELLS[0], HEADER, *CELLS[1:]]),
    "windows-path.csv": table().replace("scans/", ".\\scans\\"),
    "script.tsv": "\n".join("\t".join(cells) for cells in (HEADER, *CELLS)),
    "list.json": RECORDS,
    "wrapped.json": {"name": "mine", "data": RECORDS},
    "columns.json": {name: dict(enumerate(r[name] for r in RECORDS)) for name in HEADER},
    "number.json": json.dumps(RECORDS).replace('"1.0"', "1.0"),
    "lines.jsonl": "\r\n\r\n".join(map(json.dumps, RECORDS)).replace('"1.0"', "1.0"),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "spread.jsonl": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_every_way_of_saving_reads_like_the_clean_file(write, name):
    assert rows(write(name, SAVED_AS[name])) == EXPECTED


def test_parquet_reads_like_csv_and_skips_embedded_images(tmp_path):
    path = str(tmp_path / "qa.parquet")
    records = [r | {"image": {"bytes": b"\xff", "path": r["image"]}} for r in RECORDS]
    for content in (RECORDS, records):
        pq.write_table(pa.Table.from_pylist(content), path)
        assert rows(path) == EXPECTED


def test_a_legacy_encoding_is_named_not_guessed(write):
    path = write("qa.csv", table().encode("cp1252"))
    with pytest.raises(VqaPrepError, match=r"not UTF-8 text.*--encoding cp1252"):
        read(path)
    assert rows(path, encoding="cp1252") == EXPECTED


def test_other_columns_can_be_named(write):
    path = write("qa.csv", 'Key,Scan,Prompt,Label,question\n9,a.png,Why?,"yes, so",unused\n')
    names = {"id_column": "key", "image_column": "scan", "question_column": "prompt"}
    [row] = rows(path, answer_column="label", **names)
    assert list(row.values()) == [9, "a.png", "a.png", "Why?", ["yes, so"]]
    with pytest.raises(VqaPrepError, match=r"no column 'reply'. Its columns are: 'Key', 'Scan'"):
        read(path, answer_column="reply", **names)


def test_an_unread_column_that_looks_like_answers_is_found(write):
    assert read(write("qa.csv", "question,Label\nWhy?,so\n")).unread == "Label"
    assert read(write("qa.csv", "question,answer_type\nWhy?,other\n")).unread is None


@pytest.mark.parametrize(
    ("ids", "expected"), [(["7", "10"], [7, 10]), (["007", "7"], ["007", "7"]), (["1.0"], ["1.0"])]
)
def test_ids_in_a_csv_keep_their_spelling(write, ids, expected):
    path = write("qa.csv", table([["question_id", "question"], *([i, "Why?"] for i in ids)]))
    assert [row["question_id"] for row in rows(path)] == expected


def test_a_repeated_id_column_can_be_ignored(write):
    path = write("qa.csv", "id,question\n1,Why?\n1,How?\n")
    with pytest.raises(VqaPrepError, match=r"id 1 occurs 2 times.*--id-column"):
        read(path)
    assert [row["question_id"] for row in rows(path, id_column="")] == [0, 1]


@pytest.mark.parametrize(
    ("cell", "separator", "expected"),
    [
        ('["a, b", 1.10]', None, ["a, b", "1.10"]),
        ("""['a', "it's"]""", None, ["a", "it's"]),
        ("['a' 'b'\n 'c']", None, ["a", "b", "c"]),
        ("a | b", "|", ["a", "b"]),
        ("a; b", "none", ["a; b"]),
        ("None", None, ["None"]),
    ],
)
def test_several_answers_in_one_cell(write, cell, separator, expected):
    path = write("qa.csv", table([["question", "answers"], ["Why?", cell], ["How?", ""]]))
    assert [row["answers"] for row in rows(path, answer_separator=separator)] == [expected, None]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("question,answers\nWhy?,a;b\n", "could be one answer or several"),
        ("a.png,Why?,yes\n", "has no column 'question'"),
        ("image,question,Question\na,b,c\n", "2 columns called 'question'"),
        ('image,question\na,"Why?\nb,How?\n', "line 2: unexpected end of data"),
        ('image,question\na.png,"Why?\nb.png,Is it 5"\n', "line 2: a quoted cell runs over"),
        ("image,question\n", "holds no questions"),
        ("question" + ",x" * 20_000, "limit of 20,000 columns"),
        (
            zipped({"[Content_Types].xml": "", "xl/workbook.xml": ""}),
            "cannot be read as a workbook",
        ),
    ],
    ids=range(8),
)
def test_an_ambiguous_table_gets_a_message(write, content, message):
    with pytest.raises(VqaPrepError, match=message):
        read(write("qa.csv", content))


def test_a_quote_in_a_tsv_is_text_unless_it_starts_a_cell(write):
    assert rows(write("qa.tsv", 'image\tquestion\nb\tIs it 5"\n'))[0]["question"] == 'Is it 5"'
    with pytest.raises(VqaPrepError, match=r"line 2: .* starts with a quote"):
        read(write("qa.tsv", 'image\tquestion\na\t"Stop" or go?\n'))


def test_bad_rows_are_set_aside_and_the_rest_keep_their_ids(write):
    text = "image,question,answer\na,Red, or blue?,red\n,Why?,no\nc,,no\nd,How?\ne,Who?,me\n"
    result = read(write("qa.csv", text))
    assert result.table["question_id"].to_pylist() == [3, 4]
    assert [(record.id, record.reason[10:28]) for record in result.set_aside] == [
        (0, "line 2 has 4 cells"),
        (1, "it has no image"),
        (2, "it has no question"),
    ]


def test_a_stray_comma_is_told_from_padding(write):
    text = "question,answer\nA?,no{0}\nRed, or blue?,\nC?,no{0}\n"
    assert [record.id for record in read(write("qa.csv", text.format(""))).set_aside] == [1]
    assert len(rows(write("qa.csv", text.format(",")))) == 3


def test_a_cell_may_hold_paragraphs(write):
    answer = "First, this.\nSecond, that, too.\nLast, so."
    path = write("qa.csv", table([["question", "answer"], ["Why?", answer]]))
    assert rows(path)[0]["answers"] == [answer]


def test_a_row_set_aside_names_its_split(write):
    result = read(write("qa.csv", "question,split\nA?,train\n,Évaluation\n"))
    assert [record.split for record in result.set_aside] == ["evaluation"]


def test_a_broken_json_line_costs_only_itself(write):
    lines = ['{"question": "Why', '{"question": "How?", "answer": NaN}', '{"question": "\\ud800"}']
    result = read(write("qa.jsonl", "\n".join(lines)))
    assert result.table.to_pylist() == [{"question_id": 1, "question": "How?"}]
    assert [record.id for record in result.set_aside] == [0, 2]


WORDS = st.text("ab ,;\t|\"'é", min_size=1, max_size=8).map(str.strip).filter(bool)


@given(st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_whatever_the_csv_module_writes_comes_back(tmp_path_factory, pairs, delimiter):
    path = tmp_path_factory.mktemp("csv") / "qa.csv"
    path.write_text(table([("question", "answer"), *pairs], delimiter=delimiter), "utf-8")
    assert [(row["question"], *row["answers"]) for row in rows(str(path))] == pairs


def divided(path, **values):
    parts = divide(read(path, **values).table, InputSettings(**values), "train")
    return {name: part.to_pydict() for name, part in parts.items()}


def visits(write, order=range(120)):
    lines = [[i, f"{i // 2}.png", "Why?", f"P{i // 12}"] for i in order]
    return write("qa.csv", table([["id", "image", "question", "Patient ID"], *lines]))


def test_a_split_column_is_honoured(write):
    path = write("qa.csv", "question,split\nA?,Training\nB?,Test-Dev\nC?,training \n")
    assert divided(path) == {
        "train": {"question_id": [0, 2], "question": ["A?", "C?"]},
        "test_dev": {"question_id": [1], "question": ["B?"]},
    }
    assert list(divided(path, split_column="")) == ["train"]


def test_val_fraction_keeps_an_image_on_one_side_whatever_the_row_order(write):
    parts = divided(visits(write), val_fraction=0.25)
    train, val = set(parts["train"]["image_name"]), set(parts["val"]["image_name"])
    assert (len(train), len(val), train & val) == (45, 15, set())
    backwards = visits(write, range(119, -1, -1))
    assert set(divided(backwards, val_fraction=0.25)["val"]["image_name"]) == val
    assert set(divided(backwards, val_fraction=0.25, seed=1)["val"]["image_name"]) != val


def test_split_by_keeps_a_patient_on_one_side(write):
    parts = divided(visits(write), val_fraction=0.2, split_by="patient_id")
    train, val = ({i // 12 for i in parts[name]["question_id"]} for name in ("train", "val"))
    assert (len(train), len(val), train & val) == (8, 2, set())
    assert "group" not in parts["val"]


def test_val_fraction_takes_from_train_and_never_overrules_a_val_split(write):
    text = "image,question,split\na,A?,train\nb,B?,train\nc,C?,{}\n"
    parts = divided(write("qa.csv", text.format("test")), val_fraction=0.5)
    assert (parts["test"]["question"], len(parts["val"]["question"])) == (["C?"], 1)
    with pytest.raises(UsageError, match="the split column has train, val"):
        divided(write("qa.csv", text.format("val")), val_fraction=0.5)


def test_a_second_list_of_records_is_never_dropped_in_silence(write):
    assert rows(write("qa.json", {"data": RECORDS, "images": [{"id": 1}]})) == EXPECTED
    with pytest.raises(VqaPrepError, match="records under both 'train' and 'val'"):
        read(write("qa.json", {"train": RECORDS[:2], "val": RECORDS[2:]}))
