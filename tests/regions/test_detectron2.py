"""Real detectron2 models with random weights. `make test-detectron2` builds their environment."""

import json
import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch

from tests.regions import oracle
from tests.regions.interpreted import without_trials
from tests.regions.stream_model import StreamModel, extract_under
from tests.regions.tiny import as_input, encode, picture
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.regions.detectors import identify, load_detector
from vqa_prep.regions.runtime.compute_paths import PLAIN_MIXED
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.store.region_files import read_images, read_index

pytest.importorskip("detectron2", reason="run make test-detectron2")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

PIXELS = picture(211, 157)
ZOO = {
    "c4": "COCO-Detection/faster_rcnn_R_50_C4_1x.yaml",
    "fpn": "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml",
    "mask": "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml",
}
SMALL = """
INPUT: {MIN_SIZE_TEST: 192, MAX_SIZE_TEST: 240, FORMAT: %s}
MODEL:
  DEVICE: cpu
  WEIGHTS: ""
  PIXEL_STD: [57.0, 57.0, 57.0]
  RESNETS: {RES2_OUT_CHANNELS: 16, WIDTH_PER_GROUP: 4, STEM_OUT_CHANNELS: 8}
  FPN: {OUT_CHANNELS: 16}
  RPN: {POST_NMS_TOPK_TEST: 150}
"""


@pytest.fixture(scope="module", params=ZOO)
def model(request, tmp_path_factory):
    """Return our settings, and detectron2's own predictor for the same files."""
    from detectron2 import model_zoo
    from detectron2.config import get_cfg
    from detectron2.engine import DefaultPredictor

    folder = tmp_path_factory.mktemp(request.param)
    small = SMALL % ("RGB" if request.param == "mask" else "BGR")
    (folder / "c.yaml").write_text(
        f"_BASE_: {model_zoo.get_config_file(ZOO[request.param])}{small}"
    )
    config = get_cfg()
    config.merge_from_file(str(folder / "c.yaml"))
    torch.manual_seed(0)
    predictor = DefaultPredictor(config)
    state = predictor.model.state_dict()
    for key, tensor in state.items():
        if key.endswith("running_var"):
            tensor.uniform_(1.5, 2.5)
    with (folder / "model_final.pkl").open("wb") as stream:  # as the model zoo has them
        pickle.dump({"model": {k: v.numpy() for k, v in state.items()}, "__author__": ""}, stream)
    files = {"config": str(folder / "c.yaml"), "weights": str(folder / "model_final.pkl")}
    return {"detector": "detectron2", "device": "cpu", **files}, predictor


def test_regions_are_what_detectron2s_own_predictor_computes(model):
    settings, predictor = model
    seen = {}
    heads = predictor.model.roi_heads
    heads.register_forward_pre_hook(lambda _, inputs: seen.update(proposals=inputs[2][0]))
    heads.box_predictor.register_forward_hook(lambda _, x, y: seen.update(x=x[0], logits=y[0]))
    predictor(PIXELS[..., ::-1].copy())
    height, width = seen["proposals"].image_size
    boxes = seen["proposals"].proposal_boxes.tensor.numpy() * ([211 / width, 157 / height] * 2)

    detector = load_detector(RegionSettings(**settings))
    (regions,) = detector.extract([as_input(PIXELS)])
    rows = abs(regions.boxes[:, None] - boxes).max(axis=2).argmin(axis=1)
    assert len(set(rows)) == 36
    np.testing.assert_allclose(regions.boxes, boxes[rows], atol=1e-3)
    assert oracle.relative_error(regions.features, seen["x"][rows], axis=1).max() < 1e-4
    scores, ids = seen["logits"][rows].softmax(dim=1)[:, :-1].max(dim=1)
    np.testing.assert_array_equal(regions.object_ids, ids)
    np.testing.assert_allclose(regions.object_scores, scores, atol=1e-5)
    assert detector.object_names[:2] == ["person", "bicycle"]


def test_given_boxes_and_fewer_proposals(model, tmp_path):
    settings, image = model[0], as_input(PIXELS)
    (found,) = load_detector(RegionSettings(**settings, proposals=5)).extract([image])
    assert len(found.boxes) == 5
    (tmp_path / "b.json").write_text(json.dumps({"a": found.boxes.tolist()}))
    detector = load_detector(RegionSettings(**settings, given_boxes=str(tmp_path / "b.json")))
    (again,) = detector.extract([image])
    assert oracle.relative_error(again.features, found.features, axis=1).max() < 1e-3


def test_a_checkpoint_of_another_config_is_refused(model):
    with pytest.raises(VqaPrepError, match="does not fit"):
        load_detector(RegionSettings(**model[0] | {"config": ZOO["c4"]}))


@pytest.mark.parametrize("model", ["fpn"], indirect=True)
def test_command_line(model, tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "images" / "a.png").write_bytes(encode(PIXELS))
    command = [
        sys.executable,
        "-m",
        "vqa_prep",
        "regions",
        tmp_path / "images",
        "-o",
        tmp_path / "o",
    ]
    command += ["--detector", "detectron2", "--detector-config", model[0]["config"]]
    subprocess.run([*command, "--weights", model[0]["weights"]], check=True)
    (path,) = (tmp_path / "o" / "regions").glob("*.h5")
    assert next(read_images(path)).regions.features.shape == (36, 1024)
    assert read_index(path).object_names[0] == "person"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("MODEL: !!python/object/apply:os.getcwd []", "plain YAML"),
        ("_BASE_: c.yaml", "cycle"),
        ("_BASE_: absent.yaml", "absent.yaml"),
        ("MODEL: &a [*a]", "expands to over"),
        ("MODEL: {BACKBONES: 1}", "MODEL.BACKBONES"),
        ("MODEL: {META_ARCHITECTURE: RetinaNet}", "Give a Faster or Mask R-CNN"),
    ],
)
def test_unusable_configs_name_the_cause(text, message, tmp_path):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(VqaPrepError, match=message):
        load_detector(RegionSettings(detector="detectron2", config=str(tmp_path / "c.yaml")))


def test_identity_covers_the_base_configs(tmp_path):
    (tmp_path / "c.yaml").write_text("_BASE_: base.yaml")
    (tmp_path / "w.pth").write_text("")
    files = {"config": str(tmp_path / "c.yaml"), "weights": str(tmp_path / "w.pth")}
    identities = []
    for depth in (50, 101):
        (tmp_path / "base.yaml").write_text(f"MODEL: {{RESNETS: {{DEPTH: {depth}}}}}")
        identities.append(identify(RegionSettings(detector="detectron2", **files)))
    assert identities[0] != identities[1]


def test_its_streams_have_no_race(model, monkeypatch):
    monkeypatch.setattr(torch, "inference_mode", torch.no_grad)  # lets autocast cache, as of old
    build = partial(load_detector, RegionSettings(**model[0], size=32, proposals=4))
    images = [as_input(picture(60 + n, 40, n)) for n in range(4)]
    with without_trials(PLAIN_MIXED):
        assert extract_under(StreamModel(), build, images) == {}
        assert extract_under(StreamModel(("lane", "default")), build, images)
