"""The README's light install, in a new environment. `make test-light` runs this."""

import os
import re
import shutil
import subprocess
import sys

from tests.support import ROOT, make_data, run


def test_it_loads_a_folder_and_lays_out_questions(tmp_path):
    job = [*make_data(tmp_path, 1), "-o", tmp_path / "out"]
    assert run(*job).returncode == 0
    junk = shutil.ignore_patterns(".*", "__pycache__", "tests", "build", "*.egg-info")
    clone = shutil.copytree(ROOT, tmp_path / "clone", symlinks=True, ignore=junk)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    environment = os.environ | {
        "PATH": f"{tmp_path}/env/bin:{os.environ['PATH']}",
        "PYTHONPATH": "",
    }

    def shell(command, cwd=tmp_path):
        return subprocess.run(
            command, shell=True, cwd=cwd, env=environment, capture_output=True, text=True
        )

    (line,) = re.findall(r"`(pip install [^`]*--no-deps[^`]*)`", (ROOT / "README.md").read_text())
    assert shell(line, clone).returncode == 0
    assert not {"torch", "apache-beam", "datasets"} & set(shell("pip list").stdout.split())
    script = "import vqa_prep; print(vqa_prep.load('out', 'train')[0]['features'].shape)"
    assert shell(f'python -c "{script}"').stdout == "(4, 12)\n"
    assert "color(truck)" in shell("vqa-prep layouts qa.csv").stdout
    refused = shell("vqa-prep layouts qa.csv -o more")
    assert refused.returncode == 1 and "For the whole install" in refused.stderr
    (tmp_path / "repo").mkdir()
    shutil.copy(tmp_path / "qa.csv", tmp_path / "repo/train.csv")
    refused = shell("vqa-prep layouts repo")
    assert refused.returncode == 1 and "For the whole install" in refused.stderr
    print(shell("du -sm env").stdout)
