"""The shipped configs that need no reader, on made-up records in the real layouts."""

import json
from pathlib import Path

import pytest

import vqa_prep
from tests.hub.building import dataset, expected, prepare, seen, simple, write_shards
from tests.support import draw, manifest

NUMBERS = {"train": 1, "val": 2, "test": 3}


def write(name, content, image, number):
    path = Path("root", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    draw(Path("root", image), number)


def asked(n):
    return {"question": f"Is it {n}?", "answer": f"a{n}"}


def vqarad():
    records = [
        {"qid": n, "phrase_type": kind, "image_name": f"synpic{n}.png", **asked(n)}
        for n, kind in ((1, "para"), (3, "test_freeform"))
    ]
    for n in (1, 3):
        write("VQA_RAD Dataset Public.json", records, f"VQA_RAD Image Folder/synpic{n}.png", n)


def slake():
    for name, n in zip(("train", "validate", "test"), (1, 2, 3), strict=True):
        record = {
            "img_id": n,
            "img_name": f"xmlab{n}/source.png",
            "q_lang": "en",
            "qid": n,
            **asked(n),
        }
        write(
            f"{name}.json",
            [record, record | {"q_lang": "zh", "qid": 9}],
            f"imgs/xmlab{n}/source.png",
            n,
        )


def pathvqa():
    for name, n in zip(("train", "validation", "test"), (1, 2, 3), strict=True):
        write_shards(dataset(simple([n])), "root/data", name)


def vqamed2019():
    start = "ImageClef-2019-VQA-Med"
    write(
        f"{start}-Training/All_QA_Pairs_train.txt",
        "synpic1|Is it 1?|a1\n",
        f"{start}-Training/Train_images/synpic1.png",
        1,
    )
    write(
        f"{start}-Validation/All_QA_Pairs_val.txt",
        '\ufeffValidation set\r\n"synpic2"|"Is it 2?"|"a2"\r\n\r\n',
        f"{start}-Validation/Val_images/synpic2.png",
        2,
    )
    start = "VQAMed2019Test/VQAMed2019_Test"
    write(
        f"{start}_Questions_w_Ref_Answers.txt",
        "synpic3|organ|Is it 3?|a3",
        f"{start}_Images/synpic3.png",
        3,
    )


def docvqa():
    for split, n in NUMBERS.items():
        record = {
            "questionId": n,
            "question": f"Is it {n}?",
            "answers": [f"a{n}"],
            "data_split": split,
        }
        record |= {
            "image": f"documents/doc_{n}.png",
            "docId": n,
            "ucsf_document_id": "doc",
            "ucsf_document_page_no": str(n),
        }
        name = f"spdocvqa_qas/{split}_v1.0{'_withQT' * (n < 3)}.json"
        write(
            name, {"dataset_name": "SP-DocVQA", "data": [record]}, f"spdocvqa_images/doc_{n}.png", n
        )


def infographicvqa():
    for split, n in NUMBERS.items():
        record = {
            "questionId": n,
            "question": f"Is it {n}?",
            "answers": [f"a{n}"],
            "answer_type": ["single span"],
        }
        record |= {
            "image_local_name": f"{n}.png",
            "image_url": "https://example.org/a.png",
            "ocr_output_file": f"{n}.json",
        }
        name = f"infographicsvqa_qas/infographicsVQA_{split}_v1.0{'_withQT' * (n == 2)}.json"
        write(name, {"data": [record]}, f"infographicsvqa_images/{n}.png", n)


def chartqa():
    for split, n in NUMBERS.items():
        record = {"imgname": "chart.png", "query": f"Is it {n}?", "label": f"a{n}"}
        write(
            f"ChartQA Dataset/{split}/{split}_human.json",
            [record],
            f"ChartQA Dataset/{split}/png/chart.png",
            n,
        )


def scienceqa():
    problems = {
        "9": {"question": "Why?", "choices": ["a", "b"], "answer": 0, "image": None, "split": "val"}
    }
    for split, n in NUMBERS.items():
        problems[str(n)] = asked(n) | {
            "choices": ["no", f"a{n}"],
            "answer": 1,
            "image": "image.png",
            "split": split,
        }
        write("problems.json", problems, f"images/{split}/{n}/image.png", n)


METRICS = {
    vqarad: "exact", slake: "exact", pathvqa: "exact", vqamed2019: "vqamed", docvqa: "anls",
    infographicvqa: "anls", chartqa: "relaxed", scienceqa: "choice",
}  # fmt: skip


@pytest.mark.parametrize("make", METRICS)
def test_a_config_gives_the_official_splits_and_metric(out, make):
    make()
    assert not prepare(make.__name__, data="root").set_aside
    splits = manifest(out)["splits"]
    assert set(splits) == NUMBERS.keys() - ({"val"} if make is vqarad else set())
    for split, entry in splits.items():
        assert (seen(out, split), entry["metric"]) == (expected([NUMBERS[split]]), METRICS[make])
    assert not prepare(make.__name__, data="root").changed


def test_chartqas_two_kinds_of_question_are_scored_apart(out):
    chartqa()
    record = {"imgname": "chart.png", "query": "How many?", "label": "100"}
    Path("root/ChartQA Dataset/test/test_augmented.json").write_text(json.dumps([record]))
    prepare("chartqa", data="root")
    result = vqa_prep.evaluate({0: "104", 1: "a"}, out, split="test", by="source_file")
    assert result["metric"] == "relaxed accuracy"
    assert result["per_source_file"] == {"test_augmented.json": 100, "test_human.json": 0}


def test_a_config_names_nested_columns(out):
    record = {"qa": {"q": "Is it 1?", "labels": [{"text": "a1"}]}, "media": [{"file": "1.png"}]}
    write("rows.jsonl", json.dumps(record), "photos/1.png", 1)
    Path("root/own.toml").write_text("""
        [splits.train]
        questions = "rows.jsonl"
        images = "photos"
        question_column = "qa.q"
        answer_column = "qa.labels.text"
        image_column = "media.0.file"
    """)
    prepare("root/own.toml")
    assert seen(out) == expected([1])
