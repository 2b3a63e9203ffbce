"""The wheel holds everything, and runs away from the checkout."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import ROOT, make_data, rows, run


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for name in ("vqa_prep", "pipelines", "configs"):
        junk = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=junk)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    return zipfile.ZipFile(next(source.glob("dist/*.whl")))


def test_it_holds_every_module_and_data_file(wheel):
    places = {
        "vqa_prep": "vqa_prep",
        "pipelines": "vqa_prep/pipelines",
        "configs": "vqa_prep/configs",
    }
    expected = {
        f"{place}/{path.relative_to(ROOT / name)}"
        for name, place in places.items()
        for path in (ROOT / name).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {name for name in wheel.namelist() if ".dist-info" not in name} == expected


def test_it_prepares_a_folder(wheel, tmp_path):
    wheel.extractall(tmp_path / "site")
    job = [*make_data(tmp_path, 1), "-o", "out"]
    done = run(*job, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "site")})
    assert done.returncode == 0, done.stderr
    assert rows(tmp_path / "out")[0]["query"] == "color(truck)"
