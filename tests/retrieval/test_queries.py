"""What a search's text becomes, and which texts are refused."""

import pytest

from vqa_prep.core.errors import UsageError
from vqa_prep.core.query import parse_query, to_layout
from vqa_prep.models.programs import program_of
from vqa_prep.retrieval.queries import read_query


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("IS(cat) and date > 2014-11-5", "and(is(cat), gt(date, 2014-11-5))"),
        ("is(AND(traffic, light))", "is(and(traffic, light))"),
        ("Is there a dog and no person?", "and(is(dog), not(is(person)))"),
        ("dog and not cat", "and(is(dog), not(is(cat)))"),
        ("Are there any traffic lights?", "is(traffic-light)"),
        ("Is there a red fire truck?", "is(and(red, fire-truck))"),
        ("Is there a cat to the left of a hot dog?", "is(cat, left-of(hot-dog))"),
        ("Are there two dogs?", "eq(count(dog), 2)"),
        ("Are there more than 2 black dogs?", "gt(count(black, dog), 2)"),
        ("Are there at least three cars?", "gt(count(car), 2)"),
        ("Are there at most three cars?", "lt(count(car), 4)"),
        ("Are there two or more cars?", "gt(count(car), 1)"),
        ("Are there two dogs and a cat?", "and(eq(count(dog), 2), is(cat))"),
        ("Are there more dogs than cats?", "gt(count(dog), count(cat))"),
    ],
)
def test_a_text_becomes_a_query(text, query):
    assert str(read_query(text)) == query


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (" ", "Give a query"),
        ("COLOR(car)", "vqa-prep ask"),
        ("COLOR(car) == COLOR(bus)", "vqa-prep ask"),
        ("What is on the table?", "vqa-prep ask"),
        ("COUNT(dog)", r"Write count\(dog\) > 1"),
        ("IS(man AND ride(horse))", "left-of, right-of, above, below, on, in, next-to"),
        ("Is there a cat under a table?", "under is not a relation"),
        ("IS(on(cat, sofa))", "takes one argument"),
        ("Is there a cat on two beds?", "Cannot tell what two counts"),
        ("IS(dog) AND NOT(IS(cat)", "Column 24"),
        ("¿Hay un perro en la foto?", "not English"),
    ],
)
def test_what_cannot_be_answered_is_refused(text, said):
    with pytest.raises(UsageError, match=said):
        read_query(text)


@pytest.mark.parametrize(
    ("query", "colours"),
    [
        ("is(orange)", []),
        ("is(orange, on(table))", []),
        ("is(bowl, next-to(orange))", []),
        ("is(orange) and is(cat)", []),
        ("is(orange, cat)", ["orange"]),
        ("is(cat and (black or not white))", ["black", "white"]),
    ],
)
def test_a_colour_word_is_a_colour_only_beside_a_thing(query, colours):
    steps = program_of(str(to_layout(parse_query(query))))
    assert [step.node.name for step in steps if step.is_colour] == colours
