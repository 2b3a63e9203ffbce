"""Excel workbooks read like the same table as CSV."""

import datetime

import openpyxl
import pytest

import vqa_prep
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.datasets.read import read_questions
from vqa_prep.datasets.settings import InputSettings

HEADER = ["id", "image", "question", "answer"]
ANSWERS = {
    "2": 2,
    "0.3": 0.1 + 0.2,
    "007": "007",
    "true": True,
    "2020-01-31": datetime.date(2020, 1, 31),
}
ROWS = [[n, f"{n}.png", "What, is it?", cell] for n, cell in enumerate(ANSWERS.values())]
EXPECTED = [(n, f"{n}.png", "What, is it?", [text]) for n, text in enumerate(ANSWERS)]


def read(tmp_path, sheets, name="qa.xlsx", **settings):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / name)
    table = read_questions(str(tmp_path / name), None, InputSettings(**settings)).table
    return [tuple(r.values()) for r in table.drop_columns("image_id").to_pylist()]


@pytest.mark.parametrize(
    "sheets",
    [
        {"Data": [HEADER, *ROWS]},
        {
            "Notes": [["Made in 2020"]],
            "Data": [["Our study"], [], [h.upper() for h in HEADER], *ROWS],
        },
        {"Data": [[None, *row] for row in [HEADER, ROWS[0], [], HEADER, *ROWS[1:], [" "]]]},
    ],
)
def test_a_sheet_as_people_save_it(tmp_path, sheets):
    assert read(tmp_path, sheets) == read(tmp_path, sheets, "misnamed.csv") == EXPECTED


def test_one_of_several_sheets_must_be_named(tmp_path):
    sheets = {"Train": [HEADER, *ROWS[:2]], "Test": [HEADER, *ROWS[2:]]}
    with pytest.raises(VqaPrepError, match=r"'Train' and 'Test'.*input.sheet"):
        read(tmp_path, sheets)
    assert read(tmp_path, sheets, sheet="test") == EXPECTED[2:]


def test_a_sheet_with_no_header(tmp_path):
    assert read(tmp_path, {"Data": ROWS}, columns=tuple(HEADER)) == EXPECTED


def test_a_stray_cell_in_the_far_corner_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD100000"] = "question", "x"
    book.save(tmp_path / "qa.xlsx")
    with pytest.raises(VqaPrepError, match="over the limit"):
        read_questions(str(tmp_path / "qa.xlsx"), None, InputSettings())


def test_predictions_in_a_workbook(tmp_path):
    read(tmp_path, {"Data": [HEADER, *ROWS[:2]]})
    book = openpyxl.Workbook()
    for row in (["Run 7"], ["id", "answer", "Prediction"], [0, 2, 2], [1, 0.3, 3]):
        book.active.append(row)
    book.save(tmp_path / "p.xlsx")
    assert vqa_prep.evaluate(tmp_path / "p.xlsx", tmp_path / "qa.xlsx")["overall"] == 50
