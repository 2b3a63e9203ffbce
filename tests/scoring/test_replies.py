"""A reply is read into an answer only in ways that cannot change its meaning."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vqa_prep
from vqa_prep.answers.replies import unwrapped
from vqa_prep.datasets.own.choice_cells import Choices
from vqa_prep.evaluation.choice_rows import chosen_positions

WHAT, IS = "What is it?", "Is the gate open?"
PETS = ["a cat", "dog", "red bird", "bird"]


def scored(question, answer, reply, **options):
    record = {"question": question, "answer": answer, "prediction": reply}
    return vqa_prep.evaluate([record], **options)


def chosen(reply, texts, labels=None):
    (position,) = chosen_positions([reply], [Choices(texts, labels)], "plain", "", verbatim=False)
    return None if position is None else "ABCDEFGHIJ"[position]


@pytest.mark.parametrize(
    "text", ["CD4+", "3 p.m.", "2*3*4", "no parking", "A", "__init__", "a_b_c"]
)
def test_answers_stay_unharmed(text):
    assert scored(IS, text, text)["verbatim"] == scored(IS, text, text)["overall"] == 100
    if text != "__init__":
        assert scored(IS, text, f"Answer: {text}")["overall"] == 100


@pytest.mark.parametrize(
    ("question", "answer", "reply"),
    [
        (WHAT, "bus", " Bus."),
        (WHAT, "bus", "**Bus**."),
        (WHAT, "red bus", "*red* __bus__"),
        (WHAT, "bus", "<think>Answer: car</think>\n\nBus<|im_end|>"),
        (WHAT, "bus", "A car? No.</think>bus"),
        (WHAT, "bus", "It is long.\n\n**Final Answer:** Bus.\nI hope that helps."),
        (WHAT, "bus", "It is long. So the answer is bus."),
        (WHAT, "bus", "<answer> bus </answer>"),
        (WHAT, "bus", r"It is $\boxed{\text{bus}}$."),
        (WHAT, r"\frac{1}{2}", r"\boxed{\frac{1}{2}}"),
        (WHAT, "3 p.m.", "**3 p.m.**"),
        (IS, "no", "No, it is shut."),
        (IS, "yes", "**Yes** - wide open"),
        (IS, "yes", "Yes!"),
        ("In this picture, are there cats?", "yes", "Yes. Two."),
        ("The gate is open. Answer yes or no.", "no", "No\nIt is shut."),
    ],
)
def test_what_is_read(question, answer, reply):
    found = scored(question, answer, reply)
    assert (found["overall"], found["verbatim"], found["unread"]) == (100, 0, 0)


@pytest.mark.parametrize(
    ("question", "answer", "reply", "unread"),
    [
        (WHAT, "cd4", "CD4+", 0),
        (WHAT, "234", "2*3*4", 0),
        (WHAT, "bus", "It is a bus.", 0),
        (WHAT, "bus", "Answer: car\nAnswer: bus", 0),
        (WHAT, "bus", "<think>bus", 1),
        (WHAT, "no", "No, thanks", 0),
        ("Can you tell me what the sign says?", "no", "No, thanks", 0),
        ("Is it red or blue?", "red", "dark blue", 0),
        (IS, "no", "No turn on red", 1),
        (IS, "no", "No. 5", 1),
        (IS, "no", "No-one knows", 1),
        (IS, "yes", "I think yes", 1),
    ],
)
def test_what_is_left_whole(question, answer, reply, unread):
    found = scored(question, answer, reply)
    assert (found["overall"], found["unread"]) == (0, unread)


def test_letter_case_is_dropped_where_vqas_annotators_agree():
    truth = pd.DataFrame({"question": [IS, WHAT], "answers": [["yes"] * 10, ["Stop"] * 10]})
    found = vqa_prep.evaluate({0: "Yes", 1: "stop"}, truth, metric="vqa")
    assert (found["overall"], found["verbatim"]) == (100, 0)


@pytest.mark.parametrize(
    "reply",
    [
        *("B", "b", "(B)", "B.", "B)", "[B]", "['B']", "**B**", "Option B", "B: dog", "B - dog"),
        *("B dog", "B (dog)", "b) dog", "Dog.", "A dog", "1", "Answer: 1", "答案是B", "答案：B。"),
        "The answer is B",
        "The answer is (b).",
        "The correct answer is:\n\n**B. dog**\n\nA cat would be smaller.",
        "The best option is B, because a cat is smaller.",
        "The answer is B, a dog.",
        "The answer is B and it is brown.",
        "B. It is bigger than a cat.",
        "B\n\nA cat would be smaller.",
        "B, because a cat is smaller",
        "A is wrong. B is correct.",
        "I would choose B.",
        "It is not a cat, but a dog.",
        "I think it's option B",
        "A picture of a dog.",
        "It could be a cat, but it is a **dog**.",
        "A. a cat: too small\nB. dog: fits\nC. red bird: no\n\nAnswer: B",
        "The answer is A. Wait, it barks. The final answer is B.",
        "<think>The answer is A</think>B",
        r"So $\boxed{\text{B}}$",
        "<answer>The animal is a dog</answer>",
        '{"answer": "B", "why": "no cat barks"}',
        '```json\n{"answer": "B"}\n```',
        "Since it barks, it must be B.",
        "Since it barks, and a cat purrs:\n\nB. dog",
        "B. dog\n\nThe other option is a cat.",
        "**Correct answer:\nB dog**",
        "The answer is a dog, not a cat.",
    ],
)
def test_replies_that_name_one_choice(reply):
    assert chosen(reply, PETS) == "B"


@pytest.mark.parametrize(
    "reply",
    [
        *("", "E", "-1", "7", "A or B", "A, B", "A and B", "A/B", "AB", "(A) (B)", "A. dog"),
        "The answer is A or B.",
        "The answer is either A or B.",
        "Answer: A, C",
        "Answer: A\nAnswer: B",
        "A. a cat\nB. dog",
        "A a cat\nB dog",
        "B\nQuestion: And this one?\nAnswer: C",
        "A. a cat or B. dog",
        "a cat, dog",
        "It is a cat or a dog.",
        "It is not a dog.",
        "The answer is not B.",
        "B is wrong.",
        "Neither option A (a cat) nor B (dog) fits.",
        "A small animal is shown.",
        "I cannot tell.",
        "Vitamin C helps.",
        "A hotdog stand.",
        "<think>The answer is B",
        "Failed to obtain answer via API.",
    ],
)
def test_replies_that_name_none_or_several(reply):
    assert chosen(reply, PETS) is None


@pytest.mark.parametrize(
    ("reply", "texts", "letter"),
    [
        ("It is a red bird.", PETS, "C"),
        ("The answer is A because it purrs.", PETS, "A"),
        ("The genotype is ff.", ["Ff", "ff"], "B"),
        ("Answer: A lamp, as it is nearer", ["lamp", "lamp"], "A"),
        ("FF", ["Ff", "ff"], None),
        ("C 1\n\nThere is 1 organ, and 2 pipes.", ["3", "2", "1"], "C"),
        ("There are two cars.", ["3", "2", "1"], "B"),
        ("There are 12 cars, at 2.5 m.", ["3", "2", "1"], None),
        ("Solution A has more.", ["Solution B", "Solution A"], "B"),
        ("The answer is A and B.", ["A", "B", "A and B"], "C"),
        ("E. coli is shown", ["E. coli", "b", "c", "d", "S. aureus"], "A"),
        ("No, it is not.", ["Yes", "No"], "B"),
        ("There is no way to tell.", ["Yes", "No"], None),
        ("I think so.", list("stuvwxyz12"), None),
    ],
)
def test_choices_that_look_like_labels_or_like_each_other(reply, texts, letter):
    assert chosen(reply, texts) == letter


def test_a_choices_own_label():
    assert chosen("The answer is (C), I think.", ["x", "y"], ["B", "C"]) == "B"


WORDS = st.lists(st.text("klmnp", min_size=3, max_size=6), min_size=2, max_size=8, unique=True)
FORMS = ["{0}", "({0})", "{0}. {1}", "The answer is {0}.", "It shows {1}.", "**{1}**"]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(WORDS, st.data())
def test_a_choice_is_found_at_any_position(texts, data):
    position = data.draw(st.integers(0, len(texts) - 1))
    letter = "ABCDEFGH"[position]
    assert (
        chosen(data.draw(st.sampled_from(FORMS)).format(letter, texts[position]), texts) == letter
    )


PIECES = ["answer", " is ", ":", "\n", "A", "B", "*", "(", ")", ".", " ", "\\boxed{", "}", "İ", "2"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, "<answer>", "</think>", "dog", "ſix"])).map("".join))
def test_any_reply_is_read_without_an_error(reply):
    assert chosen(reply, ["dog", "", "6", "."]) in (None, *"ABCD")
    assert len(unwrapped(reply)) <= len(reply)
