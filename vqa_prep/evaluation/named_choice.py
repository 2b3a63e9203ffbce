"""Find the one choice that a reply in sentences names. Nothing here sees the right answer."""

import re
from collections.abc import Iterator
from itertools import pairwise
from string import ascii_uppercase

from vqa_prep.answers.normalize import NUMBER_WORDS
from vqa_prep.answers.replies import (
    EMPHASIS,
    enclosed,
    opening_yes_or_no,
    without_emphasis,
    without_stop,
    without_thinking,
)
from vqa_prep.datasets.own.choice_cells import Choices

_REACH = 2000  # characters after "the answer is" in which the choice is looked for
_MOST_STATEMENTS = 20  # a model may repeat itself until it is cut off
_LABEL = r"(?P<label>[A-Za-z]|[0-9]{1,2})(?![A-Za-z0-9]|['’.-]\w)"
_LEADING = re.compile(
    rf"""(?P<word>(?i:option|choice|letter):? ?)?[(\[{{'"$ ]{{0,4}}{_LABEL}"""
    r"""(?P<marks>[)\]}'"$]{0,4}[.:,;。]?)[ \-–—]*+(?P<rest>.*)"""
)
_ANOTHER = re.compile(
    rf"[ ,)]*+(?i:(?:and/or|or|and|&|/) ?)?(?i:option )?\(?{_LABEL}(?! [a-z]{{4}})"
)
_STATEMENT = re.compile(
    r"(?:(?<!incorrect )(?<!wrong )\banswer|(?:^|\b(?:the|my|correct|right|best|final|closest"
    r"|likely|appropriate|accurate|suitable) )(?:option|choice))"
    r"(?: (?:to|for) (?:the|this|your) \w+)?"
    r"""(?: (?:is|(?:would|should|must|will|seems to|appears to) be)\b ?:?|"? ?[:：=])"""
    r"(?: (?:most likely|likely|probably|clearly|therefore|actually),?)?"
    r"|\bI(?: would| will|'d|'ll)? (?:choose|select|pick|go with)\b:?"
    r"|答案[是为]?[:：]?|\\boxed|<answer>",
    re.IGNORECASE | re.MULTILINE,
)
_ENDORSED = re.compile(
    r"(?<!\w)(?<!or )(?<!and )(?P<label>[A-Z])\)? is (?:the answer|(?:the )?(?:correct|right|best)"
    r"(?: answer| option| choice| one)?)(?=[.,;!\n]|$| because)"
)
_CORRECTION = re.compile(r"\b(?:final|actually|wait|correction|instead|however|but)\b", re.I)
_MARKED = [  # a label that is no word of the sentence
    re.compile(rf"[(\[]{_LABEL}[)\]]"),
    re.compile(rf"\b(?i:option|choice) \(?{_LABEL}"),
    re.compile(rf"^[-*• ]{{0,4}}{_LABEL}(?:[.):]| *+$)", re.MULTILINE),
    re.compile(rf"(?:\bis:?|\bbe:?|\bor|[:,]) {_LABEL}(?:[.,;)]| or\b| *+$)", re.MULTILINE),
    re.compile(rf"\b{_LABEL}(?= (?:or|and) [A-Z]\b)"),
    re.compile(rf"(?<=\b[A-Z] and ){_LABEL}"),
]
_DENIED_BEFORE = re.compile(
    r"(?:\bnot|n['’]t|\bno|\bnor|\bneither|\bthan)"
    r"(?: \(?(?:be|a|an|the|to|on|in|option|(?-i:[A-Z])))* \(?$",
    re.I,
)
_DENIED_AFTER = re.compile(r"[).]? ?(?:is|are)(?:n['’]t| not| wrong| incorrect)\b", re.IGNORECASE)
_CONNECTIVE = re.compile(r"(?:because|since|as|which|is|or|and)\b|[^a-z]", re.IGNORECASE)
_ARTICLE = re.compile(r"^(?:an?|the) ", re.IGNORECASE)
_NUMBER_WORD = re.compile(
    rf"\b(?<!the )(?<!this )(?<!that )(?<!no )(?:{'|'.join(NUMBER_WORDS)})\b(?! of\b)", re.I
)


def named_choice(reply: str, choices: Choices) -> int | None:
    """Return the position of the one choice that a reply names, or None.

    The first of these that names any choice decides: what the reply states as its answer, its
    opening, a lone labelled line, its emphasised words, and all that it mentions.
    """
    marked = enclosed(without_thinking(reply))
    text, finder = without_emphasis(marked), _Finder(choices)
    found = (
        finder.stated(text)
        or finder.opening(text)
        or finder.on_own_line(text)
        or finder.emphasised(marked)
        or finder.mentioned(text)
    )
    return found.pop() if len(found) == 1 else None


class _Finder:
    """Finds one question's choices in a text. Each method returns their positions."""

    def __init__(self, choices: Choices) -> None:
        self._texts = [without_stop(text) for text in choices.texts]
        labels = choices.labels or ascii_uppercase[: len(choices.texts)]
        self._positions = {label: position for position, label in enumerate(labels)}

    def stated(self, text: str) -> set[int]:
        """Return what follows words such as `the answer is`. A correction replaces the rest."""
        first = _first_line(text)
        said = [(0, self._leading(first))] if len(first.strip("().")) == 1 else []
        for found in list(_STATEMENT.finditer(text))[-_MOST_STATEMENTS:]:
            line = _first_line(text[found.end() : found.end() + _REACH])
            said.append((found.start(), self._leading(line) or self.mentioned(_sentence(line))))
        said += [(found.start(), self._labelled(found)) for found in _ENDORSED.finditer(text)]
        said = sorted((each for each in said if each[1]), key=lambda each: each[0])
        meant = said[0][1] if said else set()
        for (before, _), (start, named) in pairwise(said):
            meant = named if _CORRECTION.search(text, before, start) else meant | named
        return meant

    def opening(self, text: str) -> set[int]:
        """Return what a reply opens with, and the next line's label too if it lists the choices."""
        first, _, rest = text.partition("\n")
        found = self._leading(_first_line(first))
        second = _first_line(rest)
        return found | self._leading(second) if found and self._is_labelled(second) else found

    def on_own_line(self, text: str) -> set[int]:
        """Return the choice of the only line that begins with a label, if there is just one."""
        lines = map(_first_line, text.split("\n"))
        found = [self._leading(line) for line in lines if self._is_labelled(line)]
        return found[0] if len(found) == 1 else set()

    def emphasised(self, marked: str) -> set[int]:
        """Return the choices that stand alone between marks of emphasis."""
        spans = (each for each in EMPHASIS.finditer(marked) if not _is_denied(marked, *each.span()))
        return set().union(*(self._leading(each[2]) for each in spans))

    def mentioned(self, text: str) -> set[int]:
        """Return each choice whose text or label is in a text, unless the text denies it there."""
        found: set[int] = set()
        if any(each.isdecimal() for each in self._texts):
            wanted = {each.lower() for each in self._texts}
            if wanted.isdisjoint(NUMBER_WORDS):
                text = _NUMBER_WORD.sub(_as_digits, text)
        # The longest goes first, so that `dark red` is no mention of `red`.
        for choice in sorted(set(self._texts), key=len, reverse=True):
            if choice.lower() in ("", "yes", "no") or (len(choice) == 1 and choice.isalpha()):
                continue  # these are words of any sentence
            pieces, end = [], 0
            for start, stop in _occurrences(_ARTICLE.sub("", choice), text):
                if not _is_denied(text, start, stop):
                    found |= self._whole(text[start:stop]) or self._whole(choice)
                pieces.append(text[end:start])
                end = stop
            text = "…".join([*pieces, text[end:]])
        for pattern in _MARKED:
            for each in pattern.finditer(text):
                if not each["label"].islower() and not _is_denied(text, *each.span("label")):
                    found |= self._labelled(each)
        return found

    def _leading(self, line: str) -> set[int]:
        """Return what a line begins with: a label, or a choice's text before punctuation."""
        found = _LEADING.match(line)
        longer: set[int] = set()
        if found and (labelled := self._labelled(found)):
            # A text may begin like a label, as `E. coli` and `A and B` do.
            longer = {n for n, t in enumerate(self._texts) if t[2:] and _opens(line, t)}
            if not longer and (named := self._after_label(found, labelled)):
                return named
        if whole := self._whole(line):
            return whole
        first, *others = re.split(r"[.,;:!](?: |$)", line, maxsplit=2)
        if named := longer or self._whole(opening_yes_or_no(line) or first):
            return named | self._whole(others[0].removeprefix("or ")) if others else named
        return set()

    def _after_label(self, found: re.Match[str], labelled: set[int]) -> set[int]:
        """Return the label and any rival beside it, or nothing if it is a word, as `A` may be."""
        label, rest, own = found["label"], found["rest"], self._texts[min(labelled)]
        has_own = bool(own) and _opens(rest, own)
        is_marked = has_own or found["word"] or found["marks"] or not rest
        is_word = label.islower() or label == "I" or (label == "A" and not _CONNECTIVE.match(rest))
        if (is_word and not is_marked) or _DENIED_AFTER.match(f" {rest}"):
            return set()
        after = rest[len(own) :] if has_own else rest
        another = _ANOTHER.match(after)
        is_listed = another and (has_own or found["marks"] in ("", ",", ")") or after[1:2] == ".")
        if another and is_listed and not another["label"].islower():
            labelled = labelled | self._labelled(another)
        rival = self._whole(rest)
        return labelled if labelled <= rival or rest.startswith("(") else labelled | rival

    def _is_labelled(self, line: str) -> bool:
        """Return whether a line begins with a label that has a mark, or its own text, after it."""
        found = _LEADING.match(line)
        if not found or not (labelled := self._labelled(found)):
            return False
        rest = found["rest"]
        return bool(found["marks"] or not rest or _opens(rest, self._texts[min(labelled)]))

    def _labelled(self, found: re.Match[str]) -> set[int]:
        position = self._positions.get(found["label"].upper())
        return set() if position is None else {position}

    def _whole(self, text: str) -> set[int]:
        """Return the choices that a text is. Letter case counts only if it tells them apart."""
        text = without_stop(without_stop(text).strip("""'"[]{}“” """))
        for form in (str, str.casefold, lambda each: _ARTICLE.sub("", each).casefold()):
            if same := {n for n, t in enumerate(self._texts) if t and form(t) == form(text)}:
                return same
        return set()


def _first_line(text: str) -> str:
    return text.lstrip(" \t\r\n#>•*").removeprefix("- ").partition("\n")[0].strip()


def _sentence(line: str) -> str:
    return re.split(r"(?<=[.!?]) | because | since ", line, maxsplit=1)[0]


def _as_digits(word: re.Match[str]) -> str:
    return str(NUMBER_WORDS.index(word[0].lower())) if word[0].isascii() else word[0]


def _opens(text: str, part: str) -> bool:
    return next(_occurrences(part, text[: len(part) + 2]), (1,))[0] == 0


def _occurrences(part: str, text: str) -> Iterator[tuple[int, int]]:
    """Yield where `part` stands in a text as whole words or a whole number, in any letter case."""
    # The lower case of İ is two characters, which would shift the positions.
    part, text = (each.replace("İ", "i").lower() for each in (part, text))
    start = text.find(part)
    while part and start >= 0:
        stop = start + len(part)
        before, after = text[max(start - 2, 0) : start], text[stop : stop + 2]
        if re.search(r"[a-z0-9]$|[0-9][.,/]$", before) or re.match(r"[a-z0-9]|[.,/][0-9]", after):
            stop = start + 1
        else:
            yield start, stop
        start = text.find(part, stop)


def _is_denied(text: str, start: int, stop: int) -> bool:
    before = text[max(start - 30, 0) : start]
    return bool(_DENIED_BEFORE.search(before) or _DENIED_AFTER.match(text, stop))
