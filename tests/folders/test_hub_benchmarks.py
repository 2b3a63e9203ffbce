"""Benchmarks whose columns on the hub are ordinary ones are known by their values."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import vqa_prep
from tests.support import ROOT, manifest


@pytest.mark.parametrize(
    ("name", "split", "metric"),
    [
        ("lmms-chartqa", "test", "relaxed accuracy"),
        ("lmms-okvqa", "val2014", "VQA accuracy"),
        ("lmms-vizwiz", "val", "VQA accuracy"),
    ],
)
def test_a_benchmark_gets_its_own_metric(cli, out, name, split, metric):
    shutil.copytree(ROOT / "tests/cases/files/hub" / name, ".", dirs_exist_ok=True)
    assert metric in cli("prepare", "repo", "-o", out, "--stages=answers")
    frame = pd.read_parquet(next(Path("repo/data").glob(f"{split}-*")))
    vqa_prep.prepare(frame, "frame", split=split, stages="answers")
    for truth in ("repo", out, "frame"):
        result = vqa_prep.evaluate("pred.json", truth, split=split)
        assert (result["metric"], result["overall"]) == (metric, 100)


@pytest.mark.parametrize(
    "columns",
    [
        {"type": "bar", "answer": "7"},
        {"question_id": "v1", "answers": ["a"] * 10, "category": "other"},
        {"question_id": 1, "answers": ["a"] * 3, "question_type": "what", "answer_type": "other"},
    ],
)
def test_a_table_with_only_the_same_columns_is_the_users_own(out, columns):
    pd.DataFrame([{"question": "What?"} | columns]).to_parquet("qa.parquet")
    vqa_prep.prepare("qa.parquet", out, stages="answers")
    assert manifest(out)["splits"]["train"]["format"] == "parquet"
