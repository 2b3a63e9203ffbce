"""Files in common layouts are read as they are."""

from pathlib import Path

import pytest

import vqa_prep
from tests.support import rows

ASKED = [
    ("What color is the kettle?", "green"),
    ("Is the gate open?", "yes"),
    ("How many boats are there?", "2"),
]


@pytest.mark.parametrize(
    ("name", "file", "options"),
    [
        ("llava-conversations", "conv.json", []),
        ("nested-questions", "v7w.json", []),
        ("nested-questions", "squad.json", []),
        ("answer-type-list", "val.json", ["--image-column", "image_local_name"]),
        ("one-item-question-list", "test.jsonl", []),
    ],
)
def test_three_questions_with_their_answers(case, cli, out, name, file, options):
    case(name)
    cli("answers", file, "-o", out, "--split=train", *options)
    assert [(row["question"], *row["answers"]) for row in rows(out)] == ASKED
    assert [int(row["question_id"]) for row in rows(out)] == [0, 1, 2]


def test_lxmerts_scores_are_the_targets_and_the_metric(case, cli, out):
    case("lxmert-json")
    cli("answers", "train.json", "-o", out)
    train = vqa_prep.load(out, "train")
    for row, (question, answer) in zip(train, ASKED, strict=True):
        scores = {train.answers[n]: s for n, s in zip(row["labels"], row["scores"], strict=True)}
        assert (row["question"], scores) == (question, {answer: 1, "no": pytest.approx(0.3)})
    for truth in (out, "train.json"):
        assert vqa_prep.evaluate({0: "green", 1: "no", 2: "3"}, truth)["overall"] == 43.33


def test_a_word_cut_inside_a_character_costs_no_other_vector(case, cli, out):
    case("vec-one-bad-byte")
    cli("tokens", "q.txt", "-o", out, "--glove", "v.vec")
    train = vqa_prep.load(out, "train")
    vectors = dict(zip(train.words, train.embeddings.tolist(), strict=True))
    assert [vectors[word] for word in ("the", "gate", "open")] == [[1, 2], [5, 6], [7, 8]]


def test_vectors_in_a_legacy_encoding_do_not_lose_words_unnoticed(cli, out):
    Path("q.txt").write_text("Is the café open?")
    Path("v.vec").write_bytes("the 1 2\ncafé 3 4\n".encode("cp1252"))
    assert "line 2: not UTF-8" in cli("tokens", "q.txt", "-o", out, "--glove", "v.vec", status=None)
