"""A fast path runs only while it matches the plain one. Faults are planted in a narrow network."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

pytest.importorskip("triton")

from tests.regions import oracle
from tests.regions.interpreted import gpu_paths
from tests.regions.tiny import as_input, picture, tiny_detector, tiny_layers, tiny_weights
from tests.support import manifest
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.regions import worker
from vqa_prep.regions.backends.butd import detector as butd
from vqa_prep.regions.backends.butd import network
from vqa_prep.regions.backends.butd.architecture import BACKBONE, RES5
from vqa_prep.regions.backends.butd.torch_layers import TorchLayers
from vqa_prep.regions.backends.butd.triton_layers import TritonLayers
from vqa_prep.regions.backends.butd.weights import Layer
from vqa_prep.regions.detectors import load_detector
from vqa_prep.regions.runtime import agreement, compute_paths
from vqa_prep.regions.runtime.agreement import Detection
from vqa_prep.regions.runtime.compute_paths import FUSED, PLAIN_MIXED, REFERENCE, Trial
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.store.region_files import read_images, read_index

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="test_gpu.py has a GPU's")
SMALL = {"size": 64, "proposals": 12}
PICTURES = [picture(90 + 5 * n, 70, n) for n in range(6)]


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(butd, "TRIAL_SETTINGS", replace(butd.TRIAL_SETTINGS, **SMALL))
    with gpu_paths():
        yield


@pytest.fixture
def extract(cli, tmp_path, monkeypatch):
    """Run `vqa-prep regions` on three shards. Return its output, and each shard's path."""
    (tmp_path / "photos").mkdir()
    for number, pixels in enumerate(PICTURES):
        Image.fromarray(pixels).save(tmp_path / f"photos/{number}.png")
    (tmp_path / "w.pth").write_bytes(b"narrow")
    monkeypatch.setattr(butd, "load_weights", lambda _: tiny_weights())
    expected = list(tiny_detector(precision="float32", **SMALL).extract(map(as_input, PICTURES)))

    def run(*options, right=True):
        worker._loaded.clear()
        job = ["regions", tmp_path / "photos", "-o", tmp_path / "out", "--shard-size=2"]
        said = cli(*job, "--weights", tmp_path / "w.pth", "--size=64", "--proposals=12", *options)
        cli("verify", tmp_path / "out")
        files = sorted(tmp_path.glob("out/regions/*"))
        found = [image.regions for file in files for image in read_images(file)]
        assert right == all(map(same_features, found, expected)) and len(found) == 6
        ran = [read_index(file).notes["ran"] for file in files]
        return said, [f"{each['kernels']} {each['precision']}" for each in ran]

    yield run
    worker._loaded.clear()


def same_features(found, expected):
    here, there = np.nonzero((abs(found.boxes[:, None] - expected.boxes) < 0.01).all(axis=2))
    errors = oracle.relative_error(found.features[here], expected.features[there], axis=1)
    return len(here) == len(expected.boxes) and errors.max() < 2e-3


@pytest.fixture
def plant(monkeypatch):
    """Spoil res5's result on some paths, from one of its calls on. Calls count from 0."""

    def plant(spoil, where=(FUSED,), calls=range(999)):
        def build_layers(weights, device, path):
            if path == FUSED:  # the interpreter is slow, and test_fused.py covers the kernels
                backbone = TorchLayers(weights.starting_with(BACKBONE), device, torch.float32)
                res5 = TorchLayers(weights.starting_with(RES5), device, torch.float16)
            else:
                backbone, res5 = real(weights, device, path)
            mean, numbers = res5.conv_mean, iter(range(999))
            if path in where:
                res5.conv_mean = lambda *x: spoil(mean(*x)) if next(numbers) in calls else mean(*x)
            return backbone, res5

        real = network.build_layers
        monkeypatch.setattr(network, "build_layers", build_layers)

    return plant


def slightly_wrong(features):
    return features * 1.004


def not_a_number(features):
    return features.index_fill(1, torch.tensor([3]), torch.nan)


def crash(_):
    raise RuntimeError("Triton Error [CUDA]: out of resources")


def failed_paths(tmp_path):
    runs = manifest(tmp_path / "out")["stages"]["regions"]["ran"]
    return " ".join(dict.fromkeys(each for ran in runs for each in ran.get("failed_paths", [])))


def test_the_real_kernels_pass_their_trial():
    detector = tiny_detector()
    assert detector.paths == [FUSED, PLAIN_MIXED, REFERENCE]
    assert 0 < detector.trials[0].error < 2e-3


def test_a_sound_path_is_chosen_and_recorded(extract, plant, tmp_path):
    plant(None, where=())
    said, used = extract()
    assert used == ["triton mixed"] * 3
    assert "butd runs on cpu, with triton mixed." in said
    assert "Extracted on cpu in mixed." in said
    assert not failed_paths(tmp_path)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [(slightly_wrong, "only 0 of its"), (not_a_number, "NaN"), (crash, "out of resources")],
)
def test_a_path_that_fails_on_the_photograph_never_runs(extract, plant, tmp_path, spoil, reason):
    plant(spoil)
    said, used = extract()
    assert used == ["torch mixed"] * 3
    assert "Warning: the triton mixed path failed" in said
    assert reason in said and reason in failed_paths(tmp_path)


def test_float32_runs_if_every_fast_path_is_wrong(extract, plant, tmp_path):
    plant(slightly_wrong, where=(FUSED, PLAIN_MIXED))
    assert extract()[1] == ["torch float32"] * 3
    assert "triton mixed: " in failed_paths(tmp_path) and "torch mixed: " in failed_paths(tmp_path)


def test_a_missing_compiler_leaves_the_plain_path(extract, tmp_path, monkeypatch):
    from triton.runtime import build

    def launch(*_, **__):  # what Triton does before its first launch on a GPU
        with monkeypatch.context() as bare:
            bare.setenv("PATH", str(tmp_path))
            bare.delenv("CC", raising=False)
            build._build("launcher", "launcher.c", str(tmp_path), [], [], [], [])

    monkeypatch.setattr(TritonLayers, "_launch", launch)
    said, used = extract()
    assert used == ["torch mixed"] * 3
    assert "apt install gcc" in said and "C compiler" in failed_paths(tmp_path)


def test_missing_python_headers_get_the_same_advice():
    error = subprocess.CalledProcessError(1, ["gcc", "main.c", "-O3", "-shared"])
    assert "python3-dev" in compute_paths.describe_failure(error)


# Call 0 is the photograph's, so the second shard has calls 3 and 4.
@pytest.mark.parametrize("first_bad_call", [3, 4])
@pytest.mark.parametrize("spoil", [slightly_wrong, crash])
def test_a_failure_mid_run_redoes_that_shard(extract, plant, tmp_path, spoil, first_bad_call):
    plant(spoil, calls=range(first_bad_call, 999))
    said, used = extract()
    assert used == ["triton mixed", "torch mixed", "torch mixed"]
    assert said.count("Warning: the triton mixed path failed") == 1
    assert "A faster path failed" in said and "triton mixed" in failed_paths(tmp_path)


@pytest.mark.parametrize(
    "message",
    [
        "an illegal memory access was encountered",
        "misaligned address",
        "unspecified launch failure",
        "device-side assert triggered",
    ],
)
def test_a_path_that_takes_the_gpu_with_it_says_how_to_go_on(plant, message):
    def fatal(_):
        raise RuntimeError(f"CUDA error: {message}")

    plant(fatal, where=(FUSED, PLAIN_MIXED, REFERENCE), calls=range(2, 999))
    detector = tiny_detector(**SMALL)
    with pytest.raises(VqaPrepError, match=r"regions\.precision=float32"):
        list(detector.extract(map(as_input, PICTURES)))


def test_float32_running_out_of_memory_in_its_trial_leaves_the_fast_path_its_sizes(
    plant, monkeypatch, caplog
):
    def no_memory(_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(butd, "batch_sizes", lambda *_: (4, 1024))
    plant(no_memory, where=(REFERENCE,), calls=[0, 2])  # for the photograph, and in its own trial
    detector = tiny_detector(**SMALL)
    assert caplog.text.count("Out of GPU memory") == 2
    assert (detector.paths[0], detector.group_size, detector.chunk_size) == (FUSED, 4, 1024)


@pytest.mark.parametrize(
    ("regions", "wrong", "error", "passes"),
    [
        (36, 36, 1.9e-3, True),
        (36, 2, 9e-3, True),
        (36, 3, 2.1e-3, False),
        (36, 1, 1.1e-2, False),
        (36, 1, np.nan, False),
        (2, 2, 2.1e-3, False),
    ],
)
def test_the_shard_check_allows_two_near_misses(regions, wrong, error, passes):
    expected = np.ones((regions, 8))
    found = expected.copy()
    found[:wrong] += error
    assert (agreement.judge_each_feature(found, expected).fault is None) == passes


def test_one_overflow_is_redone_in_float32_and_the_path_stays(extract, plant, tmp_path):
    plant(not_a_number, calls=[4])
    said, used = extract()
    assert used == ["triton mixed"] * 3 and "redone in float32" in said
    runs = manifest(tmp_path / "out")["stages"]["regions"]["ran"]
    assert [ran.get("overflows_redone_in") for ran in runs] == [None, "float32"]


def test_nan_that_goes_on_ends_the_path(extract, plant, tmp_path):
    plant(not_a_number, calls=range(3, 999))
    assert extract()[1] == ["triton mixed", "triton mixed", "torch mixed"]
    assert "NaN" in failed_paths(tmp_path)


def test_an_explicit_precision_runs_as_asked(extract, plant):
    plant(slightly_wrong, where=(FUSED, PLAIN_MIXED))
    assert extract("--precision=mixed", right=False)[1] == ["torch mixed"] * 3


def test_a_job_moves_between_a_gpu_and_a_cpu(extract, plant, cli, tmp_path):
    plant(None, where=())
    job = ["regions", tmp_path / "photos", "-o", tmp_path / "out", "--shard-size=2", "--task=0/2"]
    cli(*job, "--weights", tmp_path / "w.pth", "--size=64", "--proposals=12")
    said, used = extract("--precision=float32")
    assert used == ["triton mixed", "torch float32", "triton mixed"]
    assert "Computed: regions 2 images" in said


def test_the_shard_check_judges_features_and_not_the_choice_of_boxes(plant, tmp_path):
    plant(None, where=())
    detector = tiny_detector(size=192)
    fast = detector.networks[FUSED]
    classify = fast.classify
    fast.classify = lambda features: classify(features).flip(0)  # as if near-ties fell otherwise
    list(detector.extract([as_input(PICTURES[0])]))
    assert detector.finish_shard()["kernels"] == "triton"


def test_the_photograph_is_tried_whatever_the_users_boxes(plant, tmp_path):
    plant(None, where=())
    (tmp_path / "b.json").write_text(json.dumps({"a.png": [[5, 5, 60, 60]]}))
    detector = tiny_detector(given_boxes=str(tmp_path / "b.json"))
    (regions,) = detector.extract([as_input(PICTURES[0])])
    assert regions.boxes.tolist() == [[5, 5, 60, 60]]
    assert detector.finish_shard()["kernels"] == "triton"


def test_nan_in_float32_blames_the_weights():
    layers = tiny_layers()
    layers["stem"] = Layer(layers["stem"].weight * 1e38, layers["stem"].bias)
    with pytest.raises(VqaPrepError, match=r"even in float32\. Check its weights"):
        tiny_detector(layers)


def test_the_fastest_passing_path_comes_first_and_none_slower_than_float32():
    def ranked(fused, mixed, failure=None):
        trials = Trial(FUSED, 0, fused, failure), Trial(PLAIN_MIXED, 0, mixed)
        return compute_paths.rank_paths([*trials, Trial(REFERENCE, 0, 20)])

    assert ranked(250, 90) == [FUSED, PLAIN_MIXED, REFERENCE]
    assert ranked(30, 90) == [PLAIN_MIXED, FUSED, REFERENCE]
    assert ranked(10, 90) == ranked(250, 90, "wrong") == [PLAIN_MIXED, REFERENCE]


@pytest.mark.parametrize(
    ("field", "change", "rows", "margin", "passes"),
    [
        ("boxes", 0.2, 36, 1, True),
        ("boxes", 0.3, 2, 1, True),
        ("boxes", 0.3, 3, 1, False),
        ("object_scores", 0.009, 36, 1, True),
        ("attribute_scores", 0.011, 3, 1, False),
        ("object_ids", 1, 3, 0.009, True),
        ("object_ids", 1, 3, 0.011, False),
    ],
)
def test_the_rule_for_mixed(field, change, rows, margin, passes):
    (regions,) = tiny_detector(precision="float32").extract([as_input(picture(200, 150))])
    values = getattr(regions, field).copy()
    values[:rows] += change
    expected = Detection(
        regions, margins=dict.fromkeys(("object", "attribute"), np.full(36, margin))
    )
    verdict = agreement.judge_rows(replace(regions, **{field: values}), expected)
    assert (verdict.fault is None) == passes


@pytest.mark.parametrize("name", ["grid", "detr"])
def test_other_detectors_get_half_precision_under_the_same_check(name):
    try:
        detector = load_detector(RegionSettings(detector=name, size=64, device="cpu"))
    except VqaPrepError as error:
        pytest.skip(str(error))
    assert detector.paths == [PLAIN_MIXED, REFERENCE]
    assert 1e-4 < detector.trials[0].error < 1e-2
    images = [oracle.load_case("coffee")[0]]
    (half,) = detector.extract_shards([images], "float16")
    assert half.features.dtype == np.float16
    assert detector.finish_shard()["precision"] == "mixed"

    (spoilt,) = detector.extract(images)
    spoilt.features *= 1.03
    assert detector.finish_shard() is None
    list(detector.extract(images))
    assert detector.finish_shard()["precision"] == "float32"
