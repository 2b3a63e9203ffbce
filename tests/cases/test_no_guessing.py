"""A file is read as what it is, or the command stops and says how to go on."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.samples import read
from tests.support import manifest, rows, write_csv, written
from vqa_prep.answers.vocabulary_file import read_vocabulary
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.layouts.english import is_english


def saved(content, name="qa.json"):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return name


def answers_of(*arguments, **settings):
    return read(*arguments, **settings).table["answers"].to_pylist()


def test_own_json_is_not_taken_for_a_known_dataset(cli, case, out):
    case("own-json-taken-for-known")
    said = cli("answers", "splits.json", "-o", out)
    assert {name: s["format"] for name, s in manifest(out)["splits"].items()} == {
        "train": "json",
        "test": "json",
    }
    assert "test json plain exact match splits.json" in " ".join(said.split())
    cli("answers", "markers.json", "-o", "markers")
    assert json.loads(Path("markers/vocab/answers.json").read_text()) == ["cd4+", "cd4-"]


@pytest.mark.parametrize(
    "content",
    [
        {"data": [{"question_id": 1, "image_id": 1, "question": "Why?", "answers": ["CD4+"]}]},
        {"annotations": [{"question_id": 1, "image_id": 1, "answers": ["CD4+"]}]},
        {
            "questions": [
                {"question_id": 1, "image_id": 1, "question": "Why?", "image_path": "a.png"}
            ]
        },
        [{"image": "a.png", "question": "Why?", "answers": ["CD4+"], "answerable": 1}],
        [{"image_index": 1, "image_filename": "a.png", "question": "Why?", "answer": "CD4+"}],
    ],
)
def test_part_of_a_signature_is_not_enough(out, content):
    name = saved(content)
    assert (read(None, name) if "annotations" in content else read(name)).format == "json"


def test_a_known_datasets_split_column_is_honoured(cli, out):
    record = {"imageId": "n1", "question": "Why?", "answer": "so", "isBalanced": True}
    saved({"1": record | {"split": "train"}, "2": record | {"split": "test"}})
    cli("answers", "qa.json", "-o", out)
    assert {name: s["format"] for name, s in manifest(out)["splits"].items()} == {
        "train": "gqa",
        "test": "gqa",
    }


@pytest.mark.parametrize(
    ("folder", "name", "message"),
    [
        ("pipe-text-as-questions", "qa.txt", "4 cells a line"),
        ("alternating-lines", "pairs.txt", "'green'"),
    ],
)
def test_text_that_holds_answers_is_not_read_as_questions(cli, case, out, folder, name, message):
    case(folder)
    assert message in cli("layouts", name, "-o", out, status=1)
    assert not written(out, "**/*")
    cli("layouts", name, "--input-format=text")


@pytest.mark.parametrize(
    "text",
    [
        "a.png,What is it?,cat\nb.png,Is it big?,no\n",
        "what is it?;cat\nis it big?;no\n",
        "17,what is it,cat\n18,is it big,no\n",
        "What is it? A cat\nIs it big? No\n",
        "Q: What is it?\nA: A cat.\nQ: Is it big?\nA: No.\n",
        "1.jpg\nWhat is it?\ncat\n2.jpg\nIs it big?\nno\n",
    ],
)
def test_other_such_text(out, text):
    with pytest.raises(VqaPrepError, match="--input-format text"):
        read(saved(text, "q.txt"))


def test_real_questions_are_still_text(out, shared):
    for name in ("vizwiz/val.json", "gqa/testdev_balanced_questions.json", "cocoqa/test"):
        questions = read(str(shared / name)).table["question"].to_pylist()
        for start in range(0, 1000, 10):
            lines = [" ".join(question.split()) for question in questions[start : start + 10]]
            assert len(read(saved("\n".join(lines), "q.txt")).table) == 10


def test_a_choices_index_is_not_an_answer(case):
    case("choice-index-as-answer")
    assert answers_of("problems.json") == [["green"], ["yes"], ["2"], ["jar"]]


@pytest.mark.parametrize("given", [["B", "a"], [1, 0], [2, 1], ["(B)", "(A)"], ["dog", "red"]])
def test_other_ways_to_point_at_a_choice(out, given):
    choices = [["cat", "dog"], ["red", "blue"]]
    records = [
        {"question": "Q?", "options": c, "answer": a} for c, a in zip(choices, given, strict=True)
    ]
    assert answers_of(saved(records)) == [["dog"], ["red"]]
    lines = [("Q?", *c, a) for c, a in zip(choices, given, strict=True)]
    write_csv("qa.csv", lines, ("question", "A", "B", "answer"))
    assert answers_of("qa.csv") == [["dog"], ["red"]]


@pytest.mark.parametrize("column", ["multiple_choices", "answerTexts", "option_list"])
@pytest.mark.parametrize("choices", [["cat", "dog"], ["A. cat", "B. dog"], ["(a) cat", "(b) dog"]])
def test_other_ways_to_list_the_choices(out, column, choices):
    assert answers_of(saved([{"question": "Q?", column: choices, "answer": "B"}])) == [["dog"]]


def test_an_answer_that_could_be_an_index_or_a_choices_text_stops(out):
    name = saved([{"question": "How many?", "choices": ["1", "0"], "answer": a} for a in (0, 1)])
    with pytest.raises(VqaPrepError, match="choice_answer=text or =from0"):
        read(name)
    assert answers_of(name, choice_answer="from0") == [["1"], ["0"]]


def in_each_format(records):
    write_csv("qa.csv", [record.values() for record in records], records[0])
    pq.write_table(pa.Table.from_pylist(records), "qa.parquet")
    return ["qa.csv", "qa.parquet", saved(records)]


@pytest.mark.parametrize("column", ["set", "Partition", "data_split"])
def test_splits_under_another_name_do_not_become_one(out, column):
    for name in in_each_format([{"question": "Q?", column: s} for s in ("Training", "test")]):
        with pytest.raises(VqaPrepError, match=f"'{column}' holds test and train"):
            read(name)
        assert read(name, split_column=column).table["split"].to_pylist() == ["Training", "test"]
        assert "split" not in read(name, split_column="").table.column_names
    for name in in_each_format([{"question": "Q?", column: s} for s in ("train", "bus")]):
        assert len(read(name).table) == 2


def test_an_id_does_not_answer_for_a_name_in_another_column(out):
    for name in in_each_format([{"question": "Q?", "image_id": 1, "picture": "3.png"}]):
        with pytest.raises(VqaPrepError, match=r"'picture' names '3\.png'.*--image-column"):
            read(name)
    for name in in_each_format([{"question": "Q?", "image_id": 3, "picture": "a/003.png"}]):
        assert read(name).table["image_id"].to_pylist() == [3]


def test_a_list_in_an_answer_cell_stops(case):
    case("list-in-answer-cell")
    with pytest.raises(VqaPrepError, match="could be one answer or several"):
        read("qa.csv")
    assert answers_of("qa.csv", answer_separator="list") == [["red", "dark red"], ["cat"]]
    assert answers_of("qa.csv", answer_separator="none")[1] == ["['cat']"]


def test_a_vocabularys_header_is_no_label(cli, case, out):
    case("vocabulary-with-header")
    cli("answers", "qa.csv", "-o", out, "--vocab=vocab.csv")
    assert [row["labels"] for row in rows(out)] == [[0], [1]]


@pytest.mark.parametrize(
    ("name", "text"),
    [("v.txt", "Answer\nred\n"), ("v.csv", "answer,count\nred,3\n"), ("v.txt", "red\t0\ncat\t1\n"),
     ("v.txt", "red 90\ncat 31\ndog 7\n"), ("v.csv", "My labels\nanswer\nred\n"),
     ("v.csv", "answer\nred\n\ncat\n")],
)  # fmt: skip
def test_a_vocabulary_that_may_be_a_table_stops(out, name, text):
    with pytest.raises(VqaPrepError, match="JSON list"):
        read_vocabulary(saved(text, name))


def test_stray_quotes_swallow_no_rows(case):
    case("stray-quotes")
    for table in ("qa.tsv", saved(Path("qa.tsv").read_text().replace("\t", ","), "qa.csv")):
        with pytest.raises(VqaPrepError, match="line 2: a quoted cell runs over"):
            read(table)


def test_a_cell_over_the_limit_names_the_limit(out):
    write_csv("qa.csv", [("a.png", "Why?", "x" * 140_000)])
    with pytest.raises(VqaPrepError, match=r"line 2: .* limit of 131,072 characters\. Shorten"):
        read("qa.csv")


def test_answers_in_an_unknown_column_stop_prepare_but_not_tokens(cli, out):
    write_csv("qa.csv", [("Why?", "so")], ("question", "Label"))
    job = ["prepare", "qa.csv", "-o", out, "--set=tokens.glove=none"]
    assert "'Label' may hold its answers" in cli(*job, status=2)
    cli("tokens", "qa.csv", "-o", out, "--glove=none")
    cli(*job, "--answer-column=label")
    assert rows(out)[0]["answers"] == ["so"]


def test_questions_in_other_languages_get_no_content_and_are_counted(cli, case, out):
    case("non-english-layouts")
    with open("q.txt", "a", encoding="utf-8") as stream:
        stream.write("¿De qué color es el camión?\nWhat color is the truck?\n")
    assert "Questions in train that are not English: 5." in cli("layouts", "q.txt", "-o", out)
    assert [row["has_content"] for row in rows(out)] == [False] * 5 + [True]
    assert "Not English, so laid out without content: 5 questions." in cli("layouts", "q.txt")


@pytest.mark.parametrize(
    "question",
    [
        "Quelle est la couleur du camion ?", "Welche Farbe hat der Lastwagen?", "Is de kat zwart?",
        "Di che colore è il camion?", "Qual é a cor do caminhão?", "Apa warna truk itu?",
        "Какого цвета грузовик?", "这张CT是什么器官？", "Kamyon ne renk?", "Xe tải màu gì?",
        "Was ist das?", "Lori lina rangi gani?", "ما لون الشاحنة؟", "Hay un perro?",
    ],
)  # fmt: skip
def test_other_languages(question):
    assert not is_english(question)


@pytest.mark.parametrize(
    "question",
    [
        "Is pneumoperitoneum present?", "Cardiomegaly?", "Hilar lymphadenopathy seen?", "2 + 2?",
        "Are mitoses atypical?", "What does 出口 mean?", "Is café open?", "Is LA dilated?",
        "Is β-catenin expressed?", "MRI or CT?", "Name a hepatocellular lesion.",
    ],
)  # fmt: skip
def test_technical_english(question):
    assert is_english(question)


def test_a_training_split_without_any_target_stops(cli, case, out):
    case("zero-coverage-no-warning")
    said = cli("answers", "qa.csv", "-o", out, "--vocab=vocab.txt", status=1)
    assert "No question of train would have a target" in said and "vocab.txt" in said
    assert not written(out, "**/*")
    cli("answers", "qa.csv", "-o", out)  # the setting that failed is not kept
    before = written(out, "**/*")
    cli("answers", "qa.csv", "-o", out, "--min-count=2", status=1)
    assert written(out, "**/*") == before and "is finished" in cli("status", out)


def test_a_tsv_line_with_two_rows_says_so(cli, case, out):
    case("glued-tsv-row")
    assert "line 2: the line holds two rows" in cli(
        "import", "anderson-tsv", "f.tsv", "-o", out, status=1
    )
