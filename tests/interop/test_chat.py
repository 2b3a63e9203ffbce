"""The exports of pictures and conversations, read as their trainers read them."""

import io
import json
import re
import runpy
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import vqa_prep
from tests.support import SETTINGS, colour, draw, write_csv
from vqa_prep.interop.chat import hf, llava
from vqa_prep.interop.chat.wording import word_question

SHORT = "\nAnswer the question using a single word or phrase."
LETTER = "\nAnswer with the option's letter from the given choices directly."
# Each question's id, picture, text and answers. The two training files share ids and file names.
FILES = {
    "train": [
        (1, 1, "What is <image> here?", ["Red", "blue", "red", "blue", "Red"]),
        (2, 2, "Why?", ["No. 50"]),
        (3, 1, "Which tag?", ["<div>"]),
        (4, 2, "Who knows?", None),
    ],
    "train_more": [(1, 3, "Où?", ["CD4+"]), (2, 1, "And now?", ["<image>"])],
    "val": [(1, 4, "Is it?", ["yes"]), (12345678901, 4, "What then?", ["never seen"])],
    "test": [(7, 5, "Unanswered?", None)],
}
BY_TEXT = {row[2]: row for rows in FILES.values() for row in rows}


def prepare(source, output, **options):
    return vqa_prep.prepare(source, output, **{"stages": "images,answers", **options})


def write_lines(path, records):
    Path(path).write_text("".join(f"{json.dumps(record)}\n" for record in records))


def load(path):
    return json.loads(Path(path).read_text())


def commands(said):
    return [line.strip() for line in said.splitlines() if line.startswith("    ")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("private place")
    for split, rows in FILES.items():
        names = {number: f"{n}.png" for n, number in enumerate(dict.fromkeys(r[1] for r in rows))}
        for number, name in names.items():
            draw(root / split / name, 50 * number)
        keys = ("question_id", "image", "question", "answers")
        records = [dict(zip(keys, (i, names[n], q, a), strict=True)) for i, n, q, a in rows]
        write_lines(root / f"{split}.jsonl", records)
        prepare(root / f"{split}.jsonl", root / "out", images=root / split, split=split)
    return root / "out"


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shows(image, question):
    return image.convert("RGB").getpixel((0, 0)) == colour(50 * BY_TEXT[question][1])


def test_hf_loads_with_datasets(cli, folder, here):
    said = cli("export", "hf", folder, "-o", "sft")
    assert "1 question of train left out" in said and "Warning" not in said
    assert "Exported 6 images and 8 questions" in said
    data = datasets.load_dataset("sft", cache_dir="cache")
    assert list(data) == ["train", "val", "test"]
    train = list(data["train"])
    assert list(train[0]) == [
        *("question_id", "question", "answers", "images", "prompt", "completion", "texts")
    ]
    assert [row["question_id"] for row in train] == [
        *("train/1", "train/2", "train/3", "train_more/1", "train_more/2")
    ]
    targets = [row["completion"][0]["content"] for row in train]
    assert targets == ["Red", "No. 50", "<div>", "CD4+", "< image>"]
    assert train[0]["prompt"] == [{"role": "user", "content": f"What is < image> here?{SHORT}"}]
    assert train[1]["texts"] == [{"user": f"Why?{SHORT}", "assistant": "No. 50"}]
    for row in (row for split in data.values() for row in split):
        assert shows(*row["images"], row["question"])
        assert row["answers"] == BY_TEXT[row["question"]][3]
    streamed = datasets.load_dataset("sft", "default", streaming=True)["train"]  # as nanoVLM does
    assert shows(next(iter(streamed))["images"][0], train[0]["question"])

    replies = zip(data["val"]["question_id"], ["yes", "wrong"], strict=True)
    Path("finetuned").mkdir()
    write_lines(
        "finetuned/val_predictions.jsonl", ({"question_id": i, "answer": a} for i, a in replies)
    )
    assert "50.00" in cli(*shlex.split(commands(said)[-1])[1:])


def test_llava_has_each_file_once_and_val_singly(cli, folder, here):
    said = cli("export", "llava", folder, "-o", "sft", "--prompt", "{question} {Be brief}")
    train, val = load("sft/train.json"), load("sft/val.json")
    assert [turn["value"] for turn in train[0]["conversations"]] == [
        *("<image>\nWhat is < image> here? {Be brief}", "Red"),
        *("Which tag? {Be brief}", "<div>", "And now? {Be brief}", "< image>"),
    ]
    assert [turn["from"] for turn in train[0]["conversations"]] == ["human", "gpt"] * 3
    assert train[0]["question_ids"] == ["train/1", "train/3", "train_more/2"]
    assert len({record["id"] for record in train}) == 3
    assert [record["id"] for record in val] == [1, 12345678901]
    assert json.loads(Path("sft/questions/val.jsonl").read_text().splitlines()[0]) == {
        "question_id": 1,
        "image": val[0]["image"],
        "text": "Is it? {Be brief}",
    }
    assert shows(Image.open(f"sft/{val[0]['image']}"), "Is it?")
    originals = {path.read_bytes() for path in folder.parent.glob("*/*.png")}
    assert sorted(path.read_bytes() for path in Path("sft").glob("images/*/*")) == sorted(originals)
    assert load("sft/dataset_info.json")["val"]["file_name"] == "val.json"

    Path("finetuned/val").mkdir(parents=True)
    replies = [{"prompt": "", "predict": text, "label": ""} for text in ("no", "never seen")]
    write_lines("finetuned/val/generated_predictions.jsonl", replies)
    *_, add_ids, evaluate = commands(said)
    subprocess.run(
        add_ids.replace("python", shlex.quote(sys.executable), 1), shell=True, check=True
    )
    assert "50.00" in cli(*shlex.split(evaluate)[1:])


@pytest.mark.parametrize("format", ["hf", "llava"])
def test_no_file_has_a_local_path(folder, here, format):
    vqa_prep.export(format, folder, "sft")
    for path in filter(Path.is_file, Path("sft").rglob("*")):
        assert b"private" not in path.read_bytes()
    assert "| train | train_more | 2 | `train_more.jsonl`" in Path("sft/README.md").read_text()


def test_prepare_reads_both_exports_back(folder, here):
    for format in ("hf", "llava"):
        vqa_prep.export(format, folder, format)
        assert prepare(format, f"{format}-back").splits == {"train": 5, "val": 2, "test": 1}
    for split in ("train", "val", "test"):
        for row in vqa_prep.load("hf-back", split, images=True):
            assert row["answers"] == BY_TEXT[row["question"]][3]
            assert shows(row["image"], row["question"])
    back = list(vqa_prep.load("llava-back", "train", images=True))
    assert [row["answers"] for row in back] == [
        ["Red"],
        ["<div>"],
        ["< image>"],
        ["No. 50"],
        ["CD4+"],
    ]
    assert [row["image"].getpixel((0, 0))[0] for row in back] == [50, 50, 50, 100, 150]


@pytest.mark.parametrize("format", ["hf", "webdataset", None])
def test_datasets_does_not_serve_earlier_rows_from_its_cache(here, format):
    draw(Path("photos/0.png"), 0)
    for answer in ("before", "afterwards"):
        write_csv("qa.csv", [("0.png", "What?", answer)])
        prepare("qa.csv", "out", images="photos")
        if format:
            vqa_prep.export(format, "out", "sft")
        loaded = datasets.load_dataset("sft" if format else "out", cache_dir="cache")
        assert answer in str(loaded["train"][0])


def test_splits_chooses_and_replaces_the_earlier_export(folder, here):
    vqa_prep.export("llava", folder, "sft")
    result = vqa_prep.export("llava", folder, "sft", splits=["train_more", "test=val"])
    assert (result.images, result.questions) == (3, 3)
    assert [record["question_ids"] for record in load("sft/train.json")] == [[1], [2]]
    assert load("sft/val.json")[0]["conversations"][1]["value"] == ""
    assert not Path("sft/test.json").exists() and len(list(Path("sft").glob("images/*/*"))) == 3
    Path("sft/images/0000/mine.txt").touch()
    with pytest.raises(vqa_prep.VqaPrepError, match="not as an export left it"):
        vqa_prep.export("llava", folder, "sft")


def test_long_conversations_are_cut_and_files_are_sharded(here, monkeypatch):
    monkeypatch.setattr(hf, "PIXELS_PER_FILE", 300_000)
    monkeypatch.setattr(llava, "PICTURES_PER_FOLDER", 1)
    rows = [("0.png", f"Short {n}?", "a") for n in range(23)] + [("1.png", "é" * 500, "b")] * 3
    for number in (0, 1):
        draw(Path(f"photos/{number}.png"), number)
    write_csv("qa.csv", rows)
    prepare("qa.csv", "out", images="photos")
    vqa_prep.export("llava", "out", "llava")
    records = load("llava/train.json")
    assert [len(record["conversations"]) // 2 for record in records] == [10, 10, 3, 2, 1]
    assert all(
        str(each).count("<image>") == 1 and Path("llava", each["image"]).exists()
        for each in records
    )
    vqa_prep.export("hf", "out", "hf")
    shards = sorted(Path("hf/data").iterdir())
    assert len(shards) == 3 and pq.read_table(shards)["question_id"].to_pylist() == [*range(26)]


@pytest.mark.parametrize("direct", [False, True])
def test_choices_are_lettered_scored_and_read_back(cli, here, direct):
    draw(Path("photos/0.png"), 0)
    row = {"image": "0.png", "question": "Which?", "choices": ["cat", "dog"]}
    row |= {"answers": ["puppy", "pup"], "correct_choice": "B"} if direct else {"answer": "B"}
    write_lines("val.jsonl", [row])
    prepare("val.jsonl", "out", images="photos")
    said = cli("export", "hf", "out", "-o", "sft")
    ((turn,),) = pq.read_table("sft/data")["texts"].to_pylist()
    assert turn == {"user": f"Which?\nA. cat\nB. dog{LETTER}", "assistant": "B"}
    Path("finetuned").mkdir()
    write_lines("finetuned/val_predictions.jsonl", [{"question_id": 0, "answer": "B"}])
    assert "100.00" in cli(*shlex.split(commands(said)[-1])[1:])
    prepare("sft", "back")
    before, after = (vqa_prep.load(name, "val")[0] for name in ("out", "back"))
    for column in ("question", "answers", "choices", "right_choice"):
        assert before.get(column) == after.get(column)


@pytest.mark.parametrize(
    ("row", "listed", "target"),
    [
        ({"choices": ["x", "", "y"], "answers": ["Y"]}, "\nA. x\nC. y", "C"),
        ({"choices": ["B", "A"], "answers": ["A"]}, "\nA. B\nB. A", "B"),
        ({"choices": ["A. x", "B. y"], "answers": ["y"]}, "\nA. x\nB. y", "B"),
        (
            {"choices": ["x", "y"], "choice_labels": ["1", "2"], "answers": ["y"]},
            "\nA. x\nB. y",
            "B",
        ),
        (
            {"choices": ["x", "y"], "choice_labels": ["F", "G"], "answers": ["y"]},
            "\nF. x\nG. y",
            "G",
        ),
        ({"choices": ["x", "y"], "answers": None}, "\nA. x\nB. y", None),
        ({"choices": ["x", "y"], "answers": ["z"]}, "", "z"),
        ({"choices": [f"c{n}" for n in range(27)], "answers": ["c26"]}, "", "c26"),
        ({"answers": ["3", "two", "3", "2", "two"]}, "", "two"),
        ({"answers": ["pink", "red"], "answer_scores": [0.3, 1.0]}, "", "red"),
    ],
)
def test_wording(row, listed, target):
    turn = word_question({"question": "Q?", **row}, "{question}", "vqa")
    assert (turn.prompt, turn.target) == (f"Q?{listed}", target)


def test_choices_that_look_like_indices_are_read_back_as_texts(here):
    draw(Path("photos/0.png"), 0)
    row = {"image": "0.png", "question": "How many?", "choices": ["2", "1", "0"], "answer": "C"}
    write_lines("train.jsonl", [row])
    prepare("train.jsonl", "out", images="photos")
    vqa_prep.export("hf", "out", "sft")
    prepare("sft", "back", settings={"input.choice_answer": "text"})
    back = vqa_prep.load("back", "train")[0]
    assert (back["choices"], back["answers"]) == (["2", "1", "0"], ["0"])


TOKENS = ["<image>", "<video>", "<|im_end|>", "<end_of_utterance>", "</s>", "[IMG]", "<image 1>"]


@given(st.lists(st.sampled_from([*TOKENS, "<", ">", "image", " ", "|", "a"])).map("".join))
def test_no_text_becomes_a_control_token(text):
    turn = word_question({"question": text, "answers": [f"{text}."]}, "{question}", "plain")
    for written, original in ((turn.prompt, text), (turn.target, f"{text}.")):
        assert not [token for token in TOKENS if token in written]
        assert written.replace(" ", "") == original.replace(" ", "")


@pytest.mark.parametrize("format", ["hf", "llava"])
def test_a_resized_copy_in_val_is_reported_with_the_command_that_removes_it(cli, here, format):
    Path("my photos").mkdir()
    cat = Image.open(Path(vqa_prep.__file__).parent / "regions/assets/cat.jpg")
    cat.save("my photos/cat.png")
    cat.resize((cat.width // 2, cat.height // 2)).save("my photos/small.jpg")
    draw(Path("my photos/other.png"), 1)
    splits = {"cat.png": "train", "other.png": "train", "small.jpg": "val"}
    rows = [(name, "What?", "a", split) for name, split in splits.items()]
    write_csv("qa.csv", rows, ("image", "question", "answer", "split"))
    prepare("qa.csv", "my out", images="my photos")
    assert "Warning" not in cli("export", format, "my out", "-o", "sft", "--splits=train")
    said = cli("export", format, "my out", "-o", "sft")
    assert "val shares 1 picture with train, such as cat.png" in said
    cli(*shlex.split(re.search("vqa-prep (prepare .*)", said)[1]))
    said = cli("export", format, "my out", "-o", "sft")
    assert "Warning" not in said and "2 images and 2 questions" in said


@pytest.mark.parametrize("format", ["hf", "llava", "webdataset"])
def test_a_changed_picture_stops_the_export_and_spoils_no_earlier_one(cli, here, format):
    draw(Path("photos/0.png"), 0)
    write_csv("qa.csv", [("0.png", "What?", "a")])
    prepare("qa.csv", "out", images="photos")
    names = vqa_prep.export(format, "out", "sft").names
    draw(Path("photos/0.png"), 1)
    assert "0.png in" in cli("export", format, "out", "-o", "sft", status=1)
    assert all(Path("sft", name).exists() for name in names)
    draw(Path("photos/0.png"), 0)
    assert vqa_prep.export(format, "out", "sft").names == names


def test_refusals(cli, folder, here):
    assert "must hold {question}" in cli("export", "hf", folder, "-o", "t", "--prompt=Hi", status=2)
    assert "control token" in cli(
        "export", "hf", folder, "-o", "t", "--prompt=<image>{question}", status=2
    )
    assert "for hf and llava" in cli(
        "export", "ban", folder, "-o", "t", "--prompt={question}", status=2
    )
    assert "has an answer" in cli(
        "export", "hf", folder, "-o", "t", "--splits=test=train", status=1
    )
    prepare(folder.parent / "val.jsonl", "text", stages="answers")
    assert "--stages images" in cli("export", "llava", "text", "-o", "t", status=1)
    with pytest.raises(vqa_prep.VqaPrepError, match="prompt"):
        vqa_prep.export("hf", folder, "t", promt="{question}")
    assert not Path("t").exists()


def test_webdataset_has_pictures_without_regions_or_on_request(folder, here):
    vqa_prep.export("webdataset", folder, "tars")
    for split in datasets.load_dataset("tars", cache_dir="cache").values():
        assert split.column_names == ["__key__", "__url__", "json", "png"]
        for sample in split:
            assert all(shows(sample["png"], q["question"]) for q in sample["json"]["questions"])
    pictures = folder.parent / "val"
    vqa_prep.prepare(folder.parent / "val.jsonl", "out", images=pictures, settings=SETTINGS)
    for images in (None, True):
        vqa_prep.export("webdataset", "out", "more", images=images)
        with tarfile.open("more/val-000000.tar") as archive:
            held = {
                each.name.partition(".")[2]: archive.extractfile(each).read() for each in archive
            }
        assert "features.npy" in held
        assert held.get("png") == (images and (pictures / "0.png").read_bytes())


def test_pictures_inside_a_table_are_read_in_its_order(here):
    cells = []
    for number in range(12):
        Image.new("RGB", (8, 6), colour(number)).save(stream := io.BytesIO(), "PNG")
        cells.append({"id": f"p{number}", "image": {"bytes": stream.getvalue(), "path": None}})
    pq.write_table(pa.Table.from_pylist(cells), "pictures.parquet")
    write_csv("qa.csv", [(f"p{n}", f"{n}?", "a") for n in reversed(range(12))])
    prepare("qa.csv", "out", images="pictures.parquet")
    vqa_prep.export("hf", "out", "sft")
    rows = pq.read_table("sft/data").to_pylist()
    assert [(row["question"], row["images"][0]["bytes"]) for row in rows] == [
        (f"{number}?", cell["image"]["bytes"]) for number, cell in enumerate(cells)
    ]


def test_trl_trains_on_the_answers_alone_and_its_predictions_are_scored(
    cli, folder, here, monkeypatch
):
    from transformers import AutoModelForImageTextToText, AutoProcessor

    from tests.interop.tiny_vlm import save_model

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", Path("cache").absolute())
    train, evaluate = map(shlex.split, commands(cli("export", "hf", folder, "-o", "sft")))
    save_model("tiny", ["Red", "No", ".", "50", "Why"])
    processor = AutoProcessor.from_pretrained("tiny")
    model = AutoModelForImageTextToText.from_pretrained("tiny")
    rows = datasets.load_dataset("sft")["train"].select([0, 1])
    trainer = runpy.run_path(train[1])["make_trainer"](model, processor, rows, "run", 3)
    (batch,) = trainer.get_train_dataloader()
    tokens = processor.tokenizer.convert_ids_to_tokens
    learnt = sorted(tokens(labels[labels != -100]) for labels in batch["labels"])
    assert learnt == [["No", ".", "50", "<end_of_utterance>"], ["Red", "<end_of_utterance>"]]
    assert [tokens(ids).count("<image>") for ids in batch["input_ids"]] == [4, 4]
    assert trainer.train().global_step == 3
    assert any(value.any() for name, value in model.named_parameters() if "lora_B" in name)

    monkeypatch.setattr("sys.argv", [*train[1:], "--model=tiny"])
    runpy.run_path(train[1], run_name="__main__")
    assert '"questions": 2' in cli(*evaluate[1:], "--json")


def test_equal_files_under_two_names_are_reported(cli, here):
    for name in ("a.png", "b.png"):
        draw(Path("photos", name), 1)
    rows = [("a.png", "What?", "a", "train"), ("b.png", "What?", "a", "test")]
    write_csv("qa.csv", rows, ("image", "question", "answer", "split"))
    prepare("qa.csv", "out", images="photos")
    assert "--exclude test" in cli("export", "llava", "out", "-o", "sft")
    assert len(list(Path("sft").glob("images/*/*"))) == 1
