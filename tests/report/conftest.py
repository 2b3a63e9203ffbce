import csv
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.report.browser import Browser

SCRIPT = "Is <script>document.title='ran'</script> on the <b>sign</b>?"
QUOTED = "a \"quoted\" <img src=x onerror=alert(1)> 'name'.png"
ANSWER = "</span><img src=x onerror=alert(2)>"


def run(*arguments):
    command = [sys.executable, "-m", "vqa_prep", *map(str, arguments)]
    checkout = Path(__file__).parents[2]
    return subprocess.run(command, capture_output=True, text=True, cwd=checkout, check=False)


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """A folder from the real pipeline, whose questions, answers and names look like markup."""
    root = tmp_path_factory.mktemp("report")
    (root / "photos").mkdir()
    for seed, name in enumerate([QUOTED, "b.png", "c.png"]):
        pixels = np.random.default_rng(seed).integers(0, 255, (150, 200, 3), np.uint8)
        Image.fromarray(pixels).save(root / "photos" / name)
    shutil.copy(root / "photos/b.png", root / "photos/copy of b.png")
    with (root / "qa.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows(
            [
                ("image", "question", "answer", "split"),
                (QUOTED, SCRIPT, ANSWER, "train"),
                ("b.png", "What color is the truck?", "red", "train"),
                *(("b.png", f"Is there a dog number {i}?", "yes", "train") for i in range(12)),
                ("<i>gone</i>.png", "Where is it?", "nowhere", "train"),
                ("copy of b.png", f"Is the café called {'x' * 200}?", "no", "val"),
                ("c.png", "What is left of the zebra?", "grass", "val"),
            ]
        )
    settings = ["--set", "regions.detector=pixels", "--set", "tokens.glove=none"]
    result = run(
        "prepare", root / "qa.csv", "--images", root / "photos", "-o", root / "out", *settings
    )
    assert (root / "out/manifest.json").exists(), result.stderr
    return root / "out"


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if program is None:
        pytest.skip("needs chromium on PATH")
    started = Browser(program, tmp_path_factory.mktemp("profile"))
    yield started
    started.close()
