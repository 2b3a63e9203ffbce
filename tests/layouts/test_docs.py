"""The examples in the docs are true."""

import doctest
import re
from pathlib import Path

from vqa_prep.layouts.lay_out import lay_out
from vqa_prep.layouts.settings import LayoutSettings

DOCS = Path(__file__).parents[2] / "docs"


def test_the_python_example():
    failed, attempted = doctest.testfile(str(DOCS / "queries.md"), module_relative=False)
    assert attempted and not failed


def test_the_tables_of_questions():
    row = r"\| ([A-Z][^|`]+[?.]) \| `([^`]+)` \|(?: `([^`]+)` \|)?$"
    rows = re.findall(row, (DOCS / "layouts.md").read_text(), re.MULTILINE)
    assert len(rows) > 20
    for question, paper, full in rows:
        assert lay_out([question], LayoutSettings())[0].query == paper
        assert not full or lay_out([question], LayoutSettings(detail="full"))[0].query == full
