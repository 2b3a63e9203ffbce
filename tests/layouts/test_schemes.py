"""Trees from other parsers: UD against ClearNLP, CoNLL-U files, and trees that make no sense."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.layouts.treebank import PAIRS, conllu_of, parse_of, text_of
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.query import parse_layout, parse_query, to_layout
from vqa_prep.layouts.lay_out import identify, lay_out
from vqa_prep.layouts.rules.question import to_query
from vqa_prep.layouts.settings import LayoutSettings
from vqa_prep.layouts.tree import Parse


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: text_of(pair.ud))
@pytest.mark.parametrize("scheme", ["ud", "clearnlp"])
def test_both_schemes_give_the_same_query(pair, scheme):
    parse = parse_of(getattr(pair, scheme))
    assert str(to_query(parse, "paper")[0]) == pair.paper
    assert str(to_query(parse, "full")[0]) == pair.full


def from_file(tmp_path, content):
    path = tmp_path / "trees.conllu"
    path.write_text(content)
    return LayoutSettings("conllu", parses=str(path))


@pytest.mark.parametrize("bare", [False, True])
def test_conllu_with_or_without_penn_tags_and_lemmas(tmp_path, bare):
    options = from_file(tmp_path, conllu_of([pair.ud for pair in PAIRS], bare))
    results = lay_out([text_of(pair.ud) for pair in PAIRS], options)
    assert [result.query for result in results] == [pair.paper for pair in PAIRS]


def test_one_text_may_have_two_trees(tmp_path):
    other = "is=be/VBZ/0/root the/DT/4/det train/NN/4/compound modern/NN/1/nsubj"
    options = from_file(tmp_path, conllu_of([PAIRS[1].ud, other]))
    results = lay_out([text_of(other)] * 2, options, with_parse=True)
    assert [result.parse.heads for result in results] == [[4, 3, 4, 0], [0, 4, 4, 1]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0\troot", "1\troot", "line 2: its HEAD column is no tree"),
        ("0\troot", "9\troot", "line 2: its HEAD column is no tree"),
        ("0\troot", "_\troot", "line 5: each word needs"),
        ("2\tthe", "7\tthe", "line 3: expected word 2"),
        ("\t", " ", "line 2: a word needs CoNLL-U's 10 columns"),
        ("# text = is", "# text = was", "has no sentence 'is the train modern'"),
    ],
)
def test_bad_conllu_is_named(tmp_path, old, new, message):
    options = from_file(tmp_path, conllu_of([PAIRS[1].ud]).replace(old, new))
    with pytest.raises(VqaPrepError, match=message):
        lay_out(["is the train modern"], options)


def test_identity_follows_the_trees(tmp_path):
    first = identify(from_file(tmp_path, conllu_of([PAIRS[0].ud])))
    assert first != identify(from_file(tmp_path, conllu_of([PAIRS[0].clearnlp])))
    assert str(tmp_path) not in str(first)


@pytest.mark.parametrize("name", ["en_atis-ud-test", "en_ewt-ud-test.questions"])
def test_linguists_trees_keep_their_nouns(shared, name):
    path = shared / "ud" / f"{name}.conllu"
    blocks = path.read_text().strip().split("\n\n")
    texts = [re.search(r"# text = (.*)", block)[1] for block in blocks]
    results = lay_out(texts, LayoutSettings("conllu", "full", parses=str(path)))
    kept = []
    for block, result in zip(blocks, results, strict=True):
        assert parse_layout(result.layout) == to_layout(parse_query(result.query))
        nouns = re.findall(r"^\d+\t[^\t]+\t([a-z]+)\tNOUN\t", block, re.MULTILINE)
        kept += [noun in re.split(r"[(), -]+", result.query) for noun in nouns]
    assert sum(kept) / len(kept) >= 0.97


WORDS = (
    "what which how many is are does not no n't or and of to than next left front in the a color "
    "made number dog red count tell me you can same photo there any going - , ? 's 3 thanks"
)
TAGS = "NN NNS VB VBZ VBN VBG JJ JJR RB IN DT WP MD CD CC HYPH ."
DEPS = (
    "nsubj attr prep pobj dobj det amod conj cc neg aux poss relcl xcomp prt advmod compound "
    "cop case obl flat mark punct"
)


@st.composite
def any_tree(draw):
    count = draw(st.integers(1, 9))
    order = draw(st.permutations(range(1, count + 1)))
    heads = [0] * count
    for rank, word in enumerate(order[1:], 1):
        heads[word - 1] = draw(st.sampled_from(order[:rank]))
    words, tags, deps = (
        draw(st.lists(st.sampled_from(choices.split()), min_size=count, max_size=count))
        for choices in (WORDS, TAGS, DEPS)
    )
    return Parse(words, words, tags, heads, deps)


@settings(max_examples=400)
@given(any_tree(), st.sampled_from(["paper", "full"]))
def test_any_tree_gives_a_query_that_type_checks(parse, detail):
    query, _ = to_query(parse, detail)
    assert parse_query(str(query)) == query
