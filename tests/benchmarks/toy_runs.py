"""Every benchmark runs to its end, at a toy size and on made-up data: `make test-benchmarks`.

The figures mean nothing at this size, so only their presence is checked.
"""

import os
import re
import subprocess
import sys
from importlib.metadata import packages_distributions

import pytest

import vqa_prep
from benchmarks.support.shapes import write_split
from tests.benchmarks.toy_data import write_toy_data
from tests.models.tiny import SHAPES_QUESTIONS
from tests.regions.tiny_encoders import save_encoder
from tests.support import ROOT, environment

# Each script's arguments, and a pattern for the last of what it should print.
RUNS = {
    "evaluate": ("--questions 200 --turns 1", r"chat replies, seconds: .* times as long"),
    "product": ("--scale 0.01 --small-only", r"Beam: ExtractRegions \| \d"),
    "regions": ("--images 1 --baseline-images 1 --cases coffee", r"times the baseline +1.00 +\d"),
    "scale": ("--share 0.002 --against HEAD", r"once they have moved: [-\d,]+ bytes"),
    "copies": (
        "accuracy signing million look-alikes --share 0.001",
        r"(?s)found: real copies +2 +2 .*one_picture: ten times as many take \d",
    ),
    "encoders": (
        "--models {data}/siglip --open-vocab {data}/siglip --images 2 --turns 1",
        r"open-vocab, texts: .* times unpacked",
    ),
    "english": ("{data}/vqa2_text/v2_OpenEnded_mscoco_train2014_questions.json.gz", "0 of 49"),
    "exports": ("--images 10 --turns 1", r"export llava: [\d.]+ times as fast as a loop"),
    "layout_agreement": ("", r"draw-3.tsv, 300 questions: right root \d"),
    "layout_coverage": ("", "SHAPES: 5 of 5"),
    "layout_programs": ("", r"(?s)held out.*both objects: (\d) of \1"),
    "layout_speed": ("--limit 9 --model blank:en", "times as fast"),
    "models_easy_vqa": ("{work} --runs nmn-shuffled dfaf", r"nmn-shuffled +test +\d"),
    "models_photographs": (
        "{work} --seeds 1 --runs */nmn-shuffled --set regions.weights={data}/siglip "
        "--set answers.min_count=1",
        r"vqa2/nmn-shuffled: \d",
    ),
    "models_shapes": ("{work} --runs fixed-seed[01] learned-no-size-6-*", r"no-size-6-seed0 +\S"),
    "nmn_batching": ("{data}/shapes-folder --steps 3", r"learned modules: [\d,]+ questions"),
    "parser_accuracy": ("--parser builtin", r"builtin +vqa1, set aside +1 100.0%"),
    "reader": ("--gigabytes 0.01", "private memory"),
    "regions_agreement": ("proposals=4", r"proposals=4 .* boxes kept \["),
    "regions_commit": ("HEAD --images 1 --parts 1", r"this checkout +[\d.]+ images a second"),
    "report": ("--questions 100", r"100 questions: [\d.]+ s"),
    "search": (
        "{work} --pictures 20 --set regions.weights={data}/siglip "
        "--set regions.box_weights={data}/owlvit",
        r"(?s)one word, all words: search \d.*the command on 20: [\d.]+ s",
    ),
    "writer": ("--images 4", r"hash and sync +[\d,]+ images a second"),
}
RUN_BY_PRODUCT = {"calls", "usual"}
# Of our dependencies, those that the manual says `make gpu-check` does without.
LACKING_ON_A_GPU_MACHINE = {
    *("apache-beam", "dask", "distributed", "datasets", "msgspec", "platformdirs", "pybase64"),
    *("python-calamine", "rapidfuzz", "webencodings", "s3fs", "spacy", "stanza"),
}


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    write_toy_data(root := tmp_path_factory.mktemp("data"))
    for kind in ("siglip", "owlvit"):
        save_encoder(kind, root / kind)
    return root


@pytest.fixture
def bare_machine(tmp_path):
    """Return an environment in which no process can import what a GPU machine lacks."""
    modules = {"detectron2"} | {
        module
        for module, names in packages_distributions().items()
        if LACKING_ON_A_GPU_MACHINE & {name.replace("_", "-") for name in names}
    }
    assert {"apache_beam", "msgspec"} < modules
    hiding = f"import sys; sys.modules.update(dict.fromkeys({sorted(modules)}))"
    (tmp_path / "sitecustomize.py").write_text(hiding)
    return environment(PYTHONPATH=str(tmp_path))


def python(*arguments, env):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("name", RUNS)
def test_it_runs_to_its_end(name, data, bare_machine, tmp_path):
    line, printed = RUNS[name]
    arguments = [word.format(data=data, work=tmp_path) for word in line.split()]
    if name == "nmn_batching":
        _prepare_shapes(data)
    if name == "regions":  # as `make gpu-check` starts it
        said = python("benchmarks/regions.py", *arguments, env=bare_machine)
    else:
        env = environment(VQA_PREP_DATA=str(data), PYTHONPATH=f"{ROOT}{os.pathsep}{data}")
        said = python("-m", f"benchmarks.{name}", *arguments, env=env)
    assert re.search(printed, said), said


def _prepare_shapes(data):
    pairs = list(SHAPES_QUESTIONS.items()) * 60  # three batches
    write_split(data / "many/train", *zip(*pairs, strict=True), seed=0)
    files = [data / f"many/train.{ending}" for ending in ("query_str.txt", "input.npy")]
    settings = {"regions.detector": "pixels", "tokens.glove": "none"}
    vqa_prep.prepare(files[0], data / "shapes-folder", images=files[1], settings=settings)


def test_no_script_is_left_out():
    scripts = (path for path in ROOT.glob("benchmarks/*.py") if '"__main__"' in path.read_text())
    assert {path.stem for path in scripts} == RUNS.keys() | RUN_BY_PRODUCT


def test_the_tests_of_gpu_check_need_nothing_that_a_gpu_machine_lacks(bare_machine):
    files = re.search(r"GPU_TESTS := .*,(.*)\)", (ROOT / "Makefile").read_text())[1].split()
    paths = [f"tests/regions/{name}" for name in files]
    env = bare_machine | {"HF_HUB_OFFLINE": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    # All are imported. Those that a CPU can run quickly are run too.
    assert " passed" in python("-m", "pytest", *paths, "-k", "test_any_device", env=env)
