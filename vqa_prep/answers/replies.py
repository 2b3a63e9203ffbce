"""Take from a model's reply what cannot change its meaning, so that its answer is left.

Nothing here sees the right answer.
"""

import re
from functools import lru_cache
from operator import itemgetter

_THOUGHT_END = re.compile(r"</(?:think|thinking|thought|reasoning)>|◁/think▷", re.IGNORECASE)
_THOUGHT_START = re.compile(r"<(?:think|thinking|thought|reasoning)>|◁think▷", re.IGNORECASE)
_END_TOKEN = re.compile(r"</s>|<\|(?:im_end|endoftext|eot_id|end)\|>|<end_of_(?:turn|utterance)>")
_IN_BRACES = r"\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+)\}"
_ENCLOSED = [
    re.compile(r"<(?:answer|conclusion)>((?:[^<]|<(?!/?(?:answer|conclusion)>))*+)", re.IGNORECASE),
    re.compile(r"<\|begin_of_box\|>([^<]*+)<\|end_of_box\|>"),
    re.compile(rf"\\boxed ?{_IN_BRACES}"),
]
_TEX_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*+)\}")
# A pair of marks with no word touching it from outside, unlike those of `2*3*4`.
EMPHASIS = re.compile(r"(?<![\w*`])(\*{1,3}+|_{1,3}+|`)(?!\s)((?:(?!\1).)++)(?<!\s)\1(?![\w*`])")
_INTRODUCED = re.compile(
    r"(?:^|(?<=[.!?] ))[#> ]{0,8}(?:(?:so|thus|therefore|hence),? )?(?:the |my )?"
    r"(?:(?:final|correct|short) )?answer(?: is\b ?:?| ?[:：])\s*+(.++)",
    re.IGNORECASE | re.MULTILINE,
)
# A hyphen or a full stop may also join, as in `no-one` and `No. 5`.
_YES_OR_NO = re.compile(r"(yes|no)(?: *+(?:$|[,;:!\n(–—]|- )|\.(?! ?[0-9]|[a-z]))", re.IGNORECASE)
_NAMES_BOTH = re.compile(r"""\byes['"]?(?: or |/)['"]?no\b""", re.IGNORECASE)
_OPENS_WITH_VERB = re.compile(
    r"(?:^|[.,:;?!>] |\n) ?(?:is|are|was|were|am|do|does|did|has|have|had|can|could|will|would"
    r"|should|shall|may|might|must)(?:n?['’]t)? "
    r"(?!you (?:\w+ ){1,3}(?:what|which|who|where|when|why|how)\b)",
    re.IGNORECASE,
)


def without_thinking(reply: str) -> str:
    """Return what follows a reply's thinking. Thinking that never ends leaves nothing."""
    if "<" in reply or "◁" in reply:
        reply = _THOUGHT_START.split(_THOUGHT_END.split(reply)[-1], maxsplit=1)[0]
        reply = _END_TOKEN.sub("", reply)
    return reply.strip()


def enclosed(text: str) -> str:
    """Return what a text has in `<answer>` or `\\boxed{}`, or all of it if that is unclear."""
    for pattern in _ENCLOSED if "<" in text or "\\" in text else ():
        found = {_TEX_TEXT.sub(r"\1", each).strip() for each in pattern.findall(text)} - {""}
        if len(found) == 1:
            text = found.pop()
    return text


def without_emphasis(text: str) -> str:
    """Return a text without its pairs of marks of emphasis, of which one may hold another."""
    text, pairs = EMPHASIS.subn(itemgetter(2), text)
    return EMPHASIS.sub(itemgetter(2), text) if pairs else text


def unwrapped(reply: str) -> str:
    """Return a reply without thinking, emphasis and wrappers such as `Answer:`."""
    text = without_emphasis(enclosed(without_thinking(reply)))
    if "answer" not in text.lower():
        return text
    stated = [each.strip() for each in _INTRODUCED.findall(text)]
    return stated[-1] if len({without_stop(each) for each in stated}) == 1 else text


def without_stop(text: str) -> str:
    """Return a text without its final full stop. An ellipsis stays."""
    return text[:-1].rstrip() if text.endswith((".", "。")) and not text.endswith("..") else text


def opening_yes_or_no(text: str) -> str | None:
    """Return the `yes` or `no` that opens a text and stands before punctuation or the end."""
    return found[1].lower() if (found := _YES_OR_NO.match(text)) else None


@lru_cache(maxsize=1 << 12)
def asks_yes_or_no(question: str) -> bool:
    """Return whether a question's wording allows yes or no, as `Is it ...` does."""
    return bool(_OPENS_WITH_VERB.search(f"{question} ") or _NAMES_BOTH.search(question))


def needs_yes_or_no(question: str) -> bool:
    """Return whether a question's wording allows nothing else, unlike `Is it red or blue?`."""
    return bool(_NAMES_BOTH.search(question)) or (
        asks_yes_or_no(question) and " or " not in question.partition("?")[0]
    )
