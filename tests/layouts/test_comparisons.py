"""Comparisons, attribute roots and requests, from the question to the query."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqa_prep import lay_out
from vqa_prep.core.query import QueryError, parse_layout, parse_query, to_layout

SAME_COLOR, MORE_CATS = "eq(color(car), color(train))", "gt(count(cat), count(dog))"
WORDINGS = {
    SAME_COLOR: [
        "Is the car the same color as the train?",
        "Do the car and the train have the same color?",
        "Are both the car and the train the same colour in this picture?",
        "Is the color of the car the same as that of the train?",
        "Is the car's color identical to the train's?",
        "Are the colors of the car and the train the same?",
        "Does the car match the train in color?",
        "The car is the same color as the train, right?",
        "Can you tell me if the car has the same color as the train?",
        "There is a car; is its color the same as the train?",
        "There is a car. Is it the same color as the train?",
    ],
    "ne(material(helmet), material(bench))": [
        "Is the helmet made of a different material than the bench?",
        "Are the helmet and the bench made out of different materials?",
        "Is the helmet different in material from the bench?",
        "Does the material of the helmet differ from the material of the bench?",
        "Do the helmet and the bench differ in material?",
    ],
    MORE_CATS: [
        "Are there more cats than dogs?",
        "Are there more cats than there are dogs in this photo?",
        "Is the number of cats greater than the number of dogs?",
        "Do the cats outnumber the dogs?",
    ],
    "eq(count(block), count(ball))": [
        "Is the number of blocks the same as the number of balls?",
        "Are there an equal number of blocks and balls?",
        "Are there as many blocks as balls?",
    ],
    "lt(count(sheep), count(cow))": ["Are there fewer sheep than cows?"],
    "ge(count(cup), count(plate))": ["Are there at least as many cups as plates?"],
    f"not({SAME_COLOR})": ["Isn't the car the same color as the train?"],
    # A side leaves its noun to the other, or differs from it only in a modifier.
    "gt(count(cat, on(bed)), count(cat, on(floor)))": [
        "Are there more cats on the bed than on the floor?"
    ],
    "eq(size(and(red, car)), size(and(blue, car)))": [
        "Is the red car the same size as the blue one?"
    ],
    "eq(count(wheel, car), count(wheel, van))": [
        "Do the car and the van have the same number of wheels?"
    ],
    "eq(number(bus), number(tram))": ["Is the number of the bus the same as that of the tram?"],
    # Roots that name the kind of answer, and requests.
    "price(melon)": [
        "What is the price of the melon?",
        "What's the price of melons?",
        "What is the melon's price?",
        "What price is the melon?",
        "Price of this melon?",
        "Could you tell me the price of the melon?",
    ],
    "ripeness(melon)": ["What is the ripeness of the melon?"],
    "number(bus)": ["What is the number of the bus?", "Number of the bus?"],
    "count(sheep)": ["What is the number of sheep?", "Can you count the sheep?"],
    "what(tie)": [
        "Can you describe the tie?",
        "Could you please describe his tie for me?",
        "Would you mind describing the tie?",
        "Can you tell me about the tie?",
    ],
}


def query(question, detail="paper"):
    return lay_out([question], detail=detail)[0].query


@pytest.mark.parametrize("detail", ["paper", "full"])
@pytest.mark.parametrize(("wanted", "questions"), WORDINGS.items())
def test_wordings_of_one_meaning_share_a_query(wanted, questions, detail):
    assert {q: query(q, detail) for q in questions} == dict.fromkeys(questions, wanted)


def test_each_side_is_cut_to_the_detail():
    question = "Are there more cylinders than green things?"
    assert query(question) == "gt(count(cylinder), count(green))"
    assert query(question, "full") == "gt(count(cylinder), count(and(green, thing)))"


@pytest.mark.parametrize(
    ("question", "root"),
    [
        ("Are the buses the same color?", "is"),
        ("Are there more than two cats?", "is"),
        ("Does the man have a bigger hat than the woman?", "is"),
        ("Are there twice as many cups as plates?", "is"),
        ("Is there anything that is the same shape as the ball?", "is"),
        ("Are the cat, dog and bird the same color?", "is"),
        ("Is this shirt the same color as that one?", "is"),
        ("Does the height of the man exceed the height of the door?", "is"),
        ("Is the car the same color as the train or the bus?", "which"),
        ("Would you describe this as a beach?", "is"),
        ("Can you read the sign?", "is"),
        ("What is the leg of the table next to?", "what"),
        ("What is the owner of the dog wearing?", "what"),
        ("What number is on the bus?", "what"),
    ],
)
def test_questions_that_only_look_alike(question, root):
    (result,) = lay_out([question])
    assert (parse_query(result.query).name, result.has_content) == (root, True)


PIECES = "the a cat dogs red one it 's and or not than as same different more many number of in"
PIECES += " color price has there that on match , ; 3"


@given(
    st.sampled_from(["is", "are there", "does the", "what is the", "can you count"]),
    st.lists(st.sampled_from([*PIECES.split(), "the same color as", "number of"]), max_size=9),
)
def test_any_jumble_of_their_words_gives_a_layout(opening, words):
    for detail in ("paper", "full"):
        (result,) = lay_out([" ".join([opening, *words])], detail=detail)
        assert not result.refused
        assert parse_layout(result.layout) == to_layout(parse_query(result.query))


def test_gqa_s_own_programs(shared):
    from benchmarks.layout_programs import compares, is_comparison, objects

    records = json.loads((shared / "gqa/testdev_balanced_questions.json").read_text()).values()
    records = [record for record in records if is_comparison(record)]
    results = lay_out([record["question"] for record in records], detail="full")
    pairs = zip(records, results, strict=True)
    right = [compares(parse_query(found.query), record, objects(record)) for record, found in pairs]
    assert len(right) > 70 and sum(right) >= 0.9 * len(right)


def test_both_sides_are_roots_in_the_layout():
    layout = to_layout(parse_query("COLOR(car) <> COLOR(train)"))
    assert (
        str(layout) == "compare[ne](classify[color](attend[car]), classify[color](attend[train]))"
    )
    assert (layout.size, layout.depth) == (4, 2)
    assert parse_layout(str(layout)) == layout
    counts = to_layout(parse_query("count(cat) > count(dog)"), roots="classify")
    assert str(counts) == "compare[gt](classify[count](attend[cat]), classify[count](attend[dog]))"
    assert parse_layout(str(counts)) == counts


@pytest.mark.parametrize(
    ("read", "text", "column", "reason"),
    [
        (parse_query, "color(a) > color(b)", 1, "Only counts have an order"),
        (parse_query, "color(a) == red", 13, "another attribute"),
        (parse_query, "color(a) == count(b)", 13, "another attribute"),
        (parse_query, "count(a) == color(b)", 13, "another count"),
        (parse_query, "is(a) == is(b)", 1, "not compared"),
        (parse_query, "eq(color(a))", 1, "two sides"),
        (parse_layout, "compare[lt](classify[x](attend[a]), classify[x](attend[b]))", 13, "count"),
        (parse_layout, "compare[eq](classify[x](attend[a]), number[3])", 37, "needs an answer"),
    ],
)
def test_sides_of_unlike_types_are_refused(read, text, column, reason):
    with pytest.raises(QueryError, match=reason) as caught:
        read(text)
    assert caught.value.column == column
