import subprocess
import sys

import pytest
import torch

from benchmarks.support.shapes import write_split
from tests.models.tiny import ROOT, SHAPES_QUESTIONS
from vqa_prep.models.training import train


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """Models this small are slower on several threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def shapes_data(tmp_path_factory):
    """Generated SHAPES files under the released names. Test has no answers."""
    data = tmp_path_factory.mktemp("shapes")
    for seed, (name, repeats) in enumerate([("train.small", 57), ("val", 10), ("test", 3)]):
        pairs = list(SHAPES_QUESTIONS.items()) * repeats
        write_split(data / name, *zip(*pairs, strict=True), seed=seed)
    (data / "test.output").unlink()
    return data


@pytest.fixture(scope="session")
def folder(shapes_data, tmp_path_factory):
    output = tmp_path_factory.mktemp("prepared")
    command = ["prepare", "shapes", "--data", shapes_data, "-o", output, "--shard-size", "100"]
    subprocess.run([sys.executable, "-m", "vqa_prep", *command], check=True, cwd=ROOT)
    return output


@pytest.fixture(scope="session")
def runs(folder, tmp_path_factory):
    """A briefly trained run of each model."""
    parent = tmp_path_factory.mktemp("runs")
    for model in ("nmn", "hiecoatt", "dfaf"):
        train(model, folder, parent / model, {"epochs": 2})
    return parent
