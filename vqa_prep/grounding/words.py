"""Find the words of a folder's layouts, and the nouns among them and among its answers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from vqa_prep.core.query import MODULE_TYPES, parse_layout
from vqa_prep.layouts.lay_out import lay_out
from vqa_prep.layouts.rules import lexicon
from vqa_prep.layouts.settings import LayoutSettings

_USES = 3  # a word counts as a noun if it is tagged as one in most of this many questions
_NOT_THINGS = (
    lexicon.VAGUE_NOUNS
    | lexicon.PARTS
    | lexicon.PLACES
    | lexicon.ATTRIBUTES
    | lexicon.INDEFINITE_PRONOUNS
    | {"yes", "no", "nothing", "none", "left", "right", "background", "foreground"}
)


@dataclass
class ModuleWords:
    """The words that modules have in their brackets, as `truck` in `attend[truck]`."""

    words: set[str] = field(default_factory=set)
    # For each word of an attend module, the first questions that use it.
    uses: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, questions_and_layouts: Iterable[tuple[str, str]]) -> None:
        """Collect the words of more layouts."""
        for question, layout in questions_and_layouts:
            for node in parse_layout(layout).walk():
                if node.type in MODULE_TYPES:
                    self.words.add(node.name)
                if node.type == "attend" and len(self.uses[node.name]) < _USES:
                    self.uses[node.name].append(question)


def nouns(modules: ModuleWords, answers: Sequence[str]) -> list[str]:
    """Return the words that could name a region, in the singular, going by the parser's tags."""
    found = set()
    tagged = _tag([question for uses in modules.uses.values() for question in uses])
    for word, questions in modules.uses.items():
        head = word.rpartition("-")[2]  # `bear` of `teddy-bear`
        tags = (tag for each in questions for lemma, tag in tagged[each] if lemma == head)
        votes = Counter(tag.startswith("NN") for tag in tags)
        if votes[True] > votes[False]:
            found.add(word.replace("-", " "))
    # The tagger needs a sentence. This one suits a colour or a number as well as it does a noun.
    sentences = {f"The answer is {a}": a.lower().split() for a in answers if a[:1].isalpha()}
    for sentence, words in _tag(list(sentences)).items():
        if words and words[-1][1].startswith("NN") and sentences[sentence][-1].isalpha():
            found.add(" ".join([*sentences[sentence][:-1], words[-1][0]]))
    return sorted(found - _NOT_THINGS)


def _tag(sentences: list[str]) -> dict[str, list[tuple[str, str]]]:
    """Return each sentence's pairs of lemma and tag; none if it is not English or is too long."""
    parses = (each.parse for each in lay_out(sentences, LayoutSettings(), with_parse=True))
    return {
        sentence: list(zip(map(str.lower, parse.lemmas), parse.tags, strict=True)) if parse else []
        for sentence, parse in zip(sentences, parses, strict=True)
    }
