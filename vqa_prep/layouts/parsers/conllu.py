"""Look up ready-made parses in a CoNLL-U file, with UD or ClearNLP labels, by their text."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from vqa_prep.core import files
from vqa_prep.core.conllu import sentences
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.streams import Source, outer_file
from vqa_prep.layouts.parsers.tags import lemma_of, penn_tag
from vqa_prep.layouts.settings import LayoutSettings
from vqa_prep.layouts.tree import Parse


def identify(settings: LayoutSettings) -> dict[str, str]:
    """Return the parser's name and the hash of its file of trees."""
    location = outer_file(str(settings.parses))
    if not files.exists(location):
        raise UsageError(f"layouts.parses: {location} does not exist. Check the path.")
    return {"parser": "conllu", "parses": files.sha256(location)}


def parse_questions(questions: Sequence[str], settings: LayoutSettings) -> list[Parse]:
    """Return the file's tree for each question.

    If the file has several trees for one text, repeats of that question take them in turn.
    """
    location = str(settings.parses)
    stamp = "" if location == "-" else files.stamp(outer_file(location))
    trees, asked, parses = _read(location, stamp), Counter[str](), []
    for question in questions:
        text = " ".join(question.split())
        if text not in trees:
            raise VqaPrepError(
                f"{location} has no sentence {question[:80]!r}. Parse every question, and keep its "
                "exact words in a `# text =` line."
            )
        parses.append(trees[text][min(asked[text], len(trees[text]) - 1)])
        asked[text] += 1
    return parses


@lru_cache(maxsize=1)
def _read(location: str, stamp: str) -> dict[str, list[Parse]]:
    """Return the file's trees by their text. `stamp` makes the cache miss if the file changes."""
    trees: dict[str, list[Parse]] = {}
    for comments, lines in sentences(Source(location)):
        parse = _tree(lines, location)
        text = comments.get("text", "").split() or parse.words
        trees.setdefault(" ".join(text), []).append(parse)
    return trees


def _tree(lines: dict[int, list[str]], location: str) -> Parse:
    parse = Parse([], [], [], [], [])
    for number, cells in lines.items():
        if problem := _add_word(parse, cells):
            raise VqaPrepError(f"{location}, line {number}: {problem}.")
    if not _is_forest(parse.heads):
        raise VqaPrepError(
            f"{location}, sentence from line {min(lines)}: its HEAD column is no tree. Each word "
            "needs a path to 0 through words of its own sentence."
        )
    return parse


def _add_word(parse: Parse, cells: list[str]) -> str | None:
    """Add a word line to the parse, or return what is wrong with it."""
    if len(cells) < 8:
        return f"a word needs CoNLL-U's 10 columns, divided by tabs, but this has {len(cells)}"
    position, word, lemma, upos, xpos, features, head, dep = cells[:8]
    if "-" in position or "." in position:  # a multi-word token or an empty node
        return None
    if position != str(len(parse.words) + 1):
        return (
            f"expected word {len(parse.words) + 1}, but found {position[:20]!r}. "
            "Leave an empty line between sentences"
        )
    if not (word and head.isdecimal() and len(head) < 10) or upos == xpos == "_":
        return "each word needs its FORM, a UPOS or XPOS tag, and a HEAD. Tag and parse the file"
    tag = penn_tag(word, xpos, upos, features)
    parse.words.append(word)
    parse.lemmas.append(lemma_of(word, lemma, tag))
    parse.tags.append(tag)
    parse.heads.append(int(head))
    parse.deps.append(dep)
    return None


def _is_forest(heads: list[int]) -> bool:
    """Tell whether following the heads from every word leads to 0, with no cycle."""
    if any(head > len(heads) for head in heads):
        return False
    ancestors = [0, *heads]
    for _ in range(len(ancestors).bit_length()):
        ancestors = [ancestors[ancestor] for ancestor in ancestors]
    return not any(ancestors)
