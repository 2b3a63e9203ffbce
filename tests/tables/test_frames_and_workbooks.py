"""A frame or a workbook reads as the same table in CSV does."""

import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.hub.building import prepare, seen
from tests.support import colour
from tests.tables.reading import column, read
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.datasets.in_memory import write_parquet


@pytest.mark.parametrize(
    ("name", "cells", "right"),
    [
        ("answer", [2, np.nan], [["2"], None]),
        ("answer", np.array([0.1, 2.3], "float32"), [["0.1"], ["2.3"]]),
        ("answer", [2.0, "yes"], [["2"], ["yes"]]),
        ("answer", pd.to_datetime(["2020-01-31", None]), [["2020-01-31"], None]),
        ("answers", [[{"answer": "red"}], [{"answer": 2}]], [["red"], ["2"]]),
        ("answers", [["a", "b"], "c"], [["a", "b"], ["c"]]),
        ("answers", ["['a', 'b']", "c"], [["a", "b"], ["c"]]),
    ],
)
def test_a_frames_answers(tmp_path, name, cells, right):
    write_parquet(pd.DataFrame({"question": ["A?", "B?"], name: cells}), tmp_path / "frame")
    assert column("frame", "answers") == right


def test_pages_of_a_tiff(out):
    first, *others = (Image.new("RGB", (8, 6), colour(n)) for n in (1, 2, 3))
    first.save("doc.tif", save_all=True, append_images=others)
    pages = [Image.open("doc.tif") for _ in range(3)]
    for number, page in enumerate(pages):
        page.seek(number)
    prepare(pd.DataFrame({"image": pages, "question": ["Q?"] * 3, "answer": list("abc")}))
    assert [number for *_, number in seen(out)] == [1, 2, 3]


def test_merged_cells_errors_and_formulas():
    book = openpyxl.Workbook()
    book.active.append([])
    for cells in [
        ["question", "answer", "note"],
        ["Red?", "yes", "#REF!"],
        ["Big?", None, "=1+2"],
        ["How many?", "=1+1"],
        ["What?", "#N/A"],
        ["Why?"],
    ]:
        book.active.append([None, *cells])
    book.active.merge_cells("C3:C4")
    book.save("qa.xlsx")
    result = read("qa.xlsx")
    assert result.table["answers"].to_pylist() == [["yes"], ["yes"], None]
    formula, error = (bad.reason for bad in result.set_aside)
    assert "without a stored value" in formula and "C5" in formula and "#N/A in cell C6" in error
    assert len(read("qa.xlsx", keep=("note",)).set_aside) == 4


def test_a_stray_cell_is_named():
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"], book.active["CQ1048576"] = "question", "Q?", "x"
    book.save("qa.xlsx")
    with pytest.raises(VqaPrepError, match="CQ1048576"):
        read("qa.xlsx")


@pytest.mark.parametrize("name", ["question", "answer"])
def test_one_long_text_in_every_row(name):
    long = pa.DictionaryArray.from_arrays(pa.array([0] * 4000, pa.int32()), ["x" * 2_000_000])
    table = pa.table({"question": ["Q?"] * 4000, "answer": ["a"] * 4000, name: long})
    options = {"compression": "zstd", "store_schema": False, "dictionary_pagesize_limit": 1 << 26}
    pq.write_table(table, "qa.parquet", **options)
    with pytest.raises(VqaPrepError, match=f"'{name}' unpacks"):
        read("qa.parquet")


def test_opendocument_has_no_merged_cells_to_ask_for():
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    lines = (map(cell.format, cells) for cells in [("question", "answer"), ("Q?", "a")])
    table = "".join(f"<table:table-row>{''.join(line)}</table:table-row>" for line in lines)
    with zipfile.ZipFile("qa.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="S">{table}</table:table>')
    assert column("qa.ods", "answers") == [["a"]]
