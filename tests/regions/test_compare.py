import base64
import json

import numpy as np
import pytest

from vqa_prep.core.boxes import iou, match_boxes
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.records import Regions
from vqa_prep.interop.compare import compare
from vqa_prep.store.manifest import FileEntry, Manifest
from vqa_prep.store.region_files import RegionWriter, StoredImage

BOXES = np.array([[0, 0, 10, 10], [20, 20, 40, 40], [50, 0, 60, 10], [0, 50, 9, 60]], np.float32)
FEATURES = np.array([[3, 4], [0, 1], [1, 1], [2, 2]], np.float32)
OURS = Regions(100, 80, BOXES, FEATURES, np.array([1, 2, 3, 4]), np.ones(4))


def folder_of(path, *images):
    (path / "regions").mkdir(parents=True)
    with RegionWriter(path) as writer:
        for image in images:
            writer.add(StoredImage(*image))
        writer.write(path / "regions" / "a.h5")
    size = (path / "regions/a.h5").stat().st_size
    manifest = Manifest(files=[FileEntry("regions/a.h5", "regions", len(images), size, "", "")])
    (path / "manifest.json").write_text(json.dumps(manifest.to_json()))
    return str(path)


def tsv_of(path, image_id, boxes, features):
    arrays = [base64.b64encode(np.float32(each).tobytes()).decode() for each in (boxes, features)]
    path.write_text("\t".join([str(image_id), "100", "80", str(len(boxes)), *arrays]) + "\r\n")
    return str(path)


def test_iou_and_one_to_one_matching():
    first, second = np.array([[0, 0, 10, 10], [0, 0, 10, 9]]), np.array([[0, 0, 10, 8]])
    np.testing.assert_allclose(iou(first, second), [[0.8], [8 / 9]])
    assert [rows.tolist() for rows in match_boxes(first, second, 0.5)] == [[1], [0]]


def test_boxes_are_matched_by_place_not_by_row(cli, tmp_path):
    ours = folder_of(
        tmp_path / "ours", (7, "COCO_val2014_000000000007.jpg", OURS), (8, "other.jpg", OURS)
    )
    # Two are the same, one only overlaps, and one is absent. The first's feature is 1/4 off.
    boxes = [[52, 0, 60, 10], [20, 20, 40, 40.2], [0, 0, 10, 10]]
    reference = tsv_of(tmp_path / "r.tsv", 7, boxes, [[9, 9], [0, 1], [2.4, 3.2]])
    result = json.loads(cli("compare", ours, reference, "--json"))
    assert (result["images"], result["images_not_in_reference"]) == (1, 1)
    assert (result["box_agreement"], result["overlap_agreement"]) == (0.5, 0.75)
    assert result["feature_error"]["max"] == pytest.approx(0.25)
    assert result["object_agreement"] is None
    assert "50.0% within 0.25 px" in cli("compare", ours, reference)


def test_images_of_one_name_are_told_apart_by_content_and_never_guessed(tmp_path):
    moved = Regions(100, 80, BOXES + 30, FEATURES, np.array([1, 2, 3, 4]), np.ones(4))
    relabelled = Regions(100, 80, BOXES, FEATURES, np.array([1, 2, 3, 0]), np.ones(4))
    ours = folder_of(tmp_path / "a", (0, "0.png", OURS, "aa"), (0, "0.png", moved, "bb"))
    theirs = folder_of(tmp_path / "b", (0, "0.png", moved, "bb"), (0, "0.png", relabelled, "aa"))
    result = compare(ours, theirs)
    assert (result.images, result.box_agreement, result.object_agreement) == (2, 1, 7 / 8)
    assert compare(folder_of(tmp_path / "c", (0, "0.png", OURS, "aa")), theirs).box_agreement == 1
    with pytest.raises(VqaPrepError, match="could be several images"):
        compare(ours, tsv_of(tmp_path / "r.tsv", 0, BOXES, FEATURES))


def test_other_widths_are_not_compared_and_other_images_are_an_error(tmp_path):
    ours = folder_of(tmp_path / "ours", ("7", "7.jpg", OURS))
    result = compare(ours, tsv_of(tmp_path / "r.tsv", 7, BOXES, np.ones((4, 3))))
    assert (result.box_agreement, result.feature_error) == (1, None)
    with pytest.raises(VqaPrepError, match="no image in common"):
        compare(ours, tsv_of(tmp_path / "r.tsv", 9, BOXES, FEATURES))


def test_lxmerts_rows_are_found_by_coco_id(shared, tmp_path):
    reference = shared / "bottom_up" / "train2014_obj36.tsv"
    name, height, width, *_, boxes, features = reference.read_text().splitlines()[3].split("\t")
    arrays = (np.frombuffer(base64.b64decode(a), "<f4").reshape(36, -1) for a in (boxes, features))
    image = (int(name[-12:]), f"{name[-12:]}.jpg", Regions(int(width), int(height), *arrays))
    result = compare(folder_of(tmp_path, image), str(reference))
    assert (result.same_boxes, result.images_of_other_size) == (36, 0)
    assert result.feature_error["max"] == 0
