"""The dependency trees that the rules read, whichever parser made them."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import count


@dataclass(frozen=True, slots=True)
class Parse:
    """A question as a parser gave it. Each of its sentences has one root."""

    words: list[str]
    lemmas: list[str]
    tags: list[str]  # Penn Treebank
    heads: list[int]  # from 1; 0 is the root
    deps: list[str]  # ClearNLP or Universal Dependencies


@dataclass(eq=False, slots=True)
class Word:
    """A node of a sentence's tree. The rules rearrange these freely."""

    index: int
    text: str  # lower case
    lemma: str
    tag: str
    dep: str  # ClearNLP, once `universal.convert` has run
    head: Word | None = field(default=None, repr=False)
    children: list[Word] = field(default_factory=list, repr=False)  # in sentence order
    opens_clause: bool = False  # it starts the sentence, or follows a comma or the like
    spent: bool = False  # a rule has used the word up, so it gives no module

    def child(self, *deps: str) -> Word | None:
        """Return the first child that has one of these dependency labels."""
        for child in self.children:
            if child.dep in deps:
                return child
        return None

    def detach(self) -> None:
        if self.head:
            self.head.children.remove(self)
        self.head = None

    def attach(self, head: Word | None, dep: str | None = None) -> None:
        """Move this word under `head`, and relabel it if `dep` is given."""
        self.detach()
        self.head, self.dep = head, dep or self.dep
        if head:
            head.children.append(self)
            head.children.sort(key=lambda child: child.index)

    def ancestors(self) -> list[Word]:
        """Return the word's head, that word's head, and so on up to the root."""
        found, word = [], self.head
        while word:
            found.append(word)
            word = word.head
        return found

    def root(self) -> Word:
        word = self
        while word.head:
            word = word.head
        return word


def build_sentences(parse: Parse) -> list[list[Word]]:
    """Link a parse's words into trees, and return the words of each sentence in order."""
    texts, lemmas = map(str.casefold, parse.words), map(str.casefold, parse.lemmas)
    words = list(map(Word, count(), texts, lemmas, parse.tags, parse.deps))
    for word, head in zip(words, parse.heads, strict=True):
        if head:
            word.head = words[head - 1]
            words[head - 1].children.append(word)
    if parse.heads.count(0) == 1:
        return [words]
    sentences: dict[Word, list[Word]] = {}
    for word in words:
        sentences.setdefault(word.root(), []).append(word)
    return list(sentences.values())


def merge(words: list[Word], start: int, end: int, name: str) -> Word:
    """Replace `words[start:end]` by one word, which takes the place of the highest of them."""
    span = words[start:end]
    top = min(span, key=lambda word: len(word.ancestors()))
    for word in span:
        if word is not top:
            word.detach()
    for word in span:
        for child in [] if word is top else list(word.children):
            child.attach(top)
    top.text = top.lemma = name
    top.opens_clause = span[0].opens_clause
    words[start:end] = [top]
    return top
