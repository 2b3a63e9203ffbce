"""Each export is read the way its trainer reads it, without the package's code."""

import base64
import csv
import json
import pickle
import pickletools

import h5py
import numpy as np
import pytest

from tests.interop.builders import make_folder, stored
from vqa_prep.interop.exporting import export_folder
from vqa_prep.interop.formats import ExportOptions
from vqa_prep.interop.trainers import lxmert


@pytest.fixture(autouse=True)
def long_cells():
    before = csv.field_size_limit(1 << 30)
    yield
    csv.field_size_limit(before)


ANSWERS = ["", "yes", "man's hat", "2"]
WORDS = ["<pad>", "<unk>", "is", "dog"]
# Names that are the same up to their first dot, and two splits that each have a 0.png.
IMAGES = [
    stored(image_id, name, seed, labels=True)
    for seed, (image_id, name) in enumerate(
        [
            (132417, "COCO_train2014_000000132417.jpg"),
            ("1.2.840.7", "1.2.840.7.png"),
            ("1.2.840.8", "1.2.840.8.png"),
            ("0", "0.png"),
            ("0", "0.png"),
            ("genome_info", 'genome "a"_info.jpg'),
        ]
    )
]


def row(number, image, question, answers=None, labels=None, scores=None):
    targets = {"answers": answers, "labels": labels, "scores": scores}
    ids = {"question_id": number, "image": image, "image_id": str(IMAGES[image].image_id)}
    return {**ids, "question": question, **targets}


SPLITS = {
    "train": [
        row(0, 0, "Is it the dog's t-shirt?", ["yes"] * 9 + ["no"], [1], [1.0]),
        row(1, 2, "How many, café?", ["two"] * 2 + ["2"] + ["x"] * 7, [3], [0.9]),
        row(2, 1, "What?", ["zebra"], [], []),
        row(3, 3, "Whose?", ["Man's hat"], [2], [1.0]),
    ],
    "val": [row(0, 4, "Is it red?", ["yes"], [1], [1.0]), row(1, 0, "Why?", ["2"], [3], [1.0])],
    "test": [row(9, 5, "Unseen words?")],
}
BY_TEXT = {r["question"]: r for rows in SPLITS.values() for r in rows}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("trainers") / "folder"
    return make_folder(root, IMAGES, SPLITS, ANSWERS, WORDS, dtype="float16")


@pytest.fixture
def export(folder, tmp_path):
    def export(format, **options):
        export_folder(format, folder, tmp_path, ExportOptions(**options))
        return tmp_path

    return export


def load(path):
    return json.loads(path.read_text(encoding="ascii"))


def floats(text, count):
    return np.frombuffer(base64.b64decode(text), np.float32).reshape(count, -1)


def check(question, features, boxes=None, size=None, spatial=None):
    """The arrays that a trainer finds for a question must be those of its image."""
    regions = IMAGES[BY_TEXT[question]["image"]].regions
    assert features.dtype == np.float32
    assert np.array_equal(features, regions.features.astype(np.float16))
    assert boxes is None or (boxes.dtype == np.float32 and np.array_equal(boxes, regions.boxes))
    assert size in (None, (regions.width, regions.height))
    if spatial is not None:
        (x1, y1, x2, y2), w, h = regions.boxes.T, regions.width, regions.height
        wanted = np.stack([x1 / w, y1 / h, x2 / w, y2 / h, (x2 - x1) / w, (y2 - y1) / h], axis=1)
        assert spatial.dtype == np.float32 and np.array_equal(spatial, wanted)


def test_anderson(export):
    root, found = export("anderson-tsv"), {}
    for name in ("trainval", "test2015"):
        with open(root / f"{name}_resnet101_faster_rcnn_genome_36.tsv", newline="") as stream:
            for key, w, h, count, boxes, features in csv.reader(stream, delimiter="\t"):
                arrays = floats(features, int(count)), floats(boxes, int(count))
                found[int(key)] = *arrays, (int(w), int(h))
    table = [json.loads(line) for line in (root / "image_ids.jsonl").read_text().splitlines()]
    assert [entry["name"] for entry in table] == [image.name for image in IMAGES]
    assert len(found) == len(IMAGES) and table[0]["exported_id"] == 132417
    for question, source in BY_TEXT.items():
        check(question, *found[table[source["image"]]["exported_id"]])


def test_lxmert(export):
    root, seen = export("lxmert"), {}
    labels = load(root / "vqa/trainval_ans2label.json")
    assert list(labels) == load(root / "vqa/trainval_label2ans.json") == ANSWERS
    for split, name in (("train", "train2014"), ("valid", "val2014"), ("test", "test2015")):
        with open(root / f"mscoco_imgfeat/{name}_obj36.tsv") as stream:
            images = {fields[0]: fields for fields in csv.reader(stream, delimiter="\t")}
        for datum in load(root / f"vqa/{split}.json"):
            _, h, w, objects, _, _, _, count, boxes, features = images[datum["img_id"]]
            check(datum["sent"], floats(features, 36), floats(boxes, 36), (int(w), int(h)))
            source = IMAGES[BY_TEXT[datum["sent"]]["image"]].regions
            assert base64.b64decode(objects) == source.object_ids.astype("<i8").tobytes()
            assert count == "36" and ("label" in datum) == (split != "test")
            seen[datum["question_id"]] = datum
    assert [datum["sent"] for datum in seen.values()] == list(BY_TEXT)
    assert [datum.get("label") for datum in seen.values()][:3] == [{"yes": 1}, {"2": 0.9}, {}]
    keys = [datum["img_id"] for datum in seen.values()]
    assert keys[:3] == ["COCO_train2014_000000132417", "1.2.840.8", "1.2.840.7"]
    assert len(set(keys)) == len(IMAGES)


@pytest.mark.parametrize(("given", "question"), [(False, "Why?"), (True, "Is it red?")])
def test_lxmerts_minival_comes_first(export, tmp_path, monkeypatch, given, question):
    monkeypatch.setattr(lxmert, "MINIVAL_ROWS", 1)
    (tmp_path / "theirs.json").write_text('[{"img_id": "COCO_val2014_000000000000"}]')
    root = export("lxmert", minival=str(tmp_path / "theirs.json") if given else None)
    [datum], [other] = load(root / "vqa/minival.json"), load(root / "vqa/nominival.json")
    assert datum["sent"] == question != other["sent"]
    assert (root / "mscoco_imgfeat/val2014_obj36.tsv").read_text().split("\t")[0] == datum["img_id"]


def unpickle(path, protocol=2):
    """Python 2 must be able to read it: an old protocol, and no classes."""
    for opcode, _, _ in pickletools.genops(path.read_bytes()):
        assert opcode.proto <= protocol and "GLOBAL" not in opcode.name
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("adaptive", [None, False])
def test_ban(export, adaptive):
    root, suffix = export("ban", adaptive=adaptive), "36" if adaptive is False else ""
    index, words = unpickle(root / "dictionary.pkl")
    vectors = np.load(root / "glove6b_init_300d.npy")
    assert vectors.shape == (len(words), 300) and vectors.dtype == np.float32
    assert (vectors[index["dog"], 0], vectors[index["why"], 0]) == (900, 0)
    assert {"'s", "t-shirt", "café", "unseen"} <= set(index) and "<pad>" not in index
    assert unpickle(root / "cache/trainval_label2ans.pkl") == ANSWERS
    assert unpickle(root / "cache/trainval_ans2label.pkl")["yes"] == 1
    for split, name in (("train", "train2014"), ("val", "val2014"), ("test2015", "test2015")):
        rows = unpickle(root / f"{split}{suffix}_imgid2idx.pkl", protocol=0)
        questions = load(root / f"v2_OpenEnded_mscoco_{name}_questions.json")["questions"]
        assert len(questions) == len(SPLITS[split.removesuffix("2015")])
        with h5py.File(root / f"{split}{suffix}.hdf5") as file:
            for question in questions:
                at = rows[question["image_id"]]
                at = at if suffix else slice(*file["pos_boxes"][at])
                arrays = file["image_features"][at], file["image_bb"][at]
                check(question["question"], *arrays, spatial=file["spatial_features"][at])
        targets = [] if split == "test2015" else unpickle(root / f"cache/{split}_target.pkl")
        for question, target in zip(questions, targets, strict=bool(targets)):
            source = BY_TEXT[question.pop("question")]
            assert target == question | {"labels": source["labels"], "scores": source["scores"]}


def test_openvqa(export):
    root = export("openvqa")
    paths = {int(p.name.split("_")[-1].split(".")[0]): p for p in root.glob("feats/*/*.npz")}
    assert len(paths) == len(IMAGES)
    assert paths[132417] == root / "feats/train2014/COCO_train2014_000000132417.jpg.npz"
    questions = {}
    for name in ("train2014", "val2014", "test2015"):
        for question in load(root / f"raw/v2_OpenEnded_mscoco_{name}_questions.json")["questions"]:
            with np.load(paths[question["image_id"]]) as file:
                size = int(file["image_w"]), int(file["image_h"])
                check(question["question"], file["x"].transpose(1, 0), file["bbox"], size)
            questions[question["question_id"]] = question["question"]
    assert list(questions.values()) == list(BY_TEXT)
    assert load(root / "raw/VG_questions.json") == {"questions": []}
    labels, texts = load(root / "answer_dict.json")
    assert (labels["yes"], texts["0"], len(labels)) == (1, "", 4)
    [red, _] = load(root / "raw/v2_mscoco_val2014_annotations.json")["annotations"]
    assert questions[red["question_id"]] == "Is it red?"
    assert [answer["answer"] for answer in red["answers"]] == ["yes"] * 10


def test_mmf(export):
    root, records = export("mmf"), []
    vocabulary = (root / "vocabs/answers_vqa.txt").read_text().splitlines()
    assert vocabulary == ["<unk>", "", "yes", "man 's hat", "2"]
    for name in ("train2014", "val2014", "test2015"):
        records += map(json.loads, (root / f"annotations/imdb_{name}.jsonl").open())
    for record in records:
        assert "genome" not in record["feature_path"]
        path = root / "features" / record["feature_path"]
        info_path = path.with_name(f"{path.name.split('.')[0]}_info.npy")
        assert b"numpy._core" not in info_path.read_bytes()
        info = np.load(info_path, allow_pickle=True).item()
        size = info["image_width"], info["image_height"]
        check(record["question_str"], np.load(path), info["bbox"], size)
        assert info["objects"].dtype == np.int64 and info["bbox"].flags.writeable
        assert np.array_equal(info["cls_prob"].argmax(axis=1), info["objects"])
    assert len({record["question_id"] for record in records}) == len(BY_TEXT)
    assert records[0]["question_tokens"] == ["is", "it", "the", "dog", "'", "s", "t", "-", "shirt"]
    assert records[1]["answers"].count("2") == 3
    assert [a.lower().replace("'s", " 's") for a in records[3]["answers"]] == ["man 's hat"] * 10
    assert "answers" not in records[-1]


def test_oscar(export):
    root, seen = export("oscar"), []
    assert list(unpickle(root / "trainval_ans2label.pkl").values()) == [0, 1, 2, 3]
    for split, name in (("train", "train2014"), ("val", "val2014"), ("test2015", "test2015")):
        offsets = load(root / f"{split}_img_frcnn_feats_offset_map.json")
        lines = (root / f"{split}_img_frcnn_feats.lineidx").read_text().split()
        assert list(map(int, lines)) == list(offsets.values())
        with open(root / f"{split}_img_frcnn_feats.tsv") as stream:
            for line in load(root / f"{name}_qla_mrcnn.json"):
                stream.seek(offsets[str(line["img_id"])])
                key, count, data = stream.readline().split("\t")
                values, source = floats(data, int(count)), BY_TEXT[line["q"]]
                check(line["q"], values[:, :2048], spatial=values[:, 2048:])
                assert int(key) == line["img_id"] and "fire hydrant" in line["o"]
                assert (line["an"], line["s"]) == (source["labels"] or [], source["scores"] or [])
                seen.append(line["q"])
    assert seen == list(BY_TEXT)


@pytest.mark.filterwarnings("ignore")
def test_webdataset(export):
    import webdataset

    root, seen = export("webdataset", shard_size=3), []
    shards = sorted(map(str, root.glob("*.tar")))
    assert len(shards) == 4 and load(root / "vocab/answers.json") == ANSWERS
    for sample in webdataset.WebDataset(shards, shardshuffle=False).decode():
        about = sample["json"]
        for question in about["questions"]:
            arrays = sample["features.npy"].astype(np.float32), sample["boxes.npy"]
            check(question["question"], *arrays, (about["width"], about["height"]))
            assert question["labels"] == BY_TEXT[question["question"]]["labels"]
            seen.append(question["question"])
    assert sorted(seen) == sorted(BY_TEXT)
