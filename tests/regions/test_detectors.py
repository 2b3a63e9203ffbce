"""Settings, identity, the files that settings name, and the grid, detr and pixels detectors."""

import hashlib
import importlib.util
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from tests.regions.tiny import as_input, picture
from vqa_prep.core.errors import BadRecord, UsageError, VqaPrepError
from vqa_prep.core.settings import as_dict, build
from vqa_prep.engine.stage import StageRecord
from vqa_prep.regions.detectors import identify, load_detector
from vqa_prep.regions.given import read_given_boxes
from vqa_prep.regions.labels import read_labels, read_names
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.regions.stage import RegionStage


def describe_downloads(settings):
    return RegionStage(StageRecord(as_dict(settings))).downloads()


@pytest.fixture
def weights(tmp_path):
    (tmp_path / "w.pth").write_bytes(b"weights")
    return str(tmp_path / "w.pth")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"detector": "grid", "cascade": 50}, "no effect on the grid"),
        ({"detector": "pixels", "size": 31}, "multiple of"),
        ({"device": "gpu"}, "auto, cpu, cuda"),
        ({"proposals": 0}, "from 1 to"),
        ({"cascade": 20}, "from 36 to"),
        ({"given_boxes": "b.json", "proposals": 5}, "cannot be combined"),
        ({"boxes": "10-100"}, "needs --weights.*another checkpoint"),
    ],
)
def test_wrong_settings_are_usage_errors(values, message):
    with pytest.raises(UsageError, match=message):
        identify(build(RegionSettings, values))


def test_identity_follows_content_and_settings_but_not_paths_or_the_device(weights, tmp_path):
    plain = identify(RegionSettings(weights=weights))
    assert plain["weights_sha256"] == hashlib.sha256(b"weights").hexdigest()
    (tmp_path / "copy.pkl").write_bytes(b"weights")
    same = {"device": "cuda", "precision": "float32", "proposals": 300, "size": 600}
    assert identify(RegionSettings(weights=str(tmp_path / "copy.pkl"), **same)) == plain
    assert identify(RegionSettings(weights=weights, precision="mixed")) == plain
    (tmp_path / "b.json").write_text('{"a": [[0, 0, 5, 5]]}')
    changes = {"boxes": "10-100", "size": 500, "precision": "float16", "dtype": "float32"}
    changes |= {"proposals": 100, "cascade": 50, "given_boxes": str(tmp_path / "b.json")}
    for name, value in changes.items():
        assert identify(RegionSettings(weights=weights, **{name: value})) != plain, name


def test_identify_does_not_import_torch(weights):
    code = (
        "import sys; from vqa_prep.regions.detectors import *;"
        "identify(RegionSettings(weights=sys.argv[1])); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, weights]).returncode == 0


def test_a_mistyped_checkpoint_is_a_missing_file_not_a_hub_id():
    with pytest.raises(VqaPrepError, match="no such file"):
        identify(RegionSettings(weights="models/frcnn.pth"))


def test_the_default_weights_download_once_and_a_failure_is_one_message(monkeypatch, weights):
    import huggingface_hub

    cache = {}
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *key, **_: cache.get(key))

    def offline(*_, **__):
        raise ConnectionError("no route\nand a long trace")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    assert describe_downloads(RegionSettings()) == [("unc-nlp/frcnn-vg-finetuned", 262_000_000)]
    with pytest.raises(VqaPrepError, match=r"frcnn-vg-finetuned: no route\. .*--weights"):
        identify(RegionSettings())
    cache["unc-nlp/frcnn-vg-finetuned", "pytorch_model.bin"] = weights
    assert identify(RegionSettings()) == identify(RegionSettings(weights=weights))
    assert describe_downloads(RegionSettings()) == []


def test_without_detectron2_the_message_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(VqaPrepError, match=r"micromamba create .* environment\.yml"):
        identify(RegionSettings(detector="detectron2"))


def test_published_label_files(shared):
    objects, attributes = read_labels(RegionSettings(labels=str(shared / "bottom_up")))
    assert (len(objects), len(attributes)) == (1600, 400)
    assert not any("," in name for name in objects + attributes)


def test_label_lines_are_ids(tmp_path):
    path = tmp_path / "names.txt"
    path.write_bytes("\ufeffcafé\r\nred bus ,coach\r\n\r\n".encode())
    assert read_names(str(path), 2) == ["café", "red bus"]
    with pytest.raises(VqaPrepError, match="2 lines, but the detector has 3"):
        read_names(str(path), 3)
    path.write_text("cat\n\ndog\n")
    with pytest.raises(VqaPrepError, match="line 2 has no name"):
        read_names(str(path))


def given_from(content, tmp_path):
    path = tmp_path / "boxes.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return read_given_boxes(str(path))


@pytest.mark.parametrize("key", ["val/x_07.jpg", "val/x_07", "7"])
def test_given_boxes_are_found_by_path_name_or_id_and_clipped(key, tmp_path):
    given = given_from({key: [[-2, 1, 120, 9.5]]}, tmp_path)
    assert given.of(as_input(b"", "val/x_07.jpg", 7), 100, 50).tolist() == [[0, 1, 100, 9.5]]


def test_a_bare_name_reaches_into_folders_only_for_coco_images(tmp_path):
    given = given_from({"1.jpg": [[0, 0, 5, 5]], "000000000009.jpg": [[0, 0, 9, 9]]}, tmp_path)
    assert given.of(as_input(b"", "val/000000000009.jpg", 9), 20, 20).tolist() == [[0, 0, 9, 9]]
    with pytest.raises(BadRecord, match=r"no boxes under 'cats/1\.jpg'"):
        given.of(as_input(b"", "cats/1.jpg", "cats/1"), 20, 20)


def test_given_boxes_may_be_a_coco_file(tmp_path):
    coco = {
        "images": [{"id": 3, "file_name": "a.png"}],
        "annotations": [{"image_id": 3, "bbox": [10, 20, 5, 6]}],
    }
    given = given_from(coco, tmp_path)
    assert given.of(as_input(b""), 100, 50).tolist() == [[10, 20, 15, 26]]
    with pytest.raises(BadRecord, match="outside the 8x8 image"):
        given.of(as_input(b""), 8, 8)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"a": [[50, 50, 10, 10]]}, "not x, y, width, height"),
        ({"a": [[0.1, 0.1, 0.5, 0.9]]}, "not fractions"),
        ({"a": [1, 2, 3, 4]}, "not a list of boxes"),
        ({"a": [[1, 2, 3, None]]}, "not a list of boxes"),
        ({"a": [[1, 2, 3, 4]] * 2001}, "the limit is 2,000"),
        ([[1, 2, 3, 4]], "does not map images to boxes"),
        ('{"a": [[1, 2, 3, 4]], "a": []}', "'a' twice"),
        ("a,1,2,3,4", "not valid JSON"),
        pytest.param("[" * 100_000, "not valid JSON", id="nested"),
    ],
)
def test_wrong_given_boxes_name_the_cause(content, message, tmp_path):
    with pytest.raises(VqaPrepError, match=message):
        given_from(content, tmp_path)


def test_pixels_are_each_cells_own():
    pixels = np.random.default_rng(0).integers(0, 256, (30, 30, 3), np.uint8)
    detector = load_detector(RegionSettings(detector="pixels"))
    exact, resized = detector.extract([as_input(pixels), as_input(picture(60, 90))])
    np.testing.assert_allclose(255 * exact.features[5], pixels[10:20, 20:30].ravel(), atol=1e-4)
    assert exact.boxes[5].tolist() == [20, 10, 30, 20]
    assert (resized.features.shape, resized.boxes[5].tolist()) == ((9, 300), [40, 30, 60, 60])


@pytest.mark.parametrize("name", ["resnet10t", "test_vit", "swin_tiny_patch4_window7_224"])
def test_grid_cells_are_timms_own_row_by_row(name, tmp_path):
    import timm
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    sized = {} if name == "resnet10t" else {"img_size": 64}
    small = {"depths": (1, 1), "num_heads": (1, 1), "embed_dim": 8} if "swin" in name else {}
    model = timm.create_model(name, **sized, **small)
    for tensor in model.parameters():
        tensor.data += torch.randn_like(tensor) / 20
    model(torch.randn(2, 3, 64, 64))  # moves the norms' statistics off 0 and 1
    save_for_hf(model.eval(), tmp_path, model_args=small, safe_serialization=True)
    pixels = picture(64, 64)
    mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    with torch.no_grad():
        maps = model.forward_features(
            ((torch.tensor(pixels) / 255 - mean) / std).permute(2, 0, 1)[None]
        )[0]
    second = maps[:, 0, 1] if name == "resnet10t" else maps[0, 1] if "swin" in name else maps[2]

    settings = RegionSettings(detector="grid", weights=str(tmp_path), size=64, device="cpu")
    images = [as_input(picture(90, 30)), as_input(b"junk"), as_input(pixels)]
    wide, junk, square = load_detector(settings).extract(images)
    np.testing.assert_allclose(square.features[1], second, rtol=1e-3, atol=1e-3)
    side = len(wide.boxes) ** 0.5
    assert wide.boxes[1].tolist() == [90 / side, 0, 180 / side, 30 / side]
    assert isinstance(junk, BadRecord)


def test_detr_names_and_places_objects_as_transformers_pipeline_does():
    import transformers

    data = pytest.importorskip("skimage.data")
    settings = RegionSettings(detector="detr", size=240, device="cpu")
    try:
        identify(settings)
    except VqaPrepError as error:
        pytest.skip(str(error))
    detector, cat = load_detector(settings), data.chelsea()
    (regions,) = detector.extract([as_input(cat)])
    assert regions.features.shape == (36, 256)
    assert detector.object_names[regions.object_ids[0]] == "cat"

    processor = transformers.DetrImageProcessor(size={"shortest_edge": 240, "longest_edge": 400})
    with torch.no_grad():
        output = detector.model(**processor(Image.fromarray(cat), return_tensors="pt"))
    (theirs,) = processor.post_process_object_detection(output, 0.5, [cat.shape[:2]])
    best = theirs["scores"].argmax()
    np.testing.assert_allclose(regions.boxes[0], theirs["boxes"][best], atol=4)
