"""The built-in parser's parts: words, lemmas, decoding, and its accuracy."""

import itertools

import numpy as np
import pytest

from vqa_prep.layouts.parsers.builtin import MODEL, lemmatize
from vqa_prep.layouts.parsers.decoding import best_heads
from vqa_prep.layouts.parsers.network import Network
from vqa_prep.layouts.words import split_sentences, split_words


@pytest.mark.parametrize(
    ("question", "sentences"),
    [
        ("Isn’t the man's t-shirt red?", ["Is n't the man 's t - shirt red ?"]),
        ("whats at 7:55 p.m. on St. Mark's", ["what s at 7:55 p.m. on St. Mark 's"]),
        ("It's 1,000 M&Ms.What color(s)??", ["It 's 1,000 M&Ms .", "What color (s) ??"]),
        ('Does "stop. now" mean halt', ['Does " stop . now " mean halt']),
    ],
)
def test_words_and_sentences(question, sentences):
    assert [" ".join(words) for words in split_sentences(split_words(question))] == sentences


@pytest.mark.parametrize(
    ("word", "tag", "lemma"),
    [
        ("leaves", "NNS", "leaf"),
        ("leaves", "VBZ", "leave"),
        ("children", "NNS", "child"),
        ("building", "NN", "building"),
        ("were", "VBD", "be"),
        ("zorbles", "NNS", "zorble"),
        ("zorbling", "VBG", "zorbl"),
    ],
)
def test_lemmas(word, tag, lemma):
    assert lemmatize(word, tag) == lemma


def is_tree(heads):
    def reaches_root(node):
        for _ in heads:
            node = heads[node]
        return node == 0

    return heads[1:].count(0) == 1 and all(map(reaches_root, range(len(heads))))


def test_decoding_finds_the_best_of_all_trees():
    trees = [t for t in ((0, *h) for h in itertools.product(range(6), repeat=5)) if is_tree(t)]
    scores = np.random.default_rng(0).normal(size=(100, 6, 6))
    totals = scores[:, np.arange(1, 6), np.array(trees)[:, 1:]].sum(axis=2)
    assert best_heads(scores).tolist() == [list(trees[best]) for best in totals.argmax(axis=1)]


def test_neighbours_in_a_batch_change_no_bit():
    network = Network(MODEL)
    words = ["is", "the", "red", "dog", "zorble", "on", "what", "3"]
    gates = network._word_gates(words)
    assert np.array_equal(gates[3:4], network._word_gates(words[3:4]))
    batch = gates[np.random.default_rng(0).integers(len(words), size=(9, 37))]
    states = network._lstm(batch, "recurrent0")
    alone = network._lstm(batch[:, 5:6], "recurrent0")
    assert np.array_equal(states[:, 5:6], alone)
    assert np.array_equal(network._linear(states, "tag")[:, 5:6], network._linear(alone, "tag"))


def test_the_model_is_small():
    assert sum(path.stat().st_size for path in MODEL.iterdir()) < 15_000_000


def test_whole_trees_on_the_questions_set_aside(shared):
    pytest.importorskip("spacy")
    from benchmarks.parser_accuracy import whole_trees
    from scripts.parser_corpus import divide_teacher_parses

    assert whole_trees(divide_teacher_parses(shared)[1], "builtin") >= 0.89
