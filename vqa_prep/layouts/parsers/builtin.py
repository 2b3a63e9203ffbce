"""The parser that ships with the package. It needs only numpy."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from vqa_prep.core.files import hash_files
from vqa_prep.layouts.parsers.network import Network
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
    files = [MODEL / "names.json.gz", MODEL / "weights.npz"]
    return {"parser": "builtin", "model": hash_files(files)}


def parse_questions(questions: Sequence[str], settings: LayoutSettings) -> list[Parse]:
    divided = [split_sentences(split_words(question)) for question in questions]
    bodies = [[body(sentence) for sentence in sentences] for sentences in divided]
    analyses = _network().analyse([words for question in bodies for words in question])
    parses = []
    for sentences, lowered in zip(divided, bodies, strict=True):
        parse = Parse([], [], [], [], [])
        for sentence, words in zip(sentences, lowered, strict=True):
            tags, heads, deps = analyses[words]
            offset, marks = len(parse.words), sentence[len(words) :]
            # The network never sees the closing marks, so leaving them out changes nothing.
            heads = heads + [heads.index(0) + 1] * len(marks)
            parse.words.extend(sentence)
            parse.lemmas.extend([*map(lemmatize, words, tags), *marks])
            parse.tags.extend(tags + ["."] * len(marks))
            parse.heads.extend([head and head + offset for head in heads])
            parse.deps.extend(deps + ["punct"] * len(marks))
        parses.append(parse)
    return parses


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
    """Guesses at the lemma of a word outside the vocabulary, the likeliest first."""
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
