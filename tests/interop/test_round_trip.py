"""What real runs of the trainers needed, and their predictions' way back. No trainer runs here."""

import datetime
import decimal
import itertools
import json
import os
import pickle
import re
import shlex
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import vqa_prep
from tests.interop.builders import anderson_bytes, edit_manifest, make_folder, make_regions, stored
from tests.support import write_csv
from vqa_prep.answers.normalize import normalize
from vqa_prep.answers.settings import AnswerSettings
from vqa_prep.interop.exporting import export_folder
from vqa_prep.interop.importing import import_features
from vqa_prep.interop.trainers import lxmert
from vqa_prep.interop.trainers.spellings import MMF, OPENVQA, Spellings

# Each of these is changed by openvqa's rule or by MMF's, and some into each other.
KNOWN = ["Red", "two", "2", "CD4+", "CD4-", "man's hat", "1,000", "1000", "The dog"]
BEST = 90.0  # val has these nine, and one answer that train lacks
COUNTS = {1: 36, 2: 12, 3: 36, 4: 36, 5: 20}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("round trip's")
    images = [(key, make_regions(key, count)) for key, count in COUNTS.items()]
    (root / "f.tsv").write_bytes(anderson_bytes(images))
    import_features("anderson-tsv", root / "f.tsv", root / "features")
    rows = [(f"t{i}", f"{1 + i % 2}.jpg", "What is it?", a, "train") for i, a in enumerate(KNOWN)]
    val = enumerate([*KNOWN, "zebra"])
    rows += [(f"v{i}", f"{3 + i % 2}.jpg", f"Which giraffe {i}?", a, "val") for i, a in val]
    rows += [("x", "5.jpg", "ΟΔΟΣ?", "", "test")]
    write_csv(root / "qa.csv", rows, ("question_id", "image", "question", "answer", "split"))
    (root / "glove.txt").write_text("what 1 2\ngiraffe 3 4\n")
    settings = {"regions.from": str(root / "features"), "tokens.glove": str(root / "glove.txt")}
    vqa_prep.prepare(root / "qa.csv", root / "out", settings=settings)
    return root / "out"


def load(path):
    return (
        pickle.loads(path.read_bytes()) if path.suffix == ".pkl" else json.loads(path.read_text())
    )


def lines(path):
    return path.read_text().splitlines()


def commands(said):
    return [line.strip() for line in said.splitlines() if line.startswith("    ")]


def best_of_lxmert(root):
    data = load(root / "vqa/minival.json")
    return {datum["question_id"]: next(iter(datum["label"]), "red") for datum in data}


def best_of_ban(root):
    texts, targets = (load(root / f"cache/{n}.pkl") for n in ("trainval_label2ans", "val_target"))
    return {each["question_id"]: texts[[*each["labels"], 0][0]] for each in targets}


def best_of_oscar(root):
    texts, data = load(root / "trainval_label2ans.pkl"), load(root / "val2014_qla_mrcnn.json")
    return {each["q_id"]: texts[[*each["an"], 0][0]] for each in data}


def best_of_openvqa(root):
    labels, texts = load(root / "answer_dict.json")
    annotations = load(root / "raw/v2_mscoco_val2014_annotations.json")["annotations"]
    keys = {a["question_id"]: normalize(a["answers"][0]["answer"], "vqa") for a in annotations}
    return {number: texts[str(labels.get(key, 0))] for number, key in keys.items()}


def best_of_mmf(root):
    texts, best = lines(root / "vocabs/answers_vqa.txt"), {}
    for record in map(json.loads, lines(root / "annotations/imdb_val2014.jsonl")):
        key = record["answers"][0].lower().replace(",", "").replace("?", "").replace("'s", " 's")
        best[record["question_id"]] = key if key in texts else "<unk>"
    return best


@pytest.mark.parametrize("format", ["lxmert", "ban", "oscar", "openvqa", "mmf"])
def test_perfect_predictions_come_back_through_the_printed_command(cli, folder, tmp_path, format):
    said = cli("export", format, folder, "-o", tmp_path)
    best = globals()[f"best_of_{format}"](tmp_path)
    records = [{"question_id": number, "answer": answer} for number, answer in best.items()]
    (tmp_path / "p.json").write_text(json.dumps(records[::-1]))
    program, command, _, *rest = shlex.split(commands(said)[-1])
    assert program == "vqa-prep"
    assert f"{BEST:.2f}" in cli(command, tmp_path / "p.json", *rest)
    assert ("leaves out 1 with no answer in the vocabulary" in said) == (format == "oscar")
    assert ("is not the true one" in said) == (format == "oscar")


def test_other_predictions_are_not_taken_for_a_trainers(folder):
    def score(answers):
        return vqa_prep.evaluate({f"v{i}": a for i, a in enumerate(answers)}, folder, split="val")

    assert score(["2"] * 10)["overall"] == score(["1000"] * 10)["overall"] == 10
    assert score(["cd4"] * 10)["overall"] == 0
    assert score(["man 's hat"] * 9 + ["free text"])["overall"] == 0
    with pytest.raises(vqa_prep.VqaPrepError, match="10 missing"):  # these are train's numbers
        vqa_prep.evaluate(dict.fromkeys(range(1, 10), "red"), folder, split="val")


@pytest.mark.parametrize("format", ["lxmert", "ban"])  # only the second is limited to int32
@pytest.mark.parametrize("ids", [[1, 0], [2**31, 2**31 + 1], ["01", "02"]])
def test_each_numbering_is_mapped_back(tmp_path, format, ids):
    def rows(ids, image):
        targets = [{"answers": [a], "labels": [i], "scores": [1.0]} for i, a in enumerate("xy")]
        about = {"image": image, "question": "?"}
        return [{"question_id": key, **about, **t} for key, t in zip(ids, targets, strict=True)]

    images = [stored(i, f"{i}.jpg", i) for i in range(2)]
    splits = {"test": rows([0, 9], 0)} if ids == [1, 0] else {}
    folder = make_folder(tmp_path / "f", images, splits | {"val": rows(ids, 1)}, ["x", "y"])
    edit_manifest(
        folder, lambda manifest: manifest["splits"]["val"].update(metric="exact", input={})
    )
    export_folder(format, folder, tmp_path / "t")
    best = globals()[f"best_of_{format}"](tmp_path / "t")
    assert vqa_prep.evaluate(best, folder, split="val")["overall"] == 100


def test_lxmerts_minival_is_scored_by_itself(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(lxmert, "MINIVAL_ROWS", 1)
    export_folder("lxmert", folder, tmp_path)
    best = best_of_lxmert(tmp_path)
    result = vqa_prep.evaluate(best, folder, split="val")
    assert (result["questions"], result["overall"]) == (5, 100)
    best.popitem()
    with pytest.raises(vqa_prep.VqaPrepError, match="6 missing"):
        vqa_prep.evaluate(best, folder, split="val")


def test_openvqas_own_scoring_finds_a_perfect_prediction(folder, tmp_path):
    """It normalises the prediction alone, and compares that with the annotations as they are."""
    export_folder("openvqa", folder, tmp_path)
    best = best_of_openvqa(tmp_path)
    matches = [
        sum(a["answer"] == normalize(best[each["question_id"]], "vqa") for a in each["answers"])
        for each in load(tmp_path / "raw/v2_mscoco_val2014_annotations.json")["annotations"]
    ]
    assert matches == [10] * 9 + [0]


@pytest.mark.parametrize(("format", "option"), [("openvqa", "--BS"), ("lxmert", "--batchSize")])
def test_a_small_split_still_fills_two_batches(cli, folder, tmp_path, format, option):
    assert f" {option} 4 " in cli("export", format, folder, "-o", tmp_path)


def test_openvqa_finds_its_three_folders_and_an_annotation_for_each_question(tmp_path):
    rows = [
        {"question_id": i, "image": 0, "question": "?", "answers": a, "labels": b, "scores": b}
        for i, (a, b) in enumerate([(["x"], []), (None, None)])
    ]
    folder = make_folder(tmp_path / "f", [stored(1, "1.jpg", 1)], {"val": rows}, ["y"])
    export_folder("openvqa", folder, tmp_path / "t")
    assert {p.name for p in tmp_path.glob("t/feats/*")} == {"train2014", "val2014", "test2015"}
    asked = load(tmp_path / "t/raw/v2_OpenEnded_mscoco_val2014_questions.json")["questions"]
    assert [question["question_id"] for question in asked] == [0]


@pytest.mark.parametrize(("format", "differs"), [("mmf", True), ("openvqa", True), ("ban", False)])
def test_counting_votes_where_one_is_enough_is_pointed_out(cli, tmp_path, format, differs):
    answers = list("abcd")  # ten votes give each only two or three
    row = {"question_id": 1, "image_id": 1, "question": "?", "answers": answers}
    row |= {"labels": [0, 1, 2, 3], "scores": [1.0] * 4}
    folder = make_folder(tmp_path / "f", (), {"val": [row]}, answers, rule="plain")
    edit_manifest(folder, lambda manifest: manifest["splits"]["val"].update(metric="any"))
    assert ("is not the true one" in cli("export", format, folder, "-o", tmp_path / "t")) == differs


@given(
    st.lists(
        st.lists(st.sampled_from(["a", "2", "two", ",", "'s", " ", "-", "label1", "somebody'd"]))
    ),
    st.sampled_from([MMF, OPENVQA]),
)
def test_every_answer_keeps_its_label_there_and_back(pieces, habits):
    answers = ["".join(each) for each in pieces]
    vocabulary = list(dict.fromkeys(normalize(answer, "plain") for answer in answers[1:]))
    spelt = Spellings(vocabulary, AnswerSettings(normalize="plain"), habits)
    labels = {key: label for label, key in enumerate(spelt.keys)}
    for answer in answers:
        label, entry = labels.get(habits.clean(spelt.spell(answer))), normalize(answer, "plain")
        assert (label is not None) == (entry in vocabulary)
        if label is not None:
            said = spelt.predictions[label]
            assert normalize(spelt.way_back().get(said, said), "plain") == entry


def test_ban_gets_the_layout_and_options_that_its_main_needs(cli, folder, tmp_path):
    said = cli("export", "ban", folder, "-o", tmp_path)
    assert "python main.py --tfidf" in commands(said) and "still needs" not in said
    assert (tmp_path / "val_as_test/data/test2015.hdf5").samefile(tmp_path / "val.hdf5")
    index, _ = load(tmp_path / "dictionary.pkl")
    vectors = np.load(tmp_path / "glove6b_init_300d.npy")
    assert vectors.shape == (len(index), 300)
    assert vectors[index["giraffe"], :3].tolist() == [3, 4, 0]  # a word of val alone
    assert {"οδος", "οδοσ"} <= index.keys()  # as Python 3 and Python 2 lower it

    said = cli("export", "ban", folder, "-o", tmp_path, "--fixed", "--glove=none")
    assert commands(said)[-1] == "python main.py" and "hengyuan" in said
    assert sorted(p.name for p in tmp_path.rglob("*.hdf5")) == [
        *("test201536.hdf5", "train36.hdf5", "val36.hdf5")
    ]
    assert np.load(tmp_path / "glove6b_init_300d.npy").all()


def test_exports_of_single_splits_add_up_to_one_that_trains(cli, folder, tmp_path):
    assert "still needs: val's" in cli("export", "ban", folder, "-o", tmp_path, "--splits=train")
    assert "still needs" not in cli("export", "ban", folder, "-o", tmp_path, "--splits=val")
    assert {"what", "giraffe"} <= load(tmp_path / "dictionary.pkl")[0].keys()


@pytest.mark.parametrize("inside", [True, False])
def test_the_printed_commands_lead_a_checkout_to_the_export(cli, folder, tmp_path, inside):
    checkout = tmp_path / "it's $(touch owned)"
    (checkout / "data").mkdir(parents=True)
    (checkout / "data/theirs").touch()
    (checkout / "main.py").touch()
    said = cli("export", "ban", folder, "-o", checkout / ("data" if inside else "../a `b`"))
    script = f"{commands(said)[0]} && test -f data/train.hdf5"
    subprocess.run(["sh", "-c", script], cwd=tmp_path if inside else checkout, check=True)
    assert list(checkout.glob("data*/theirs")) and not list(tmp_path.rglob("owned"))


def test_oscar_gets_its_options_and_its_joint_split(cli, folder, tmp_path):
    words = shlex.split(commands(cli("export", "oscar", folder, "-o", tmp_path))[0])
    options = dict(itertools.pairwise(words))
    assert (options["--loss_type"], options["--max_img_seq_length"]) == ("bce", "36")
    assert options["--img_feat_dir"] == str(tmp_path)
    offsets = load(tmp_path / "train+val_img_frcnn_feats_offset_map.json")
    asked = load(tmp_path / "train+val2014_qla_mrcnn.json")
    assert len(asked) == 19
    with open(tmp_path / "train+val_img_frcnn_feats.tsv") as stream:
        for image in {str(line["img_id"]) for line in asked}:
            stream.seek(offsets[image])
            assert stream.readline().split("\t")[0] == image


def test_oscars_newest_model_is_scored_and_no_earlier_predictions(cli, folder, tmp_path):
    for name, saved, made in (("best-0", 300, 100), ("best-2", 200, 200)):  # best-0 was overwritten
        (model := tmp_path / "results" / name).mkdir(parents=True)
        (model / "test2015_results.json").touch()
        (model / "pytorch_model.bin").touch()
        os.utime(model / "pytorch_model.bin", (saved, saved))
        os.utime(model, (made, made))
    choose, clear = commands(cli("export", "oscar", folder, "-o", tmp_path / "t"))[1:3]
    script = f'{choose}; {clear}; ls "$best"/*'
    said = subprocess.check_output(["sh", "-c", script], cwd=tmp_path, text=True)
    assert said == "results/best-0/pytorch_model.bin\n"


def test_an_export_does_without_links_where_the_disk_has_none(cli, folder, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr("os.symlink", refuse)
    assert "can hold no links" in cli("export", "oscar", folder, "-o", tmp_path)
    assert (tmp_path / "val_img_frcnn_feats.tsv").exists()


@pytest.mark.parametrize("model", ["visual_bert", "vilbert"])
def test_mmfs_config_names_only_the_export(cli, folder, tmp_path, model):
    said = cli("export", "mmf", folder, "-o", tmp_path, "--splits=train,val")
    assert f"env.data_dir={tmp_path}" in commands(said)[0]
    text = (tmp_path / f"{model}.yaml").read_text()
    config = yaml.safe_load(text)
    dataset = config["dataset_config"]["vqa2"]
    assert dataset["zoo_requirements"]  # an empty list downloads COCO
    named = re.findall(r"(?:annotations|vocabs)/\S+", text)
    assert len(named) == 5 and all(lines(tmp_path / name) for name in named)  # none may be empty
    assert config["model_config"][model]["num_labels"] == len(KNOWN) + 1
    # ViLBERT stacks the boxes of a batch, and adds them to the padded features.
    infos = [np.load(path, allow_pickle=True).item() for path in tmp_path.glob("*/*_info.npy")]
    assert {len(info["bbox"]) for info in infos} == {dataset["max_features"]} == {36}
    assert sorted(info["num_boxes"] for info in infos) == [12, 36, 36, 36]


def test_mmf_is_not_scored_on_a_stand_in_which_a_later_export_replaces(cli, folder, tmp_path):
    assert "run_type=train " in cli("export", "mmf", folder, "-o", tmp_path, "--splits=train")
    said = cli("export", "mmf", folder, "-o", tmp_path, "--splits=val")
    assert "run_type=train_val" in said and "still needs" not in said
    assert [len(lines(path)) for path in sorted(tmp_path.glob("annotations/*"))] == [1, 9, 10]


def test_datasets_loads_tars_of_which_one_split_has_no_answers(folder, tmp_path):
    datasets = pytest.importorskip("datasets")
    export_folder("webdataset", folder, tmp_path / "t")
    loaded = datasets.load_dataset(str(tmp_path / "t"), cache_dir=tmp_path / "cache")
    first, last = loaded["train"][0], loaded["test"][0]
    assert first["json"]["questions"][0]["answers"] == ["Red"]
    assert last["json"]["questions"][0]["answers"] is None
    assert np.array_equal(last["features.npy"], make_regions(5, 20).features)


def test_webdataset_holds_kept_columns_of_every_type(tmp_path):
    datasets = pytest.importorskip("datasets")
    day = datetime.date(2020, 1, 31)
    kept = {  # each column's value, and what the export holds
        "day": (day, "2020-01-31"),
        "moment": (datetime.datetime(2020, 1, 31, 8, 5), "2020-01-31 08:05:00"),
        "clock": (datetime.time(8, 5), "08:05:00"),
        "wait": (datetime.timedelta(seconds=90), "0:01:30"),
        "price": (decimal.Decimal("2.50"), 2.5),
        "raw": (b"\xff\x00", "/wA="),
        "visits": ([{"on": day}], [{"on": "2020-01-31"}]),
        "nothing": (None, None),
        "number": (77, 77),  # Contents.questions has a key of this name
    }
    row = {"image_id": 1, "question": "Why?", "answer": "no"}
    row |= {name: value for name, (value, _) in kept.items()}
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "train.parquet")
    vqa_prep.prepare(
        tmp_path / "train.parquet", tmp_path / "out", stages="answers", keep=",".join(kept)
    )
    export_folder("webdataset", tmp_path / "out", tmp_path / "t")
    loaded = datasets.load_dataset(str(tmp_path / "t"), cache_dir=tmp_path / "cache")
    (question,) = loaded["train"][0]["json"]["questions"]
    assert {name: question[name] for name in kept} == {k: text for k, (_, text) in kept.items()}


def numbered_folder(root, splits):
    """A split is a list of (question id, answer or None). No two questions are alike."""

    def row(split, key, answer):
        targets = {"answers": [answer], "labels": ["xy".index(answer or "x")], "scores": [1.0]}
        about = {"question_id": key, "image": 0, "question": f"{split} {key}?"}
        return about | (targets if answer else dict.fromkeys(targets))

    rows = {name: [row(name, *pair) for pair in pairs] for name, pairs in splits.items()}
    folder = make_folder(root, [stored(1, "1.jpg", 1)], rows, ["x", "y"])
    edit_manifest(
        folder, lambda manifest: manifest["splits"]["val"].update(metric="exact", input={})
    )
    return folder


@pytest.mark.parametrize(
    ("format", "test", "val"),
    [
        # Val becomes 1, 2, 3, and openvqa leaves out the first, which has no answer.
        ("openvqa", [(0, "x")], [(0, None), (3, "x"), (2, "y")]),
        # Both ids are too large for BAN, and become each other.
        ("ban", [(1_999_999_999, "x")], [(2_000_000_001, "x"), (2_000_000_000, "y")]),
    ],
)
def test_ids_that_fit_both_the_folder_and_an_export_are_refused(tmp_path, format, test, val):
    folder = numbered_folder(tmp_path / "f", {"test": test, "val": val})
    export_folder(format, folder, tmp_path / "t")
    perfect = globals()[f"best_of_{format}"](tmp_path / "t")
    with pytest.raises(vqa_prep.VqaPrepError, match=r"two readings.*question_ids_val\.jsonl"):
        vqa_prep.evaluate(perfect, folder, split="val")


def test_ids_that_only_one_reading_can_score_are_not_refused(tmp_path):
    val = [(0, "x"), (1, "y"), (2, "x"), (3, None)]  # exported as 1, 2, 3, 4
    folder = numbered_folder(tmp_path / "f", {"test": [(0, "x")], "val": val})
    export_folder("openvqa", folder, tmp_path / "t")
    perfect = best_of_openvqa(tmp_path / "t")
    assert perfect == {1: "x", 2: "y", 3: "x"}
    assert vqa_prep.evaluate(perfect, folder, split="val")["overall"] == 100
    own = {1: "y", 2: "x"}
    assert vqa_prep.evaluate(own, folder, split="val", where="question_id=1,2")["overall"] == 100
