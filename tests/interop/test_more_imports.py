"""MILVLG's npz, MMF's npy and VinVL's TSV, each written here as its own extractor writes it."""

import json
import os
import pickle

import numpy as np
import pytest

from tests.interop.builders import b64, make_folder, make_regions, stored
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.interop.contents import Contents
from vqa_prep.interop.exporting import export_folder
from vqa_prep.interop.formats import ExportOptions
from vqa_prep.interop.importing import import_features

ROWS = {key: make_regions(key, count, 8, labels=True) for key, count in ((7, 8), (8, 3), (9, 5))}
CLASSES = ["dog", "cat", "fire hydrant"]


def imported(format, source, **options):
    out = source.parent / "out"
    result = import_features(format, source, out, **options)
    contents = Contents(out, (), 10**18)
    return {int(image.id): contents.read(image) for image in contents.images}, result.set_aside


def check(found, *, labels=False, tolerance=0.0):
    assert found.keys() == ROWS.keys()
    for key, wanted in ROWS.items():
        assert found[key].features.tobytes() == wanted.features.tobytes()
        assert (found[key].width, found[key].height) == (wanted.width, wanted.height)
        assert np.abs(found[key].boxes - wanted.boxes).max() <= tolerance
        assert not labels or found[key].object_ids.tolist() == wanted.object_ids.tolist()


def with_spatial(r):
    corners = r.boxes / np.array([r.width, r.height] * 2, np.float32)
    return np.hstack([r.features, corners, corners[:, 2:] - corners[:, :2]])


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.mark.parametrize("size_outside", [True, False])
def test_milvlgs_npz_with_boxes_and_labels(source, size_outside):
    for name, count in (("objects", 1600), ("attributes", 400)):
        (source / f"{name}_vocab.txt").write_text("thing\n" * count)
    for key, r in ROWS.items():
        size = {"image_h": r.height, "image_w": np.int64(r.width)}
        info = {"objects_id": r.object_ids, "objects_conf": r.object_scores, **size}
        outside = size if size_outside else {}
        np.savez_compressed(source / str(key), x=r.features, boxes=r.boxes, info=info, **outside)
    check(imported("openvqa-npz", source, labels=str(source))[0], labels=True)


def mmf_info(r):
    probabilities = np.eye(1600, dtype=np.float32)[r.object_ids]
    size = {"image_width": r.width, "image_height": r.height}
    return {"bbox": r.boxes, "objects": r.object_ids, "cls_prob": probabilities, **size}


@pytest.mark.parametrize("writer", ["vmb", "background", "one file", "vinvl", "protocol 2"])
def test_mmfs_npy(source, writer):
    for key, r in ROWS.items():
        values, info = r.features, mmf_info(r)
        if writer == "background":
            info["cls_prob"] = np.asfortranarray(np.insert(info["cls_prob"], 0, 2, axis=1))
        if writer == "vinvl":
            values = with_spatial(r)
            info |= {"bbox": values[:, -6:], "cls_prob": None}
            info |= {"labels": r.object_ids + 1, "scores": r.object_scores}
        np.save(source / f"{key}", {**info, "features": values} if writer == "one file" else values)
        if writer == "protocol 2":
            write_boxed(source / f"{key}_info.npy", pickle.dumps(np.array(info), 2))
        elif writer != "one file":
            np.save(source / f"{key}_info", info)
    check(imported("mmf-npy", source)[0], labels=True, tolerance=1e-3 * (writer == "vinvl"))


def write_boxed(path, pickled):
    with path.open("wb") as stream:
        header = {"descr": "|O", "fortran_order": False, "shape": ()}
        np.lib.format.write_array_header_1_0(stream, header)
        stream.write(pickled)


class Call:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_an_npy_file_runs_no_code_and_makes_no_pointers(source, tmp_path):
    infos = [
        {"bbox": Call(os.mkdir, (str(tmp_path / "ran"),))},
        {"bbox": Call(np.ndarray, ((1,), "O", b"\x01" * 8))},
        {"bbox": Call(bytearray, (10**12,))},
        {**mmf_info(ROWS[7]), "bbox": np.ones((2, 4))},
        {**mmf_info(ROWS[7]), "image_width": "wide"},
    ]
    for number, info in enumerate([*infos, None]):
        np.save(source / f"bad{number}", ROWS[7].features)
        if info:
            np.save(source / f"bad{number}_info", info)
    np.save(source / "7", ROWS[7].features)
    np.save(source / "7_info", mmf_info(ROWS[7]))
    found, set_aside = imported("mmf-npy", source)
    assert list(found) == [7] and len(set_aside) == 6 and not (tmp_path / "ran").exists()
    assert "not allowed" in set_aside[0].reason and "not there" in set_aside[-1].reason


def test_our_own_mmf_export_comes_back(source, tmp_path):
    images = [
        stored(k, f"{k}.jpg", k, count=len(r.boxes), width=8, labels=True) for k, r in ROWS.items()
    ]
    export_folder("mmf", make_folder(tmp_path / "f", images), source, ExportOptions(any_width=True))
    check(imported("mmf-npy", source)[0], labels=True)


def write_tsv(path, columns, keys=ROWS):
    def text(value):
        return value if isinstance(value, str) else json.dumps(value)

    path.write_text("".join("\t".join(map(text, [k, *columns(ROWS[k])])) + "\n" for k in keys))


def objects(r, features=False):
    return [
        {"rect": box.tolist(), "class": CLASSES[label], "conf": 0.5}
        | ({"feature": b64(values)} if features else {})
        for box, label, values in zip(r.boxes, r.object_ids, r.features, strict=True)
    ]


def counted(r):
    return len(r.boxes), b64(with_spatial(r))


def hw(r):
    return [[{"height": r.height, "width": r.width}]]


LAYOUTS = {
    "retrieval": {
        "features.tsv": counted,
        "predictions.tsv": lambda r: [
            {"image_h": r.height, "image_w": r.width, "objects": objects(r)}
        ],
    },
    "captioning": {
        "val.feature.tsv": lambda r: [
            dict(zip(("num_boxes", "features"), counted(r), strict=True))
        ],
        "val.label.tsv": lambda r: [objects(r)],
    },
    "detector": {
        "predictions.tsv": lambda r: [{"objects": objects(r, True), "relations": None}],
        "hw.tsv": hw,
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_vinvls_tsv(source, tmp_path, layout):
    for position, (name, columns) in enumerate(LAYOUTS[layout].items()):
        write_tsv(source / name, columns, sorted(ROWS, reverse=bool(position)))
    numbers = {name: CLASSES.index(name) + 1 for name in sorted(CLASSES)}
    (tmp_path / "map.json").write_text(json.dumps({"label_to_idx": numbers}))
    check(imported("vinvl-tsv", source, labels=str(tmp_path / "map.json"))[0], labels=True)
    assert Contents(tmp_path / "out", (), 10**18).object_names == CLASSES


def test_tags_of_another_detector_do_not_move_the_boxes(source):
    write_tsv(source / "a.feature.tsv", counted)
    write_tsv(source / "a.hw.tsv", hw)
    write_tsv(source / "a.label.tsv", lambda r: [objects(r)[::-1]])
    check(imported("vinvl-tsv", source)[0], tolerance=1e-3)


def test_without_a_size_boxes_are_fractions_and_torn_rows_are_set_aside(source, caplog):
    write_tsv(path := source / "train_img_frcnn_feats.tsv", counted)
    count, values = counted(ROWS[7])
    with path.open("a") as stream:
        stream.write(f"1\t{count}\t{values[:-5]}\n2\t{count}\t{b64(ROWS[7].features + 2)}\n3\t{{\n")
    found, set_aside = imported("vinvl-tsv", path)
    assert [bad.id for bad in set_aside] == [1, 2, 3] and "1 x 1" in caplog.text
    assert np.array_equal(found[8].boxes, with_spatial(ROWS[8])[:, -6:-2])


def test_an_image_that_the_sizes_lack_is_set_aside(source):
    write_tsv(source / "features.tsv", counted)
    write_tsv(source / "hw.tsv", hw, [7, 9])
    found, [bad] = imported("vinvl-tsv", source)
    assert list(found) == [7, 9] and "hw.tsv has no row" in bad.reason


def test_the_detectors_output_needs_its_sizes(source):
    write_tsv(source / "predictions.tsv", LAYOUTS["detector"]["predictions.tsv"])
    with pytest.raises(VqaPrepError, match=r"hw\.tsv beside"):
        imported("vinvl-tsv", source)
