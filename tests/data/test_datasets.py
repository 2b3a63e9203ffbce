import json
import tomllib
from importlib.resources import files

import pytest

from tests.data.samples import read, rows
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.split_names import guess_split
from vqa_prep.datasets.read import input_files

Q = "Is it red?"
JSON_DATASETS = {
    "gqa": (
        {
            "007": {
                "imageId": "n1",
                "question": Q,
                "answer": "no",
                "types": {"structural": "verify"},
            }
        },
        {"question_id": "007", "image_id": "n1", "answers": ["no"]}
        | {"question_type": "verify", "answer_type": "binary"},
    ),
    "vizwiz": (
        [{"image": "VizWiz_val_1.jpg", "question": Q, "answers": [{"answer": "no"}]}],
        {"question_id": 0, "image_id": "VizWiz_val_1.jpg", "image_name": "VizWiz_val_1.jpg"}
        | {"answers": ["no"]},
    ),
    "aokvqa": (
        [
            {"question_id": "2x", "image_id": 5, "question": Q, "direct_answers": ["a", "b"]}
            | {"difficult_direct_answer": False}
        ],
        {"question_id": "2x", "image_id": 5, "answers": ["a", "b"], "unscored": False},
    ),
    "textvqa": (
        {
            "data": [
                {"question_id": 3, "image_id": "0012", "question": Q, "answers": ["a", "b"]}
                | {"set_name": "val"}
            ]
        },
        {"question_id": 3, "image_id": "0012", "answers": ["a", "b"]},
    ),
    "clevr": (
        {
            "questions": [
                {"question_index": 4, "image_index": 2, "image_filename": "c.png", "question": Q}
                | {"answer": True, "program": [{"function": "scene"}, {"function": "exist"}]}
            ]
        },
        {"question_id": 4, "image_id": 2, "image_name": "c.png", "answers": ["yes"]}
        | {"question_type": "exist"},
    ),
    "genome": (
        [{"id": 1, "qas": []}, {"id": 2, "qas": [{"qa_id": 9, "question": Q, "answer": "No."}]}],
        {"question_id": 9, "image_id": 2, "answers": ["No."]},
    ),
    "easyvqa": (
        [[Q, "no", 12]],
        {"question_id": 0, "image_id": 12, "image_name": "12.png", "answers": ["no"]},
    ),
}


@pytest.mark.parametrize("name", JSON_DATASETS)
def test_a_dataset_is_recognised_from_its_content(write, name):
    content, expected = JSON_DATASETS[name]
    path = write("file.json", content)
    assert read(path).format == name
    assert rows(path) == rows(path, format=name) == rows(path, path) == [expected | {"question": Q}]


def test_a_wrong_format_is_an_error(write):
    path = write("file.json", JSON_DATASETS["vizwiz"][0])
    with pytest.raises(VqaPrepError, match="read as gqa, holds no questions"):
        read(path, format="gqa")
    with pytest.raises(UsageError, match="not an input format"):
        read(path, format="vqa3")


def test_ids_by_position_survive_a_malformed_record(write):
    result = read(write("q.json", [["A?", "no", 0], None, ["B?", "no", 0]]))
    assert result.table["question_id"].to_pylist() == [0, 2]
    assert [record.id for record in result.set_aside] == [1]


def test_cocoqa_is_read_from_its_folder_or_any_of_its_files(write, tmp_path):
    asked = write("test/questions.txt", "\ufeffwhat is it\r\nhow many\r\n\r\n")
    write("test/img_ids.txt", "5\n\n6")
    write("test/types.txt", "0\n1\n")
    answered = write("test/answers.txt", "cat\ntwo\n")
    folder = str(tmp_path / "test")
    assert rows(folder) == rows(asked) == rows(asked, answered) == rows(None, answered)
    assert rows(folder)[1] == {"question_id": 1, "image_id": 6, "question": "how many"} | {
        "answers": ["two"],
        "question_type": "number",
        "answer_type": "number",
    }
    assert len(input_files(folder)) == 4
    write("test/answers.txt", "cat\n")
    with pytest.raises(VqaPrepError, match=r"questions\.txt has 2, .*answers\.txt has 1"):
        read(folder)


def test_shapes_rows_point_at_rows_of_the_array(write):
    asked = write("val.query_str.txt", "is a circle red\n\nis a square red\n")
    write("val.output", "true\nfalse\nfalse\n")
    result = read(asked)
    assert result.table.select(["image_id", "answers"]).to_pylist() == [
        {"image_id": 0, "answers": ["true"]},
        {"image_id": 2, "answers": ["false"]},
    ]
    assert [record.id for record in result.set_aside] == [1]


def test_plain_text_is_one_question_a_line(write):
    lines = ["Question, or answer?", '"Stop" or go; which is it?', "[1] is it red?"]
    found = rows(write("q.txt", "\r\n\r\n".join(lines)))
    assert found == [{"question_id": i, "question": line} for i, line in enumerate(lines)]


def test_conllu_uses_its_text_or_else_its_words(write):
    def word(number, form):
        return "\t".join([number, form, *"_" * 8]) + "\n"

    first = "# sent_id = a\n# text = Why = not?\n" + word("1", "Why")
    second = "# sent_id = b\n" + word("1-2", "isn't") + word("1", "is") + word("2", "n't")
    assert rows(write("trees", f"{first}\n{second}")) == [
        {"question_id": "a", "question": "Why = not?"},
        {"question_id": "b", "question": "is n't"},
    ]
    assert [row["question_id"] for row in rows(write("x.conllu", f"{first}\n{first}"))] == [0, 1]


@pytest.mark.parametrize(
    ("location", "split"),
    [
        ("v2_OpenEnded_mscoco_test-dev2015_questions.json", "test_dev"),
        ("v2_Questions_Val_mscoco.zip", "val"),
        ("/data/cocoqa/test/", "test"),
        ("/data/test/questions.json", "test"),
        ("/home/test/latest_interval.csv", "train"),
        ("-", "train"),
    ],
)
def test_the_split_is_guessed_from_whole_words(location, split):
    assert guess_split(location) == split


# The counts that came with the files.
REAL_FILES = [
    ("vqa2_sample/v2_OpenEnded_mscoco_train2014_questions.json", "vqa", 2873),
    ("vqa2_text/v2_mscoco_val2014_annotations.json.gz", "vqa", 1000),
    ("vqa1_val/OpenEnded_mscoco_val2014_questions.json.gz", "vqa", 105965),
    ("okvqa/OpenEnded_mscoco_val2014_questions.json", "vqa", 4000),
    ("shapes/train.large.query_str.txt", "shapes", 13568),
    ("cocoqa/test", "cocoqa", 38948),
    ("gqa/testdev_balanced_questions.json", "gqa", 2328),
    ("vizwiz/val.json", "vizwiz", 1500),
    ("vizwiz/test.json", "vizwiz", 1000),
    ("vizwiz/val_annotations_vqa_format.json", "converted", 600),
    ("textvqa/val_annotations_vqa_format.json", "converted", 2000),
    ("aokvqa/aokvqa_v1p0_val.json", "aokvqa", 845),
    ("aokvqa/aokvqa_v1p0_test.json", "aokvqa", 200),
    ("genome/question_answers.json", "genome", 8),
    ("clevr/CLEVR_train_questions.json", "clevr", 1),
    ("clevr/generated_1obj_val_questions.json", "clevr", 42),
    ("ud/en_atis-ud-dev.conllu", "conllu", 572),
    ("ud/en_ewt-ud-test.questions.conllu", "conllu", 170),
]


@pytest.mark.parametrize(("name", "format", "count"), REAL_FILES)
def test_real_files_give_their_known_counts(shared, name, format, count):
    path = str(shared / name)
    result = read(None, path) if "annotations" in name else read(path)
    assert (result.format, len(result.table), result.set_aside) == (format, count, [])


def test_real_vqa_rows_equal_those_of_a_plain_json_load(shared):
    asked = shared / "vqa2_sample/v2_OpenEnded_mscoco_val2014_questions.json"
    answered = shared / "vqa2_sample/v2_mscoco_val2014_annotations.json"
    by_id = {a["question_id"]: a for a in json.loads(answered.read_text())["annotations"]}
    expected = [
        (q["question"], q["image_id"], [a["answer"] for a in by_id[q["question_id"]]["answers"]])
        for q in json.loads(asked.read_text())["questions"]
    ]
    found = rows(str(asked), str(answered))
    assert [(row["question"], row["image_id"], row["answers"]) for row in found] == expected


def test_every_dataset_has_a_config():
    names = "vqa1 vqa2 okvqa cocoqa shapes gqa vizwiz aokvqa textvqa clevr genome easyvqa"
    for name in names.split():
        config = tomllib.loads((files("vqa_prep.configs") / f"{name}.toml").read_text())
        assert config["splits"]["train"].keys() >= {"questions", "images"}
