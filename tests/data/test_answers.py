import json
import pickle
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.scoring import accuracy
from vqa_prep.answers import vocabulary as answer_vocabulary
from vqa_prep.answers.metrics import percent
from vqa_prep.answers.normalize import normalize
from vqa_prep.answers.settings import AnswerSettings
from vqa_prep.answers.stage import AnswerStage
from vqa_prep.answers.vocabulary import answer_index, build_answers, count_answers
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.settings import as_dict
from vqa_prep.engine.stage import StageRecord

VQA = AnswerSettings(normalize="vqa")


def identify(settings):
    return AnswerStage(StageRecord(as_dict(settings))).identity()


def soft_scores(answers, *rules):
    """Score one question, between two others that must not affect it."""
    columns = answer_vocabulary.soft_scores(pa.array([None, answers, answers[:1]]), *rules)
    assert [column[0].as_py() for column in columns] == [None, None]
    return tuple(column[1].as_py() for column in columns)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No.", "no"),
        ("The two\tDogs", "2 dogs"),
        ("ice-cream", "ice cream"),
        ("hi-fi - loud", "hifi loud"),
        ("2,500 e-mails", "2500 emails"),
        ("3.5 p.m.", "3.5 pm"),
        ("y" + "." * 34, "y.."),
        ("isnt oclock couldntve", "isn't o'clock couldntve"),
        ("couldnt've somebody'd", "couldn't've somebodyd"),
        ("An", ""),
    ],
)
def test_the_vqa_rule(text, expected):
    assert normalize(text, "vqa") == expected


def test_every_pair_from_the_official_script(beside_data):
    spec = beside_data("specs/answers-and-tokens.md").read_text()
    lines = spec.split("|in|out|in|out|\n|-|-|-|-|\n")[1].split("\n\n")[0].splitlines()
    cells = [cell for line in lines for cell in line.strip("|").split("|")]
    cells = [{"(empty)": "", "x + 35 stops": "x" + "." * 35}.get(cell, cell) for cell in cells]
    assert len(cells) == 52
    assert [normalize(text, "vqa") for text in cells[::2]] == cells[1::2]


def test_the_plain_rule_changes_only_case_and_spaces():
    answers = ["None", " Hepatitis  A", "CD4+", "CD4-", "1.0", "Cafe\u0301"]
    expected = ["none", "hepatitis a", "cd4+", "cd4-", "1.0", "café"]
    assert [normalize(answer, "plain") for answer in answers] == expected


@pytest.mark.parametrize(("votes", "score"), [(0, 0), (1, 0.3), (2, 0.6), (3, 0.9), (4, 1), (9, 1)])
def test_votes_out_of_ten(votes, score):
    answers = ["T-shirt"] * votes + ["top"] * (10 - votes)
    assert accuracy("t shirt", answers, "vqa", "vqa") == pytest.approx(score)
    expected = ([4], [score]) if votes else ([], [])
    assert soft_scores(answers, {"t shirt": 4}, VQA, "vqa") == expected


@pytest.mark.parametrize(
    ("prediction", "answers", "metric", "rule", "score"),
    [
        ("Yes", ["yes"] * 10, "vqa", "vqa", 0),  # the official quirk
        ("Yes", ["yes"] * 9 + ["no"], "vqa", "vqa", 1),
        ("Yes", ["yes"], "vqa", "vqa", 1),
        ("Yes", ["yes"] * 10, "textvqa", "vqa", 1),
        ("joe 's", ["Joe's"] * 10, "textvqa", "vqa", 1),
        ("2", ["two"], "exact", "vqa", 1),
        ("2", ["two"], "exact", "plain", 0),
        ("cat", ["cat", "cat", "dog"], "aokvqa", "plain", 2 / 3),
        ("Cat", ["cat"] * 10, "aokvqa", "plain", 0),
        ("Cat", ["cat", "cat"], "consensus", "plain", 1),
        ("cat", ["cat", "dog"], "consensus", "plain", 0.5),
        ("cat", ["cat"] * 2 + ["dog"] * 8, "consensus", "plain", 0.6),
    ],
)
def test_each_metric(prediction, answers, metric, rule, score):
    assert accuracy(prediction, answers, metric, rule) == pytest.approx(score)


@given(st.lists(st.sampled_from("xyz"), min_size=2, max_size=12))
def test_a_target_equals_leaving_each_annotator_out(answers):
    rests = [answers[:i] + answers[i + 1 :] for i in range(len(answers))]
    expected = sum(min(1, rest.count(answers[0]) / 3) for rest in rests) / len(answers)
    assert soft_scores(answers, {answers[0]: 0}, VQA, "vqa") == ([0], [pytest.approx(expected)])


def test_a_half_rounds_up_as_in_python_2():
    assert percent([1.0] * 17 + [0.0] * 15) == 53.13


def test_the_main_answer_is_counted_where_there_is_one():
    answers = [["cat", "dog"], ["Two", "2", "dog"], None]
    assert count_answers(pa.array(answers), pa.array(["A cat", None, None]), VQA) == {
        "cat": 1,
        "2": 2,
        "dog": 1,
    }


def test_vocabulary_rules_and_ties():
    counts = Counter({"red": 2, "rare": 1, "blue": 2, "yes": 5})
    assert build_answers(counts, AnswerSettings(min_count=2)) == ["yes", "blue", "red"]
    assert build_answers(counts, AnswerSettings(top=2)) == ["yes", "blue"]
    assert build_answers(counts, AnswerSettings(top=3), ["old", "red"]) == ["old", "red", "yes"]
    assert build_answers(counts, AnswerSettings(top=1), ["old", "red"]) == ["old", "red"]


def test_one_vocabulary_rule_at_a_time():
    assert AnswerSettings().resolved("plain", 9) == AnswerSettings(min_count=9, normalize="plain")
    assert AnswerSettings(top=5).resolved("vqa", 9).min_count is None
    with pytest.raises(UsageError, match="Give only one"):
        AnswerSettings(top=5, min_count=2)


ENTRIES = ["", "Two", "T-Shirt", "2", "é"]
LABELS = {entry: label for label, entry in reversed(list(enumerate(ENTRIES)))}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.json", json.dumps(ENTRIES).replace('"2"', "2")),
        ("ans2label.json", LABELS),
        ("label2ans.json", dict(enumerate(ENTRIES))),
        ("answer_dict.json", [LABELS, dict(enumerate(ENTRIES))]),
        ("answers.txt", ("\r\n".join(ENTRIES) + "\r\n\r\n").encode("utf-8-sig")),
        ("label2ans.pkl", pickle.dumps(ENTRIES, 2)),
    ],
    ids=range(6),
)
def test_a_given_vocabulary_keeps_its_entries_and_order(write, caplog, name, content):
    settings = AnswerSettings(vocab=write(name, content), normalize="vqa")
    assert build_answers({"yes": 99}, settings) == ENTRIES
    assert "'Two' is counted as '2'" in caplog.text
    index = answer_index(ENTRIES, settings)
    assert soft_scores(["two", "a", "t-shirt", "x"], index, settings, "exact")[0] == [0, 2, 3]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.pkl", pickle.dumps(Counter()), "would run collections.Counter"),
        ("v.json", {"yes": 0, "no": 2}, "no answer has the label 1"),
        ("v.json", ["yes", None], "entry 1 is not text"),
        ("v.json", "[" * 100_000, "not valid JSON"),
        ("v.txt", "\n", "holds no answer vocabulary"),
    ],
    ids=range(5),
)
def test_a_bad_vocabulary_is_refused_before_any_work(write, name, content, message):
    with pytest.raises(VqaPrepError, match=message):
        identify(AnswerSettings(vocab=write(name, content)))


def test_every_standard_answer_keeps_its_label(shared):
    path = shared / "vqa2_text/trainval_label2ans.json"
    expected = json.loads(path.read_text())
    settings = AnswerSettings(vocab=str(path), normalize="vqa")
    assert build_answers({}, settings) == expected
    index = answer_index(expected, settings)
    labels = [soft_scores([answer], index, settings, "exact")[0] for answer in expected]
    assert labels == [[label] for label in range(3129)]
