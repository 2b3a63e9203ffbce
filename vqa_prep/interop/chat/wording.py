"""Word one question for a chat model: the prompt that it is given, and the reply to learn."""

import re
from collections import Counter
from string import ascii_uppercase
from typing import Any, NamedTuple

from vqa_prep.answers.normalize import normalize
from vqa_prep.core.errors import UsageError
from vqa_prep.datasets.own.choice_cells import LABELLED, Choices
from vqa_prep.datasets.own.choices import read_pointer

PLACEHOLDER = "{question}"
# Published models are tuned and benchmarked with these two requests.
SHORT_PROMPT = "{question}\nAnswer the question using a single word or phrase."
CHOICE_PROMPT = "{question}\nAnswer with the option's letter from the given choices directly."

# Each pattern matches the opening bracket of a token. A prompt may lose any tag's meaning, while a
# target such as `<div>` must stay as it is, so there only the forms of known tokens count.
_KNOWN_TOKEN = (
    r"<(?=/?(?:image|img|video|audio|s|unk|pad|[be]os|think|bbox|ref-object|global-img) ?\d{0,4}>)"
    r"|<(?=[^\s<>]{0,40}[|｜_][^\s<>]{0,40}>)"
    r"|\[(?=/?(?:INST|IMG|IMG_BREAK|IMG_END|SYSTEM_PROMPT)\])"
)
_IN_TARGET = re.compile(_KNOWN_TOKEN)
_IN_PROMPT = re.compile(rf"{_KNOWN_TOKEN}|<(?=[^\s<>]{{1,80}}>)")


class Turn(NamedTuple):
    """What the user says, and what the model should reply."""

    prompt: str
    target: str | None  # None if the question has no answer
    has_letters: bool  # the prompt lists choices


def check_prompt(template: str | None) -> None:
    """Refuse a `--prompt` that lacks the question, or that places the picture itself."""
    if template is not None and PLACEHOLDER not in template:
        raise UsageError(f"--prompt must hold {PLACEHOLDER}, as in 'Be brief. {PLACEHOLDER}'.")
    if template and _IN_TARGET.search(template):
        raise UsageError(
            "--prompt holds a control token such as <image>. Leave it out: the export or the "
            "trainer adds those that the model needs."
        )


def word_question(row: dict[str, Any], template: str | None, rule: str) -> Turn:
    """Return the turn for a row of a prepared folder. `rule` says which answers are the same."""
    question, answer = row["question"], best_answer(row, rule)
    lettered, letter = _lettered(row, row.get("right_choice") or answer)
    if lettered:
        question = "\n".join([question, *(f"{key}. {text}" for key, text in lettered.items())])
        answer = letter
    template = template or (CHOICE_PROMPT if lettered else SHORT_PROMPT)
    prompt = _IN_PROMPT.sub(r"\g<0> ", template.replace(PLACEHOLDER, question))
    return Turn(prompt, answer and _IN_TARGET.sub(r"\g<0> ", answer), bool(lettered))


def best_answer(row: dict[str, Any], rule: str) -> str | None:
    """Return the answer with the best score or the most votes, in its commonest spelling.

    Of equals, the first wins.
    """
    answers = row.get("answers") or []
    if scores := row.get("answer_scores"):
        answers = [answers[scores.index(max(scores))]]
    answers = [answer for answer in answers if answer.strip()]
    if len(answers) < 2:
        return answers[0] if answers else None
    forms = [normalize(answer, rule) for answer in answers]
    best = Counter(forms).most_common(1)[0][0]
    spellings = (answer for answer, form in zip(answers, forms, strict=True) if form == best)
    return Counter(spellings).most_common(1)[0][0]


def _lettered(row: dict[str, Any], answer: str | None) -> tuple[dict[str, str], str | None]:
    """Return a question's choices by the letters that `evaluate` reads, and the answer's letter.

    No choices are returned if the letters do not suffice, or if the answer is not among them.
    """
    if not row.get("choices"):
        return {}, None
    choices = Choices(row["choices"], row.get("choice_labels"))
    has_own = choices.labels and not all(map(str.isdecimal, choices.labels))
    count, lettered = sum(map(bool, choices.texts)), {}
    for letter in choices.labels if choices.labels and has_own else ascii_uppercase:
        if text := read_pointer(letter, choices).letter:
            lettered[letter] = text
        if len(lettered) == count:
            break
    else:
        return {}, None
    if answer is None:
        return lettered, None
    pointer = read_pointer(answer, choices)
    right = pointer.text or (LABELLED.fullmatch(answer) and pointer.letter)
    letters = [letter for letter, text in lettered.items() if text == right]
    return (lettered, letters[0]) if letters else ({}, None)
