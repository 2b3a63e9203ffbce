"""What a prepared folder keeps of a table: its base64 pictures, and its choices' labels."""

import numpy as np

import vqa_prep
from tests.hub.building import prepare
from tests.support import rows
from tests.tables.reading import saved


def test_pictures_in_base64_need_no_option(case, out):
    case("base64-images")
    assert not prepare("qa.tsv").set_aside
    found = [(r["question_id"], r["answers"], np.argmax(r["features"][0][:3])) for r in rows(out)]
    assert found == [(11, ["red"], 0), (12, ["green"], 1), (13, ["blue"], 2)]


def test_predictions_go_by_the_labels_that_the_folder_stores(out):
    record = {"question": "Q?", "choices": {"B": "blue", "C": "cyan"}, "answer": "B"}
    prepare(saved([record] * 2), stages="answers", settings={})
    assert vqa_prep.evaluate({0: "B", 1: "A"}, out)["overall"] == 50
    assert vqa_prep.evaluate({0: "B", 1: "(b)"}, out)["overall"] == 100
