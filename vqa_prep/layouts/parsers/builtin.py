"""The parser that ships with the package. It needs only numpy."""

from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

from vqa_prep.core.files import hash_files
from vqa_prep.layouts.parsers.network import Analysis, Network, Sentence
from vqa_prep.layouts.settings import LayoutSettings
from vqa_prep.layouts.tree import Parse
from vqa_prep.layouts.words import body, split_sentences, split_words

MODEL = Path(__file__).parents[1] / "model"

_INFLECTED = {"NNS": "noun"} | dict.fromkeys(["VBZ", "VBP", "VBD", "VBG", "VBN"], "verb")
_CLITICS = {"'s": "be", "s": "be", "'re": "be", "'m": "be", "'ve": "have"}


@cache
def _network() -> Network:
    return Network(MODEL)


def identify(settings: LayoutSettings) -> dict[str, str]:
    """Return the parser's name and the hash of its model."""
    files = [MODEL / "names.json.gz", MODEL / "weights.npz"]
    return {"parser": "builtin", "model": hash_files(files)}


def parse_questions(questions: Sequence[str], settings: LayoutSettings) -> list[Parse]:
    divided = [split_sentences(split_words(question)) for question in questions]
    bodies = [[body(sentence) for sentence in sentences] for sentences in divided]
    analyses = _network().analyse([words for question in bodies for words in question])
    return [
        _join([_parse(*each, analyses[each[1]]) for each in zip(sentences, lowered, strict=True)])
        for sentences, lowered in zip(divided, bodies, strict=True)
    ]


def _parse(sentence: list[str], words: Sentence, analysis: Analysis) -> Parse:
    """Return a sentence's parse, adding the final punctuation that the network was not given."""
    tags, heads, deps = analysis
    marks = sentence[len(words) :]
    return Parse(
        sentence,
        [*map(lemmatize, words, tags), *marks],
        tags + ["."] * len(marks),
        heads + [heads.index(0) + 1] * len(marks),
        deps + ["punct"] * len(marks),
    )


def _join(sentences: list[Parse]) -> Parse:
    """Join the parses of a question's sentences into one, by extending the first."""
    first, *others = sentences or [Parse([], [], [], [], [])]
    for other in others:
        first.heads.extend([head and head + len(first.words) for head in other.heads])
        first.words.extend(other.words)
        first.lemmas.extend(other.lemmas)
        first.tags.extend(other.tags)
        first.deps.extend(other.deps)
    return first


@lru_cache(maxsize=1 << 16)
def lemmatize(word: str, tag: str) -> str:
    """Return the lemma of a lower-case word with a Penn tag."""
    kind = _INFLECTED.get(tag)
    if kind is None:
        return word
    network = _network()
    if kind == "verb" and word in _CLITICS:
        return _CLITICS[word]
    if word in network.word_rows:
        is_present = tag == "VBP" and word not in ("are", "am")  # "they lay", "they saw"
        return word if is_present else network.lemmas[kind].get(word, word)
    stems = _stems(word)
    return next((stem for stem in stems if stem in network.word_rows), stems[0])


def _stems(word: str) -> list[str]:
    """Guess the lemmas of a word outside the vocabulary, the likeliest first."""
    if len(word) > 4 and word.endswith(("ies", "ied")):
        return [word[:-3] + "y", word[:-1]]
    if word.endswith(("sses", "ches", "shes", "xes")):
        return [word[:-2], word[:-1]]
    if len(word) > 2 and word.endswith("s") and not word.endswith("ss"):
        return [word[:-1]]
    stem = word.removesuffix("ing") if word.endswith("ing") else word.removesuffix("ed")
    if stem != word and len(stem) > 2:
        return [stem[:-1], stem] if stem[-1] == stem[-2] else [stem, stem + "e"]
    return [word]
