"""What all exports share: refusals, ids, and care for the target folder."""

import json
import pickle
import threading
from pathlib import Path

import fsspec
import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.interop.builders import anderson_bytes, make_folder, make_regions, stored
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.interop.exporting import export_folder
from vqa_prep.interop.formats import EXPORTS, ExportOptions
from vqa_prep.interop.ids import distinct_names, distinct_numbers
from vqa_prep.interop.readers.tsv import read_tsv
from vqa_prep.interop.trainers import anderson, webdataset

TRAINERS = ["lxmert", "ban", "openvqa", "mmf", "oscar"]


def features_only(root, counts=(36, 36), **options):
    images = [stored(i, f"{i}.jpg", i, count=count, **options) for i, count in enumerate(counts)]
    return make_folder(root / "folder", images)


def visible(root):
    found = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
    return sorted(str(path) for path in found if not str(path).startswith("."))


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("format", TRAINERS)
def test_another_width_is_refused_unless_asked_for(tmp_path, format):
    folder = features_only(tmp_path, width=256)
    with pytest.raises(VqaPrepError, match=r"width 2048.*has 256"):
        export_folder(format, folder, tmp_path / "t")
    assert not (tmp_path / "t").exists()
    assert export_folder(format, folder, tmp_path / "t", ExportOptions(any_width=True)).images == 2


@pytest.mark.parametrize(
    ("format", "counts", "options"),
    [
        ("lxmert", (36, 37), {}),
        ("lxmert", (10, 10), {}),
        ("ban", (36, 49), {"adaptive": False}),
        *((format, (36, 196), {}) for format in TRAINERS),
    ],
)
def test_another_box_count_is_refused(tmp_path, format, counts, options):
    with pytest.raises(VqaPrepError, match="boxes an image"):
        export_folder(format, features_only(tmp_path, counts), tmp_path, ExportOptions(**options))


def test_a_short_image_is_filled_with_zeros_in_fixed_formats(tmp_path, caplog):
    folder, short = features_only(tmp_path, (36, 20, 36)), make_regions(1, count=20)
    export_folder("ban", folder, tmp_path / "ban", ExportOptions(adaptive=False))
    export_folder("lxmert", folder, tmp_path / "f.tsv")
    with h5py.File(tmp_path / "ban/train36.hdf5") as file:
        found = [file["image_features"][1], list(read_tsv(tmp_path / "f.tsv"))[1][1].features]
    for features in found:
        assert np.array_equal(features, np.vstack([short.features, np.zeros((16, 2048))]))
    assert caplog.text.count("such as 1.jpg, have fewer than 36") == 2


def test_bans_counting_module_finds_ten_boxes_in_every_image(tmp_path):
    export_folder("ban", features_only(tmp_path, (4, 50)), tmp_path / "t")
    with h5py.File(tmp_path / "t/train.hdf5") as file:
        assert file["pos_boxes"][:].tolist() == [[0, 10], [10, 60]]


def test_boxes_outside_the_image_are_clipped_for_lxmert(tmp_path):
    image = stored(1, "a.jpg", 0)
    image.regions.boxes[0] = -2, 5, 501, 300
    export_folder("lxmert", make_folder(tmp_path / "folder", [image]), tmp_path / "f.tsv")
    [(_, regions)] = read_tsv(tmp_path / "f.tsv")
    assert regions.boxes[0].tolist() == [0, 5, 500, 300]
    assert np.array_equal(regions.boxes[1:], image.regions.boxes[1:])


def test_a_folder_without_regions_gives_the_text_side(tmp_path):
    rows = [{"question_id": 5, "image_id": 42, "question": "Why?"}]
    folder = make_folder(tmp_path / "folder", splits={"val": rows})
    export_folder("lxmert", folder, tmp_path / "t")
    assert json.loads((tmp_path / "t/vqa/valid.json").read_text()) == [
        {"question_id": 5, "img_id": "COCO_val2014_000000000042", "sent": "Why?"}
    ]
    for format in set(EXPORTS) - {"anderson-tsv", "hf", "llava"}:
        assert export_folder(format, folder, tmp_path / format).questions == 1
    with pytest.raises(VqaPrepError, match="has no regions"):
        export_folder("anderson-tsv", folder, tmp_path / "t")


def asked(tmp_path, ids, **options):
    images = [stored(i, f"{i}.jpg", i, count=2, width=4) for i in range(2)]
    splits = {
        name: [{"question_id": i, "image": int(name == "train"), "question": str(i)} for i in each]
        for name, each in ids.items()
    }
    return make_folder(tmp_path / "folder", images, splits, **options)


def test_only_the_split_that_must_is_renumbered_and_mapped(tmp_path):
    folder = asked(tmp_path, {"train": [0, 1], "val": [1, 2], "test": [7, 8], "test_dev": [8]})
    export_folder("oscar", folder, tmp_path / "t", ExportOptions(any_width=True))
    ids = {
        path.name.partition("_")[0]: [line["q_id"] for line in json.loads(path.read_text())]
        for path in tmp_path.glob("t/*_qla_mrcnn.json")
    }
    assert ids.pop("train+val2014") == [9, 10, 1, 2]
    assert ids == {"train2014": [9, 10], "val2014": [1, 2], "test2015": [7, 8], "test-dev2015": [8]}
    [table] = tmp_path.glob("t/question_ids_*")
    assert read_lines(table) == [
        {"exported_id": 9, "question_id": 0},
        {"exported_id": 10, "question_id": 1},
    ]


@pytest.mark.parametrize("ids", [["a", "b"], ["07", "7"], ["01", "02"], [2**31, 5]])
def test_ids_that_mmf_cannot_hold_are_replaced(tmp_path, ids):
    folder = asked(tmp_path, {"val": ids})
    export_folder("mmf", folder, tmp_path / "t", ExportOptions(any_width=True))
    table = read_lines(tmp_path / "t/question_ids_val.jsonl")
    assert [(line["exported_id"], line["question_id"]) for line in table] == [*enumerate(ids, 1)]


def test_a_split_can_be_chosen_and_renamed(tmp_path):
    folder = asked(tmp_path, {"train": [0], "test": [1]})
    export_folder("webdataset", folder, tmp_path / "t", ExportOptions(splits=("test=val",)))
    assert visible(tmp_path / "t") == ["README.md", "val-000000.tar"]
    for splits in (("dev",), ("test=../x",), ("train", "test=train")):
        with pytest.raises(UsageError):
            export_folder("webdataset", folder, tmp_path / "t", ExportOptions(splits=splits))


def test_answers_that_openvqas_rule_would_merge_stay_apart(tmp_path):
    rows = [
        {"question_id": i, "image_id": 1, "question": "?", "answers": [answer]}
        | {"labels": [i] * (i < 2), "scores": [1.0] * (i < 2)}
        for i, answer in enumerate(["CD4+", "CD4-", "the CD4"])
    ]
    folder = make_folder(tmp_path / "f", (), {"train": rows}, ["cd4+", "cd4-"], rule="plain")
    export_folder("openvqa", folder, tmp_path / "t")
    assert json.loads((tmp_path / "t/answer_dict.json").read_text())[0] == {
        "cd4": 0,
        "cd4 label1": 1,
    }
    written = json.loads((tmp_path / "t/raw/v2_mscoco_train2014_annotations.json").read_text())
    answers = [each["multiple_choice_answer"] for each in written["annotations"]]
    assert answers == ["cd4", "cd4 label1", "cd4 unlisted"]


@given(st.lists(st.integers(-2, 12) | st.text("01a", max_size=2)))
def test_numbers_are_distinct_and_keep_the_first_claim(ids):
    numbers = distinct_numbers(ids, 10)
    assert len(set(numbers)) == len(ids) and min(numbers, default=0) >= 0
    assert {i for i in ids if i in range(10)} <= set(numbers)


@given(st.lists(st.text("aA_01", max_size=3)))
def test_names_are_distinct_on_any_disk_and_unique_ones_stay(names):
    result = distinct_names(names, range(len(names)))
    assert len({name.lower() for name in result}) == len(names)
    for name, given_name in zip(names, result, strict=True):
        assert given_name == name or [n.lower() for n in names].count(name.lower()) > 1


def test_only_files_as_an_export_left_them_are_replaced(cli, tmp_path):
    folder, target = features_only(tmp_path), tmp_path / "t"
    export_folder("ban", folder, target)
    export_folder("ban", folder, target)
    (target / "train_imgid2idx.pkl").write_bytes(b"mine")
    assert "--overwrite" in cli("export", "ban", folder, "-o", target, status=1)
    assert (target / "train_imgid2idx.pkl").read_bytes() == b"mine"
    export_folder("ban", folder, target, overwrite=True)
    assert pickle.loads((target / "train_imgid2idx.pkl").read_bytes()) == {0: 0, 1: 1}


def test_an_empty_stand_in_never_replaces_a_real_file(tmp_path):
    real = tmp_path / "t/raw/VG_questions.json"
    real.parent.mkdir(parents=True)
    real.write_text("real")
    options = ExportOptions(any_width=True)
    export_folder("openvqa", asked(tmp_path, {"val": [1]}), tmp_path / "t", options, overwrite=True)
    assert real.read_text() == "real"


def test_a_killed_export_shows_nothing_and_its_rerun_goes_on(tmp_path, monkeypatch):
    folder, options = features_only(tmp_path, [2] * 4), ExportOptions(shard_size=2)
    real, reads = webdataset._sample, []

    def sample(contents, image, questions):
        reads.append(image.row)
        if len(reads) == 4:
            raise KeyboardInterrupt
        return real(contents, image, questions)

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(webdataset, "_sample", sample)
    with pytest.raises(KeyboardInterrupt):
        export_folder("webdataset", folder, tmp_path / "t", options)
    assert visible(tmp_path / "t") == []
    export_folder("webdataset", folder, tmp_path / "t", options)
    assert reads == [0, 1, 2, 3, 2, 3]
    names = sorted(path.name for path in (tmp_path / "t").iterdir())
    assert names == [
        ".vqa-prep-export",
        ".vqa-prep-export-lock",
        "README.md",
        "train-000000.tar",
        "train-000001.tar",
    ]


def test_shards_are_written_side_by_side(tmp_path, monkeypatch):
    real, both = webdataset._sample, threading.Barrier(2, timeout=60)

    def sample(*arguments):
        both.wait()
        return real(*arguments)

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(webdataset, "_sample", sample)
    export_folder(
        "webdataset", features_only(tmp_path), tmp_path / "t", ExportOptions(shard_size=1)
    )
    assert visible(tmp_path / "t") == ["README.md", "train-000000.tar", "train-000001.tar"]


def test_the_folder_may_be_a_url(tmp_path):
    fsspec.filesystem("memory").put(str(features_only(tmp_path)), "/exported", recursive=True)
    export_folder("anderson-tsv", "memory://exported", tmp_path / "f.tsv")
    rows = [(i, make_regions(i)) for i in range(2)]
    assert (tmp_path / "f.tsv").read_bytes() == anderson_bytes(rows)


def test_imported_features_reach_a_trainer_through_prepare(cli, tmp_path):
    rows = [(key, make_regions(key)) for key in (7, 8, 9)]
    (tmp_path / "f.tsv").write_bytes(anderson_bytes(rows))
    (tmp_path / "qa.csv").write_text(
        "image,question,answer,split\n9.jpg,Is it red?,Yes,train\n7.jpg,Is it?,yes,val\n"
    )
    cli("import", "anderson-tsv", tmp_path / "f.tsv", "-o", tmp_path / "features")
    settings = ["--set", f"regions.from={tmp_path / 'features'}", "--set", "tokens.glove=none"]
    cli("prepare", tmp_path / "qa.csv", "-o", tmp_path / "out", *settings)
    cli("export", "lxmert", tmp_path / "out", "-o", tmp_path / "t")
    for split, name, (_, source) in (("train", "train", rows[2]), ("valid", "val", rows[0])):
        [datum] = json.loads((tmp_path / f"t/vqa/{split}.json").read_text())
        [(key, regions)] = read_tsv(tmp_path / f"t/mscoco_imgfeat/{name}2014_obj36.tsv")
        assert (datum["img_id"], datum["label"]) == (key, {"yes": 1})
        assert regions.features.tobytes() == source.features.tobytes()


def test_a_new_export_is_one_module_and_one_line(cli, tmp_path, monkeypatch):
    (tmp_path / "my_export.py").write_text(Path(anderson.__file__).read_text())
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(EXPORTS, "mine", "my_export")
    rows = [{"question_id": "a", "image": 0, "question": "Why?"}]
    folder = make_folder(tmp_path / "folder", [stored(7, "7.jpg", 7)], {"odd": rows})
    said = cli("export", "mine", folder, "-o", tmp_path / "t")
    assert "Exported 1 image to" in said and "Note" not in said
    name = "trainval_resnet101_faster_rcnn_genome_36.tsv"
    assert visible(tmp_path / "t") == ["image_ids.jsonl", name]
    cli("export", "mine", folder, "-o", tmp_path / "one.tsv")
    for written in (tmp_path / "t" / name, tmp_path / "one.tsv"):
        assert written.read_bytes() == anderson_bytes([(7, make_regions(7))])
    said = cli("export", "mine", folder, "-o", tmp_path / "t", "--glove=none", status=2)
    assert "--glove is for ban, not for mine." in said


def test_an_unknown_export_is_refused_with_the_known_ones(cli, tmp_path):
    said = cli("export", "bam", features_only(tmp_path), "-o", tmp_path / "t", status=2)
    assert "no export 'bam'. Choose one of anderson-tsv, lxmert, ban," in said
