"""The query language."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqa_prep.core.query import (
    MAX_DEPTH,
    MAX_LENGTH,
    Query,
    QueryError,
    parse_layout,
    parse_query,
    to_layout,
)

CAT, DOG = "measure[is](attend[cat])", "measure[is](attend[dog])"
COUNT = "measure[count](combine[and](attend[orange], attend[cat]))"


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        ("color(truck)", "classify[color](attend[truck])"),
        (" ( color\ttruck )\n", "classify[color](attend[truck])"),
        (
            "(is red (above circle))",
            "measure[is](combine[and](attend[red], re-attend[above](attend[circle])))",
        ),
        (
            "what(a, b, c)",
            "classify[what](combine[and](combine[and](attend[a], attend[b]), attend[c]))",
        ),
        ("not(is(cat))", f"logic[not]({CAT})"),
        ("IS(cat) AND NOT(IS(dog))", f"logic[and]({CAT}, logic[not]({DOG}))"),
        ("NOT IS(cat) AND IS(dog)", f"logic[and](logic[not]({CAT}), {DOG})"),
        ("is(cat) or is(dog) and is(cat)", f"logic[or]({CAT}, logic[and]({DOG}, {CAT}))"),
        ("(is(cat) or is(dog)) and is(cat)", f"logic[and](logic[or]({CAT}, {DOG}), {CAT})"),
        ("IS(cat) and DATE > 2014-11-5", f"logic[and]({CAT}, date[gt](day[2014-11-05]))"),
        ("is(date)", "measure[is](attend[date])"),
        ("COUNT(AND(orange, cat)) == 3", f"compare[eq]({COUNT}, number[3])"),
        ("not count(orange and cat)>=03", f"logic[not](compare[ge]({COUNT}, number[3]))"),
        (
            "IS(cat AND NOT dog)",
            "measure[is](combine[and](attend[cat], re-attend[not](attend[dog])))",
        ),
    ],
)
def test_layouts(text, layout):
    assert str(to_layout(parse_query(text))) == layout
    assert parse_layout(layout) == to_layout(parse_query(text))


def test_published_size_and_depth():
    layout = to_layout(parse_query("is(red, above(circle))"))
    negated = to_layout(parse_query("not(is(red, above(circle)))"))
    assert (layout.size, layout.depth) == (negated.size, negated.depth) == (5, 4)


def test_every_root_can_classify():
    layout = to_layout(parse_query("not(is(cat))"), roots="classify")
    assert layout == parse_layout("logic[not](classify[is](attend[cat]))")


@pytest.mark.parametrize(
    ("read", "text", "column", "reason"),
    [
        (parse_query, "", 1, "Expected a name"),
        (parse_query, "color(truck", 12, 'Expected "," or "\\)"'),
        (parse_query, "color(red truck)", 11, 'found "truck"'),
        (parse_query, "color()", 7, "Expected a name"),
        (parse_query, "(is cat);(is dog)", 9, "Expected the end"),
        (parse_query, "cat", 1, "asks nothing"),
        (parse_query, "color(is(cat))", 7, "an attention is needed"),
        (parse_query, "is(cat) and color(dog)", 13, "takes yes/no questions"),
        (parse_query, "is(not(a, b))", 4, "takes one argument"),
        (parse_query, "IS(cat) and width > 640", 13, "cannot be compared"),
        (parse_query, "date > 2014-2-30", 8, "YEAR-MONTH-DAY"),
        (parse_query, "date > 5-11-2014", 8, "YEAR-MONTH-DAY"),
        (parse_query, "IS(traffic light)", 12, "with hyphens"),
        (parse_query, "count(cat) == many", 15, "whole number"),
        (parse_query, "is(%ff)", 4, "not UTF-8"),
        (parse_layout, "attend[cat]", 1, "root must give an answer"),
        (parse_layout, "find[cat]", 1, "not a type"),
        (parse_layout, "measure[is](attend[a], attend[b])", 1, "takes 1 input"),
        (parse_layout, "logic[not](classify[color](attend[a]))", 12, "needs a yes/no answer"),
    ],
)
def test_errors_point_at_the_column(read, text, column, reason):
    with pytest.raises(QueryError, match=reason) as caught:
        read(text)
    assert caught.value.column == column
    assert not text or str(caught.value).endswith("\n  " + " " * (column - 1) + "^")


@pytest.mark.parametrize(
    "text",
    [
        "is(" + "on(" * 3000 + "a" + ")" * 3001,
        "(is " * 3000,
        "(" * 3000 + "is(a)",
        "not " * 3000 + "is(a)",
        "is(a or b and not " * 1000,
        "is(" + "a, " * 3000 + "a)",
        "count(a)" + " > 1 < 2" * 2000,
    ],
    ids=lambda text: text[:12],
)
def test_deep_text_is_refused(text):
    with pytest.raises(QueryError, match=f"more than {MAX_DEPTH} deep"):
        parse_query(text)


def test_the_limits_themselves():
    deepest = "is(" + "on(" * (MAX_DEPTH - 2) + "a" + ")" * (MAX_DEPTH - 1)
    assert parse_layout(str(to_layout(parse_query(deepest)))).depth == MAX_DEPTH
    with pytest.raises(QueryError, match="the limit is 20,000"):
        parse_query("a" * (MAX_LENGTH + 1))


awkward = ["and", "or", "not", "1,000", "50%", "%41", "%4a", "%2%", "a b", "==", "(s)", "İ", "ΟΣ"]
names = st.sampled_from(awkward) | st.text(min_size=1, max_size=6)
trees = st.recursive(
    st.builds(Query, names),
    lambda inner: st.builds(Query, names, st.lists(inner, min_size=1, max_size=3).map(tuple)),
    max_leaves=6,
)


@given(trees)
def test_any_tree_reads_back_in_both_notations(query):
    assert parse_query(str(query), check=False) == query
    assert parse_query(query.s_expression(), check=False) == query


@given(names)
def test_any_word_reads_back_from_a_layout(word):
    layout = to_layout(Query("color", (Query(word),)))
    assert parse_layout(str(layout)).children[0].name == word
